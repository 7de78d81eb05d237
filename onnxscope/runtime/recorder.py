"""`record`: one run, from start to end."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import DTypeLike

from onnxscope.cases.case import Case
from onnxscope.errors import NodeError, warn
from onnxscope.model.loading import Model
from onnxscope.progress import progress
from onnxscope.runtime.choice import DeviceChoice
from onnxscope.runtime.custom import NewOps
from onnxscope.runtime.feeds import Inputs
from onnxscope.runtime.foreign.attempt import Attempts
from onnxscope.runtime.foreign.exposure import exposure_notes
from onnxscope.runtime.foreign.interface import Runtime
from onnxscope.runtime.foreign.whole import WholeModel
from onnxscope.runtime.outcome import Known
from onnxscope.runtime.recording import Recording
from onnxscope.runtime.setting_up import set_up
from onnxscope.trace.events import Hook, checked_hooks
from onnxscope.trace.journal import MAX_EVENTS, Setup
from onnxscope.trace.trace import Trace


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
    keep: Iterable[str] | None = None,
    memory_limit: int | None = None,
    max_events: int = MAX_EVENTS,
) -> Trace:
    """Run a model and keep every value, step and event.

    Inputs that are left out are generated from the declared types with a fixed seed. `overrides`
    replaces top-level values by name, as soon as they exist. `new_ops` supplies kernels, as for
    `Evaluator`, and `seed` decides what random operators draw.

    `device` is "cpu", "cuda", "cuda:N", "ort", "ort:<provider>", an `OrtDevice`, a registered name,
    or a list of those in order of preference.

    `precision` is "float16", "bfloat16", "float32" or "float64": every float of the run is rounded
    or widened to it. `keep_float32` exempts nodes, by name, glob, scope or operator.

    With `keep`, the trace has only the inputs, weights and outputs, and the values that it chooses
    by name, glob, node or scope.

    Values beyond `memory_limit` bytes, by default half of the available memory, go to temporary
    files. A run stops after `max_events` events, since it may be in a loop without end.

    A node that fails, or Ctrl-C, ends the trace with its `error` set and a warning; the values
    before it are kept.
    """
    setup = set_up(
        model,
        inputs,
        device=device,
        new_ops=new_ops,
        seed=seed,
        overrides=overrides,
        precision=precision,
        keep_float32=keep_float32,
        keep=keep,
        memory_limit=memory_limit,
        max_events=max_events,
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
