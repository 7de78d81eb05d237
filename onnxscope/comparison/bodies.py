"""Pair the runs of our bodies with theirs, call by call and iteration by iteration."""

from __future__ import annotations

from onnxscope.comparison.alignment import Alignment, align
from onnxscope.comparison.sides import Counterpart
from onnxscope.comparison.track import Track
from onnxscope.model.program import Graph, Node
from onnxscope.text import count
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame, Values, innermost


class Bodies:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._alignments: dict[tuple[Graph, Graph], Alignment] = {}
        self._latest: dict[Node, tuple[Track, int]] = {}

    def counterpart(self, frame: Frame, around: Track) -> Counterpart | None:
        """Return their run of the same body, if they made one. Frames are asked for in order."""
        ours, theirs = self._calls(frame.node, around)
        track, start = self._latest.get(frame.node, (around, 0))
        number = ours.index(frame, start if track is around else 0)
        self._latest[frame.node] = around, number
        if theirs is None or number >= len(theirs) or _role(frame) != _role(theirs[number]):
            return None
        journal, their_frame = around.other.journal, theirs[number]
        assert journal
        values, graphs = Values(journal.values_in(their_frame)), (frame.graph, their_frame.graph)
        if graphs not in self._alignments:
            self._alignments[graphs] = align(
                frame.graph, lambda: Values(self._journal.values_in(frame)), values, graphs[1], None
            )
        return Counterpart(values, self._alignments[graphs], journal, their_frame)

    def divergence(self, node: Node, around: Track, *, ours_is_actual: bool) -> str:
        """Say how a finished node's branch or trip count differs from theirs, or return ""."""
        ours, theirs = self._calls(node, around) if node.bodies else ([], None)
        if theirs is None or [*map(_role, ours)] == [*map(_role, theirs)]:
            return ""
        actual, expected = (ours, theirs) if ours_is_actual else (theirs, ours)
        if node.op_type == "If":
            return f"It takes {_role(actual[0])} where the expected run takes {_role(expected[0])}."
        trips = count(len(actual), "iteration")
        return (
            f"Its trip count differs: it runs {trips} where the expected run has {len(expected):,}."
        )

    def _calls(self, node: Node, around: Track) -> tuple[list[Frame], list[Frame] | None]:
        """Return our runs of the node's bodies, and theirs if both sides recorded such runs."""
        ours, other = self._journal.calls.get((innermost(around.frames), node)), around.other
        if ours is None:
            return [], None
        twin = next(filter(None, map(other.producer, node.outputs)), None)
        if not (other.journal and twin and twin.op_type == node.op_type):
            return ours, None
        if twin.bodies.keys() != node.bodies.keys():
            return ours, None
        return ours, other.journal.calls.get((other.frame, twin))


def _role(frame: Frame) -> str:
    return next(role for role, body in frame.node.bodies.items() if body is frame.graph)
