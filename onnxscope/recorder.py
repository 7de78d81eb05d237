"""`record`: run a model from start to end, and keep it all."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import DTypeLike

from onnxscope.cases.case import Case
from onnxscope.comparison.unexposed.examination import examine
from onnxscope.errors import InputError, NodeError, warn
from onnxscope.model.loading import Model
from onnxscope.progress import progress
from onnxscope.recorded import Trace
from onnxscope.runtime.choice import DeviceChoice
from onnxscope.runtime.custom import NewOps
from onnxscope.runtime.feeds import Inputs
from onnxscope.runtime.options import prepare
from onnxscope.runtime.overrides import missed_overrides
from onnxscope.runtime.run import Run
from onnxscope.trace.events import Hook
from onnxscope.trace.journal import MAX_EVENTS, Stop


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
    node_by_node: bool = False,
    keep: Iterable[str] | None = None,
    memory_limit: int | None = None,
    max_events: int = MAX_EVENTS,
) -> Trace:
    """Run a model and keep every value, step and event.

    Inputs that are left out are generated from the declared types with a fixed seed. `overrides`
    replaces values by name, as soon as they exist, also in an If's branch that runs. `new_ops`
    supplies kernels, as for `Evaluator`, and `seed` decides what random operators draw.

    `device` is "cpu", "cuda", "cuda:N", "ort", "ort:<provider>", an `OrtDevice`, "openvino",
    "openvino:<device>", an `OpenVinoDevice`, a registered name, or a list of those in order of
    preference. Another runtime gets the whole model in one session, or with `node_by_node` each
    node as a model of its own. The former also runs unexposed, as the runtime's users run it.

    `precision` is "float16", "bfloat16", "float32" or "float64": every float of the run is rounded
    or widened to it. `keep_float32` exempts nodes, by name, glob, scope or operator.

    With `keep`, the trace has only the inputs, weights and outputs, and the values that it chooses
    by name, glob, node or scope.

    Values beyond `memory_limit` bytes, by default half of the available memory, go to temporary
    files. A run stops after `max_events` events, since it may be in a loop without end.

    A node that fails, or Ctrl-C, ends the trace with its `error` set and a warning; the values
    before it are kept.
    """
    model, inputs = model_and_inputs(model, inputs)
    engine = prepare(
        model,
        device=device,
        precision=precision,
        keep_float32=keep_float32,
        new_ops=new_ops,
        seed=seed,
        node_by_node=node_by_node,
        memory_limit=memory_limit,
        max_events=max_events,
    )
    run = Run.start(engine, inputs, overrides=overrides, keep=keep, hooks=hooks)
    journal, order = run.journal, engine.program.graph.order
    try:
        with progress("Recording") as show:

            def report(stop: Stop) -> None:
                assert show
                show(order[stop.frames[0].node if stop.frames else stop.node], len(order))

            run.finish(report if show else None)
        examine(run)
    except KeyboardInterrupt:
        node = journal.stops[-1].node
        journal.error = NodeError(f"The run was interrupted at node {node}.", node)
        journal.ended = True
    if missed := next(missed_overrides(journal), None):
        raise InputError(missed)
    if trouble := journal.error or run.refusal:
        warn(str(trouble))
    return Trace(journal)


def model_and_inputs(model: Model | Case, inputs: Inputs | None) -> tuple[Model, Inputs | None]:
    """Take a test case apart. It brings its own inputs."""
    if not isinstance(model, Case):
        return model, inputs
    return model.model, model.data_sets[0][0] if inputs is None else inputs
