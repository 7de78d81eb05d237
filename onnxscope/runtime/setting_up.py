"""From the options of `record` and `debug` to the `Setup` of a run."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from onnxscope.cases.case import Case
from onnxscope.errors import InputError, UnknownNameError
from onnxscope.model.loading import Model, load
from onnxscope.runtime.choice import DeviceChoice, choose
from onnxscope.runtime.custom import NewOps, by_operator
from onnxscope.runtime.dispatch import checked_seed
from onnxscope.runtime.feeds import Inputs, checked_feeds, generated_feeds
from onnxscope.runtime.foreign.interface import Runtime
from onnxscope.runtime.foreign.ort import OrtDevice
from onnxscope.runtime.precision import checked_precision
from onnxscope.runtime.selection import kept_nodes, kept_values
from onnxscope.text import suggestion
from onnxscope.trace.journal import MAX_EVENTS, Edit, Setup
from onnxscope.trace.trace import Trace


def set_up(model: Model | Case, inputs: Inputs | None, **options: Any) -> Setup:
    """Load and check all that a run needs. The options are those of `prepared`."""
    if isinstance(model, Case):
        inputs = model.data_sets[0][0] if inputs is None else inputs
        model = model.model
    return fed(prepared(model, **options), inputs)


def fed(setup: Setup, inputs: Inputs | None) -> Setup:
    graph = setup.program.graph
    feeds = generated_feeds(graph) if inputs is None else checked_feeds(graph, inputs)
    return replace(setup, feeds=feeds, feeds_generated=inputs is None)


def prepared(
    model: Model,
    *,
    device: DeviceChoice = "cpu",
    precision: DTypeLike | None = None,
    keep_float32: Iterable[str] = (),
    overrides: Mapping[str, Any] | None = None,
    new_ops: NewOps | None = None,
    seed: int = 0,
    keep: Iterable[str] | None = None,
    memory_limit: int | None = None,
    max_events: int = MAX_EVENTS,
) -> Setup:
    """Return the setup of a run that has no inputs yet."""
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
    program = load(model)
    graph = program.graph
    kept = kept_nodes(graph, keep_float32)
    if kept and dtype is None:
        raise InputError("keep_float32 needs a precision for the other nodes, such as 'float16'.")
    if keep is not None:
        notes += ("Only some values were kept. A NaN may be older than the first that has it.",)
    edits = []
    for name, value in (overrides or {}).items():
        if name not in graph.value_names:
            hint = suggestion(name, graph.value_names)
            raise UnknownNameError(f"The model has no value {name!r} to override.{hint}")
        edits.append(Edit(name, copy.deepcopy(value)))
    return Setup(
        program,
        {},
        False,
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
        None if keep is None else kept_values(graph, keep) | {edit.name for edit in edits},
    )


def options_from(given: Any, argument: str) -> dict[str, Any]:
    """Return the options that a device, a precision or a mapping of options stands for."""
    if isinstance(given, str):
        is_precision = any(word in given.lower() for word in ("float", "fp", "bf16", "half"))
        return {"precision" if is_precision else "device": given}
    if isinstance(given, type | np.dtype):
        return {"precision": given}
    if isinstance(given, OrtDevice | list | tuple):
        return {"device": given}
    if isinstance(given, Trace) or not isinstance(given, Mapping | None):
        raise InputError(
            f"{argument} is a device, a precision or a mapping of record's options, not "
            f"{type(given).__name__}. Values to compare with go in expected=, on debug."
        )
    return dict(given or {})


def _checked_limit(given: Any, option: str, unit: str) -> int:
    if isinstance(given, bool) or not isinstance(given, Real) or not float(given) >= 0:
        raise InputError(f"{option} is a number of {unit}, not {given!r}.")
    return int(min(float(given), sys.maxsize))
