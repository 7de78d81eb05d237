"""One graph as it stands at the cursor: its values, and the state of each node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.finding import Finding
from onnxscope.comparison.track import Track
from onnxscope.debugger.cursor import Cursor
from onnxscope.model.program import Graph, Node
from onnxscope.pytorch.log import Counterpart
from onnxscope.trace.steps import Frames, Step
from onnxscope.values import Value, describe, is_tensor
from onnxscope.view.graph.inference import InferredTypes


@dataclass(frozen=True)
class Scene:
    """Without a cursor, the model is only being looked at."""

    graph: Graph
    weights: Mapping[str, Value]
    types: InferredTypes
    cursor: Cursor | None
    viewed: Frames
    """The iterations to show. A body that is not among these frames shows its latest run."""

    @cached_property
    def frames(self) -> Frames | None:
        """The frames of the graph's run that is shown, or None if it has not run."""
        return self.cursor.run_of(self.graph, self.viewed) if self.cursor else None

    @cached_property
    def is_running(self) -> bool:
        """Whether the cursor stands in that run, or in a body inside it."""
        cursor, frames = self.cursor, self.frames
        return cursor is not None and frames is not None and cursor.frames[: len(frames)] == frames

    @cached_property
    def sums_up(self) -> bool:
        """Whether this is a body of which no run is going on or was asked for."""
        return not self.is_running and all(frame.graph is not self.graph for frame in self.viewed)

    @cached_property
    def values(self) -> Mapping[str, Value]:
        if self.cursor is None or self.frames is None:
            return self.weights
        return self.cursor.values(self.frames)

    @cached_property
    def current(self) -> Node | None:
        """The node of this graph that is about to run, is running a body, or has failed."""
        stop = self.cursor.stop if self.cursor and self.is_running else None
        if stop is None or self.frames is None:
            return None
        return stop.node if stop.frames == self.frames else stop.frames[len(self.frames)].node

    @cached_property
    def track(self) -> Track | None:
        blame = self.cursor and self.cursor.blame
        return blame.track_of(self.frames) if blame and self.frames is not None else None

    @property
    def findings(self) -> Mapping[str, Finding]:
        blame = self.cursor and self.cursor.blame
        return blame.findings_in(self.frames) if blame and self.frames is not None else {}

    def value(self, name: str) -> Value:
        """Return a value, or None if it is not known here. A constant is known before it runs."""
        source = self.graph.producers.get(name)
        if source and source.op_type == "Constant" and name not in self.values:
            return source.attributes.get("value")
        return self.values.get(name)

    def sides(self, name: str) -> tuple[Value, Value]:
        """Return the actual value, and the expected one if there is one to set beside it."""
        ours, blame = self.value(name), self.cursor.blame if self.cursor else None
        other = self.track and self.track.owner(name).other
        if blame and is_tensor(ours):
            both = blame.unexposed.sides(self.findings[name]) if name in self.findings else None
            if not both and other and name in other:
                both = blame.criteria.oriented(ours, other.value(name, ours))
            if both and all(is_tensor(side) and side.shape == ours.shape for side in both):
                return both
        return ours, None

    def type_of(self, name: str) -> str:
        """Return a value's type once it exists, and until then the inferred one."""
        if (value := self.value(name)) is not None:
            return describe(value)
        return str(self.types.of(self.graph, name) or "")

    def telling_value(self, node: Node) -> str | None:
        """Choose the value to show first: a blamed or any result, or else the main operand."""
        outputs = [name for name in node.outputs if name]
        blamed = [
            n for n in outputs if n in self.findings and self.findings[n].verdict == "culprit"
        ]
        known = (name for name in (*outputs, *node.reads) if self.value(name) is not None)
        return next(iter((*blamed, *known, *outputs)), None)

    def twin_of(self, node: Node) -> Step | None:
        """Return the step in which the run that is compared with gave the node's result."""
        other = self.track and self.track.other
        return other.step_of(twin) if other and (twin := other.twin(node)) else None

    def step_of(self, node: Node) -> Step | None:
        if self.cursor is None or self.frames is None:
            return None
        return self.cursor.journal.step_of(node, self.frames, self.cursor.position)


def counterpart_of(blame: Blame, node: Node) -> Counterpart | None:
    """Return what a captured module does in the place of a node of the main graph."""
    return next(filter(None, map(blame.other.counterpart, node.outputs)), None)
