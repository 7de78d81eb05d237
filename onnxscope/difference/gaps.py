"""The distance between two values in each element, to be set against an allowance for each."""

from __future__ import annotations

import math
from functools import cached_property
from itertools import repeat

import numpy as np

from onnxscope.difference.blockwise import blocks
from onnxscope.difference.magnitude import are_masks, norm, typical_size, working_type
from onnxscope.difference.metrics import Difference, flat, index_of
from onnxscope.values import FLOAT32, HostArray, Value, is_float, is_numeric


class Gaps:
    """How far each element of `theirs` lies from that of `ours`, which has the same shape.

    A gap is infinite where only one side is NaN or infinite, or strings differ. It is 0 outside
    `where`, and where `theirs` equals `accepted`. With `masks_alike`, so it is between two masks.
    """

    def __init__(
        self,
        ours: Value,
        theirs: Value,
        where: HostArray | None = None,
        accepted: Value = None,
        *,
        masks_alike: bool = False,
    ) -> None:
        self.sides = mine, other = _in_one_type(flat(ours), flat(theirs))
        self.shape: tuple[int, ...] = mine.shape
        self._size = mine.size if where is None else int(np.broadcast_to(where, mine.shape).sum())
        self.each = gaps = _distances(mine, other)
        self.largest = float(gaps.max(initial=0))
        if self.largest != 0 and (where is not None or masks_alike or not self.largest < math.inf):
            counted = _differ(mine, other, masks_alike) & (True if where is None else where)
            self.each = np.where(counted, np.where(np.isnan(gaps), math.inf, gaps), 0)
            self.largest = float(self.each.max(initial=0))
        self.excess = 0.0
        """How many times its allowance the worst gap was, when `beyond` last had a tolerance."""
        self._accepted, self._masks_alike = accepted, masks_alike
        if self.largest == math.inf:
            self._accept()

    def finite(self) -> HostArray:
        gaps = self.each
        return gaps if self.largest < math.inf else np.where(np.isinf(gaps), 0, gaps)

    @cached_property
    def norm(self) -> float:
        return norm(self.finite())

    @cached_property
    def relative_l2(self) -> float:
        whole = self.norm and norm(self.sides[1])
        return self.norm / whole if whole else self.norm and math.inf

    def gain(self) -> float:
        """Return by what share of itself theirs is larger than ours, as a least-squares fit."""
        if self.sides[0].dtype.kind != "f":
            return 0.0
        ours, theirs = (
            np.nan_to_num(side.astype(float), posinf=0, neginf=0) for side in self.sides
        )
        squares = float(np.vdot(ours, ours))
        return squares and float(np.vdot(np.where(self.each > 0, theirs - ours, 0), ours)) / squares

    def beyond(self, tolerance: float, floor: float, spread: HostArray | None = None) -> Difference:
        """Count the gaps over `tolerance * |ours| + floor + spread`.

        The error is the worst gap, relative to the larger of its two elements plus the size of
        their terms: the floor and the spread over the tolerance, or the RMS if that is less.
        """
        if not self.largest:
            return Difference(size=self._size)
        found = self._beyond(tolerance, floor, spread)
        return self.beyond(tolerance, floor, spread) if found.off and self._accept() else found

    def _accept(self) -> bool:
        """Clear the gaps of accepted elements, if that is yet to do. Few values need it."""
        accepted, self._accepted = self._accepted, None
        if accepted is None or (accepted := flat(accepted)).shape != self.shape:
            return False
        sides = _in_one_type(accepted, self.sides[1])
        self.each = np.where(_differ(*sides, self._masks_alike), self.each, 0)
        self.largest = float(self.each.max(initial=0))
        return True

    def _beyond(self, tolerance: float, floor: float, spread: HostArray | None) -> Difference:
        gaps, (mine, other) = self.each, self.sides
        if not tolerance:
            is_off = gaps > (floor if spread is None else spread + floor)
            sizes = np.maximum(np.abs(mine), np.abs(other)) if is_numeric(mine.dtype) else 1
            errors = np.where(is_off, np.where(np.isinf(gaps), gaps, gaps / sizes), 0)
            off, at = int(np.count_nonzero(is_off)), int(errors.argmax())
            return self._difference(float(errors.flat[at]), off, at)
        off, start, worst, excess = 0, 0, (0.0, 0), (0.0, 0)
        lifts = repeat(0) if spread is None else blocks(spread, gaps.dtype)
        # A few trials leave some spreads far too small, so the error counts the usual one too.
        usual = 0.0 if spread is None else float(spread.mean())
        sides = (blocks(side, gaps.dtype) for side in (gaps, mine, other))
        for gap, one, two, lift in zip(*sides, lifts, strict=False):
            own = np.abs(one)
            if not own.max() < math.inf:
                own[~np.isfinite(own)] = 0
            own *= tolerance
            allowed = own + (lift + floor)
            if beyond := int(np.count_nonzero(is_off := gap > allowed)):
                larger = np.maximum(own, tolerance * np.nan_to_num(np.abs(two), posinf=0))
                terms = np.minimum(lift + (floor + usual), tolerance * self._typical)
                worst = max(worst, _largest(is_off * gap / (larger + terms), start))
                excess = max(excess, _largest(is_off * gap / (larger + (lift + floor)), start))
            elif not off:
                excess = max(excess, _largest(gap / (allowed + usual), start))
            off, start = off + beyond, start + gap.size
        self.excess = excess[0]
        share, at = worst if worst[0] > 1 else excess
        return self._difference(share * tolerance, off, at)

    @cached_property
    def _typical(self) -> float:
        return max(map(typical_size, self.sides))

    def _difference(self, error: float, off: int, at: int) -> Difference:
        is_numbers = is_numeric(self.sides[0].dtype)
        infinite = int(np.isinf(self.each).sum()) if self.largest == math.inf and is_numbers else 0
        index = index_of(at, self.shape)
        return Difference(error, off, self._size, index, infinite, relative_l2=self.relative_l2)


def _largest(shares: HostArray, start: int) -> tuple[float, int]:
    """Return the largest of a block's shares, with its place in the tensor."""
    at = int(shares.argmax())
    if np.isnan(shares[at]):
        at = int(np.nan_to_num(shares, copy=False, posinf=np.inf).argmax())
    return float(shares[at]), start + at


def _in_one_type(ours: HostArray, theirs: HostArray) -> tuple[HostArray, HostArray]:
    floats = [side.dtype for side in (ours, theirs) if is_float(side.dtype)]
    if len(floats) == 1:  # Integers that were saved as floats are as exact as that type.
        ours, theirs = ours.astype(floats[0], copy=False), theirs.astype(floats[0], copy=False)
    if not floats:
        return ours, theirs
    dtype = FLOAT32 if working_type(ours) is working_type(theirs) is FLOAT32 else np.float64
    return ours.astype(dtype, copy=False), theirs.astype(dtype, copy=False)


def _distances(ours: HostArray, theirs: HostArray) -> HostArray:
    if ours.dtype.kind == "f":
        gaps: HostArray = np.asarray(np.subtract(ours, theirs, order="C"))
        np.abs(gaps, out=gaps)
        return gaps
    if ours.dtype.kind == "c":
        return np.asarray(np.abs(ours - theirs))
    unequal = np.asarray(ours != theirs)
    if not (is_numeric(ours.dtype) and unequal.any()):
        return np.where(unequal, np.float32(math.inf), np.float32(0))
    # Large integers can differ by less than float64 sees.
    return np.asarray(np.maximum(np.abs(ours.astype(float) - theirs.astype(float)), unequal))


def _differ(ours: HostArray, theirs: HostArray, masks_alike: bool) -> HostArray:
    differ = (ours != theirs) & ((ours == ours) | (theirs == theirs))
    if masks_alike and ours.dtype.kind == "f":
        differ &= ~are_masks(ours, theirs)
    return np.asarray(differ)
