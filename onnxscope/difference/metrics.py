"""Measure how two values differ."""

from __future__ import annotations

import math
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxscope.difference.blockwise import BLOCK, Scratch, blanked, blocks, dot
from onnxscope.difference.magnitude import (
    MASK_BELOW,
    TINY,
    are_masks,
    has_masks,
    is_mask_or_nonfinite,
    is_tame,
    is_whole,
    working_type,
)
from onnxscope.difference.tolerance import Tolerance
from onnxscope.ops.blocks import blocks as cuts
from onnxscope.values import (
    FLOAT32,
    HostArray,
    Value,
    is_float,
    is_numeric,
    is_on_gpu,
    is_tensor,
    module_of,
)

Index: TypeAlias = tuple[int, ...] | None

_NEGLIGIBLE = 1e-30
_LOPSIDED = 16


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
    may_hold_nan: bool = False
    """If not, no element that was compared is NaN on either side."""

    @property
    def sqnr(self) -> float:
        """The ratio of signal to noise, in decibels."""
        return -20 * math.log10(self.relative_l2) if self.relative_l2 else math.inf


def _incomparable(error: float, off: int = 0, size: int = 0, index: Index = None) -> Difference:
    nan = math.nan
    return Difference(error, off, size, index, 0, nan, None, nan, None, nan, nan, True)


UNKNOWN = _incomparable(math.nan)


def measure(
    actual: Value, expected: Value, tolerance: Tolerance, where: HostArray | None = None
) -> Difference:
    """Compare two values. Integers, booleans and strings must be equal.

    `where` picks the elements of a tensor. Sequences and maps are laid end to end, as by `flat`.
    """
    if where is None and _are_alike(actual, expected):  # As nearly all are.
        return _measure_tensors(actual, expected, tolerance)
    if actual is expected and is_on_gpu(actual):  # What `are_equal_on_gpu` has left there.
        return Difference(size=actual.size)
    if not is_comparable(actual, expected):
        return _incomparable(math.inf, 1, 1)
    actual, expected = flat(actual), flat(expected)
    if where is None:
        return _measure_tensors(actual, expected, tolerance)
    places = np.flatnonzero(where := np.broadcast_to(where, actual.shape))
    found = _measure_tensors(actual[where], expected[where], tolerance)
    indices: dict[str, Any] = {
        name: index_of(int(places[index[0]]), actual.shape)
        for name in ("worst_index", "max_abs_index", "max_rel_index")
        if (index := getattr(found, name))
    }
    return found._replace(**indices)


def are_equal_on_gpu(one: Value, other: Value) -> bool:
    """Whether a tensor lies on a GPU, and another has its bits and no NaN. Neither is fetched."""
    one, other = (other, one) if is_on_gpu(other) else (one, other)
    if not (is_on_gpu(one) and is_tensor(other)):
        return False
    if (one.dtype, one.shape) != (other.dtype, other.shape) or one.itemsize > 8:
        return False
    cupy, bits = module_of(one), f"u{one.itemsize}"  # As floats, a GPU takes subnormals for 0.
    with one.device, suppress(MemoryError):
        if is_on_gpu(other) and other.device != one.device:
            return False
        # Most that differ do so in their first elements, and then nothing need be uploaded.
        for cut in (*islice(cuts(np, one.shape, TINY), 1), *cuts(cupy, one.shape, BLOCK)):
            a, b = one[(*cut, ...)], cupy.asarray(other[(*cut, ...)])
            if ((a.view(bits) != b.view(bits)) | (a != a)).any():
                return False
        return True
    return False


def flat(value: Value) -> HostArray:
    """Return a tensor as it is, and the elements of any other value as one vector."""
    if is_tensor(value):
        tensor: HostArray = value if is_on_gpu(value) else np.asarray(value)
        return tensor
    if isinstance(value, dict):
        items = np.array([value[key] for key in sorted(value)])
        if items.dtype.kind in "fU":  # Python's floats in a map stand for float32s.
            items = items.astype(FLOAT32 if items.dtype.kind == "f" else object)
        return items.ravel()
    return np.concatenate([flat(item).ravel() for item in value] if value else [np.empty(0, bool)])


def is_comparable(one: Value, other: Value) -> bool:
    """Whether two values have the same shapes and kinds, so that their elements can be paired."""
    return _are_alike(one, other) or _outline(one) == _outline(other)


def _outline(value: Value) -> object:
    """Return all that must be equal before elements can be compared."""
    if is_tensor(value):
        return value.shape, is_numeric(value.dtype), value.dtype.kind == "c"
    if isinstance(value, dict):
        return {key: isinstance(item, str) for key, item in value.items()}
    return value and [_outline(item) for item in value]


def _are_alike(actual: Value, expected: Value) -> bool:
    if not type(actual) is type(expected) is np.ndarray:
        return False
    return bool(actual.dtype == expected.dtype and actual.shape == expected.shape)


def _measure_tensors(actual: HostArray, expected: HostArray, tolerance: Tolerance) -> Difference:
    if actual.dtype == expected.dtype and _are_equal(actual, expected):
        return Difference(size=actual.size)
    return _measure_unequal(actual, expected, tolerance)


def _are_equal(actual: HostArray, expected: HostArray) -> bool:
    if actual.size <= TINY and is_whole(actual):  # Most values of a model are shapes.
        return actual.tobytes() == expected.tobytes()
    if actual.size and actual.item(0) != expected.item(0):
        return False
    if actual.size <= BLOCK:
        return not np.count_nonzero(actual != expected)
    return all((actual[cut] == expected[cut]).all() for cut in cuts(np, actual.shape, BLOCK))


@np.errstate(all="ignore")
def _measure_unequal(actual: HostArray, expected: HostArray, tolerance: Tolerance) -> Difference:
    floats = [side for side in (actual, expected) if is_float(side.dtype)]
    if len(floats) == 1 and all((b == np.rint(b)).all() for b in blocks(floats[0], np.float64)):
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
    first = index_of(int(unequal.argmax()), unequal.shape)
    if not is_numeric(actual.dtype):
        return _incomparable(math.inf, off, actual.size, first)
    # Large integers can differ by less than float64 sees, so the count comes from above.
    seen = _measure_numbers(actual, expected, Tolerance(math.inf))
    return seen._replace(off=off, worst_index=seen.worst_index or first)


class _Largest:
    """The largest of the positive numbers seen so far, and where it is."""

    value, at = 0.0, -1

    def see(self, block: HostArray, start: int) -> float:
        at = int(block.argmax())
        if (top := float(block.item(at))) > self.value:
            self.value, self.at = top, start + at
        return top

    def index(self, shape: tuple[int, ...]) -> Index:
        return None if self.at < 0 else index_of(self.at, shape)


class _Sums:
    """The sums of squares and of products that the relative L2 error and the cosine come from."""

    gap = actual = expected = products = 0.0

    def add(self, a: HostArray, e: HostArray, squares: tuple[float, float], gap: float) -> None:
        actual, expected = squares
        self.gap += gap
        self.actual += actual
        self.expected += expected
        self.products += dot(a, e) if _are_lopsided(*squares) else (actual + expected - gap) / 2

    @property
    def relative_l2(self) -> float:
        if self.gap and not self.expected:
            return math.inf
        return self.gap and math.sqrt(self.gap) / math.sqrt(self.expected)

    @property
    def cosine(self) -> float:
        if not (self.gap and self.actual and self.expected):
            return float(not self.gap)
        actual, expected = math.sqrt(self.actual), math.sqrt(self.expected)
        if _are_lopsided(self.actual, self.expected):
            cosine = self.products / actual / expected
        else:  # From the gap, it keeps its digits near 1.
            stretch = actual - expected
            cosine = 1 - (self.gap - stretch * stretch) / actual / expected / 2
        return min(max(cosine, -1.0), 1.0)


def _are_lopsided(actual: float, expected: float) -> bool:
    """Whether one sum of squares is lost in the other, and so in that of the gap."""
    return actual > _LOPSIDED * expected or expected > _LOPSIDED * actual


def _measure_numbers(actual: HostArray, expected: HostArray, tolerance: Tolerance) -> Difference:
    dtype = FLOAT32 if working_type(actual) is working_type(expected) is FLOAT32 else np.float64
    shape, scratch = actual.shape, Scratch(3, actual.size)
    if actual.flags.c_contiguous and expected.flags.c_contiguous:  # Cutting is then cheaper.
        actual, expected = actual.ravel(), expected.ravel()
    scale = _signal(expected, actual, dtype) or _signal(actual, expected, dtype)
    worst, largest, largest_share, sums = _Largest(), _Largest(), _Largest(), _Sums()
    off = nonfinite = end = 0
    are_whole, was_tamed = is_whole(actual) and is_whole(expected), False
    for a, e in zip(blocks(actual, dtype), blocks(expected, dtype), strict=True):
        start, end, squares = end, end + a.size, (dot(a, a), dot(e, e))
        if not are_whole and has_masks(e, squares[1]):
            a, e = _without_shared_masks(a, e)
            squares = dot(a, a), dot(e, e)
        if not (are_whole or (is_tame(squares[0]) and is_tame(squares[1]))):
            a, e, disagree = _tamed(a, e, tolerance)
            worst.see(np.where(disagree, math.inf, 0), start)
            nonfinite += int(np.count_nonzero(disagree))
            squares, was_tamed = (dot(a, a), dot(e, e)), True
        gap, magnitude, shares = scratch.like(a)
        np.abs(np.subtract(a, e, out=gap), out=gap)
        sums.add(a, e, squares, dot(gap, gap))
        if not (top := largest.see(gap, start)):
            continue
        np.abs(e, out=magnitude)
        _see_shares(largest_share, np.divide(gap, magnitude, out=shares), e, start)
        if tolerance.atol is not None:
            off += int(np.count_nonzero(gap > tolerance.rtol * magnitude + tolerance.atol))
        if top < scale * min(worst.value, tolerance.rtol):  # None can be the worst, or off.
            continue
        if tolerance.floor > scale * _NEGLIGIBLE:
            gap -= tolerance.floor
        magnitude += scale or np.finfo(e.dtype).tiny
        gap /= magnitude
        if worst.see(gap, start) > tolerance.rtol and tolerance.atol is None:
            off += int(np.count_nonzero(gap > tolerance.rtol))

    return Difference(
        error=worst.value,
        off=off + nonfinite,
        size=actual.size,
        worst_index=worst.index(shape),
        nonfinite=nonfinite,
        max_abs_error=largest.value,
        max_abs_index=largest.index(shape),
        max_rel_error=largest_share.value,
        max_rel_index=largest_share.index(shape),
        relative_l2=sums.relative_l2,
        cosine=sums.cosine,
        may_hold_nan=was_tamed,
    )


def _signal(values: HostArray, other: HostArray, dtype: Any) -> float:
    """Return the RMS of the finite elements, apart from a mask that both sides hold."""
    squares, counted = 0.0, 0
    for cut in cuts(np, values.shape, BLOCK):
        block = values[cut].astype(dtype, copy=False).ravel()
        square = dot(block, block)
        if not is_whole(values) and (has_masks(block, square) or not is_tame(square)):
            beside = other[cut].astype(dtype, copy=False).ravel()
            is_shared = ((block == beside) & is_mask_or_nonfinite(block)) | are_masks(block, beside)
            block = block[np.isfinite(block) & ~is_shared].astype(np.float64)
            square = dot(block, block)
        squares += square
        counted += block.size
    return math.sqrt(squares / counted) if counted else 0.0


def _see_shares(largest: _Largest, shares: HostArray, e: HostArray, start: int) -> None:
    """Relative errors, of the elements that are not expected to be zero."""
    if not math.isfinite(shares.item(at := int(shares.argmax()))):
        at = int(blanked(shares, e != 0, in_place=True).argmax())
    largest.see(shares[at : at + 1], start + at)


def _without_shared_masks(a: HostArray, e: HostArray) -> tuple[HostArray, HostArray]:
    kept = (a != e) | (e > MASK_BELOW)
    return blanked(a, kept), blanked(e, kept)


def _tamed(a: HostArray, e: HostArray, tolerance: Tolerance) -> tuple[HostArray, ...]:
    """Widen both, and blank what no figure should count. Also say where finiteness differs."""
    a, e = a.astype(np.float64), e.astype(np.float64)
    blank = (a == e) & is_mask_or_nonfinite(e)
    if tolerance.masks_alike:
        blank |= are_masks(a, e)
    finite = np.isfinite(a) & np.isfinite(e)
    disagree = ~(finite | blank | (np.isnan(a) & np.isnan(e)))
    blank |= ~finite
    a[blank] = e[blank] = 0
    return a, e, disagree


def index_of(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """`np.unravel_index` takes longer than measuring a small tensor."""
    index = []
    for size in reversed(shape):
        position, place = divmod(position, size)
        index.append(place)
    return tuple(index[::-1])
