"""The options of ONNX Runtime's providers: how each spells them, and what they do to arithmetic."""

from __future__ import annotations

import os
from collections.abc import Mapping

_WITH_WORDS = ("dml", "migraphx", "openvino", "tensorrt")
"""The providers that take only "true" and "false". Most others take only "1" and "0"."""
_COARSER = {
    ("use_tf32", "1"): "tf32",
    ("precision", "fp16"): "float16",
    ("trt_fp16_enable", "1"): "float16",
    ("migraphx_fp16_enable", "1"): "float16",
    ("enable_htp_fp16_precision", "1"): "float16",
    ("trt_bf16_enable", "1"): "bfloat16",
    ("mlas.enable_gemm_fastmath_arm64_bfloat16", "1"): "bfloat16",
}
"""The options and entries by which a user asks for coarser arithmetic, finest first."""
ON_CUDA = ("cuda", "tensorrt", "nvtensorrtrtx")


def spelled(entries: Mapping[str, object], provider: str = "") -> dict[str, str]:
    """Return the options of a provider, or a session's configuration entries, as text."""
    truths = ("false", "true") if provider in _WITH_WORDS else ("0", "1")
    return {key: truths[v] if isinstance(v, bool) else str(v) for key, v in entries.items()}


def asked_arithmetic(entries: Mapping[str, str]) -> str | None:
    """Return the coarsest arithmetic that options ask for, as `allow=` names it."""
    given = {(key, _canonical(value)) for key, value in entries.items()}
    return next((_COARSER[entry] for entry in reversed(_COARSER) if entry in given), None)


def uses_tf32(provider: str, options: Mapping[str, str]) -> bool:
    """NVIDIA's libraries use it by default. TensorRT's provider has no option against it."""
    if provider not in ON_CUDA or os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return False
    return provider != "cuda" or _canonical(options.get("use_tf32", "1")) != "0"


def tf32_caveat(provider: str) -> str:
    cure = "NVIDIA_TF32_OVERRIDE=0 in the environment"
    if provider == "cuda":
        cure = "OrtDevice('cuda', options={'use_tf32': 0})"
    return f"TF32 was allowed, so float32 products may keep only 3 digits. {cure} turns it off."


def _canonical(value: str) -> str:
    return {"true": "1", "false": "0"}.get(value.lower(), value.lower())
