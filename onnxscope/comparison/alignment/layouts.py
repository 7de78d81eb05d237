"""Bring their tensor into the layout of ours, where the other side keeps it in its own."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import mul
from typing import TypeAlias

import numpy as np

from onnxscope.comparison.alignment.samples import RELATED, agree, distance, fit
from onnxscope.text import listing
from onnxscope.values import HostArray, Value, is_tensor

Shape: TypeAlias = tuple[int, ...]

AS_OURS = ""
"""Our shape, with or without a batch dimension of 1. Also a shape that no layout explains."""
RESHAPED, BROADCAST = "flattened or squeezed", "broadcast"
CHANNELS = {"channels-last": (1, -1), "channels-first": (-1, 1)}  # Where our axis is in theirs.
LAYOUTS = (RESHAPED, BROADCAST, *CHANNELS)


class Layouts:
    """The layout of each of their values, decided once.

    A value that the alignment has left open takes one of `allowed` when it is first read.
    `transposed` names our values that a Transpose makes.
    """

    def __init__(self, allowed: Container[str] = (), transposed: Container[str] = ()) -> None:
        self.chosen: dict[str, str] = {}
        """By our name."""
        self.seen: set[str] = set()
        """The layouts that some value has beyond doubt."""
        self._allowed, self._transposed, self._has_ours = allowed, transposed, False
        self._doubts: dict[str, list[str]] = {}

    def arranged(self, name: str, ours: Value, theirs: Value) -> Value:
        """Return their value in our shape, or as it is if no layout gives that."""
        if not (is_tensor(ours) and is_tensor(theirs)):
            return theirs
        self.choose(name, ours, theirs, self._allowed)
        if (layout := self.chosen[name]) != AS_OURS:
            return readings(ours.shape, theirs).get(layout, theirs)
        is_rebatched = ours.shape != theirs.shape and fit(ours, theirs)
        return theirs.reshape(ours.shape) if is_rebatched else theirs

    def restored(self, name: str, ours: HostArray, theirs: HostArray) -> HostArray:
        """Return a tensor of our shape in the layout of theirs: the reverse of `arranged`."""
        layout = self.chosen.get(name, AS_OURS)
        if not (fit(ours, theirs) or layout in fitting_layouts(ours.shape, theirs.shape)):
            return ours
        if layout == BROADCAST:
            return np.broadcast_to(ours, theirs.shape)
        moved = np.moveaxis(ours, *CHANNELS[layout]) if layout in CHANNELS else ours
        return moved.reshape(theirs.shape)

    def settle(self, name: str, layout: str) -> None:
        self.chosen[name] = layout
        self.seen.add(layout)

    def choose(
        self, name: str, ours: HostArray, theirs: HostArray, allowed: Container[str]
    ) -> None:
        """Decide a value's layout by the shapes, and by the content if several fit them."""
        if name in self.chosen:
            return
        # A dump keeps to one layout. Otherwise a Transpose that does nothing would pass for one.
        is_moved = name in self._transposed or (fit(ours, theirs) and self._has_ours)
        moves = [
            each for each in CHANNELS if each in allowed and (each in self.seen or not is_moved)
        ]
        others = () if fit(ours, theirs) else (RESHAPED, BROADCAST)
        allowed = [*moves, *(each for each in others if each in allowed)]
        found = readings(ours.shape, theirs) if allowed else {}
        found = {each: v for each, v in found.items() if each == AS_OURS or each in allowed}
        layout = next(iter(found), AS_OURS)
        if len(found) > 1 and not all(agree(v, found[layout]) for v in found.values()):
            gaps = {each: distance(ours, reading) for each, reading in found.items()}
            related = [each for each, gap in gaps.items() if gap < RELATED]
            if fit(ours, theirs) and self.seen.isdisjoint(CHANNELS):  # Then it takes proof.
                related = [each for each, reading in found.items() if agree(ours, reading)] or [
                    AS_OURS
                ]
            if not related:
                # Behind a gross fault, their other values are the best guide.
                self._doubts[name] = [each or "laid out as ours" for each in found]
                self.chosen[name] = max(found, key=lambda each: bool(each) and each in self.seen)
                return
            layout = min(related, key=gaps.__getitem__)
        self._has_ours |= layout == AS_OURS and ours.ndim > 2
        self.settle(name, layout)

    def remarks(self) -> Iterator[str]:
        """Yield sentences on the layouts that are not ours."""
        by_layout = defaultdict(list)
        for name, layout in self.chosen.items():
            by_layout[layout].append(name)
        for layout in sorted(by_layout.keys() - {AS_OURS}):
            yield f"Compared as {layout} on the other side: {listing(by_layout[layout], 3)}."
        for name, layouts in list(self._doubts.items())[:1]:
            yield f"The content of {name!r} does not show if it is {' or '.join(layouts)} there."


def readings(shape: Shape, theirs: HostArray) -> dict[str, HostArray]:
    """Return their tensor in our shape, by each layout that it may have."""
    found = {}
    for layout, in_between in fitting_layouts(shape, theirs.shape).items():
        if layout in CHANNELS:
            found[layout] = np.moveaxis(theirs.reshape(in_between), *CHANNELS[layout][::-1])
        elif layout != BROADCAST:
            found[layout] = theirs.reshape(shape)
        elif (first := first_copy(shape, theirs)) is not None and _repeats(first, theirs):
            found[layout] = first
    return found


class ShapeIndex:
    """Shapes, looked up by the layouts that can lead to them or from them."""

    def __init__(self, shapes: Iterable[Shape]) -> None:
        self._shapes = [*shapes]
        self._sizes = np.array([math.prod(shape) or 1 for shape in self._shapes], np.int64)

    def theirs_for(self, ours: Shape) -> list[Shape]:
        """Return those that a tensor of theirs can have, if it is one of ours with this shape."""
        places = np.flatnonzero(self._sizes % (math.prod(ours) or 1) == 0)
        return [self._shapes[at] for at in places if fitting_layouts(ours, self._shapes[at])]

    def ours_for(self, theirs: Shape) -> list[Shape]:
        """Return those that one of our tensors can have, if theirs has this shape."""
        places = np.flatnonzero((math.prod(theirs) or 1) % self._sizes == 0)
        return [self._shapes[at] for at in places if fitting_layouts(self._shapes[at], theirs)]


def agree_somehow(ours: HostArray | None, theirs: HostArray | None) -> bool:
    """Whether two tensors agree in some layout."""
    if ours is None or theirs is None:
        return False
    return any(agree(ours, reading) for reading in readings(ours.shape, theirs).values())


def fit_somehow(ours: HostArray | None, theirs: HostArray | None) -> bool:
    """Whether some layout gives their tensor our shape. A missing tensor fits any."""
    return ours is None or theirs is None or bool(readings(ours.shape, theirs))


@lru_cache(maxsize=4096)
def fitting_layouts(ours: Shape, theirs: Shape) -> dict[str, Shape]:
    """Return the layouts that two shapes allow, each with our shape as that layout orders it."""
    found = {}
    if _merges(ours, theirs):
        found[AS_OURS if ours in (theirs, (1, *theirs)) or theirs == (1, *ours) else RESHAPED] = (
            ours
        )
    elif _broadcasts(ours, theirs):
        found[BROADCAST] = ours
    for layout, axes in CHANNELS.items() if len(ours) > 2 else ():
        if _merges(moved := np.moveaxis(np.broadcast_to(0, ours), *axes).shape, theirs):
            found[layout] = moved
    return found


def first_copy(shape: Shape, theirs: HostArray) -> HostArray | None:
    """Return the first part of `shape` in their tensor, if broadcasting that gives their shape."""
    if not _broadcasts(shape, theirs.shape):
        return None
    sizes = (1,) * (theirs.ndim - len(shape)) + shape
    return np.reshape(theirs[tuple(map(slice, sizes))], shape)


def _repeats(first: HostArray, theirs: HostArray) -> bool:
    # The last element settles most cases, without a pass over the tensor.
    return bool(first.flat[-1] == theirs.flat[-1] and (first == theirs).all())


def _broadcasts(small: Shape, large: Shape) -> bool:
    pairs = zip(reversed(small), reversed(large), strict=False)
    return len(small) <= len(large) and 0 not in large and all(a in (1, b) for a, b in pairs)


def _merges(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether one shape is the other with neighbouring axes merged, apart from sizes of 1."""
    mine, other = ({1, *accumulate(shape, mul)} for shape in (a, b))
    if 0 in mine | other:
        return [n for n in a if n != 1] == [n for n in b if n != 1]
    return max(mine) == max(other) and (mine <= other or other <= mine)
