"""The names by which ONNX Runtime's optimisers are disabled."""

from __future__ import annotations

import re
import subprocess
import sys
from functools import cache

from onnx import parser

# It logs only the transformer that applies these. Any that are missing here go by that one's name.
_REWRITE_RULES = (
    *("ConvAddFusion", "ConvBNFusion", "ConvMulFusion", "DivMulFusion", "FuseReluClip"),
    *("GemmSumFusion", "GemmTransposeFusion", "LabelEncoderFusion", "NotWhereFusion", "Pad_Fusion"),
    *("MatMul_BatchNormalization_Fusion", "ClipQuantRewrite", "ReluQuantRewrite"),
    *("CastChainElimination", "CastElimination", "EliminateDropout", "EliminateIdentity"),
    *("EliminateSlice", "ExpandElimination", "NoopElimination", "PreShapeNodeElimination"),
    "UnsqueezeElimination",
)
_MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) { y = Neg(x) }'
_LOG_A_SESSION = """
import sys, onnxruntime
options = onnxruntime.SessionOptions()
options.log_severity_level = 1
onnxruntime.disable_telemetry_events()
onnxruntime.InferenceSession(sys.stdin.buffer.read(), options, ["CPUExecutionProvider"])
"""


@cache
def optimizer_names() -> tuple[str, ...]:
    """Return those of the installed release, the most particular first.

    It names its transformers only in its log, which goes to the process's standard error. The
    early ones, such as constant folding, prepare the ground for many others.
    """
    model = parser.parse_model(_MODEL).SerializeToString()
    command = [sys.executable, "-P", "-c", _LOG_A_SESSION]
    log = subprocess.run(command, input=model, capture_output=True, check=False).stderr
    # On Windows, it is in UTF-16.
    applied = re.findall(rb"GraphTransformer (\w+) modified", log.replace(b"\0", b""))
    return (*_REWRITE_RULES, *reversed(dict.fromkeys(name.decode() for name in applied)))
