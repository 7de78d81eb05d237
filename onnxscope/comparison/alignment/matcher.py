"""Spread pairs along two graphs: downstream where operands pair, upstream where results do.

The names that the graphs share are among the starting points, where they can be believed.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from itertools import chain, islice

import numpy as np

from onnxscope.comparison.alignment.content import MARGIN
from onnxscope.comparison.alignment.outline import Operation, Outline
from onnxscope.comparison.alignment.pairs import Means
from onnxscope.comparison.alignment.samples import QUANTIZATION_ERROR, RELATED, agree, distance, fit
from onnxscope.comparison.alignment.side import digest
from onnxscope.comparison.alignment.weights import Weights
from onnxscope.model.program import Graph
from onnxscope.ops.registry import has_trait
from onnxscope.values import HostArray

_FEWEST_CONFIRMED = 3
_MOST_RIVALS = 32  # To try each with each among more parallel nodes would take quadratic time.
_COMMUTATIVE = ("Add", "Mul", "And", "Or", "Xor", "Equal", "Max", "Min", "Sum", "Mean")
# Going upstream, values that lie this much further apart than their results are not the same.
_WIDENING, _SLACK = 5, 0.01

Links = list[tuple[str, str]]
_Place = tuple[str, tuple[str, ...]]
"""A kind of operation, and the families of theirs that it reads."""


class Matcher:
    """Pairs the value families of two graphs. Several of ours can share one of theirs."""

    def __init__(self, ours: Outline, theirs: Outline) -> None:
        self.ours, self.theirs = ours, theirs
        self.our_weights, self.their_weights = Weights(ours.side), Weights(theirs.side)
        self.partners: dict[str, str] = {}
        self.means: dict[str, Means] = {}
        self.taken: set[str] = set()
        self._downstream, self._changed = deque[Operation](), deque[Operation]()
        self._upstream = deque[str]()
        self._unpaired_data = {mine: set(ours.data(mine)) for mine in ours.producers.values()}
        self._settings_agree = cache(self._compare_settings)
        self._by_settings = cache(self._group_by_settings)
        self._their_operations = defaultdict[_Place, list[Operation]](list)
        for other in dict.fromkeys(theirs.producers.values()):
            key = other.kind, _in_order(other.kind, theirs.data(other))
            self._their_operations[key].append(other)
        self._free = {place: dict.fromkeys(ops) for place, ops in self._their_operations.items()}

    def offer(self, family: str, other: str, means: Means = "structure") -> None:
        """Pair two families, unless either has a partner."""
        if family not in self.partners and other not in self.taken:
            self._pair(family, other, means)

    def offer_results(self, mine: Operation, other: Operation) -> None:
        for family, result in _results(mine, other):
            self.offer(family, result)

    def grow(self, past_changes: bool = False) -> None:
        """Add all that follows from the pairs so far, the surest first."""
        while True:
            if self._downstream:
                self._follow_reader(self._downstream.popleft())
            elif self._upstream:
                self._follow_producer(self._upstream.popleft())
            elif self._changed and past_changes:
                self._follow_changed_reader(self._changed.popleft())
            else:
                return

    def distance(self, family: str, other: str) -> float:
        return distance(self.ours.tensor(family), self.theirs.tensor(other))

    def fit(self, family: str, other: str) -> bool:
        return fit(self.ours.tensor(family), self.theirs.tensor(other))

    def look_alike(self, family: str, other: str) -> bool:
        """Whether both are made and read by the same kinds of operation, in one shape."""
        ours, theirs = self.ours, self.theirs
        same = ours.kind(family) == theirs.kind(other) and ours.uses(family) == theirs.uses(other)
        return same and self.fit(family, other)

    def read_the_same(self, mine: Operation, other: Operation) -> bool:
        return self._their_data(mine) == _in_order(mine.kind, self.theirs.data(other))

    def alike(self, mine: Operation, other: Operation) -> list[Links]:
        """Return each way to link their operands in which the two compute the same function."""
        if mine.kind != other.kind or not _attributes_agree(mine, other):
            return []
        return [links for links in linkings(mine, other) if all(map(self._can_link, links))]

    def _pair(self, family: str, other: str, means: Means) -> None:
        self.partners[family], self.means[family] = other, means
        self.taken.add(other)
        self._upstream.append(family)
        if (twin := self.theirs.producers.get(other)) and twin.result == other:
            self._free[twin.kind, _in_order(twin.kind, self.theirs.data(twin))].pop(twin, None)
        for mine in self.ours.readers[family]:
            if family in (waiting := self._unpaired_data[mine]):
                waiting.remove(family)
                if not waiting:
                    self._downstream.append(mine)
                    self._changed.append(mine)

    def _their_data(self, mine: Operation) -> tuple[str, ...]:
        return _in_order(mine.kind, (self.partners.get(f, "") for f in self.ours.data(mine)))

    def _follow_reader(self, mine: Operation) -> None:
        """The same function of the same values gives the same, however a fault has changed it."""
        if mine.result in self.partners:
            return
        place = mine.kind, self._their_data(mine)
        others: Iterable[Operation] = self._their_operations.get(place, [])
        namesake = self.theirs.producers.get(mine.result)
        same_named = [namesake] if namesake and self.read_the_same(mine, namesake) else []
        if len(self._their_operations.get(place, [])) > _MOST_RIVALS:
            others = self._by_settings(place)[_settings(self.ours, self.our_weights, mine)]
            while len(others) > 1 and others[0].result in self.taken:
                others.popleft()
        few = [*islice(others, _MOST_RIVALS)]
        free = (other for other in few if other.result not in self.taken)
        # An optimiser merges repeated work, so theirs may already have a partner.
        twins = (other for other in chain(same_named, free, few) if self.alike(mine, other))
        if twin := next(twins, None):
            for result, other in _results(mine, twin):
                if result not in self.partners:
                    self._pair(result, other, "structure")

    def _group_by_settings(self, place: _Place) -> dict[Hashable, deque[Operation]]:
        groups = defaultdict[Hashable, deque[Operation]](deque)
        for other in self._their_operations[place]:
            groups[_settings(self.theirs, self.their_weights, other)].append(other)
        return groups

    def _follow_changed_reader(self, mine: Operation) -> None:
        """Another weight or attribute is a fault if the surroundings match, and else a fusion."""
        if mine.result in self.partners:
            return
        others = self._free.get((mine.kind, self._their_data(mine)), {})
        if len(others) <= _MOST_RIVALS:
            links = [link for other in others for link in _results(mine, other)[:1]]
            fitting = [[(a, b)] for a, b in links if b not in self.taken and self.look_alike(a, b)]
            for _, result in self._nearest(fitting):
                self.offer_results(mine, self.theirs.producers[result])

    def _follow_producer(self, family: str) -> None:
        partner = self.partners[family]
        mine, other = self.ours.producers.get(family), self.theirs.producers.get(partner)
        if not (mine and other) or has_trait(mine.node, "reads_shape"):
            return
        if (family, partner) not in _results(mine, other):
            return
        ours, theirs = self.ours.family, self.theirs.family
        choices = [
            [(ours[a], theirs[b]) for a, b in links if a in ours and b in theirs]
            for links in self.alike(mine, other)
        ]
        for a, b in self._nearest(choices):
            if a not in self.partners:
                limit = _WIDENING * self.distance(family, partner) + _SLACK
                if self.fit(a, b) and not self.distance(a, b) > limit:
                    self.offer(a, b)

    def _nearest(self, choices: list[Links]) -> Links:
        """Return the one choice, or the one that content clearly favours, or nothing."""
        if len(choices) < 2:
            return choices[0] if choices else []
        gaps = [sum(self.distance(*link) for link in links) for links in choices]
        best, second = np.argsort(gaps)[:2]
        return choices[best] if MARGIN * gaps[best] < gaps[second] else []

    def _can_link(self, link: tuple[str, str]) -> bool:
        (name, other), ours, theirs = link, self.ours, self.theirs
        if not (name and other):
            return name == other
        family, rival = ours.family.get(name, ""), theirs.family.get(other)
        if rival and self.partners.get(family) == rival:
            return True
        if name in ours.side.fixed or other in theirs.side.fixed:
            return self._settings_agree(name, other)
        return family not in self.partners and rival not in self.taken

    def _compare_settings(self, name: str, other: str) -> bool:
        a, a_coarse = _setting(self.ours, self.our_weights, name)
        b, b_coarse = _setting(self.theirs, self.their_weights, other)
        return agree(a, b, QUANTIZATION_ERROR if a_coarse or b_coarse else 0)


def linkings(mine: Operation, other: Operation) -> Iterator[Links]:
    """Yield the ways in which the operands of two operations of one kind can correspond."""
    if len(mine.operands) == len(other.operands):
        yield list(zip(mine.operands, other.operands, strict=True))
        if mine.kind in _COMMUTATIVE and len(set(mine.operands)) == len(mine.operands) == 2:
            yield list(zip(mine.operands, other.operands[::-1], strict=True))


def _in_order(kind: str, families: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(families) if kind in _COMMUTATIVE else families)


def _results(mine: Operation, other: Operation) -> Links:
    return [(a, b) for a, b in zip(mine.node.outputs, other.node.outputs, strict=False) if a and b]


def _setting(outline: Outline, weights: Weights, name: str) -> tuple[HostArray | None, bool]:
    """Return an operand that does not vary with the data, and whether it was quantized."""
    stored = weights.behind(name)
    if stored and weights[stored].quantized:
        return weights[stored].upright(), True
    tensor, member = outline.side.tensor(name), outline.members.get(name)
    if tensor is not None and stored and weights[stored].transposed:
        tensor = tensor.T
    return tensor, bool(member and member.roundings)


def _settings(outline: Outline, weights: Weights, operation: Operation) -> Hashable:
    """Return a key that is equal for operations with the same attributes and fixed operands."""
    fixed = (name for name in operation.operands if name in outline.side.fixed)
    return digest(operation.node, (_setting(outline, weights, name)[0] for name in fixed))


def _attributes_agree(mine: Operation, other: Operation) -> bool:
    """One that only one side spells out is taken to be the default. Weights count as upright."""
    a, b = mine.node.attributes, other.node.attributes
    shared = (a.keys() & b.keys()) - {"to", "transB"}
    return all(isinstance(a[key], Graph) or np.array_equal(a[key], b[key]) for key in shared)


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
