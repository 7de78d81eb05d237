"""Look-ups into a journal that cost the same however long the run is."""

from __future__ import annotations

from onnxscope.model.program import Node
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame, Frames, Step, innermost


class RunIndex:
    """It reads each stop and step once, when it is first asked after the journal has grown."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._steps: dict[tuple[Frame | None, Node], int] = {}
        self._stops: dict[tuple[Frame | None, Node], int] = {}
        self._runs: dict[Node, list[int]] = {}

    def step(self, node: Node, frames: Frames, position: int | None = None) -> Step | None:
        """Return a node's step in one run of its graph, if it has finished by `position`."""
        steps = self.journal.steps
        for number in range(len(self._steps), len(steps)):
            self._steps[innermost(steps[number].frames), steps[number].node] = number
        done = len(steps) if position is None else self.journal.steps_done(position)
        number = self._steps.get((innermost(frames), node), done)
        return steps[number] if number < done else None

    def position(self, node: Node, frames: Frames) -> int | None:
        """Return the position before a node in one run of its graph, if the run has got there."""
        self._read_stops()
        return self._stops.get((innermost(frames), node))

    def positions(self, node: Node) -> list[int]:
        """Return the positions before each run of a node so far, in order."""
        self._read_stops()
        return self._runs.get(node, [])

    def _read_stops(self) -> None:
        stops = self.journal.stops
        for position in range(len(self._stops), len(stops)):
            node, frames, _ = stops[position]
            self._runs.setdefault(node, []).append(position)
            self._stops[innermost(frames), node] = position
