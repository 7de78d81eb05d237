"""Compare two sequences that a loop grows by what was added, and not whole in every iteration."""

from __future__ import annotations

from typing import NamedTuple

from onnxscope.difference.metrics import measure
from onnxscope.difference.tolerance import Tolerance
from onnxscope.values import Items, Value

_LONG = 32


class Abridged(NamedTuple):
    """Two values. Of long sequences, only the worst of the earlier items, and then the new ones."""

    ours: Value
    theirs: Value
    new: slice | None = None
    """Where the new items are in the whole sequences, or None if nothing is left out."""

    def like_theirs(self, whole: Value) -> Value:
        """Abridge a third sequence, which has their earlier items."""
        if self.new is None or not isinstance(whole, list):
            return whole
        return [self.theirs[0], *whole[self.new]]


class Abridger:
    """Remembers the worst item of each pair of long sequences that it has seen."""

    def __init__(self) -> None:
        self._worst: dict[tuple[int, int], tuple[Value, Value]] = {}
        self._seen: list[tuple[Items, Items]] = []  # So that their ids stay theirs.

    def abridged(self, ours: Value, theirs: Value) -> Abridged:
        is_long = isinstance(ours, Items) and isinstance(theirs, Items)
        if not (is_long and len(ours) == len(theirs) > _LONG):
            return Abridged(ours, theirs)
        new, earlier = slice(0), self._worst.get(key := (id(ours), id(theirs)))
        if earlier is None:
            mine, other = ours.splice, theirs.splice
            if mine and other and mine.start == mine.stop == other.start == other.stop:
                new = slice(mine.start, mine.start + len(ours) - len(mine.base))
                earlier = self._worst.get((id(mine.base), id(other.base)))
        found = Abridged(ours, theirs)
        if earlier:
            found = Abridged([earlier[0], *ours[new]], [earlier[1], *theirs[new]], new)
        if key not in self._worst:
            self._seen.append((ours, theirs))
            self._worst[key] = max(zip(found.ours, found.theirs, strict=True), key=_error)
        return found


def _error(items: tuple[Value, Value]) -> float:
    return measure(*items, Tolerance(0)).error
