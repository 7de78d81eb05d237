"""Judge a value of a compiler that fuses a node with those before it, even if it shows theirs.

OpenVINO computes such an operand only to show it. The fused kernel makes its own, with other
rounding, so the result follows from values further upstream and not from the operands on show.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set

from onnxscope.comparison.reference import Reference
from onnxscope.comparison.track import Lineage, Track
from onnxscope.difference.bounds import jumps, rounds
from onnxscope.model.program import Graph, Node
from onnxscope.ops.random import draws
from onnxscope.ops.registry import has_trait
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame
from onnxscope.values import Value

_DEPTH = 4  # From attention's second product to its first, past a softmax, a mask and a scale.


def fuses_exposed(journal: Journal | None) -> bool:
    """Whether a run was on such a compiler."""
    return bool(journal and journal.options.device_details.get("fuses_exposed"))


def fused_tracks(track: Track, name: str, lineage: Lineage) -> Iterator[tuple[Track, Lineage]]:
    """Yield the track without the values that may be fused into one, ever further upstream.

    With each comes the lineage of that value, which is then the last of a region.
    """
    producers, hidden = track.graph.producers, set[str]()
    latest = [producers[name]]
    for _ in range(_DEPTH):
        reads = {read for node in latest for read in node.reads if read in producers} - hidden
        if not (fused := {read for read in reads if _may_be_fused(track, read)}):
            return
        hidden |= fused
        latest = [producers[read] for read in fused if not has_trait(producers[read], "product")]
        if any(_rounds(track, producers[read]) for read in hidden):
            yield _Wider(track, {*hidden}), lineage._replace(in_region=True, rounds=True)


def _may_be_fused(track: Track, name: str) -> bool:
    """A region with a threshold, a draw or a body in it would excuse far more than rounding."""
    node = track.graph.producers[name]
    if not node.reads or node.bodies or draws(node) or name not in track.other:
        return False
    return not jumps(node, map(track.held, node.reads), track.held(name))


def _rounds(track: Track, node: Node) -> bool:
    return rounds(node, map(track.held, (*node.reads, *filter(None, node.outputs))))


class _Wider(Track):
    """A track on which the other side lacks some values, so that regions reach past them."""

    def __init__(self, track: Track, hidden: Set[str]) -> None:
        other = _Without(track.other, hidden)
        super().__init__(track.graph, track.frames, track.ours, other, track.outer)
        self.shadow, self._is_mirror = track.shadow, track.is_mirror

    @property
    def is_mirror(self) -> bool:
        return self._is_mirror


class _Without(Reference):
    """A reference less some of its values."""

    def __init__(self, whole: Reference, hidden: Set[str]) -> None:
        self._whole, self._hidden = whole, hidden
        self.values, self.alignment = whole.values, whole.alignment

    def __contains__(self, name: str) -> bool:
        return name not in self._hidden and name in self._whole

    def stored(self, name: str) -> Value:
        return self._whole.stored(name)

    def value(self, name: str, ours: Value) -> Value:
        return self._whole.value(name, ours)

    def inside(self, graph: Graph, ours: Mapping[str, Value], call: Frame) -> Reference:
        return self._whole.inside(graph, ours, call)
