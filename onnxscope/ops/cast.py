"""Conversion between element types."""

from __future__ import annotations

import numpy as np
from onnx import helper

from onnxscope.ops.registry import op
from onnxscope.values import BFLOAT16, Array, ArrayModule, DType, compute_type


@op("Cast", since=6, exact=True)
def cast(xp: ArrayModule, x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return convert(xp, x, helper.tensor_dtype_to_np_dtype(to))


@op("CastLike", exact=True)
def cast_like(
    xp: ArrayModule, x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up"
) -> Array:
    return convert(xp, x, like.dtype)


def convert(xp: ArrayModule, x: Array, dtype: DType) -> Array:
    """Convert between the ordinary numeric types, with the same result on every device."""
    for end in (x.dtype, dtype):
        if end != BFLOAT16 and (end.isbuiltin != 1 or end.kind not in "biuf"):
            name = "string" if end.kind == "O" else end.name
            raise NotImplementedError(f"onnxscope cannot cast from or to {name}")
    if dtype.kind not in "iu" or compute_type(x.dtype).kind != "f":
        return x.astype(dtype, copy=False)
    # ONNX leaves out-of-range values undefined, and x86 and CUDA disagree. Saturate on both.
    wide, limits = x.astype(xp.float64), np.iinfo(dtype)
    too_high, too_low = wide >= float(limits.max), wide <= float(limits.min)
    inside = xp.where(too_high | too_low | xp.isnan(wide), 0, wide).astype(dtype)
    highest, lowest = dtype.type(limits.max), dtype.type(limits.min)
    return xp.where(too_high, highest, xp.where(too_low, lowest, inside))
