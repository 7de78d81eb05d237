"""From the options of `record` and `debug` to the `Setup` of a run."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from numpy.typing import DTypeLike

from onnxscope.cases.case import Case
from onnxscope.errors import InputError, UnknownNameError
from onnxscope.model.loading import Model, load
from onnxscope.runtime.choice import DeviceChoice, choose
from onnxscope.runtime.custom import NewOps, by_operator
from onnxscope.runtime.dispatch import checked_seed
from onnxscope.runtime.exemptions import kept_nodes
from onnxscope.runtime.feeds import Inputs, checked_feeds, generated_feeds
from onnxscope.runtime.foreign.interface import Runtime
from onnxscope.runtime.precision import checked_precision
from onnxscope.text import suggestion
from onnxscope.trace.journal import MAX_EVENTS, Edit, Setup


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
    memory_limit: int | None = None,
    max_events: int = MAX_EVENTS,
) -> Setup:
    """Load and check all that a run needs."""
    if memory_limit is not None:
        memory_limit = _checked_limit(memory_limit, "memory_limit", "bytes, such as 2**30")
    max_events = _checked_limit(max_events, "max_events", "events")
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
        memory_limit,
        max_events,
    )


def _checked_limit(given: Any, option: str, unit: str) -> int:
    if isinstance(given, bool) or not isinstance(given, Real) or not float(given) >= 0:
        raise InputError(f"{option} is a number of {unit}, not {given!r}.")
    return int(min(float(given), sys.maxsize))
