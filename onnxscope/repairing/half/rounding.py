"""Rank nodes or weights by the error that their rounding causes, in far fewer runs than items."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

_Item = TypeVar("_Item")
_MOST_SPLITS = 40
_HUGE = 1e6  # Stands for an error that is infinite.


class _Part(NamedTuple):
    places: range
    harm: float
    """The square of the error that it adds. Those of independent roundings add up."""
    cost: float


def ranked(
    items: Sequence[_Item],
    cost: Callable[[_Item], float],
    alone: Callable[[Sequence[Sequence[_Item]]], list[float]],
    limit: float,
) -> list[_Item]:
    """Return the items, first those that do the most harm for what keeping them costs.

    `alone` gives the error if only some items are rounded. Neighbours are tried together, and
    those that would have to be kept to stay within `limit` are split further.
    """
    if len(items) < 2:
        return [*items]
    (floor,) = alone([[]])

    def halves(places: range) -> list[_Part]:
        sides = places[: len(places) // 2], places[len(places) // 2 :]
        groups = [items[side.start : side.stop] for side in sides]
        harms = (max(min(error, _HUGE) ** 2 - floor**2, 0) for error in alone(groups))
        return [*map(_Part, sides, harms, (max(sum(map(cost, group)), 1) for group in groups))]

    parts = halves(range(len(items)))
    for _ in range(_MOST_SPLITS):
        parts.sort(key=lambda part: -part.harm / part.cost)
        divisible = [part for part in _needed(parts, limit**2 - floor**2) if len(part.places) > 1]
        if not divisible:
            break
        parts.remove(largest := max(divisible, key=lambda part: part.cost))
        parts += halves(largest.places)
    parts.sort(key=lambda part: -part.harm / part.cost)
    return [items[place] for part in parts for place in part.places]


def _needed(parts: Sequence[_Part], room: float) -> Sequence[_Part]:
    """Return the first parts, without which the harm of the rest fits. That is at least one."""
    harm = 0.0
    for number in reversed(range(1, len(parts))):
        if (harm := harm + parts[number].harm) > room:
            return parts[: number + 1]
    return parts[:1]
