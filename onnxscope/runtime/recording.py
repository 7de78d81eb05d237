"""A run that keeps everything, and that can be paused, edited and forked."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import DTypeLike

from onnxscope.cases.case import Case
from onnxscope.errors import InputError, NodeError, UnknownNameError, warn
from onnxscope.model.declared import type_of
from onnxscope.model.loading import Model, load
from onnxscope.progress import progress
from onnxscope.runtime.choice import DeviceChoice, choose
from onnxscope.runtime.custom import NewOps, by_operator
from onnxscope.runtime.dispatch import checked_seed
from onnxscope.runtime.exemptions import kept_nodes
from onnxscope.runtime.feeds import Inputs, as_value, checked_feeds, generated_feeds
from onnxscope.runtime.foreign.attempt import Attempts
from onnxscope.runtime.foreign.exposure import exposure_notes
from onnxscope.runtime.foreign.interface import Runtime
from onnxscope.runtime.foreign.whole import WholeModel
from onnxscope.runtime.interpreter import Interpreter, Scope
from onnxscope.runtime.outcome import Known, Outcome
from onnxscope.runtime.planning import Planner
from onnxscope.runtime.precision import Precision, checked_precision
from onnxscope.runtime.routing import Router
from onnxscope.text import suggestion
from onnxscope.trace.events import Hook, checked_hooks
from onnxscope.trace.journal import Edit, Journal, Setup, Stop
from onnxscope.trace.steps import Step, innermost, results_of
from onnxscope.trace.trace import Trace
from onnxscope.values import Value

_ON_THE_CPU = "It was read from a file. The steps that have been added since ran on cpu."


def record(
    model: Model | Case,
    inputs: Inputs | None = None,
    *,
    device: DeviceChoice = "cpu",
    precision: DTypeLike | None = None,
    keep_float32: Iterable[str] = (),
    overrides: Mapping[str, Any] | None = None,
    hooks: Iterable[Hook] = (),
    new_ops: NewOps | None = None,
    seed: int = 0,
) -> Trace:
    """Run a model and keep every value, step and event.

    Inputs that are left out are generated from the declared types with a fixed seed. `overrides`
    replaces top-level values by name, as soon as they exist. `new_ops` supplies kernels, as for
    `Evaluator`, and `seed` decides what random operators draw.

    `device` is "cpu", "cuda", "cuda:N", "ort", "ort:<provider>", an `OrtDevice`, a registered name,
    or a list of those in order of preference.

    `precision` is "float16", "bfloat16", "float32" or "float64": every float of the run is rounded
    or widened to it. `keep_float32` exempts nodes, by name, glob, scope or operator.

    A node that fails, or Ctrl-C, ends the trace with its `error` set and a warning; the values
    before it are kept.
    """
    setup = set_up(
        model,
        inputs,
        device,
        new_ops,
        seed,
        overrides,
        precision=precision,
        keep_float32=keep_float32,
    )
    hooks = checked_hooks(hooks)
    known, notes, refusals = _run_whole(setup)
    recording = Recording(setup, hooks, known)
    journal = recording.journal
    journal.notes += [*refusals, *notes]
    try:
        with progress("Recording") as show:
            while not journal.ended:
                recording.advance()
                if show and journal.stops:
                    node, frames, _ = journal.stops[-1]
                    order = journal.graph.order
                    show(order[frames[0].node if frames else node], len(order))
    except KeyboardInterrupt:
        if not journal.stops:
            raise
        node = journal.stops[-1].node
        journal.error = NodeError(f"The run was interrupted at node {node}.", node)
        journal.ended = True
    if journal.error or refusals:
        warn(str(journal.error or refusals[0]))
    return Trace(journal)


def _run_whole(setup: Setup) -> tuple[Known, list[str], list[str]]:
    """Return what a runtime makes of the model in one session, notes on that, or why it cannot."""

    def use(model: WholeModel) -> tuple[Known, list[str]]:
        known, caveats = model.outcomes(setup.feeds)
        return known, caveats + exposure_notes(model, setup.feeds, known)

    if isinstance(setup.devices[0], Runtime) and (setup.edits or setup.new_ops):
        return (), ["With overrides or new_ops, each node ran alone."], []
    made, refusals = Attempts(setup.devices, setup.program, setup.seed).run(setup.feeds, use)
    return (*(made or ((), [])), refusals)


def set_up(
    model: Model | Case,
    inputs: Inputs | None,
    device: DeviceChoice,
    new_ops: NewOps | None,
    seed: int,
    overrides: Mapping[str, Any] | None = None,
    *,
    precision: DTypeLike | None = None,
    keep_float32: Iterable[str] = (),
) -> Setup:
    """Load and check all that a run needs."""
    devices, notes = choose(device)
    dtype = checked_precision(precision)
    if dtype is not None and (runtimes := [d.name for d in devices if isinstance(d, Runtime)]):
        raise InputError(
            f"precision needs onnxscope's own kernels, on 'cpu' or 'cuda'. For {runtimes[0]}, "
            "convert the model."
        )
    if isinstance(model, Case):
        inputs = model.data_sets[0][0] if inputs is None else inputs
        model = model.model
    program = load(model)
    graph = program.graph
    feeds = generated_feeds(graph) if inputs is None else checked_feeds(graph, inputs)
    kept = kept_nodes(graph, keep_float32)
    if kept and dtype is None:
        raise InputError("keep_float32 needs a precision for the other nodes, such as 'float16'.")
    edits = []
    for name, value in (overrides or {}).items():
        if name not in graph.value_names:
            hint = suggestion(name, graph.value_names)
            raise UnknownNameError(f"The model has no value {name!r} to override.{hint}")
        edits.append(Edit(name, copy.deepcopy(value)))
    return Setup(
        program,
        feeds,
        inputs is None,
        devices,
        devices[0].details(),
        by_operator(new_ops),
        checked_seed(seed),
        tuple(edits),
        dtype,
        kept,
        notes,
    )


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
        self._interpreter = Interpreter(router, self.journal, known=known)
        for device in setup.devices:
            device.lend_to(self)
        self._running = self._interpreter.run_graph(self.journal.graph, setup.feeds, self._top)

    @classmethod
    def fork(cls, journal: Journal, position: int, *edits: Edit) -> Recording:
        """Start a new run that is the old one up to a position, and is paused there."""
        kept = [edit for edit in journal.setup.edits if (edit.position or 0) <= position]
        setup = replace(journal.setup, edits=(*kept, *edits))
        if setup.recorded_on not in ("", "cpu") and _ON_THE_CPU not in setup.notes:
            setup = replace(setup, notes=(*setup.notes, _ON_THE_CPU))
        steps = journal.steps[: journal.steps_done(position)]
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

    def relocate(self, move: Callable[[Value], Value]) -> None:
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
