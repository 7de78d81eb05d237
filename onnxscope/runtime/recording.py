"""A run that keeps everything, and that can be paused, edited and forked."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from onnxscope.difference.metrics import measure
from onnxscope.difference.tolerance import Tolerance
from onnxscope.errors import InputError, NodeError
from onnxscope.model.declared import type_of
from onnxscope.runtime.feeds import as_value
from onnxscope.runtime.interpreter import Interpreter, Scope
from onnxscope.runtime.limits import Limits
from onnxscope.runtime.outcome import Known, Outcome
from onnxscope.runtime.planning import Planner
from onnxscope.runtime.precision import Precision
from onnxscope.runtime.routing import Router
from onnxscope.trace.events import Hook
from onnxscope.trace.journal import Edit, Journal, Setup, Stop
from onnxscope.trace.steps import Step, innermost, results_of
from onnxscope.values import Value, to_host

_ON_THE_CPU = "It was read from a file. The steps that have been added since ran on cpu."


class Recording:
    """Drives the interpreter into a journal, one stop at a time.

    The outcomes that are `known`, from an earlier run or from a runtime, are not computed again.
    """

    def __init__(self, setup: Setup, hooks: Iterable[Hook] = (), known: Known = ()) -> None:
        self.journal = Journal(setup, hooks)
        self._pending = list(setup.edits)
        self._top = Scope()
        self._scopes = [self._top]  # Those that are running, outermost first.
        router = router_for(setup)
        self._precision = router.precision
        releases = setup.keep is not None
        self._interpreter = Interpreter(router, self.journal, release=releases, known=known)
        self._limits = Limits(self.journal, self._scopes)
        for device in setup.devices:
            device.lend_to(self)
        self._running = self._interpreter.run_graph(self.journal.graph, setup.feeds, self._top)

    @classmethod
    def fork(cls, journal: Journal, position: int, *edits: Edit) -> Recording:
        """Start a new run that is the old one up to a position, and is paused there."""
        kept = [edit for edit in journal.setup.edits if (edit.position or 0) <= position]
        setup = replace(journal.setup, edits=(*kept, *edits))
        if setup.keep is not None:
            setup = replace(setup, keep=setup.keep | {edit.name for edit in edits})
        if setup.recorded_on not in ("", "cpu") and _ON_THE_CPU not in setup.notes:
            setup = replace(setup, notes=(*setup.notes, _ON_THE_CPU))
        # What a run did not keep has to be computed again.
        steps = journal.steps[: journal.steps_done(position)] if setup.keep is None else []
        undriven = (s for s in steps if (innermost(s.frames), s.node) not in journal.calls)
        fork = cls(setup, known=[(step.node, _outcome(step)) for step in undriven])
        while len(fork.journal.stops) <= position and not fork.journal.ended:
            fork.advance()
        return fork

    def advance(self) -> None:
        """Run to the next stop, or to the end. After Ctrl-C, only a fork can go on."""
        journal = self.journal
        for device in journal.setup.devices:
            device.keep_headroom()
        try:
            self._limits.enforce()
            node, scope = next(self._running)
        except StopIteration:
            self._apply_edits(self._top)
            journal.ended = True
        except NodeError as error:
            journal.error, journal.ended = error, True
        else:
            self._scopes[len(scope.frames) :] = [scope]
            self._apply_edits(scope)
            journal.stops.append(Stop(node, scope.frames, len(journal.steps)))
        if journal.ended:
            self._limits.settle()

    def relocate(self, move: Callable[[Value], Value]) -> None:
        """A GPU is moving its values to the host, where they count against the limit."""
        self._limits.recount()
        for scope in self._scopes:
            scope.relocate(move)

    def _apply_edits(self, scope: Scope) -> None:
        waiting = []
        for edit in self._pending:
            if edit.position is None and edit.name in self._top:
                self._replace(self._top, edit)
            elif edit.position == len(self.journal.stops):
                self._replace(scope, edit)
            else:
                waiting.append(edit)
        self._pending = waiting

    def _replace(self, scope: Scope, edit: Edit) -> None:
        while edit.name not in scope and scope.outer is not None:
            scope = scope.outer
        given, old = edit.value, scope[edit.name]
        if self._precision:
            graph = scope.frames[-1].graph if scope.frames else self.journal.graph
            given = self._precision.replacement(graph, edit.name, given, old)
        value = as_value(given, type_of(old), f"The new value of {edit.name!r}")
        self._interpreter.bind(scope, edit.name, value)
        if scope is self._top:
            self.journal.edited.add(edit.name)


def with_every_value(journal: Journal) -> Journal:
    """Return the journal or, if it kept only some values, a second run that gives the same bits."""
    if journal.setup.keep is None:
        return journal
    again = Recording(replace(journal.setup, keep=None))
    while not again.journal.ended:
        again.advance()
    for name, value in journal.values.items():
        if measure(to_host(value), to_host(again.journal.values.get(name)), Tolerance(0, 0)).off:
            raise InputError(
                f"Blame needs every value of one side, and a second run changes {name!r}. "
                "Record one of the two without keep=."
            )
    return again.journal


def router_for(setup: Setup, *, strict: bool = True) -> Router:
    """Run nodes with the devices, kernels, seed and precision of a recorded run.

    Unless `strict`, nothing is rounded, and a mix of floats is computed in the widest.
    """
    planner = Planner(setup.program, setup.new_ops)
    precision = None if setup.precision is None else Precision(setup, rounds=strict)
    return Router(setup.devices, planner, seed=setup.seed, strict=strict, precision=precision)


def _outcome(step: Step) -> Outcome:
    return Outcome(
        results_of(step), step.device, step.kernel, step.note, step.seconds, step.compile_seconds
    )
