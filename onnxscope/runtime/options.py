"""Check the options that `record`, `debug`, `sweep` and `Evaluator` share, and make an engine."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from onnxscope.errors import InputError, checked_items
from onnxscope.model.loading import Model, load
from onnxscope.model.selection import select, with_bodies
from onnxscope.runtime.casts import WIDTHS
from onnxscope.runtime.choice import DeviceChoice, WithSettings, choose, names_a_device
from onnxscope.runtime.custom import NewOps, by_operator
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.sessions.runtime import Runtime
from onnxscope.text import suggestion
from onnxscope.trace.journal import MAX_EVENTS, Options
from onnxscope.trace.steps import Values
from onnxscope.values import DType


def prepare(
    model: Model,
    *,
    device: DeviceChoice = "cpu",
    precision: DTypeLike | None = None,
    keep_float32: Iterable[str] = (),
    new_ops: NewOps | None = None,
    seed: int | None = 0,
    node_by_node: bool = False,
    memory_limit: int | None = None,
    max_events: int = MAX_EVENTS,
) -> Engine:
    """Open the devices and load the model. The options are `record`'s."""
    if memory_limit is not None:
        memory_limit = _checked_limit(memory_limit, "memory_limit", "bytes, such as 2**30")
    max_events = _checked_limit(max_events, "max_events", "events")
    if seed is not None and (not isinstance(seed, Integral) or int(seed) < 0):
        raise InputError(f"seed must be an integer of at least 0, not {seed!r}.")
    devices, notes = choose(device)
    dtype, kernels = checked_precision(precision), by_operator(new_ops)
    if dtype is not None and (runtimes := [d.name for d in devices if isinstance(d, Runtime)]):
        raise InputError(
            f"precision needs onnxscope's own kernels, on 'cpu' or 'cuda'. For {runtimes[0]}, "
            "convert the model."
        )
    if (is_runtime := isinstance(devices[0], Runtime)) and (node_by_node or kernels):
        notes += (f"With {'node_by_node' if node_by_node else 'new_ops'}, each node ran alone.",)
    program = load(model)
    patterns = checked_items(keep_float32, str, "keep_float32", "names, globs or operators")
    kept = [
        node for each in patterns for node in select(program.graph, each, option="keep_float32")
    ]
    if kept and dtype is None:
        raise InputError("keep_float32 needs a precision for the other nodes, such as 'float16'.")
    options = Options(
        devices,
        devices[0].details(),
        kernels,
        None if seed is None else int(seed),
        dtype,
        frozenset(node.id for node in with_bodies(kept)),
        is_runtime and bool(node_by_node),
        memory_limit,
        max_events,
        notes,
    )
    return Engine(program, options)


def options_from(given: Any, argument: str, others: Iterable[str] = ()) -> dict[str, Any]:
    """Return the options that a device, a precision or a mapping of options stands for.

    A mapping may hold those of `prepare`, and `others`.
    """
    if isinstance(given, str):
        is_precision = any(word in given.lower() for word in ("float", "fp", "bf16", "half"))
        return {"precision" if is_precision and not names_a_device(given) else "device": given}
    if isinstance(given, type | np.dtype):
        return {"precision": given}
    if isinstance(given, WithSettings | list | tuple):
        return {"device": given}
    if isinstance(given, Values) or not isinstance(given, Mapping | None):
        raise InputError(
            f"{argument} is a device, a precision or a mapping of record's options, not "
            f"{type(given).__name__}. Values to compare with go in expected=, on debug."
        )
    known = [*(prepare.__kwdefaults__ or ()), *others]
    for name in given or ():
        if name not in known:
            hint = suggestion(name, known)
            raise InputError(f"{argument} takes the options of record, but not {name!r}.{hint}")
    return dict(given or {})


def checked_precision(precision: DTypeLike | None) -> DType | None:
    if precision is None:
        return None
    names = {dtype.name: dtype for dtype in WIDTHS}
    # NumPy would take "float" for float64, which in ONNX is float32.
    name = str(precision).lower().removeprefix("torch.")
    if isinstance(precision, type) and issubclass(precision, np.generic):
        with suppress(TypeError):
            name = np.dtype(precision).name
    if name not in names:
        raise InputError(
            f"precision is 'float16', 'bfloat16', 'float32' or 'float64', not {precision!r}."
        )
    return names[name]


def _checked_limit(given: Any, option: str, unit: str) -> int:
    if isinstance(given, bool) or not isinstance(given, Real) or not float(given) >= 0:
        raise InputError(f"{option} is a number of {unit}, not {given!r}.")
    return int(min(float(given), sys.maxsize))
