"""A position in a run. Both the `Debugger` and the widget move this one object."""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakMethod

from onnxscope.comparison.blame import Blame
from onnxscope.debugger.breakpoints import Breakpoint, nan_is_born
from onnxscope.debugger.index import RunIndex
from onnxscope.debugger.origins import origins
from onnxscope.errors import InputError, NodeError, UnknownNameError
from onnxscope.model.program import Node
from onnxscope.runtime.recording import Recording
from onnxscope.text import suggestion
from onnxscope.trace.journal import Edit, Journal, Stop
from onnxscope.trace.steps import Frames, Step, Values
from onnxscope.values import Value


class Goal(NamedTuple):
    """Where a forward move ends. Moves differ only in this."""

    depth: float = -1
    """Stop at the first node that is nested no deeper than this."""
    past: Node | None = None
    """Stop just after this node, and at no breakpoint on the way."""


class Cursor:
    """Positions count the journal's stops. The one after the last stop is the end of the run."""

    def __init__(self, journal: Journal, recording: Recording | None = None) -> None:
        self.journal = journal
        self.index = RunIndex(journal)
        self.blame: Blame | None = None
        self.position = 0
        self.breakpoints: list[Breakpoint] = []
        self.watches: list[str] = []
        """The names of the watched values. Each may be in scope or not."""
        self.hit = False
        """Whether a breakpoint ended the latest move."""
        self.subject: Node | None = None
        """The node just run, if the latest move ended because of it."""
        # JupyterLab delivers clicks on another thread than the one that runs cells.
        self.lock = threading.RLock()
        self._recording = recording
        self._listeners: list[WeakMethod[Callable[[], None]]] = []

    @property
    def done(self) -> bool:
        return self.position >= len(self.journal.stops)

    @property
    def error(self) -> NodeError | None:
        return self.journal.error if self.done else None

    @property
    def stop(self) -> Stop | None:
        """The node about to run or, at the end, the one that failed."""
        position = self._standing_position()
        return None if position is None else self.journal.stops[position]

    @property
    def frames(self) -> Frames:
        return stop.frames if (stop := self.stop) else ()

    @property
    def last(self) -> Step | None:
        done = self.journal.steps_done(self.position)
        return self.journal.steps[done - 1] if done else None

    def just_run(self) -> list[Step]:
        """Return the steps that finished since the last position: a body's last, and its Loop."""
        first = self.journal.steps_done(self.position - 1) if self.position else 0
        return self.journal.steps[first : self.journal.steps_done(self.position)]

    def values(self) -> dict[str, Value]:
        return self.journal.values_at(self.position, self.frames)

    def failure_path(self) -> list[Step]:
        """Return the steps that shaped the failing node's operands, nearest first, if one fails."""
        stop = self.stop if self.error else None
        return origins(self.index, stop.node, stop.frames) if stop else []

    def watch(self, name: str) -> None:
        """Any value of the model can be watched, also one of a body that has yet to run."""
        graph = self.journal.graph
        bodies = (body for node in graph.walk() for body in node.bodies.values())
        known = graph.value_names.union(*(body.value_names for body in bodies))
        if not isinstance(name, str) or name not in known:
            hint = suggestion(name, known)
            raise UnknownNameError(f"The model has no value {name!r} to watch.{hint}")
        if name not in self.watches:
            self.watches.append(name)

    def unwatch(self, name: str) -> None:
        if name not in self.watches:
            hint = suggestion(name, self.watches)
            raise UnknownNameError(f"The value {name!r} is not being watched.{hint}")
        self.watches.remove(name)

    def listen(self, method: Callable[[], None]) -> None:
        """Call a bound method after each change, for as long as its object lives."""
        self._listeners.append(WeakMethod(method))

    @contextmanager
    def changing(self) -> Iterator[None]:
        with self.lock:
            try:
                yield
            finally:
                for listener in self._listeners:
                    if method := listener():
                        method()

    def goal(self, move: str) -> Goal:
        """Return the goal of "step", "next", "finish" or "resume", seen from here."""
        deepest = {
            "step": math.inf,
            "next": len(self.frames),
            "finish": len(self.frames) - 1,
            "resume": -1,
        }[move]
        return Goal(deepest)

    def forward(self, goal: Goal, deadline: float = math.inf) -> bool:
        """Move to the goal, a breakpoint or the end. Return False if the deadline came first."""
        self._stand_at(self.position)
        while not self.done:
            self.goto(self.position + 1)
            if goal.past is None:
                self._check_breakpoints()
            elif any(step.node is goal.past for step in self.just_run()):
                self.subject = goal.past
            if self.hit or self.subject or len(self.frames) <= goal.depth:
                break
            if monotonic() > deadline:
                return self.done
        return True

    def back(self) -> None:
        self.goto(max(self.position - 1, 0))

    def backward_to_breakpoint(self) -> None:
        self._stand_at(self.position)
        while self.position > 0 and not self.hit:
            self.position -= 1
            self._check_breakpoints()

    def goto(self, position: int) -> None:
        """Move straight to a position, or to the end if the run is shorter."""
        self._compute_until(position)
        self._stand_at(min(position, len(self.journal.stops)))

    def look_ahead(self, deadline: float) -> None:
        """Compute and judge more of the run, without moving."""
        while not self.journal.ended and monotonic() < deadline:
            self._compute_until(len(self.journal.stops))
            if self.blame:
                self.blame.catch_up()

    def set_value(self, name: str, value: Any) -> None:
        position = self._standing_position()
        if position is None:
            raise InputError("The run has ended, so no node would read the value. Go back first.")
        Values(self.journal.values_at(position, self.frames))[name]  # Raises if it is unknown.
        edit = Edit(name, copy.deepcopy(value), position)
        self._adopt(Recording.fork(self.journal, position, edit))
        self._stand_at(position)

    def condition(self, what: str | Callable[[Step], object]) -> Breakpoint:
        """Make the breakpoint for "nan", "mismatch" or a predicate."""
        if callable(what):
            name = getattr(what, "__name__", "the predicate")
            return Breakpoint(f"when {name} holds", condition=what)
        if what == "nan":
            return Breakpoint("when NaN appears", condition=nan_is_born(self.journal.graph))
        if what != "mismatch":
            raise InputError(f"break_on takes 'nan', 'mismatch' or a predicate, not {what!r}.")
        if not self.blame:
            raise InputError("break_on('mismatch') needs values: debug(..., expected=values).")
        return Breakpoint("at a culprit", condition=self._is_culprit)

    def _is_culprit(self, step: Step) -> bool:
        assert self.blame
        self.blame.catch_up()
        return any(finding.verdict == "culprit" for finding in self.blame.findings_of(step))

    def _standing_position(self) -> int | None:
        return self.journal.failed_position() if self.done else self.position

    def _stand_at(self, position: int) -> None:
        self.position, self.hit, self.subject = position, False, None

    def _check_breakpoints(self) -> None:
        node = None if self.done else self.journal.stops[self.position].node
        for point in self.breakpoints:
            if point.condition and (step := next(filter(point.condition, self.just_run()), None)):
                self.hit, self.subject = True, step.node
            elif node in point.nodes:
                self.hit = True

    def _compute_until(self, position: int) -> None:
        while len(self.journal.stops) <= position and not self.journal.ended:
            # Whatever escapes from `advance`, such as Ctrl-C, ends its generator for good.
            recording, self._recording = self._recording, None
            if recording is None:
                self._adopt(Recording.fork(self.journal, len(self.journal.stops) - 1))
            else:
                recording.advance()
                self._recording = recording

    def _adopt(self, recording: Recording) -> None:
        self.journal, self._recording = recording.journal, recording
        self.index = RunIndex(self.journal)
        if self.blame:
            self.blame = self.blame.against(self.journal)
