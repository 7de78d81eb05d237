"""A position in a run. Both the `Debugger` and the widget move this one object."""

from __future__ import annotations

import copy
import math
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakMethod

from onnxscope.comparison.blame import Blame
from onnxscope.debugger.breakpoints import Breakpoint, before_nodes
from onnxscope.debugger.history import History
from onnxscope.debugger.origins import origins
from onnxscope.errors import InputError, NodeError, UnknownNameError
from onnxscope.health.births import BIRTHS, Births
from onnxscope.model.program import Graph, Node
from onnxscope.runtime.run import Run
from onnxscope.text import suggestion
from onnxscope.trace.journal import Edit, Journal, Stop
from onnxscope.trace.names import ByName, RunValues
from onnxscope.trace.steps import Frames, Step
from onnxscope.values import Value
from onnxscope.why.element import Element
from onnxscope.why.tracer import Tracer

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


class Sighting(NamedTuple):
    """A value, and the run of a graph that it belongs to."""

    value: Value
    frames: Frames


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
        self.watches: dict[str, list[Graph]] = {}
        """The names of the watched values, each with the graphs that have such a value."""
        self.hit: Breakpoint | None = None
        """The breakpoint that ended the latest move, if one did."""
        self.subject: Step | None = None
        """The step just run, if the latest move ended because of it."""
        self.pending: Goal | None = None
        """The goal of a move that ran out of time. Any other move gives it up."""
        self.looks_ahead = True
        """Whether widgets may compute and judge the run ahead of this position."""
        # JupyterLab delivers clicks on another thread than the one that runs cells.
        self.lock = threading.RLock()
        self._births = Births(run.journal, sealed=run.sealed)
        self._listeners: list[WeakMethod[Callable[[], None]]] = []

    @property
    def journal(self) -> Journal:
        return self.history.runs[-1].journal

    @property
    def births(self) -> Births:
        if self._births.journal is not self.journal:
            self._births = Births(self.journal, sealed=self.history.sealed)
        return self._births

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
    def length_is_known(self) -> bool:
        """Whether `length` is final, since no body is running or has yet to run."""
        journal = self.journal
        if journal.ended:
            return True
        latest = journal.stops[-1]
        return not latest.frames and journal.graph.order[latest.node] > self._last_with_bodies

    @cached_property
    def _last_with_bodies(self) -> int:
        return max(
            (n for n, node in enumerate(self.journal.graph.nodes) if node.bodies), default=-1
        )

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

    @property
    def focus(self) -> Frames:
        """The frames of what matters here. The `subject`'s may have ended with it."""
        return self.subject.frames if self.subject else self.frames

    def run_of(self, graph: Graph, within: Frames = (), *, earlier: int = 0) -> Frames | None:
        """Return the frames of a graph's latest run that has begun, or of one that much `earlier`.

        Runs in later iterations than those of `within` do not count.
        """
        if graph is self.journal.graph:
            return None if earlier else ()
        stops = self.journal.stops
        starts = self.journal.positions_of(graph.nodes[0]) if graph.nodes else []

        def is_later(start: int) -> bool:
            pairs = zip(stops[start].frames, within, strict=False)
            gaps = (a.iteration - b.iteration for a, b in pairs if a.graph is b.graph)
            return start > self.position or next(filter(None, gaps), 0) > 0

        number = bisect_right(starts, False, key=is_later) - 1 - earlier
        return stops[starts[number]].frames if number >= 0 else None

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
        """Return the values in scope, with the `subject`'s results and those of ended branches."""
        values = self.values()
        if (step := self.subject) and step.frames != self.frames:
            own = self.values(step.frames)
            values = {**{name: own[name] for name in step.node.outputs if name in own}, **values}
        return ByName(self.journal, values, self.position)

    def why(self, name: str, index: Any) -> Element:
        """Return an element of one of the values that `by_name` has."""
        step, frames = self.subject, self.frames
        if step and name in step.node.outputs and name not in self.values():
            frames = step.frames
        return Tracer(self.journal, sealed=self.history.sealed).ask(
            name, index, frames, self.position
        )

    def watched(self) -> dict[str, Value]:
        values = self.by_name()
        return {name: values[name] for name in self.watches if name in values}

    def last_seen(self, name: str, within: Frames) -> Sighting | None:
        """Return the latest value of a watched name, also if its body or iteration has ended."""
        journal, found = self.journal, {}
        for graph in self.watches[name]:
            for earlier in (1, 0):  # The latest run may not have got as far as the value.
                if (frames := self.run_of(graph, within, earlier=earlier)) is None:
                    continue
                own = journal.values_in(frames[-1], self.position) if frames else self.values(())
                if name in own:
                    start = journal.position_of(graph.nodes[0], frames) if frames else None
                    found[start or 0] = Sighting(own[name], frames)
        return found[max(found)] if found else None

    def watch(self, name: str) -> None:
        """Any value of the model can be watched, also one of a body that has yet to run."""
        graphs = list(self.journal.graph.graphs())
        known = {each for graph in graphs for each in graph.value_names}
        if not isinstance(name, str) or name not in known:
            hint = suggestion(name, known)
            raise UnknownNameError(f"The model has no value {name!r} to watch.{hint}")
        self.watches[name] = [graph for graph in graphs if name in graph.value_names]

    def unwatch(self, name: str) -> None:
        if name not in self.watches:
            hint = suggestion(name, self.watches)
            raise UnknownNameError(f"The value {name!r} is not being watched.{hint}")
        del self.watches[name]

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
        if goal == Goal() and not self.position and not self.hit:
            self._check_breakpoints()  # No move has arrived at the first node.
            if self.hit:
                return
        known = len(self.journal.stops) - (not self.journal.ended)
        self._stand_at(self.position if goal.position is None else min(goal.position, known))
        while not self._is_at_the_end_of(goal):
            self.goto(self.position + (-1 if goal.backwards else 1))
            if deadline < math.inf:  # Someone is watching, so the findings must keep pace.
                self.history.judge(deadline)
            if goal.past is not None:
                self.subject = next((s for s in self.just_run() if s.node is goal.past), None)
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
        self.position, self.subject, self.pending = position, None, None
        self.hit = self.hit if self.hit and self.hit.nodes else None  # It is still before them.
        self.looks_ahead = True

    def add_breakpoint(self, point: Breakpoint) -> Breakpoint:
        """Add a breakpoint and return it, or return the one that already stops there."""
        for other in self.breakpoints:
            if (other.nodes, other.condition) == (point.nodes, point.condition):
                return other
        self.breakpoints.append(point)
        return point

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
            makes = self._makes_nan if what == "nan" else self._overflows
            return Breakpoint(CONDITIONS[what], condition=makes)
        if not self.blame:
            raise InputError(
                "break_on('mismatch') needs something to compare with: "
                "debug(..., expected=values) or debug(..., against=device)."
            )
        return Breakpoint(CONDITIONS[what], condition=self._is_culprit)

    def _makes_nan(self, step: Step) -> bool:
        return "nan" in self.births.at(step)

    def _overflows(self, step: Step) -> bool:
        return "overflow" in self.births.at(step)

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
                self.hit, self.subject = point, step
            elif node in point.nodes and not self.hit:
                self.hit = point


def at_the_end(run: Run, blame: Blame | None) -> Cursor:
    """Return a cursor that stands at the end of what a run has recorded."""
    cursor = Cursor(run)
    if blame:
        cursor.history.reference = blame
    cursor.position = len(cursor.journal.stops) - (not cursor.journal.ended)
    return cursor
