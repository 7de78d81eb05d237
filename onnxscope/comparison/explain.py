"""Put a verdict into words. For a culprit: how its result differs, and what else is known."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onnxscope.comparison.classify import Classification, Pair, Reason
from onnxscope.comparison.outputs import WeightDifference
from onnxscope.comparison.sensitivity import quantizes
from onnxscope.comparison.track import Track
from onnxscope.difference.metrics import Difference, Index, flat
from onnxscope.model.program import Graph, Node
from onnxscope.ops.random import is_training
from onnxscope.text import count, listing
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import innermost
from onnxscope.values import HostArray, Value, describe, is_float, is_tensor

_SUSPECTS_LISTED = 6
_FLOAT16_NORMAL = 2.0**-14
_NOTICEABLE = 1e-5  # Less moves only the last of the digits that are quoted.


def explain(
    pair: Pair,
    found: Classification,
    journal: Journal,
    weights: Callable[[Track], Sequence[WeightDifference]],
) -> str:
    """Return a finding's explanation.

    `journal` is ours, and `weights` gives those of a track's graph that differ.
    """
    reason, criteria = found.reason, pair.criteria
    if reason is Reason.DRAWN:
        nodes = pair.track.region(pair.name).nodes
        return " ".join([reason.sentence, *_in_training(pair.track, nodes)])
    if reason.verdict != "culprit":
        return reason.sentence or pair.divergence
    if reason is Reason.OWN_ERROR:
        local, side = found.local(), "actual" if criteria.ours_is_actual else "expected"
        how = _evidence(*criteria.oriented(pair.again, pair.theirs), local)
        aside = _own_element(pair.again, pair.ours, local.worst_index, side)
    else:
        how = _evidence(*criteria.oriented(pair.ours, pair.theirs), found.total)
        aside = reason.sentence
    return " ".join(filter(None, (how, aside, pair.divergence, *_clues(pair, journal, weights))))


def differing_attributes(ours: Node, theirs: Node) -> list[str]:
    def differs(mine: Any, other: Any) -> bool:
        return not isinstance(mine, Graph) and not np.array_equal(mine, other)

    if (ours.operator, ours.opset) != (theirs.operator, theirs.opset):
        return []
    names = dict.fromkeys((*ours.attributes, *theirs.attributes))
    return [
        name for name in names if differs(ours.attributes.get(name), theirs.attributes.get(name))
    ]


def _evidence(actual: Value, expected: Value, difference: Difference) -> str:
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


def _clues(
    pair: Pair, journal: Journal, weights: Callable[[Track], Sequence[WeightDifference]]
) -> Iterator[str]:
    """Yield a sentence for each hint at the cause: in weights, attributes, ranges or the region."""
    track, name = pair.track, pair.name
    if journal.replacement(name, innermost(track.frames)) or track.other.was_replaced(name):
        yield "This value was replaced by the user."
        return
    nodes = track.region(name).nodes
    yield from _in_training(track, nodes)
    reads = dict.fromkeys(read for node in nodes for read in node.reads)
    owners = dict.fromkeys(map(track.owner, reads))
    if names := [w.name for owner in owners for w in weights(owner) if w.name in reads]:
        yield f"Its weight {listing(names, 3)} differs between the two sides."
    twin = track.other.producer(name)
    if twin and (differing := differing_attributes(pair.node, twin)):
        yield f"Its attribute {listing(differing)} differs between the two models."
    if twin and twin.op_type != pair.node.op_type and not pair.lineage.in_region:
        yield f"The other model makes it with {twin}."
    if pair.total.nonfinite and (flushed := _flushed(pair)):
        yield f"Its input {listing(flushed, 3)} has underflowed to zero in places."
    if pair.total.nonfinite and (overflowed := _overflowed_unseen(pair)):
        yield (
            f"Its input {listing(overflowed, 3)} overflows float16 on both sides, so the side "
            "that stays finite has probably read it before it was rounded."
        )
    if pair.lineage.in_region:
        yield _about_region(track, track.suspects(name), pair.total)
        inner = (output for node in nodes for output in node.outputs)
        if not track.frames and (edited := [n for n in inner if n in journal.edited]):
            yield f"Among them, the user replaced {listing(edited, 3)}."
    if (match := track.other.alignment.matches[name]).by == "content":
        yield f"It was paired with {match.name!r} by its content alone."


def _in_training(track: Track, nodes: Sequence[Node]) -> Iterator[str]:
    for node in filter(is_training, nodes):
        if is_training(node, {name: track.our(name) for name in node.reads}):
            yield f"{node} is in training mode: export the model in evaluation mode."
            return


def _flushed(pair: Pair) -> list[str]:
    """Return the operands that agree, yet are zero in places on the narrower side alone."""
    track, found = pair.track, []
    for name in pair.node.reads:
        if name not in track.other or name in track.differing:
            continue
        sides = (ours := track.our(name)), track.other.value(name, ours)
        if all(is_tensor(side) and is_float(side.dtype) for side in sides):
            narrow, wide = sorted(sides, key=lambda side: side.itemsize)
            if (
                narrow.shape == wide.shape
                and narrow.dtype != wide.dtype
                and ((narrow == 0) & (wide != 0)).any()
            ):
                found.append(name)
    return found


def _overflowed_unseen(pair: Pair) -> list[str]:
    """Return the operands whose infinities did not reach one side's result.

    Runtimes that compute float16 in float32 pass the wide values on, and round only what they show.
    """
    track, results = pair.track, (pair.ours, pair.theirs)
    if not any(is_tensor(r) and is_float(r.dtype) and np.isfinite(r).all() for r in results):
        return []
    shared = (n for n in pair.node.reads if n in track.other and n not in track.differing)
    sides = {name: (ours := track.our(name), track.other.value(name, ours)) for name in shared}
    return [
        name
        for name, both in sides.items()
        if name in track.graph.producers
        and all(is_tensor(v) and v.dtype == np.float16 and np.isinf(v).any() for v in both)
    ]


def _about_region(track: Track, nodes: list[Node], total: Difference) -> str:
    if total.nonfinite:
        for node in nodes[:-1]:
            values = (track.our(name) for name in node.outputs if name)
            if any(is_tensor(v) and is_float(v.dtype) and not np.isfinite(v).all() for v in values):
                return (
                    f"Of the nodes since the last compared values, {node} is the first not finite."
                )
    others = count(len(nodes) - 1, "other node")
    if any(quantizes(node) for node in nodes):
        return f"With {others}, it makes up one quantized step."
    suspects = ", ".join(map(str, nodes[:_SUSPECTS_LISTED]))
    if len(nodes) > _SUSPECTS_LISTED:
        suspects += f" and {len(nodes) - _SUSPECTS_LISTED:,} more"
    return (
        "Not all of its inputs were compared, so the fault can lie in any node since the last"
        f" values that were: {suspects}."
    )
