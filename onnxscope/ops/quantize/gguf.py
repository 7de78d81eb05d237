"""DequantizePacked: the block formats of GGUF files."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from onnxscope.ops.blocks import blocks
from onnxscope.ops.cast import convert
from onnxscope.ops.quantize import gguf_grids as grids
from onnxscope.ops.quantize import gguf_scalars as scalars
from onnxscope.ops.quantize.gguf_blocks import Blocks
from onnxscope.ops.quantize.linear import wide_float_type
from onnxscope.ops.registry import Ints, op
from onnxscope.values import Array, ArrayModule, describe

_ELEMENTS_AT_ONCE = 1 << 20  # Bounds the temporaries, which are several times the result.


class _Format(NamedTuple):
    elements: int
    size: int
    """Of a block, in bytes."""
    decode: Callable[[Blocks], Array]


_FORMATS = {
    "gguf:q1_0": _Format(128, 18, scalars.q1_0),
    "gguf:q2_0": _Format(64, 18, scalars.q2_0),
    "gguf:q4_0": _Format(32, 18, scalars.q4_0),
    "gguf:q4_1": _Format(32, 20, scalars.q4_1),
    "gguf:q5_0": _Format(32, 22, scalars.q5_0),
    "gguf:q5_1": _Format(32, 24, scalars.q5_1),
    "gguf:q8_0": _Format(32, 34, scalars.q8_0),
    "gguf:q8_1": _Format(32, 36, scalars.q8_1),
    "gguf:q2_k": _Format(256, 84, scalars.q2_k),
    "gguf:q3_k": _Format(256, 110, scalars.q3_k),
    "gguf:q4_k": _Format(256, 144, scalars.q4_k),
    "gguf:q5_k": _Format(256, 176, scalars.q5_k),
    "gguf:q6_k": _Format(256, 210, scalars.q6_k),
    "gguf:q8_k": _Format(256, 292, scalars.q8_k),
    "gguf:tq1_0": _Format(256, 54, scalars.tq1_0),
    "gguf:tq2_0": _Format(256, 66, scalars.tq2_0),
    "gguf:mxfp4": _Format(32, 17, scalars.mxfp4),
    "gguf:nvfp4": _Format(64, 36, scalars.nvfp4),
    "gguf:iq4_nl": _Format(32, 18, scalars.iq4_nl),
    "gguf:iq4_xs": _Format(256, 136, scalars.iq4_xs),
    "gguf:iq1_s": _Format(256, 50, grids.iq1_s),
    "gguf:iq1_m": _Format(256, 56, grids.iq1_m),
    "gguf:iq2_xxs": _Format(256, 66, grids.iq2_xxs),
    "gguf:iq2_xs": _Format(256, 74, grids.iq2_xs),
    "gguf:iq2_s": _Format(256, 82, grids.iq2_s),
    "gguf:iq3_xxs": _Format(256, 98, grids.iq3_xxs),
    "gguf:iq3_s": _Format(256, 110, grids.iq3_s),
}


@op("DequantizePacked")
def dequantize_packed(
    xp: ArrayModule, x: Array, *, format: str, shape: Ints, output_dtype: int
) -> Array:
    if format not in _FORMATS:
        raise ValueError(f"the format {format!r} is unknown")
    elements, size, decode = _FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ValueError(f"shape {list(shape)} has no rows of whole blocks of {elements} elements")
    count = math.prod(shape) // elements
    if x.dtype != xp.uint8 or x.shape != (count * size,):
        raise ValueError(f"the input must be u8[{count * size}], but is {describe(x)}")
    packed = x.reshape((count, size))
    y = xp.empty((count, elements), wide_float_type(output_dtype, "output_dtype"))
    for rows in blocks(xp, (count,), _ELEMENTS_AT_ONCE // elements):
        y[rows] = convert(xp, decode(Blocks(xp, packed[rows])), y.dtype)
    return y.reshape(tuple(shape))
