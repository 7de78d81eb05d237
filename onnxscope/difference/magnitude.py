"""How large a tensor's elements typically are, found without a temporary of the tensor's size."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxscope.difference.blockwise import blocks, dot
from onnxscope.values import FLOAT32, MASK_SIZED, HostArray, is_float, is_numeric, limits_of

TINY = 64

# Attention masks add -1e4, -1e9 or the type's lowest value.
MASK_BELOW, MASK_ABOVE = -9e3, MASK_SIZED
_LOWEST_HALF, _LARGEST_SCORE = -65504.0, 256
_LEAST_SQUARES, _MOST_SQUARES = 1e-12, 1e30  # Between these, float32 sums them well.
_EXACT_IN_FLOAT32 = 2**23  # So is the difference of two such integers.


@np.errstate(all="ignore")
def typical_size(values: HostArray) -> float:
    """Return the RMS of the finite elements."""
    squares, counted = _finite_squares(values)
    return math.sqrt(squares / counted) if counted else 0.0


@np.errstate(all="ignore")
def norm(values: HostArray) -> float:
    """Return the L2 norm of the finite elements."""
    return math.sqrt(_finite_squares(values)[0]) if is_numeric(values.dtype) else math.nan


def _finite_squares(values: HostArray) -> tuple[float, int]:
    """Return the sum of the squares of the finite elements, and how many those are."""
    squares, counted = 0.0, 0
    for block in blocks(values, working_type(values)):
        if not is_tame(square := dot(block, block)):
            block = block[np.isfinite(block)].astype(np.float64)
            square = dot(block, block)
        squares += square
        counted += block.size
    return squares, counted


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


def are_masks(one: HostArray, other: HostArray) -> HostArray:
    """Half precision spells a mask's -3e38 as -65504, -10000 or -inf, to the same effect."""
    low, high = np.minimum(one, other), np.maximum(one, other)
    is_lowest = (low < -MASK_ABOVE) & (np.isfinite(low) | (high < -MASK_ABOVE))
    # A score that is added to float16's lowest number can tip it over.
    is_tipped = (low == -np.inf) & (np.abs(high - _LOWEST_HALF) < _LARGEST_SCORE)
    return np.asarray((is_lowest & (high < MASK_BELOW) & np.isfinite(high)) | is_tipped)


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
