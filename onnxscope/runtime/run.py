"""One run of an engine: it keeps everything, and can be paused, edited and forked."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from onnxscope.difference.metrics import measure
from onnxscope.difference.tolerance import Tolerance
from onnxscope.errors import InputError, NodeError, checked_items
from onnxscope.model.declared import type_of
from onnxscope.model.program import Graph, Node
from onnxscope.model.selection import matching, with_bodies
from onnxscope.ops.random import draws
from onnxscope.runtime.backend import Execution, Outcome
from onnxscope.runtime.control import branch_taken
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.feeds import (
    Inputs,
    as_value,
    checked_feeds,
    generated_feeds,
    notes_on_feeds,
)
from onnxscope.runtime.interpreter import Interpreter, Known, Scope
from onnxscope.runtime.limits import Limits
from onnxscope.runtime.overrides import checked_overrides, ifs_around, is_for, missed_overrides
from onnxscope.runtime.parts import cut_out, frames_of
from onnxscope.runtime.sessions.whole import RefusedError, WholeModel
from onnxscope.text import suggestion
from onnxscope.trace.events import Hook, checked_hooks
from onnxscope.trace.journal import Edit, Journal, Stop
from onnxscope.trace.steps import Frames, Step, in_branches, innermost, results_of
from onnxscope.trace.store import Store
from onnxscope.values import Value, to_host

_LEAD_LIMIT = 100_000  # Steps. One of two runs may be in a loop that never ends.
_SOME_KEPT = "Only some values were kept. A NaN may be older than the first that has it."
_ON_THE_CPU = "It was read from a file. The steps that have been added since ran on cpu."

_Moment: TypeAlias = list[tuple[int, float]]
"""For each enclosing graph, a node's place in it and its iteration. They sort as they happen."""


class Run:
    """A run that advances on demand. After Ctrl-C it replays the finished steps and continues.

    Get a new one from `start`. The constructor takes up any journal, such as a trace's. A `sealed`
    run shows what has been recorded, and never adds to it.
    """

    def __init__(
        self, journal: Journal, engine: Engine | None = None, *, sealed: bool = False
    ) -> None:
        self.journal, self.sealed = journal, sealed
        if engine:
            self.engine = engine
        self.refusal = ""
        """Why a runtime could not run the model in one session, if it could not."""
        self._enters_bodies = any(node in journal.in_session for _, node in journal.calls)
        self._writer: _Writer | None = None

    @classmethod
    def start(
        cls,
        engine: Engine,
        inputs: Inputs | None,
        *,
        overrides: Mapping[str, Any] | None = None,
        keep: Iterable[str] | None = None,
        hooks: Iterable[Hook] = (),
        timed: bool = True,
        enters_bodies: bool = False,
        store: Store | None = None,
    ) -> Run:
        """Check the inputs, and stand before the first node. The first options are `record`'s.

        The next two concern a runtime's session. Unless the run is `timed`, the engine keeps the
        session for the next run. If it `enters_bodies`, their nodes run alone, for stepping. Runs
        that are given one `store` share its memory limit.
        """
        if engine.options.seed is None:
            raise InputError("seed must be an integer of at least 0, not None.")
        graph = engine.program.graph
        edits = checked_overrides(graph, overrides or {})
        journal = Journal(
            engine.program,
            engine.options,
            generated_feeds(engine.program) if inputs is None else checked_feeds(graph, inputs),
            feeds_generated=inputs is None,
            edits=edits,
            keep=None if keep is None else _kept_values(graph, keep) | {e.name for e in edits},
            hooks=checked_hooks(hooks),
        )
        if store:
            journal.store = store
        journal.notes += notes_on_feeds(engine.program, journal.feeds)
        if keep is not None:
            journal.notes.append(_SOME_KEPT)
        return cls._writing(_Writer(engine, journal, timed, enters_bodies))

    @cached_property
    def engine(self) -> Engine:
        """Made on first use, since looking at a recorded run needs none."""
        return Engine(self.journal.program, self.journal.options)

    @property
    def interrupted(self) -> bool:
        """Whether it can go on only in a new journal."""
        return self._writer is None and not self.journal.ended

    def recover(self) -> None:
        """If it was interrupted, replay it into a new journal, from which it can go on."""
        if self.interrupted and self.sealed:
            raise InputError("The recording stops here. To run on, debug it in a notebook.")
        if self.interrupted:
            fork = self.fork(len(self.journal.stops) - 1)
            self.journal, self._writer = fork.journal, fork._writer

    @np.errstate(all="ignore")
    def advance(self, position: float, on_stop: Callable[[Stop], None] | None = None) -> None:
        """Compute until the journal has the stop at a position, or has ended."""
        if self.journal.ended or position < len(self.journal.stops):
            return
        self.recover()
        # Whatever escapes from the interpreter, such as Ctrl-C, ends its generator for good.
        writer, self._writer, journal = self._writer, None, self.journal
        assert writer
        while not journal.ended and len(journal.stops) <= position:
            writer.advance()
            if on_stop and journal.stops:
                on_stop(journal.stops[-1])
        self.refusal = self.refusal or writer.refusal
        self._writer = None if journal.ended else writer

    def finish(self, on_stop: Callable[[Stop], None] | None = None) -> Run:
        self.advance(math.inf, on_stop)
        return self

    def overtake(self, other: Journal, number: int) -> Iterator[None]:
        """Go on until past a step of another run of the model, and yield after each stop.

        The two may take different branches and make different numbers of trips.
        """
        if self.sealed or self.journal.ended:
            return
        step = other.steps[number]
        goal = _moment(other.graph, step.node, step.frames, math.inf)
        while not self.journal.ended and len(self.journal.steps) < number + _LEAD_LIMIT:
            stop = self.journal.stops[-1]
            if _moment(self.journal.graph, stop.node, stop.frames, -1) > goal:
                return
            self.advance(len(self.journal.stops))
            yield

    def fork(self, position: int, *edits: Edit) -> Run:
        """Start a new run that is this one up to a position, and is paused there."""
        if self.sealed:
            raise InputError("Nothing is executed here. To set a value, debug it in a notebook.")
        old = self.journal
        earlier = [edit for edit in old.edits if (edit.position or 0) <= position]
        keep = None if old.keep is None else old.keep | {edit.name for edit in edits}
        # What a run did not keep has to be computed again.
        steps = old.steps[: old.steps_done(position)] if keep is None else []
        fork = self._repeated([*earlier, *edits], keep, steps)
        if old.options.recorded_on not in ("", "cpu") and _ON_THE_CPU not in old.notes:
            fork.journal.notes.append(_ON_THE_CPU)
        fork.advance(position)
        return fork

    def again(self) -> Run:
        """Start the same run anew, keeping every value."""
        return self._repeated(self.journal.edits, None, ())

    def part(self, nodes: Collection[Node], outputs: Iterable[str]) -> Run:
        """Return what some finished nodes of one graph did, as the run of a model of their own."""
        old = self.journal
        graph, feeds = cut_out(old, nodes, outputs)
        engine = Engine(replace(old.program, graph=graph, ir_version=None), old.options)
        writer = _Writer(engine, Journal(engine.program, old.options, feeds), False, False)
        for node in graph.nodes:
            step = old.step_of(node, frames_of(old, node))
            assert step
            writer.interpreter.expect(node, Known(_outcome_of(step)))
            writer.journal.in_session.add(node)
        return self._writing(writer).finish()

    def with_every_value(self) -> Run:
        """Return this run or, if it kept only some values, a second that gives the same bits."""
        if self.journal.keep is None:
            return self
        again = self.again().finish()
        for name, value in self.journal.values.items():
            repeated = again.journal.values.get(name)
            if measure(to_host(value), to_host(repeated), Tolerance(0, 0)).off:
                raise InputError(
                    f"Blame needs every value of one side, and a second run changes {name!r}. "
                    "Record one of the two without keep=."
                )
        return again

    def _repeated(
        self, edits: Sequence[Edit], keep: frozenset[str] | None, replayed: Iterable[Step]
    ) -> Run:
        old = self.journal
        journal = Journal(
            old.program,
            old.options,
            old.feeds,
            feeds_generated=old.feeds_generated,
            edits=edits,
            keep=keep,
        )
        journal.notes = list(old.notes)
        writer = _Writer(self.engine, journal, True, self._enters_bodies)
        if len(edits) == len(old.edits):
            journal.unexposed = old.unexposed
        if self._writer:
            writer.first_session = self._writer.first_session
        for step in replayed:
            is_entered = (innermost(step.frames), step.node) in old.calls
            writer.interpreter.expect(step.node, Known(_outcome_of(step), is_entered))
            if step.node in old.in_session:
                journal.in_session.add(step.node)
        return self._writing(writer)

    @classmethod
    def _writing(cls, writer: _Writer) -> Run:
        run = cls(writer.journal, writer.engine)
        run._writer, run._enters_bodies = writer, writer.enters_bodies
        run.advance(0)
        return run


class _Writer:
    """Drives the interpreter into one journal, a stop at a time, and applies the edits."""

    def __init__(self, engine: Engine, journal: Journal, timed: bool, enters_bodies: bool) -> None:
        self.engine, self.journal, self.enters_bodies = engine, journal, enters_bodies
        self.interpreter = Interpreter(engine, journal, release=journal.keep is not None)
        self.refusal = ""
        self.first_session: tuple[dict[Node, Outcome], list[str]] | None = None
        """What that of the whole model has given. A run that repeats a paused one takes it over."""
        self._timed = timed
        self._pending = list(journal.edits)
        self._changed: set[str] = set()  # The values that edits have had a part in.
        self._ahead: set[Node] = set()  # The nodes that sessions have run since the latest edit.
        self._overridden = ifs_around(journal.graph, journal.edits)
        self._top = Scope()
        self._scopes = [self._top]  # Those that are running, outermost first.
        self._limits = Limits(journal, self._scopes)
        self._running = self.interpreter.run_graph(journal.graph, journal.feeds, self._top)
        self.interpreter.leaving = self._apply_overrides if self._pending else None

    def advance(self) -> None:
        journal = self.journal
        if self.engine.whole and journal.stops and not self.refusal:
            self._ask_runtime(journal.stops[-1].node, self._scopes[-1])
        try:
            self._limits.enforce()
            node, scope = next(self._running)
        except StopIteration:
            journal.ended = True
            self._note(missed_overrides(journal))
        except NodeError as error:
            journal.error, journal.ended = error, True
        else:
            self._scopes[len(scope.frames) :] = [scope]
            if self._pending:
                self._apply_overrides(scope)
                self._apply(scope, lambda edit: edit.position == len(journal.stops))
            journal.stops.append(Stop(node, scope.frames, len(journal.steps)))
        if journal.ended:
            self.interpreter.leaving = None  # A cycle would keep the values until it is collected.
            self._limits.settle()

    def _ask_runtime(self, node: Node, scope: Scope) -> None:
        """Open the sessions that a node needs. In a loop or a function, it runs alone."""
        if not (in_branches(scope.frames) and self.journal.counts(scope.frames)):
            return
        if node not in self.interpreter.known and node not in self._overridden:
            self._run_session(node, scope)
        if node.is_if and node in self._ahead:
            self._run_branch(node, scope)

    def _run_session(self, first: Node, scope: Scope) -> None:
        """Have the runtime compute a graph from one node on, as far as the next override."""
        journal, graph = self.journal, self._graph_of(scope)
        model, feeds = self.engine.whole, dict(journal.feeds)
        assert model
        overrides = {edit.name for edit in self._pending if is_for(edit, graph, journal.graph)}
        if scope.frames or self._changed or overrides or self._overridden:
            model, feeds = self._part(graph, self._nodes_to_run(graph, first, overrides), scope)
        try:
            if model is not self.engine.whole:
                outcomes, notes = model.outcomes(feeds, timed=self._timed)
            else:
                self.first_session = self.first_session or model.outcomes(feeds, timed=self._timed)
                outcomes, notes = self.first_session
        except RefusedError as error:
            self.refusal, outcomes, notes = str(error), {}, [str(error)]
        self._note(notes)
        self._expect(graph.nodes[graph.order[first] :], outcomes)

    def _run_branch(self, node: Node, scope: Scope) -> None:
        """Have the runtime show the values inside an If whose results a session has given."""
        known = self.interpreter.known[node]
        try:
            branch = branch_taken(node, scope[node.inputs[0]])
        except (KeyError, ValueError):  # The runtime takes an If that the specification does not.
            return
        model, feeds = self._part(branch, branch.nodes, scope)
        results = dict(zip(branch.outputs, known[0].outcome[0], strict=False))
        try:
            outcomes, notes, lead_there = model.outcomes_behind(results, feeds, timed=self._timed)
        except RefusedError as error:
            self._note([f"{node} is one step, without the values inside it: {error.reason}."])
            return
        self._note(notes)
        if lead_there:
            known[0] = known[0]._replace(is_entered=True)
            self.journal.in_session.discard(node)
        else:  # The runtime has fused nodes inside. The run goes on from the exposed values.
            self._depart(scope, node.outputs)
        self._expect(branch.nodes, outcomes)

    def _part(
        self, graph: Graph, nodes: Sequence[Node], scope: Scope
    ) -> tuple[WholeModel, dict[str, Value]]:
        """Return the model of some nodes of a graph that runs in a scope, or is about to.

        What is constant stays so, since a runtime has other kernels for that. The rest is fed.
        """
        made = {name for node in nodes for name in node.outputs}
        is_running = graph is self._graph_of(scope)
        passed = () if is_running else graph.outputs
        reads = {*passed, *(name for node in nodes for name in node.reads)} - made
        weights, feeds, constants = {}, {}, []
        for name in sorted(reads):
            owner = scope.owner(name)
            around = self._graph_of(owner)
            producer = None if name in self._changed else around.producers.get(name)
            if not is_running and name in graph.weights:
                weights[name] = graph.weights[name]
            elif producer and producer.operator == "Constant":
                constants.append(producer)
            elif name in around.weights and (owner.frames or name not in self.journal.feeds):
                weights[name] = to_host(owner[name])
            else:
                feeds[name] = to_host(owner[name])
        assert self.engine.whole
        is_kept = not (self._timed or self._changed)
        return self.engine.whole.part(graph, [*constants, *nodes], weights, keeps=is_kept), feeds

    def _nodes_to_run(self, graph: Graph, first: Node, overrides: set[str]) -> list[Node]:
        """Return the nodes for a session of an edited run.

        Finished nodes run again where that gives the same values, since a runtime may pass their
        results on in a wider type than it shows.
        """
        nodes, changed, waiting = [], set(self._changed), set(overrides)
        for place, node in enumerate(graph.nodes):
            is_repeatable = not draws(node) and changed.isdisjoint((*node.reads, *node.outputs))
            is_finished, is_overridden = place < graph.order[first], node in self._overridden
            if is_finished and (is_overridden or not is_repeatable):
                changed.update(filter(None, node.outputs))
            elif is_overridden or not waiting.isdisjoint(node.reads):
                waiting.update(filter(None, node.outputs))
            else:
                nodes.append(node)
        return nodes

    def _expect(self, nodes: Iterable[Node], outcomes: Mapping[Node, Outcome]) -> None:
        for node in nodes:
            # A fork replays its finished steps, and those of a branch come after its session.
            if node in outcomes and node not in self.interpreter.known:
                is_entered = self.enters_bodies and node in self.engine.drivers
                self.interpreter.expect(node, Known(outcomes[node], is_entered))
                self._ahead.add(node)
                self.journal.in_session.add(node)

    def _apply_overrides(self, scope: Scope) -> None:
        if self._pending and in_branches(scope.frames):
            graph, main = self._graph_of(scope), self.journal.graph
            self._apply(scope, lambda edit: edit.name in scope and is_for(edit, graph, main))

    def _apply(self, scope: Scope, is_due: Callable[[Edit], bool]) -> None:
        pending, self._pending = self._pending, []
        for edit in pending:
            if is_due(edit):
                self._replace(scope, edit)
            else:
                self._pending.append(edit)

    def _replace(self, scope: Scope, edit: Edit) -> None:
        self._depart(scope, [edit.name])
        scope = scope.owner(edit.name)
        given, old = edit.value, scope[edit.name]
        if caster := self.engine.caster:
            given = caster.replacement(self._graph_of(scope), edit.name, given, old)
        value = as_value(given, type_of(old), f"The new value of {edit.name!r}")
        self.interpreter.assign(scope, edit.name, value)
        if scope is self._top:
            self.journal.edited.add(edit.name)

    def _depart(self, scope: Scope, names: Iterable[str]) -> None:
        """Drop what the sessions have computed ahead, since some values will not be theirs."""
        self._changed.update(names, *(frame.node.outputs for frame in scope.frames))
        for node in self._ahead:
            if self.interpreter.known.pop(node, None):
                self.journal.in_session.discard(node)
        self._ahead = set()

    def _graph_of(self, scope: Scope) -> Graph:
        return scope.frames[-1].graph if scope.frames else self.journal.graph

    def _note(self, notes: Iterable[str]) -> None:
        self.journal.notes += [note for note in notes if note not in self.journal.notes]


def _outcome_of(step: Step) -> Outcome:
    how = Execution(step.device, step.kernel, step.note, step.seconds, step.compile_seconds)
    return results_of(step), how


def _kept_values(graph: Graph, patterns: Iterable[str]) -> frozenset[str]:
    """Return the names that `keep` chooses, with those of the inputs, weights and outputs."""
    graphs = list(graph.graphs())
    names = {name for each in graphs for name in each.value_names}
    kept = {*graph.inputs, *graph.outputs, *(name for each in graphs for name in each.weights)}
    for pattern in checked_items(patterns, str, "keep", "names, globs or scopes"):
        found = {pattern} & names or {
            *(name for name in names if fnmatchcase(name, pattern)),
            *(name for node in with_bodies(matching(graph, pattern)) for name in node.outputs),
        }
        if not found:
            hint = suggestion(pattern, sorted(names))
            raise InputError(f"keep has {pattern!r}, which matches no value, node or scope.{hint}")
        kept |= found
    return frozenset(kept)


def _moment(graph: Graph, node: Node, frames: Frames, within: float) -> _Moment:
    moment: _Moment = []
    for frame in frames:
        moment.append((graph.order[frame.node], frame.iteration))
        graph = frame.graph
    return [*moment, (graph.order[node], within)]
