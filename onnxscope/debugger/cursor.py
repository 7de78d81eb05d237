"""A position in a run. Both the `Debugger` and the widget move this one object."""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakMethod

from onnxscope.comparison.blame import Blame
from onnxscope.debugger.breakpoints import Breakpoint, before_nodes
from onnxscope.debugger.history import History
from onnxscope.debugger.origins import origins
from onnxscope.errors import InputError, NodeError, UnknownNameError
from onnxscope.model.program import Node
from onnxscope.runtime.run import Run
from onnxscope.text import suggestion
from onnxscope.trace.births import BIRTHS, births_at
from onnxscope.trace.journal import Edit, Journal, Stop
from onnxscope.trace.names import ByName, RunValues
from onnxscope.trace.steps import Frames, Step
from onnxscope.values import Value

CONDITIONS = {"nan": "when NaN appears", "overflow": "at an overflow", "mismatch": "at a culprit"}


class Goal(NamedTuple):
    """Where a move ends. Moves differ only in this."""

    depth: float = -1
    """Stop at the first node that is nested no deeper than this."""
    past: Node | None = None
    """Stop just after this node, and at no breakpoint on the way."""
    position: int | None = None
    """Stop there, and at no breakpoint on the way."""
    backwards: bool = False


class Cursor:
    """A position in a run, with the breakpoints and watches that go with it.

    Positions count the journal's stops. The one after the last stop is the end of the run.
    """

    def __init__(self, run: Run) -> None:
        self.history = History(run)
        self.position = 0
        self.caption = ""
        """Where the run comes from, if the user did not start it."""
        self.breakpoints: list[Breakpoint] = []
        self.watches: list[str] = []
        """The names of the watched values. Each may be in scope or not."""
        self.hit: Breakpoint | None = None
        """The breakpoint that ended the latest move, if one did."""
        self.subject: Node | None = None
        """The node just run, if the latest move ended because of it."""
        self.pending: Goal | None = None
        """The goal of a move that ran out of time. Any other move gives it up."""
        self.looks_ahead = True
        """Whether widgets may compute and judge the run ahead of this position."""
        # JupyterLab delivers clicks on another thread than the one that runs cells.
        self.lock = threading.RLock()
        self._listeners: list[WeakMethod[Callable[[], None]]] = []

    @property
    def journal(self) -> Journal:
        return self.history.runs[-1].journal

    @property
    def blame(self) -> Blame | None:
        return self.history.blame

    @property
    def length(self) -> int:
        """The position of the end, if the main graph's remaining nodes have no bodies."""
        journal = self.journal
        if journal.ended:
            return len(journal.stops)
        latest = journal.stops[-1]
        entered = journal.graph.order[latest.frames[0].node if latest.frames else latest.node] + 1
        return len(journal.stops) + len(journal.graph.nodes) - entered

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

    def values(self, frames: Frames | None = None) -> Mapping[str, Value]:
        """Return what the innermost graph can see here, or one of the graphs around it."""
        return self.journal.values_at(self.position, self.frames if frames is None else frames)

    def failure_path(self) -> list[Step]:
        """Return the steps that shaped the failing node's operands, nearest first, if one fails."""
        stop = self.stop if self.error else None
        return origins(self.journal, stop.node, stop.frames) if stop else []

    def by_name(self) -> ByName:
        """Return the values in scope, with those of the branches that have ended."""
        return ByName(self.journal, self.values(), self.position)

    def watched(self) -> dict[str, Value]:
        values = self.by_name()
        return {name: values[name] for name in self.watches if name in values}

    def watch(self, name: str) -> None:
        """Any value of the model can be watched, also one of a body that has yet to run."""
        known = {each for graph in self.journal.graph.graphs() for each in graph.value_names}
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
        """Return the goal of "step", "next", "finish", "resume" or "resume_back" from here."""
        return {
            "step": Goal(math.inf),
            "next": Goal(len(self.frames)),
            "finish": Goal(len(self.frames) - 1),
            "resume": Goal(),
            "resume_back": Goal(backwards=True),
        }[move]

    def move(self, goal: Goal, deadline: float = math.inf) -> None:
        """Move to the goal, a breakpoint or an end. At the deadline, the goal is left `pending`."""
        known = len(self.journal.stops) - (not self.journal.ended)
        self._stand_at(self.position if goal.position is None else min(goal.position, known))
        while not self._is_at_the_end_of(goal):
            self.goto(self.position + (-1 if goal.backwards else 1))
            if deadline < math.inf:  # Someone is watching, so the findings must keep pace.
                self.history.judge(deadline)
            if goal.past is not None:
                ran = any(step.node is goal.past for step in self.just_run())
                self.subject = goal.past if ran else None
            elif goal.position is None:
                self._check_breakpoints()
            if self.hit or self.subject or len(self.frames) <= goal.depth:
                break
            if monotonic() > deadline and not self._is_at_the_end_of(goal):
                self.pending = goal
                break

    def back(self) -> None:
        self.goto(max(self.position - 1, 0))

    def goto(self, position: int) -> None:
        """Move straight to a position, or to the end if the run is shorter."""
        self.history.advance(position)
        self._stand_at(min(position, len(self.journal.stops)))

    def take_over(self, other: Cursor) -> None:
        """Go where another is, in its run of the same program. Breakpoints and watches stay."""
        self.history, self.caption = other.history, other.caption
        self._stand_at(other.position)

    def look_ahead(self, deadline: float) -> None:
        """Judge and compute more of the run, without moving."""
        self.history.judge(deadline)
        while not self.journal.ended and monotonic() < deadline:
            self.history.advance(len(self.journal.stops))
            self.history.judge(deadline)

    def set_value(self, name: str, value: Any) -> None:
        position = self._standing_position()
        if position is None:
            raise InputError("The run has ended, so no node would read the value. Go back first.")
        if name not in (in_scope := self.journal.values_at(position, self.frames)):
            RunValues(ByName(self.journal, in_scope, position))[name]  # Raises if it is unknown.
            raise InputError(f"The branch that has {name!r} has ended. Go back into it first.")
        self.history.branch(position, Edit(name, copy.deepcopy(value), position))
        self._stand_at(position)
        self.looks_ahead = True

    def toggle_breakpoint(self, node: Node) -> None:
        """Stop before a node or, if breakpoints do that already, take it out of them."""
        if any(node in point.nodes for point in self.breakpoints):
            kept = (point for point in self.breakpoints if point.nodes != {node})
            self.breakpoints = [point.without(node) for point in kept]
        else:
            self.breakpoints.append(before_nodes(self.journal.graph, node, None))

    def condition(self, what: str | Callable[[Step], object]) -> Breakpoint:
        """Make the breakpoint for one of `CONDITIONS`, or for a predicate."""
        if callable(what):
            name = getattr(what, "__name__", "the predicate")
            return Breakpoint(f"when {name} holds", condition=what)
        if not isinstance(what, str) or what not in CONDITIONS:
            raise InputError(
                f"break_on takes {', '.join(map(repr, CONDITIONS))} or a predicate, not {what!r}."
            )
        if what in BIRTHS:
            return Breakpoint(
                CONDITIONS[what], condition=lambda s: what in births_at(self.journal, s)
            )
        if not self.blame:
            raise InputError(
                "break_on('mismatch') needs something to compare with: "
                "debug(..., expected=values) or debug(..., against=device)."
            )
        return Breakpoint(CONDITIONS[what], condition=self._is_culprit)

    def _is_culprit(self, step: Step) -> bool:
        self.history.judge()
        findings = blame.findings_of(step) if (blame := self.blame) else []
        return any(finding.verdict == "culprit" for finding in findings)

    def _is_at_the_end_of(self, goal: Goal) -> bool:
        return not self.position if goal.backwards else self.done or self.position == goal.position

    def _standing_position(self) -> int | None:
        return self.journal.failed_position() if self.done else self.position

    def _stand_at(self, position: int) -> None:
        self.position, self.hit, self.subject, self.pending = position, None, None, None

    def _check_breakpoints(self) -> None:
        node = None if self.done else self.journal.stops[self.position].node
        for point in self.breakpoints:
            if point.condition and (step := next(filter(point.holds_for, self.just_run()), None)):
                self.hit, self.subject = point, step.node
            elif node in point.nodes and not self.hit:
                self.hit = point
