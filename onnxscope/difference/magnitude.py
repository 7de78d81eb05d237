"""How large a tensor's elements typically are, found without a temporary of the tensor's size."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxscope.difference.blockwise import blanked, blocks, dot
from onnxscope.values import FLOAT32, MASK_SIZED, HostArray, is_float, limits_of

TINY = 64

# Attention masks add -1e4, -1e9 or the type's lowest value. Counted, they would swamp the RMS.
MASK_BELOW, MASK_ABOVE = -9e3, MASK_SIZED
_LEAST_SQUARES, _MOST_SQUARES = 1e-12, 1e30  # Between these, float32 sums them well.
_EXACT_IN_FLOAT32 = 2**23  # So is the difference of two such integers.


@np.errstate(all="ignore")
def typical_size(values: HostArray) -> float:
    """Return the RMS, leaving out mask values, NaN and infinities."""
    return rms(values, working_type(values))


def rms(values: HostArray, dtype: Any) -> float:
    """Return the typical size, computed in `dtype`. NumPy's warnings must be off."""
    squares, counted, are_whole = 0.0, 0, is_whole(values)
    for block in blocks(values, dtype):
        square, size = (dot(block, block), block.size) if are_whole else _ordinary_squares(block)
        squares += square
        counted += size
    return math.sqrt(squares / counted) if counted else 0.0


def _ordinary_squares(block: HostArray) -> tuple[float, int]:
    """Return the sum of the squares of the floats that count, and how many those are."""
    squares, size = dot(block, block), block.size
    if has_masks(block, squares):
        kept = block > MASK_BELOW
        ordinary = blanked(block, kept)
        squares, size = dot(ordinary, ordinary), int(np.count_nonzero(kept))
    if is_tame(squares):
        return squares, size
    block = block[~is_mask_or_nonfinite(block)].astype(np.float64)
    return dot(block, block), block.size


def underflows(values: HostArray, dtype: Any) -> bool:
    """Whether floats are typically too small for a narrower type to hold at its full precision."""
    if not (dtype.itemsize < values.dtype.itemsize and is_float(values.dtype) and is_float(dtype)):
        return False
    return 0 < typical_size(values) < float(limits_of(dtype).smallest_normal)


def is_whole(values: HostArray) -> bool:
    """Integers are finite, and however low they are, they are no masks."""
    return values.dtype.kind in "biu"


def is_tame(squares: float) -> bool:
    """Whether a block with this sum of squares is finite, and float32 measures it well."""
    return _LEAST_SQUARES < squares < _MOST_SQUARES


def has_masks(block: HostArray, squares: float) -> bool:
    return squares >= MASK_BELOW**2 and block.min() <= MASK_BELOW


def is_mask_or_nonfinite(values: HostArray) -> HostArray:
    return ~((values > MASK_BELOW) & (values < MASK_ABOVE))


def working_type(values: HostArray) -> Any:
    """Return the narrower float type that holds the values, and the differences of integers."""
    if values.dtype == FLOAT32 or values.dtype.itemsize <= 2:
        return FLOAT32
    if values.dtype == np.int32 and values.size > TINY:  # The sums of a quantized product.
        fits = values.min() > -_EXACT_IN_FLOAT32 and values.max() < _EXACT_IN_FLOAT32
        return FLOAT32 if fits else np.float64
    return np.float64
