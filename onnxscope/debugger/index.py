"""Look-ups into a journal that cost the same however long the run is."""

from __future__ import annotations

from collections import defaultdict

from onnxscope.model.program import Node
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame, Frames, Step, innermost


class RunIndex:
    """It reads each stop and step once, when it is first asked after the journal has grown."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._steps: dict[tuple[Frame | None, Node], int] = {}
        self._positions: dict[Node, list[int]] = defaultdict(list)
        self._steps_read = self._stops_read = 0

    def step(self, node: Node, frames: Frames, position: int | None = None) -> Step | None:
        """Return a node's step in one run of its graph, if it has finished by `position`."""
        steps = self.journal.steps
        for number in range(self._steps_read, len(steps)):
            self._steps[innermost(steps[number].frames), steps[number].node] = number
        self._steps_read = done = len(steps)
        if position is not None:
            done = self.journal.steps_done(position)
        number = self._steps.get((innermost(frames), node), done)
        return steps[number] if number < done else None

    def positions(self, node: Node) -> list[int]:
        """Return the positions before each run of a node so far, in order."""
        stops = self.journal.stops
        while self._stops_read < len(stops):
            self._positions[stops[self._stops_read].node].append(self._stops_read)
            self._stops_read += 1
        return self._positions.get(node, [])
