"""Put a verdict into words. For a culprit: how its result differs, and what else is known."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from onnxscope.comparison.classify import Classification, Pair, Reason, rows_with_another_winner
from onnxscope.comparison.known import known_difference
from onnxscope.comparison.local import LocalTest
from onnxscope.comparison.outputs import Weights
from onnxscope.comparison.track import Lineage, Track
from onnxscope.difference.arithmetic import SINGLE
from onnxscope.difference.bounds import quantizes
from onnxscope.difference.metrics import Difference, Index, flat
from onnxscope.model.program import Graph, Node
from onnxscope.ops.random import is_training
from onnxscope.text import count, listing
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import innermost
from onnxscope.values import HostArray, Value, describe, holds_floats, is_float, is_tensor

_SUSPECTS_LISTED = 6
_FEWEST_FOR_A_GAIN, _SAMPLE = 4, 4096
_FLOAT16_NORMAL = 2.0**-14
_NOTICEABLE = 1e-5  # Less moves only the last of the digits that are quoted.


def explain(
    pair: Pair, found: Classification, journal: Journal, weights: Weights
) -> Callable[[], str]:
    """Return what gives a finding's explanation. It holds none of the pair's tensors.

    `journal` is ours. Looking for a culprit's cause can take long, so that waits until it is asked.
    """
    reason, criteria = found.reason, pair.criteria
    if reason.verdict not in ("culprit", "random"):
        words = _other_winner(pair) if reason is Reason.OTHER_WINNER else reason.sentence
        return partial(str, words or pair.divergence)
    known = pair.track, pair.node, pair.name, pair.lineage, found.total
    clues = _Clues(*known, journal, weights, pair.test)
    if reason is Reason.DRAWN:
        return lambda: " ".join([*clues.training(), reason.sentence])
    if reason is Reason.OWN_ERROR:
        sides = criteria.oriented(pair.again, pair.theirs)
        how, gain = evidence(*sides, found.local), _gain(*sides, found.local)
        side = "actual" if criteria.ours_is_actual else "expected"
        aside = _own_element(pair.again, pair.ours, found.local.worst_index, side)
    else:
        how, gain = evidence(*criteria.oriented(pair.ours, pair.theirs), found.total), ""
        aside = reason.sentence
    facts = how, aside, pair.divergence

    @cache
    @np.errstate(all="ignore")
    def explanation() -> str:
        causes = [*clues.causes()] or [gain or clues.economy()]
        return " ".join(filter(None, (*causes, *facts, *clues.doubts())))

    return explanation


def _other_winner(pair: Pair) -> str:
    changed, rows = rows_with_another_winner(pair)
    where = f" in {changed:,} of {count(rows, 'row')}" if rows > 1 else ""
    return f"The nodes are sound, but rounding changes which element is the largest{where}."


def differing_attributes(ours: Node, theirs: Node) -> list[str]:
    def differs(mine: Any, other: Any) -> bool:
        return not isinstance(mine, Graph) and not np.array_equal(mine, other)

    if (ours.operator, ours.opset) != (theirs.operator, theirs.opset):
        return []
    names = dict.fromkeys((*ours.attributes, *theirs.attributes))
    return [
        name for name in names if differs(ours.attributes.get(name), theirs.attributes.get(name))
    ]


def evidence(actual: Value, expected: Value, difference: Difference) -> str:
    """Say how a node's result differs, given the same inputs."""
    at = difference.worst_index
    if at is None:
        if describe(actual) == describe(expected):
            return "Its items differ from the expected ones in their shapes, kinds or keys."
        return f"It gives {describe(actual)} where {describe(expected)} is expected."
    actual, expected = flat(actual), flat(expected)
    place = f"at {list(at)} " if at else ""
    ours, theirs = _element(actual, at), _element(expected, at)
    example = f"{place}it gives {ours} where {theirs} is expected"
    of_all = f"of {count(difference.size, 'element')}"
    if not difference.nonfinite:
        if actual.dtype == np.float16 != expected.dtype and 0 < abs(expected[at]) < _FLOAT16_NORMAL:
            return f"It underflows float16 in {difference.off:,} {of_all}: {example}."
        return f"From the same inputs, it is off in {difference.off:,} {of_all}: {example}."
    what = "It disagrees on NaN or infinity"
    for side, other, subject in ((actual, expected, "It"), (expected, actual, "The expected run")):
        if np.isfinite(other[at]):
            overflow = f"overflows {side.dtype}" if side.dtype != other.dtype else "gives infinity"
            what = f"{subject} {'gives NaN' if np.isnan(side[at]) else overflow}"
    if np.isfinite(actual[at]):
        example = f"{place}it gives {theirs} where this run gives {ours}"
    return f"{what} in {difference.nonfinite:,} {of_all}: {example}."


def _own_element(again: Value, recorded: Value, at: Index, side: str) -> str | None:
    """The evidence quotes a recomputed element. Say so if the run itself holds another number."""
    if at is None or (again := flat(again)).shape != (recorded := flat(recorded)).shape:
        return None
    quoted, own = again.item(at), recorded.item(at)
    if is_float(again.dtype) and is_float(recorded.dtype):
        alike = np.isclose(float(quoted), float(own), _NOTICEABLE, 0, equal_nan=True)
    else:
        alike = quoted == own
    if alike:
        return None
    return f"In the {side} run it had other inputs, and gave {_element(recorded, at)} there."


def _element(values: HostArray, at: tuple[int, ...]) -> str:
    item = values.item(at)
    return f"{item:.6g}" if is_float(values.dtype) else repr(item)[:60]


def _gain(actual: Value, expected: Value, difference: Difference) -> str:
    """Say so if one factor explains nearly all of the difference."""
    if not math.isfinite(difference.error) or difference.size < _FEWEST_FOR_A_GAIN:
        return ""
    a, e = (flat(side).flat[:: difference.size // _SAMPLE + 1] for side in (actual, expected))
    if not (is_float(a.dtype) and is_float(e.dtype)):
        return ""
    a, e = a.astype(float), e.astype(float)
    gain = a @ e / (e @ e)
    if not (np.count_nonzero(e) > 1 and np.linalg.norm(a - gain * e) < np.linalg.norm(a - e) / 10):
        return ""
    return f"Its result is {gain:.6g} times the expected one."


@dataclass(frozen=True)
class _Clues:
    """What else is known about a value that differs. Each method gives sentences."""

    track: Track
    node: Node
    name: str
    lineage: Lineage
    total: Difference
    journal: Journal
    weights: Weights
    test: LocalTest

    @cached_property
    def _nodes(self) -> list[Node]:
        return self.track.region(self.name).nodes

    def causes(self) -> Iterator[str]:
        """Look in the user's edits, the weights, the attributes and the range of the inputs."""
        track, node = self.track, self.node
        if self._was_replaced():
            yield "This value was replaced by the user."
            return
        if pytorch := track.other.counterpart(self.name):
            yield pytorch.cause
        yield from self.training()
        if self.lineage.in_region and not self.total.nonfinite and any(map(quantizes, self._nodes)):
            others = count(len(track.suspects(self.name)) - 1, "other node")
            yield f"With {others}, it makes up one quantized step."
        reads = dict.fromkeys(read for each in self._nodes for read in each.reads)
        owners = dict.fromkeys(map(track.owner, reads))
        if names := [w.name for owner in owners for w in self.weights(owner) if w.name in reads]:
            yield f"Its weight {listing(names, 3)} differs between the two sides."
        twin = track.other.producer(self.name)
        if twin and (differing := differing_attributes(node, twin)):
            yield f"Its attribute {listing(differing)} differs between the two models."
        if twin and twin.op_type != node.op_type and not self.lineage.in_region:
            yield f"The other model makes it with {twin}."
        if self._may_be_on("ort"):
            known = (known_difference(n, {r: track.our(r) for r in n.reads}) for n in self._nodes)
            yield from islice(filter(None, known), 1)
        if self._may_be_on("cuda") and (tiny := self._subnormal()):
            yield f"Its input {listing(tiny, 3)} has subnormal numbers, which a GPU takes for 0."
        if self.total.nonfinite and (flushed := self._flushed()):
            yield f"Its input {listing(flushed, 3)} has underflowed to zero in places."
        if self.total.nonfinite and (overflowed := self._overflowed_unseen()):
            yield (
                f"Its input {listing(overflowed, 3)} overflows float16 on both sides, so the side "
                "that stays finite has probably read it before it was rounded."
            )

    def economy(self) -> str:
        is_plain = not (self.total.nonfinite or self.lineage.in_region)
        found = is_plain and self.test.recognition.economy_at(self.track, self.name)
        return f"Here alone, one side {found}." if found else ""

    def doubts(self) -> Iterator[str]:
        """Say what makes it less certain that this node is the one."""
        track = self.track
        if self._was_replaced():
            return
        if self.lineage.in_region:
            yield _about_region(track, track.suspects(self.name), self.total)
            like = not self.total.nonfinite and self.test.recognition.economy_like(track, self.name)
            if like:
                yield (
                    f"It would be this far off too if one side {like}, as GPUs often do. Compare "
                    f"inner values to tell, or pass allow={like.format.name.lower()!r}."
                )
            inner = (output for node in self._nodes for output in node.outputs)
            if not track.frames and (edited := [n for n in inner if n in self.journal.edited]):
                yield f"Among them, the user replaced {listing(edited, 3)}."
        if (match := track.other.alignment.matches[self.name]).by == "content":
            yield f"It was paired with {match.name!r} by its content alone."

    def training(self) -> Iterator[str]:
        for node in filter(is_training, self._nodes):
            if is_training(node, {name: self.track.our(name) for name in node.reads}):
                yield f"{node} is in training mode: export the model in evaluation mode."
                return

    def _was_replaced(self) -> bool:
        ours = self.journal.replacement(self.name, innermost(self.track.frames))
        return bool(ours) or self.track.other.was_replaced(self.name)

    def _may_be_on(self, device: str) -> bool:
        """Saved values do not say where they are from."""
        theirs = self.track.other.journal
        is_unknown = not (theirs or self.track.other.has_every_output)
        return is_unknown or any(
            run.options.device.startswith(device) for run in (self.journal, theirs) if run
        )

    def _subnormal(self) -> list[str]:
        """Return the operands with such float32 numbers, if they are all that is off."""
        operands = {name: flat(self.track.our(name)) for name in self.node.reads}
        counts = {
            name: np.count_nonzero((np.abs(x) < SINGLE.least_normal) & (x != 0))
            for name, x in operands.items()
            if x.dtype == np.float32
        }
        return [name for name, number in counts.items() if number >= max(self.total.off, 1)]

    def _sides(self, name: str) -> tuple[Value, Value]:
        return (ours := self.track.our(name)), self.track.other.value(name, ours)

    def _agreeing_operands(self) -> list[str]:
        track = self.track
        return [n for n in self.node.reads if n in track.other and n not in track.differing]

    def _flushed(self) -> list[str]:
        """Return the operands that agree, yet are zero in places on the narrower side alone."""
        found = []
        for name in self._agreeing_operands():
            if all(map(holds_floats, self._sides(name))):
                narrow, wide = sorted(self._sides(name), key=lambda side: side.itemsize)
                is_narrowed = narrow.shape == wide.shape and narrow.dtype != wide.dtype
                if is_narrowed and ((narrow == 0) & (wide != 0)).any():
                    found.append(name)
        return found

    def _overflowed_unseen(self) -> list[str]:
        """Return the operands whose infinities did not reach one side's result.

        Runtimes that compute float16 in float32 pass the wide values on, and round what they show.
        """
        results = self._sides(self.name)
        if not any(holds_floats(r) and np.isfinite(r).all() for r in results):
            return []
        return [
            name
            for name in self._agreeing_operands()
            if name in self.track.graph.producers
            and all(
                is_tensor(v) and v.dtype == np.float16 and np.isinf(v).any()
                for v in self._sides(name)
            )
        ]


def _about_region(track: Track, nodes: list[Node], total: Difference) -> str:
    if total.nonfinite:
        for node in nodes[:-1]:
            values = (track.our(name) for name in node.outputs if name)
            if any(holds_floats(v) and not np.isfinite(v).all() for v in values):
                return (
                    f"Of the nodes since the last compared values, {node} is the first not finite."
                )
    elif any(map(quantizes, nodes)):
        return ""
    suspects = ", ".join(map(str, nodes[:_SUSPECTS_LISTED]))
    if len(nodes) > _SUSPECTS_LISTED:
        suspects += f" and {len(nodes) - _SUSPECTS_LISTED:,} more"
    return (
        "Not all of its inputs were compared, so the fault can lie in any node since the last"
        f" values that were: {suspects}."
    )
