"""Decide which of the names that two different graphs share can be believed."""

from __future__ import annotations

from onnxscope.comparison.alignment.growth import Growth
from onnxscope.comparison.alignment.samples import RELATED, agree

_FEWEST_CONFIRMED = 3


class Namesakes:
    """Exporters number their values, so one name can mean two different things."""

    def __init__(self, growth: Growth) -> None:
        self._growth = growth
        ours, theirs = growth.ours, growth.theirs
        self._links = list(
            dict.fromkeys(
                (family, theirs.family[name])
                for name, family in ours.family.items()
                if name in theirs.family and ours.members[name].code == theirs.members[name].code
            )
        )

    def anchor_agreed(self) -> None:
        growth = self._growth
        for family, other in self._open():
            if agree(growth.ours.tensor(family), growth.theirs.tensor(other)):
                growth.offer(family, other)
        growth.grow()

    def anchor_trusted(self) -> bool:
        """Pair the names that nothing contradicts, and say whether names mislead in general."""
        growth = self._growth
        confirmed, contradicted = self._record()
        # A fusion may hand a name to a neighbour, but only renumbering hands it to a lookalike.
        if any(growth.look_alike(*link) for link in contradicted):
            return True
        for link in self._open():
            if growth.look_alike(*link):
                growth.offer(*link)
        growth.grow()
        confirmed, contradicted = self._record()
        if len(contradicted) > confirmed / 10:
            return True
        for link in self._open():
            if self._is_plausible(*link, proven=confirmed >= _FEWEST_CONFIRMED):
                growth.offer(*link)
        growth.grow()
        return False

    def _is_plausible(self, family: str, other: str, proven: bool) -> bool:
        growth = self._growth
        mine, theirs = growth.ours.producers.get(family), growth.theirs.producers.get(other)
        if mine and theirs and growth.read_the_same(mine, theirs):
            return True
        return growth.fit(family, other) and (proven or growth.distance(family, other) < RELATED)

    def _open(self) -> list[tuple[str, str]]:
        growth = self._growth
        return [
            (a, b) for a, b in self._links if a not in growth.partners and b not in growth.taken
        ]

    def _record(self) -> tuple[int, list[tuple[str, str]]]:
        """Count the names that pairs so far bear out, and list those that they contradict."""
        growth, undecided = self._growth, set(self._open())
        decided = [
            link
            for link in self._links
            if link not in undecided and link[0] not in growth.ours.side.fixed
        ]
        differing = [(a, b) for a, b in decided if growth.partners.get(a) != b]
        contradicted = [
            (a, b)
            for a, b in differing
            if not agree(growth.ours.tensor(a), growth.theirs.tensor(b))
        ]
        return len(decided) - len(differing), contradicted
