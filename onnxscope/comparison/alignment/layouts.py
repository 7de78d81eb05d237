"""Bring a saved tensor into the layout of ours, where another framework keeps it in its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import mul

import numpy as np

from onnxscope.comparison.alignment.samples import RELATED, agree, distance
from onnxscope.values import HostArray

AS_OURS = ""
_RESHAPED, _BROADCAST = "flattened or squeezed", "broadcast"
_CHANNELS = {"channels-last": (1, -1), "channels-first": (-1, 1)}  # Where our axis is in theirs.


class Layouts:
    """Decides the layout of each value of one dump, once."""

    def __init__(self) -> None:
        self.chosen: dict[str, str] = {}
        """By our name. `AS_OURS` also stands for a shape that no layout explains."""
        self.doubts: dict[str, list[str]] = {}
        """The layouts that fit, for each value whose content could not decide between them."""
        self._seen: set[str] = set()

    def arranged(self, name: str, ours: HostArray, theirs: HostArray) -> HostArray:
        """Return their tensor in our shape, or as it is if no layout gives that."""
        if name not in self.chosen:
            self.chosen[name] = self._choose(name, ours, theirs)
        if (layout := self.chosen[name]) == AS_OURS:
            return theirs
        return dict(_readings(ours.shape, theirs)).get(layout, theirs)

    def _choose(self, name: str, ours: HostArray, theirs: HostArray) -> str:
        if ours.shape == theirs.shape and self._seen.isdisjoint(_CHANNELS):
            return AS_OURS  # Or a Transpose that does nothing would pass for a layout.
        readings = dict(_readings(ours.shape, theirs))
        if ours.shape == theirs.shape:
            readings = {k: v for k, v in readings.items() if k == AS_OURS or k in self._seen}
        layout = next(iter(readings), AS_OURS)
        if len(readings) > 1 and not all(agree(v, readings[layout]) for v in readings.values()):
            gaps = {each: distance(ours, reading) for each, reading in readings.items()}
            if not (related := [each for each, gap in gaps.items() if gap < RELATED]):
                # Behind a gross fault, the dump's other values are the best guide.
                self.doubts[name] = [each or "laid out as ours" for each in readings]
                return max(readings, key=lambda each: bool(each) and each in self._seen)
            layout = min(related, key=gaps.__getitem__)
        self._seen.add(layout)
        return layout


def first_copy(shape: tuple[int, ...], theirs: HostArray) -> HostArray | None:
    """Return the first part of `shape` in their tensor, if broadcasting that gives their shape."""
    sizes = (1,) * (theirs.ndim - len(shape)) + shape
    if not theirs.size or len(sizes) != theirs.ndim:
        return None
    if any(size not in (1, full) for size, full in zip(sizes, theirs.shape, strict=True)):
        return None
    return np.reshape(theirs[tuple(map(slice, sizes))], shape)


def _readings(shape: tuple[int, ...], theirs: HostArray) -> Iterator[tuple[str, HostArray]]:
    """Yield each layout that fits the two shapes, with their tensor as it then is in ours."""
    if _merges(shape, theirs.shape):
        yield AS_OURS if shape == theirs.shape else _RESHAPED, theirs.reshape(shape)
    elif (first := first_copy(shape, theirs)) is not None and (first == theirs).all():
        yield _BROADCAST, first
    for layout, (source, target) in _CHANNELS.items() if len(shape) > 2 else ():
        moved = np.moveaxis(np.broadcast_to(0, shape), source, target).shape
        if _merges(moved, theirs.shape):
            yield layout, np.moveaxis(theirs.reshape(moved), target, source)


def _merges(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether one shape is the other with neighbouring axes merged, apart from sizes of 1."""
    mine, other = ({1, *accumulate(shape, mul)} for shape in (a, b))
    if 0 in mine | other:
        return [n for n in a if n != 1] == [n for n in b if n != 1]
    return max(mine) == max(other) and (mine <= other or other <= mine)
