"""Compare two sequences that a loop grows by what was added, and not whole in every iteration."""

from __future__ import annotations

from typing import NamedTuple

from onnxscope.comparison.recompute import as_operand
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
    operand: Value = None
    """Their whole sequence as an operand for our nodes, if that is known."""

    def like_theirs(self, whole: Value) -> Value:
        """Abridge a third sequence, which has their earlier items."""
        if self.new is None or not isinstance(whole, list):
            return whole
        return [self.theirs[0], *whole[self.new]]


class _Seen(NamedTuple):
    sides: tuple[Items, Items]
    """Held so that their ids stay theirs."""
    worst: tuple[Value, Value]
    operand: Value


class Abridger:
    """Remembers the worst item of each pair of long sequences that it has seen."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, int], _Seen] = {}

    def abridged(self, ours: Value, theirs: Value) -> Abridged:
        are_sequences = isinstance(ours, Items) and isinstance(theirs, Items)
        if not (are_sequences and len(ours) == len(theirs) > _LONG):
            return Abridged(ours, theirs)
        if seen := self._seen.get(key := (id(ours), id(theirs))):
            return Abridged([seen.worst[0]], [seen.worst[1]], slice(0), seen.operand)
        found = self._grown(ours, theirs) or Abridged(ours, theirs, None, as_operand(theirs, ours))
        worst = max(zip(found.ours, found.theirs, strict=True), key=_error)
        self._seen[key] = _Seen((ours, theirs), worst, found.operand)
        return found

    def _grown(self, ours: Items, theirs: Items) -> Abridged | None:
        """Abridge two sequences that are a seen pair with items put in at one place."""
        mine, other = ours.splice, theirs.splice
        if not (mine and other and mine.start == mine.stop == other.start == other.stop):
            return None
        if not (seen := self._seen.get((id(mine.base), id(other.base)))):
            return None
        new, operand = slice(mine.start, mine.start + len(mine.added)), theirs
        if seen.operand is not other.base:
            added = as_operand([*other.added], [*mine.added])
            operand = Items.spliced(seen.operand, new.start, new.start, added)
        return Abridged([seen.worst[0], *mine.added], [seen.worst[1], *other.added], new, operand)


def _error(items: tuple[Value, Value]) -> float:
    return measure(*items, Tolerance(0)).error
