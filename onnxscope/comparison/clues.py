"""What else is known about a culprit: its weights, its attributes and its region."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnxscope.comparison import natures
from onnxscope.comparison.judge import Exhibit
from onnxscope.comparison.ruling import Ruling
from onnxscope.comparison.track import Track
from onnxscope.comparison.weights import WeightDifference, differing_weights
from onnxscope.difference.tolerance import Tolerances
from onnxscope.model.program import Graph, Node
from onnxscope.text import count, listing
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import innermost
from onnxscope.values import is_float, is_tensor


class Clues:
    def __init__(self, journal: Journal, tolerances: Tolerances, *, ours_is_actual: bool) -> None:
        self._journal, self._tolerances, self._ours_is_actual = journal, tolerances, ours_is_actual
        self._weights: dict[Graph, list[WeightDifference]] = {}

    def weights(self, track: Track) -> list[WeightDifference]:
        """Return the weights of the track's graph that differ, worst first."""
        if track.graph not in self._weights:
            self._weights[track.graph] = differing_weights(
                track.other.alignment, self._tolerances, ours_is_actual=self._ours_is_actual
            )
        return self._weights[track.graph]

    def about(self, exhibit: Exhibit, ruling: Ruling) -> Iterator[str]:
        """Yield sentences."""
        track, name = exhibit.track, exhibit.name
        if self._was_replaced(track, name):
            yield "This value was replaced by the user."
            return
        nodes = track.region(name).nodes
        reads = dict.fromkeys(read for node in nodes for read in node.reads)
        owners = dict.fromkeys(map(track.owner, reads))
        if weights := [w.name for owner in owners for w in self.weights(owner) if w.name in reads]:
            yield f"Its weight {listing(weights, 3)} differs between the two sides."
        twin = track.other.producer(name)
        if twin and (differing := differing_attributes(exhibit.node, twin)):
            yield f"Its attribute {listing(differing)} differs between the two models."
        if twin and twin.op_type != exhibit.node.op_type and not exhibit.lineage.in_region:
            yield f"The other model makes it with {twin}."
        if ruling.total.nonfinite and (flushed := _flushed(exhibit)):
            yield f"Its input {listing(flushed, 3)} has underflowed to zero in places."
        if ruling.total.nonfinite and (overflowed := _overflowed_unseen(exhibit)):
            yield (
                f"Its input {listing(overflowed, 3)} overflows float16 on both sides, so the side "
                "that stays finite has probably read it before it was rounded."
            )
        if exhibit.lineage.in_region:
            yield _about_region(track, nodes, ruling)
            inner = (output for node in nodes for output in node.outputs)
            if not track.frames and (edited := [n for n in inner if n in self._journal.edited]):
                yield f"Among them, the user replaced {listing(edited, 3)}."
        if (match := track.other.alignment.matches[name]).by == "content":
            yield f"It was paired with {match.name!r} by its content alone."

    def _was_replaced(self, track: Track, name: str) -> bool:
        theirs, their_name = track.other.journal, track.other.alignment.matches[name].name
        ours = self._journal.replacement(name, innermost(track.frames))
        return bool(ours or (theirs and theirs.replacement(their_name, track.other.frame)))


def differing_attributes(ours: Node, theirs: Node) -> list[str]:
    def differs(mine: Any, other: Any) -> bool:
        return not isinstance(mine, Graph) and not np.array_equal(mine, other)

    if (ours.operator, ours.opset) != (theirs.operator, theirs.opset):
        return []
    names = dict.fromkeys((*ours.attributes, *theirs.attributes))
    return [
        name for name in names if differs(ours.attributes.get(name), theirs.attributes.get(name))
    ]


def _flushed(exhibit: Exhibit) -> list[str]:
    """Return the operands that agree, yet are zero in places on the narrower side alone."""
    track, found = exhibit.track, []
    for name in exhibit.node.reads:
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


def _overflowed_unseen(exhibit: Exhibit) -> list[str]:
    """Return the operands whose infinities did not reach one side's result.

    Runtimes that compute float16 in float32 pass the wide values on, and round only what they show.
    """
    track, results = exhibit.track, (exhibit.ours, exhibit.theirs)
    if not any(is_tensor(r) and is_float(r.dtype) and np.isfinite(r).all() for r in results):
        return []
    shared = (n for n in exhibit.node.reads if n in track.other and n not in track.differing)
    sides = {name: (ours := track.our(name), track.other.value(name, ours)) for name in shared}
    return [
        name
        for name, pair in sides.items()
        if name in track.graph.producers
        and all(is_tensor(v) and v.dtype == np.float16 and np.isinf(v).any() for v in pair)
    ]


def _about_region(track: Track, nodes: list[Node], ruling: Ruling) -> str:
    if ruling.total.nonfinite:
        for node in nodes[:-1]:
            values = (track.our(name) for name in node.outputs if name)
            if any(is_tensor(v) and is_float(v.dtype) and not np.isfinite(v).all() for v in values):
                return (
                    f"Of the nodes since the last compared values, {node} is the first not finite."
                )
    others = count(len(nodes) - 1, "other node")
    if any(natures.quantizes(node) for node in nodes):
        return f"With {others}, it makes up one quantized step."
    return (
        "Not all of its inputs were compared, so the fault can lie in any node since the last"
        f" values that were: this one or {others}."
    )
