"""Take one reading of each step of a run, a few at a time, and keep the worst for each node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Generic, TypeVar

from onnxscope.model.program import Graph, Node
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame, Frames, Step, innermost

Reading = TypeVar("Reading", float, str)


class Survey(Generic[Reading]):
    """Covers all that is recorded, wherever the cursor stands, so no step is read twice.

    A node with a body holds the readings of the steps inside it too.
    """

    def __init__(self, journal: Journal, read: Callable[[Step], Reading | None]) -> None:
        self._steps = journal.steps
        self._read: Callable[[Step], Reading | None] = read
        self._done = 0
        self._worst: dict[Frame | Graph | None, dict[Node, Reading]] = defaultdict(dict)
        self.of_all_nodes: dict[Node, Reading] = {}
        """Each node's own worst reading, whichever graph it is in."""

    @property
    def remaining(self) -> int:
        return len(self._steps) - self._done

    def advance(self, deadline: float, *, at_least: int = 0, unready: int = 0) -> None:
        """Read `at_least` some steps, and more until the deadline, but not the last `unready`."""
        certain = self._done + at_least
        while self.remaining > unready and (self._done < certain or monotonic() < deadline):
            step = self._steps[self._done]
            self._done += 1  # First, so that a reading that fails is not tried again for ever.
            if (reading := self._read(step)) is not None:
                self._keep(step, reading)

    def readings(self, graph: Graph, frames: Frames | None) -> Mapping[Node, Reading]:
        """Return those of one run of a graph or, without `frames`, the worst of all its runs."""
        return self._worst[graph if frames is None else innermost(frames)]

    def _keep(self, step: Step, reading: Reading) -> None:
        node = step.node
        self.of_all_nodes[node] = max(self.of_all_nodes.get(node, reading), reading)
        for frame in reversed(step.frames):
            self._raise(frame, node, reading)
            self._raise(frame.graph, node, reading)
            node = frame.node
        self._raise(None, node, reading)

    def _raise(self, run: Frame | Graph | None, node: Node, reading: Reading) -> None:
        worst = self._worst[run]
        worst[node] = max(worst.get(node, reading), reading)
