"""What is known of each position of a run, in arrays that grow with it."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable
from functools import lru_cache
from time import monotonic

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.finding import place_of
from onnxscope.health.births import Births
from onnxscope.model.program import Node
from onnxscope.trace.extents import as_array, parts_of
from onnxscope.trace.steps import Frames, Step, results_of
from onnxscope.view.graph.texts import shorten

_AGREEING = ("match", "unchecked")
_NAME_LENGTH, _PLACES_KEPT = 120, 1024


class Series:
    """Each stop, step and finding is read once. A position stands for the node that runs there."""

    def __init__(self, births: Births) -> None:
        self.journal, self._births = births.journal, births
        self.node_ids = array("q")
        self.seconds = array("d")
        """0 for a node that has not finished, or whose time is that of the steps inside it."""
        self.errors = array("d")
        """The worst total error of the node's results, or -1 where none was compared."""
        self.off = array("b")
        """Whether a result is beyond its tolerance."""
        self.marked = {kind: array("q") for kind in ("overflow", "nan", "culprit")}
        """The positions, by what happens there."""
        self.scanned = 0
        """How many steps have been searched for NaN and infinity."""
        self._blame: Blame | None = None
        self._steps_read = self._findings_read = 0
        self._place = lru_cache(_PLACES_KEPT)(_place)

    def catch_up(self, blame: Blame | None) -> None:
        stops, steps = self.journal.stops[len(self.node_ids) :], self.journal.steps
        self.node_ids.extend(stop.node.id for stop in stops)
        self.seconds.extend([0] * len(stops))
        for step in steps[self._steps_read :]:
            if not step.node.bodies:
                self.seconds[self._position(step)] = step.seconds
        self._steps_read = len(steps)
        self._read_findings(blame)

    def scan(self, deadline: float, elements: float = math.inf) -> None:
        """Search more steps for NaN and infinity, until the time or the elements are used up."""
        steps = self.journal.steps
        while self.scanned < len(steps) and monotonic() < deadline:
            step = steps[self.scanned]
            elements -= sum(as_array(part).size for part in parts_of([*results_of(step)]))
            if elements < 0:
                return
            self.scanned += 1  # First, so that an error is not met again for ever.
            for kind in self._births.at(step):
                self.marked[kind].append(self._position(step))

    def places(self, positions: Iterable[int], length: int) -> list[str]:
        """Name the node at each position. `length` places those that the run has not reached."""
        stops, nodes = self.journal.stops, self.journal.graph.nodes
        return [
            self._place(*stops[n][:2]) if n < len(stops) else self._place(nodes[n - length], ())
            for n in positions
        ]

    def _read_findings(self, blame: Blame | None) -> None:
        if blame is not self._blame:
            self._blame, self._findings_read = blame, 0
            del self.errors[:], self.off[:], self.marked["culprit"][:]
        added = len(self.node_ids) - len(self.errors)
        self.errors.extend([-1] * added)
        self.off.extend([0] * added)
        for finding in blame.findings[self._findings_read :] if blame else ():
            self._findings_read += 1
            position = self.journal.position_of(finding.node, finding.frames)
            if position is None or finding.verdict == "unobserved":
                continue
            error = math.inf if math.isnan(finding.total_error) else finding.total_error
            self.errors[position] = max(self.errors[position], error)
            self.off[position] |= finding.verdict not in _AGREEING
            if finding.verdict == "culprit":
                self.marked["culprit"].append(position)

    def _position(self, step: Step) -> int:
        position = self.journal.position_of(step.node, step.frames)
        assert position is not None
        return position


def _place(node: Node, frames: Frames) -> str:
    return shorten(place_of(node, frames), _NAME_LENGTH)
