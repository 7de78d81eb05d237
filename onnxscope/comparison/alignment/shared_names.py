"""Decide which of the names that two different graphs share can be believed."""

from __future__ import annotations

from onnxscope.comparison.alignment.matcher import Matcher
from onnxscope.comparison.alignment.samples import RELATED, agree

_FEWEST_CONFIRMED = 3


class SharedNames:
    """Offers a `Matcher` the names that both graphs have, as far as they can be trusted.

    Exporters number their values, so one name can mean two different things.
    """

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        ours, theirs = matcher.ours, matcher.theirs
        self._links = list(
            dict.fromkeys(
                (family, theirs.family[name])
                for name, family in ours.family.items()
                if name in theirs.family and ours.members[name].code == theirs.members[name].code
            )
        )

    def anchor_agreed(self) -> None:
        matcher = self._matcher
        for family, other in self._open():
            if agree(matcher.ours.tensor(family), matcher.theirs.tensor(other)):
                matcher.offer(family, other)
        matcher.grow()

    def anchor_trusted(self) -> bool:
        """Pair the names that nothing contradicts, and say whether names mislead in general."""
        matcher = self._matcher
        confirmed, contradicted = self._record()
        # If a shared name denotes another node of the same type and shape, the exporter has
        # renumbered, so names cannot be trusted.
        if any(matcher.look_alike(*link) for link in contradicted):
            return True
        for link in self._open():
            if matcher.look_alike(*link):
                matcher.offer(*link)
        matcher.grow()
        confirmed, contradicted = self._record()
        if len(contradicted) > confirmed / 10:
            return True
        for link in self._open():
            if self._is_plausible(*link, proven=confirmed >= _FEWEST_CONFIRMED):
                matcher.offer(*link)
        matcher.grow()
        return False

    def _is_plausible(self, family: str, other: str, proven: bool) -> bool:
        matcher = self._matcher
        mine, theirs = matcher.ours.producers.get(family), matcher.theirs.producers.get(other)
        if mine and theirs and matcher.read_the_same(mine, theirs):
            return True
        return matcher.fit(family, other) and (proven or matcher.distance(family, other) < RELATED)

    def _open(self) -> list[tuple[str, str]]:
        matcher = self._matcher
        return [
            (a, b) for a, b in self._links if a not in matcher.partners and b not in matcher.taken
        ]

    def _record(self) -> tuple[int, list[tuple[str, str]]]:
        """Count the names that pairs so far bear out, and list those that they contradict."""
        matcher, undecided = self._matcher, set(self._open())
        decided = [
            link
            for link in self._links
            if link not in undecided and link[0] not in matcher.ours.side.fixed
        ]
        differing = [(a, b) for a, b in decided if matcher.partners.get(a) != b]
        contradicted = [
            (a, b)
            for a, b in differing
            if not agree(matcher.ours.tensor(a), matcher.theirs.tensor(b))
        ]
        return len(decided) - len(differing), contradicted
