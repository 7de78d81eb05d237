"""The rows of a table in order, kept up to date at the cost of those that come and go."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Sequence
from typing import Any

_FEW = 256  # Up to this many changes are made one by one. For more, sorting again is cheaper.


class Ordering:
    """Item numbers, ascending by key and then by number. Each item's key is asked for once."""

    def __init__(self) -> None:
        self.rows: list[int] = []
        self._keys: list[Any] = []
        self._length = 0

    def update(self, items: Sequence[Any], key: Callable[[Any], Any]) -> None:
        """Follow a sequence that has grown or shrunk at its end. A key of None hides its item."""
        keys, before, now = self._keys, self._length, len(items)
        keys += map(key, items[len(keys) :])
        changed = [n for n in range(min(before, now), max(before, now)) if keys[n] is not None]
        if len(changed) <= _FEW:
            for number in changed:
                if now > before:
                    insort(self.rows, number, key=self._rank)
                else:
                    del self.rows[self._search(number)]
        elif now > before:
            self.rows = sorted(self.rows + changed, key=keys.__getitem__)
        else:
            self.rows = [number for number in self.rows if number < now]
        self._length = now

    def row_of(self, number: int) -> int | None:
        is_listed = number < self._length and self._keys[number] is not None
        return self._search(number) if is_listed else None

    def _search(self, number: int) -> int:
        return bisect_left(self.rows, self._rank(number), key=self._rank)

    def _rank(self, number: int) -> tuple[Any, int]:
        return self._keys[number], number
