"""Measure how two tensors differ."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnxscope.comparison.tolerance import Tolerance
from onnxscope.values import HostArray, is_float, is_numeric

_BLOCK = 1 << 15  # The float64 copies of one block stay in the cache.

# Attention masks add -1e4, -1e9 or the type's lowest value. Counted, they would swamp the RMS.
_MASK_BELOW, _MASK_ABOVE = -9e3, 1e30


@dataclass(frozen=True)
class Difference:
    """`error` is the worst element's, relative to its own magnitude plus the tensor's RMS.

    It is infinite where the shapes differ, or where only one side is NaN or infinite. The other
    figures cover the elements that are finite on both sides.
    """

    error: float = 0.0
    off: int = 0
    """How many elements are beyond the tolerance."""
    worst_index: tuple[int, ...] | None = None
    nonfinite: int = 0
    """How many elements disagree on being NaN or infinite."""
    max_abs_error: float = 0.0
    relative_l2: float = 0.0
    cosine: float = 1.0


def measure(actual: HostArray, expected: HostArray, tolerance: Tolerance) -> Difference:
    """Compare two tensors. Integers, booleans and strings must be equal."""
    numeric = is_numeric(actual.dtype) and is_numeric(expected.dtype)
    if actual.shape != expected.shape or is_numeric(actual.dtype) != is_numeric(expected.dtype):
        return _incomparable(max(actual.size, 1), None)
    if numeric and (is_float(actual.dtype) or is_float(expected.dtype)):
        if actual.dtype == expected.dtype and np.array_equal(actual, expected):
            return Difference()
        return _measure_numbers(actual, expected, tolerance)
    unequal = np.asarray(actual != expected)
    if not (off := int(np.count_nonzero(unequal))):
        return Difference()
    first = _index(int(unequal.argmax()), unequal.shape)
    if not numeric:
        return _incomparable(off, first)
    # Large integers can differ by less than float64 sees, so the count comes from above.
    seen = _measure_numbers(actual, expected, Tolerance(0, 0))
    worst = seen.worst_index or first
    return Difference(seen.error, off, worst, 0, seen.max_abs_error, seen.relative_l2, seen.cosine)


def typical_size(values: HostArray) -> float:
    """Return the RMS, leaving out mask values, NaN and infinities."""
    squares, counted = 0.0, 0
    for block in blocks(values):
        if not (block.min() > _MASK_BELOW and block.max() < _MASK_ABOVE):
            block = block[~is_mask_or_nonfinite(block)]
        squares += _dot(block, block)
        counted += block.size
    return math.sqrt(squares / counted) if counted else 0.0


@np.errstate(all="ignore")
def _measure_numbers(actual: HostArray, expected: HostArray, tolerance: Tolerance) -> Difference:
    scale = typical_size(expected) or typical_size(actual) or np.finfo(np.float64).tiny
    error, worst, off, nonfinite, largest = 0.0, None, 0, 0, 0.0
    sums = np.zeros(3)
    for number, (a, e) in enumerate(zip(blocks(actual), blocks(expected), strict=True)):
        gap = np.abs(a - e)
        if not np.isfinite(gap.max()):
            finite = np.isfinite(a) & np.isfinite(e)
            disagree = ~finite & (a != e) & ~(np.isnan(a) & np.isnan(e))
            if disagree.any() and not nonfinite:
                error, worst = math.inf, number * _BLOCK + int(disagree.argmax())
            nonfinite += int(np.count_nonzero(disagree))
            a, e, gap = (np.where(finite, values, 0) for values in (a, e, gap))
        largest = max(largest, float(gap.max()))
        sums += _dot(gap, gap), _dot(a, a), _dot(e, e)

        magnitude = np.abs(e)
        relative = (gap - tolerance.floor) / (magnitude + scale)
        at = int(relative.argmax())
        if relative[at] > error:
            error, worst = float(relative[at]), number * _BLOCK + at
        if tolerance.atol is not None:
            off += int(np.count_nonzero(gap > tolerance.rtol * magnitude + tolerance.atol))
        elif relative[at] > tolerance.rtol:
            off += int(np.count_nonzero(relative > tolerance.rtol))

    gap_norm, actual_norm, expected_norm = np.sqrt(sums)
    cosine = (sums[1] + sums[2] - sums[0]) / (2 * actual_norm * expected_norm)
    return Difference(
        error=error,
        off=off + nonfinite,
        worst_index=None if worst is None else _index(worst, actual.shape),
        nonfinite=nonfinite,
        max_abs_error=largest,
        relative_l2=float(gap_norm / expected_norm) if gap_norm else 0.0,
        cosine=float(cosine if actual_norm and expected_norm else 0) if gap_norm else 1.0,
    )


def _incomparable(off: int, index: tuple[int, ...] | None) -> Difference:
    return Difference(math.inf, off, index, 0, math.nan, math.nan, math.nan)


def is_mask_or_nonfinite(values: HostArray) -> HostArray:
    return ~((values > _MASK_BELOW) & (values < _MASK_ABOVE))


def blocks(values: HostArray) -> Iterator[HostArray]:
    """Yield the elements in order, as float64, a cache-sized piece at a time."""
    flat = values.reshape(-1)
    for start in range(0, flat.size, _BLOCK):
        yield flat[start : start + _BLOCK].astype(np.float64)


def _dot(a: HostArray, b: HostArray) -> float:
    # BLAS would wake its threads for each block, which costs more than the sum.
    return float(np.einsum("i,i", a, b))


def _index(flat: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(flat, shape))
