"""Convert between float16 and float32, to the same bits as `astype`.

NumPy converts one element at a time, which takes longer than the rest of a float16 run together.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from onnxscope.ops.blocks import blocks
from onnxscope.values import Array, HostArray

_BLOCK = 1 << 16  # Elements. Several passes over so few stay in the cache.
_WORTH_IT = 1 << 13
_EXPONENT = 0x7F800000
_DROPPED_BITS = 13
_REBIAS = ((14 - 127 - _DROPPED_BITS) << 10) % 2**16  # It is even, so ties still round to even.


def widened(x: Array) -> Array:
    """Return a tensor of any narrower float type as float32."""
    if x.dtype != np.float16 or not _is_large_block(x):
        return x.astype(np.float32)
    y = np.empty(x.shape, np.float32)
    for codes, target in _in_blocks(x.view(np.uint16), y):
        _every_half().take(codes, out=target, mode="wrap")  # "raise" would buffer the result.
    return y


def to_half(x: Array) -> Array:
    """Round float32 to float16."""
    if not _is_large_block(x):
        return x.astype(np.float16)
    y = np.empty(x.shape, np.float16)
    least_normal = np.full(min(x.size, _BLOCK), 2.0**-14, np.float32).view(np.uint32)
    for block, target in _in_blocks(x, y):
        size = np.abs(block)
        if not size.max() < 2**16:  # Some are NaN, or beyond the exponents.
            target[...] = block
            continue
        # Added to a power of two this much larger, a number is rounded to float16's precision,
        # and the sum's low bits count the steps. A subnormal has the steps of the least normal.
        power = size.view(np.uint32) & _EXPONENT
        np.maximum(power, least_normal[: power.size], out=power)
        power += _DROPPED_BITS << 23 | _REBIAS
        size += power.view(np.float32)
        power >>= _DROPPED_BITS
        power += size.view(np.uint32)
        power |= block.view(np.uint32) >> 16 & 0x8000
        target.view(np.uint16)[...] = power  # Its low 16 bits.
    return y


def _is_large_block(x: Array) -> bool:
    return type(x) is np.ndarray and x.size >= _WORTH_IT and x.flags.c_contiguous


def _in_blocks(x: HostArray, y: HostArray) -> list[tuple[HostArray, HostArray]]:
    x, y = x.reshape(-1), y.reshape(-1)
    return [(x[part], y[part]) for part in blocks(np, x.shape, _BLOCK)]


@cache
def _every_half() -> HostArray:
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
