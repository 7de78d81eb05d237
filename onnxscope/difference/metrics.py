"""Measure how two values differ."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxscope.difference.tolerance import Tolerance
from onnxscope.ops.blocks import blocks as cuts
from onnxscope.values import (
    FLOAT32,
    MASK_SIZED,
    HostArray,
    Value,
    is_float,
    is_numeric,
    is_tensor,
    limits_of,
)

Index: TypeAlias = tuple[int, ...] | None

_BLOCK = 1 << 16  # The temporaries of one block stay in the cache.
_TINY = 64

# Attention masks add -1e4, -1e9 or the type's lowest value. Counted, they would swamp the RMS.
_MASK_BELOW, _MASK_ABOVE = -9e3, MASK_SIZED
_SQUARES_THAT_FLOAT32_HOLDS = 1e-12, 1e30
_EXACT_IN_FLOAT32 = 2**23  # So is the difference of two such integers.


class Difference(NamedTuple):
    """`error` is the worst element's, relative to its own magnitude plus the tensor's RMS.

    It is infinite where the shapes differ, or where only one side is NaN or infinite. The other
    figures cover the elements that are finite on both sides.
    """

    error: float = 0.0
    off: int = 0
    """How many elements are beyond the tolerance."""
    size: int = 0
    """How many were compared."""
    worst_index: Index = None
    nonfinite: int = 0
    """How many elements disagree on being NaN or infinite."""
    max_abs_error: float = 0.0
    max_abs_index: Index = None
    max_rel_error: float = 0.0
    """Relative to the expected element alone, where that is not zero."""
    max_rel_index: Index = None
    relative_l2: float = 0.0
    cosine: float = 1.0

    @property
    def sqnr(self) -> float:
        """The ratio of signal to noise, in decibels."""
        return -20 * math.log10(self.relative_l2) if self.relative_l2 else math.inf


def _incomparable(error: float, off: int = 0, size: int = 0, index: Index = None) -> Difference:
    nan = math.nan
    return Difference(error, off, size, index, 0, nan, None, nan, None, nan, nan)


UNKNOWN = _incomparable(math.nan)


def measure(
    actual: Value, expected: Value, tolerance: Tolerance, where: HostArray | None = None
) -> Difference:
    """Compare two values. Integers, booleans and strings must be equal.

    `where` picks the elements of a tensor. Sequences and maps are laid end to end, as by `flat`.
    """
    if where is None and _are_the_same(actual, expected):
        return Difference(size=actual.size)
    if _outline(actual) != _outline(expected):
        return _incomparable(math.inf, 1, 1)
    actual, expected = flat(actual), flat(expected)
    if where is None:
        return _measure_tensors(actual, expected, tolerance)
    places = np.flatnonzero(where := np.broadcast_to(where, actual.shape))
    found = _measure_tensors(actual[where], expected[where], tolerance)
    indices: dict[str, Any] = {
        name: _index(int(places[index[0]]), actual.shape)
        for name in ("worst_index", "max_abs_index", "max_rel_index")
        if (index := getattr(found, name))
    }
    return found._replace(**indices)


def flat(value: Value) -> HostArray:
    """Return a tensor as it is, and the elements of any other value as one vector."""
    if is_tensor(value):
        return np.asarray(value)
    if isinstance(value, dict):
        items = np.array([value[key] for key in sorted(value)])
        if items.dtype.kind in "fU":  # Python's floats in a map stand for float32s.
            items = items.astype(FLOAT32 if items.dtype.kind == "f" else object)
        return items.ravel()
    return np.concatenate([flat(item).ravel() for item in value] if value else [np.empty(0, bool)])


def _outline(value: Value) -> object:
    """Return all that must be equal before elements can be compared."""
    if is_tensor(value):
        return value.shape, is_numeric(value.dtype), value.dtype.kind == "c"
    if isinstance(value, dict):
        return {key: isinstance(item, str) for key, item in value.items()}
    return value and [_outline(item) for item in value]


@np.errstate(all="ignore")
def _measure_tensors(actual: HostArray, expected: HostArray, tolerance: Tolerance) -> Difference:
    if actual.dtype == expected.dtype and _are_equal(actual, expected):
        return Difference(size=actual.size)
    floats = [side for side in (actual, expected) if is_float(side.dtype)]
    if len(floats) == 1 and all((b == np.rint(b)).all() for b in blocks(floats[0])):
        # Integers that were saved as floats must be equal too, as far as that type holds them.
        sides = (side.astype(floats[0].dtype, copy=False) for side in (actual, expected))
        return _measure_numbers(next(sides), next(sides), Tolerance(0, 0))
    if floats:
        return _measure_numbers(actual, expected, tolerance)
    unequal = np.asarray(actual != expected)
    if actual.dtype.kind == "c":
        unequal = np.asarray(unequal & ((actual == actual) | (expected == expected)))
    if not (off := int(np.count_nonzero(unequal))):
        return Difference(size=actual.size)
    first = _index(int(unequal.argmax()), unequal.shape)
    if not is_numeric(actual.dtype):
        return _incomparable(math.inf, off, actual.size, first)
    # Large integers can differ by less than float64 sees, so the count comes from above.
    seen = _measure_numbers(actual, expected, Tolerance(0, 0))
    return seen._replace(off=off, worst_index=seen.worst_index or first)


@np.errstate(all="ignore")
def typical_size(values: HostArray) -> float:
    """Return the RMS, leaving out mask values, NaN and infinities."""
    squares, counted, is_whole = 0.0, 0, _are_integers(values)
    for block in blocks(values, _working_type(values)):
        square, size = (_dot(block, block), block.size) if is_whole else _ordinary_squares(block)
        squares += square
        counted += size
    return math.sqrt(squares / counted) if counted else 0.0


def _ordinary_squares(block: HostArray) -> tuple[float, int]:
    """Return the sum of the squares of the floats that count, and how many those are."""
    square, size = _dot(block, block), block.size
    if _is_tame(square) and _has_masks(block, square):
        kept = block > _MASK_BELOW
        blanked = block * kept  # Several times faster than picking them out.
        square, size = _dot(blanked, blanked), int(np.count_nonzero(kept))
    if _is_tame(square):
        return square, size
    block = block[~is_mask_or_nonfinite(block)].astype(np.float64)
    return _dot(block, block), block.size


def underflows(values: HostArray, dtype: Any) -> bool:
    """Whether floats are typically too small for a narrower type to hold at its full precision."""
    if not (is_float(values.dtype) and is_float(dtype) and dtype.itemsize < values.dtype.itemsize):
        return False
    return 0 < typical_size(values) < float(limits_of(dtype).smallest_normal)


def _are_integers(*tensors: HostArray) -> bool:
    """Those are finite, and however low they are, they are no masks."""
    return all(tensor.dtype.kind in "biu" for tensor in tensors)


def _is_tame(squares: float) -> bool:
    """Whether a block with this sum of squares is finite, and float32 measures it well."""
    low, high = _SQUARES_THAT_FLOAT32_HOLDS
    return low < squares < high


def _has_masks(block: HostArray, squares: float) -> bool:
    return squares >= _MASK_BELOW**2 and block.min() <= _MASK_BELOW


def _needs_taming(a: HostArray, e: HostArray, squares: tuple[float, float]) -> bool:
    if not all(map(_is_tame, squares)):
        return True
    return _has_masks(e, squares[1]) and bool(((a == e) & (e <= _MASK_BELOW)).any())


class _Largest:
    """The largest of the positive numbers seen so far, and where it is."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.value, self._shape, self._at = 0.0, shape, -1

    def see(self, block: HostArray, start: int) -> float:
        at = int(block.argmax())
        if (top := float(block[at])) > self.value:
            self.value, self._at = top, start + at
        return top

    @property
    def index(self) -> Index:
        return None if self._at < 0 else _index(self._at, self._shape)


@np.errstate(all="ignore")
def _measure_numbers(actual: HostArray, expected: HostArray, tolerance: Tolerance) -> Difference:
    shape, dtype = actual.shape, _working_type(actual, expected)
    scale = typical_size(expected) or typical_size(actual) or float(np.finfo(np.float64).tiny)
    worst, largest, largest_share = _Largest(shape), _Largest(shape), _Largest(shape)
    off, nonfinite, end, sums = 0, 0, 0, np.zeros(3)
    are_whole = _are_integers(actual, expected)
    for a, e in zip(blocks(actual, dtype), blocks(expected, dtype), strict=True):
        start, end, squares = end, end + a.size, (_dot(a, a), _dot(e, e))
        if not are_whole and _needs_taming(a, e, squares):
            a, e, disagree = _tamed(a, e, tolerance)
            worst.see(np.where(disagree, math.inf, 0), start)
            nonfinite += int(np.count_nonzero(disagree))
            squares = _dot(a, a), _dot(e, e)
        gap = a - e
        np.abs(gap, out=gap)
        sums += _dot(gap, gap), *squares
        if not largest.see(gap, start):
            continue
        magnitude = np.abs(e)
        shares = gap / magnitude
        if not math.isfinite(shares.max()):
            shares[magnitude == 0] = 0
        largest_share.see(shares, start)
        if tolerance.atol is not None:
            off += int(np.count_nonzero(gap > tolerance.rtol * magnitude + tolerance.atol))
        gap -= tolerance.floor
        magnitude += scale
        gap /= magnitude
        if worst.see(gap, start) > tolerance.rtol and tolerance.atol is None:
            off += int(np.count_nonzero(gap > tolerance.rtol))

    gap_norm, actual_norm, expected_norm = np.sqrt(sums)
    angle = (sums[0] - (actual_norm - expected_norm) ** 2) / (2 * actual_norm * expected_norm)
    return Difference(
        error=worst.value,
        off=off + nonfinite,
        size=actual.size,
        worst_index=worst.index,
        nonfinite=nonfinite,
        max_abs_error=largest.value,
        max_abs_index=largest.index,
        max_rel_error=largest_share.value,
        max_rel_index=largest_share.index,
        relative_l2=float(gap_norm / expected_norm) if gap_norm else 0.0,
        cosine=float(min(max(1 - angle, -1), 1) if sums[1] and sums[2] else 0) if gap_norm else 1.0,
    )


def _are_the_same(actual: Value, expected: Value) -> bool:
    """Most values of a model are shapes, and this is the quickest way to settle those."""
    if not type(actual) is type(expected) is np.ndarray or actual.size > _TINY:
        return False
    is_alike = actual.dtype == expected.dtype and actual.shape == expected.shape
    return is_alike and actual.dtype.kind in "biu" and actual.tobytes() == expected.tobytes()


def _are_equal(actual: HostArray, expected: HostArray) -> bool:
    """Block by block, since most tensors that differ do so from the start."""
    if actual.size <= _BLOCK:
        return bool(np.all(actual == expected))
    return all((actual[cut] == expected[cut]).all() for cut in cuts(np, actual.shape, _BLOCK))


def _tamed(a: HostArray, e: HostArray, tolerance: Tolerance) -> tuple[HostArray, ...]:
    """Widen both, and blank what no figure should count. Also say where finiteness differs."""
    a, e = a.astype(np.float64), e.astype(np.float64)
    blank = (a == e) & is_mask_or_nonfinite(e)
    if tolerance.masks_alike:
        for one, other in ((a, e), (e, a)):
            blank |= np.isfinite(one) & (one < -_MASK_ABOVE) & (other < _MASK_BELOW)
    finite = np.isfinite(a) & np.isfinite(e)
    disagree = ~(finite | blank | (np.isnan(a) & np.isnan(e)))
    blank |= ~finite
    a[blank] = e[blank] = 0
    return a, e, disagree


def is_mask_or_nonfinite(values: HostArray) -> HostArray:
    return ~((values > _MASK_BELOW) & (values < _MASK_ABOVE))


def blocks(values: HostArray, dtype: Any = np.float64) -> Iterator[HostArray]:
    """Yield the elements in order, a cache-sized piece at a time."""
    if 0 < values.size <= _BLOCK:
        yield values.astype(dtype, copy=False).ravel()
        return
    for cut in cuts(np, values.shape, _BLOCK):  # Flattening a transposed view would copy it whole.
        yield values[cut].astype(dtype, copy=False).ravel()


def _working_type(*tensors: HostArray) -> Any:
    return FLOAT32 if all(map(_fits_float32, tensors)) else np.float64


def _fits_float32(values: HostArray) -> bool:
    if values.dtype == np.int32 and values.size > _TINY:  # The sums of a quantized product.
        return bool(values.min() > -_EXACT_IN_FLOAT32 and values.max() < _EXACT_IN_FLOAT32)
    return values.dtype.itemsize <= 2 or values.dtype == FLOAT32


def _dot(a: HostArray, b: HostArray) -> float:
    # For float64, BLAS would wake its threads for each block, which costs more than the sum.
    return float(np.dot(a, b) if a.dtype == FLOAT32 else np.einsum("i,i", a, b))


def _index(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, shape)))
