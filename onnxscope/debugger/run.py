"""A run that is computed on demand, and that survives Ctrl-C."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TypeAlias

from onnxscope.errors import InputError
from onnxscope.model.program import Graph, Node
from onnxscope.runtime.recording import Recording
from onnxscope.trace.journal import Edit, Journal
from onnxscope.trace.steps import Frames

_LEAD_LIMIT = 100_000  # Steps. One of two runs may be in a loop that never ends.

_Moment: TypeAlias = list[tuple[int, float]]
"""For each enclosing graph, a node's place in it and its iteration. They sort as they happen."""


class Run:
    """Without a recording, a journal that has not ended goes on as a fork."""

    def __init__(self, journal: Journal, recording: Recording | None = None) -> None:
        self.journal = journal
        self._recording = recording

    @classmethod
    def of(cls, recording: Recording) -> Run:
        """Stand before the first node, unless the recording has got further."""
        if not recording.journal.stops and not recording.journal.ended:
            recording.advance()
        return cls(recording.journal, recording)

    @property
    def interrupted(self) -> bool:
        """Whether it can go on only in a new journal."""
        return self._recording is None and not self.journal.ended

    def recover(self) -> None:
        if self.interrupted:
            recording = Recording.fork(self.journal, len(self.journal.stops) - 1)
            self.journal, self._recording = recording.journal, recording

    def advance(self) -> None:
        """Compute one more stop, or reach the end."""
        self.recover()
        # Whatever escapes from a recording, such as Ctrl-C, ends its generator for good.
        recording, self._recording = self._recording, None
        if recording and not self.journal.ended:
            recording.advance()
        self._recording = recording

    def fork(self, position: int, edit: Edit) -> Run:
        return Run.of(Recording.fork(self.journal, position, edit))

    def overtake(self, other: Journal, number: int) -> Iterator[None]:
        """Go on until past a step of another run of the model, and yield after each stop.

        The two may take different branches and make different numbers of trips.
        """
        step = other.steps[number]
        goal = _moment(other.graph, step.node, step.frames, math.inf)
        while not self.journal.ended and len(self.journal.steps) < number + _LEAD_LIMIT:
            stop = self.journal.stops[-1]
            if _moment(self.journal.graph, stop.node, stop.frames, -1) > goal:
                return
            self.advance()
            yield


class SealedRun(Run):
    """What has been recorded and no more: it never executes a node."""

    def recover(self) -> None:
        if self.interrupted:
            raise InputError("The recording stops here. To run on, debug it in a notebook.")

    def fork(self, position: int, edit: Edit) -> Run:
        raise InputError("Nothing is executed here. To set a value, debug it in a notebook.")


def _moment(graph: Graph, node: Node, frames: Frames, within: float) -> _Moment:
    moment: _Moment = []
    for frame in frames:
        moment.append((graph.order[frame.node], frame.iteration))
        graph = frame.graph
    return [*moment, (graph.order[node], within)]
