"""What `debug(..., against=...)` asks for: the options of a second run."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxscope.cases.case import Case
from onnxscope.debugger.run import Run
from onnxscope.errors import InputError
from onnxscope.model.loading import Model
from onnxscope.runtime.feeds import Inputs
from onnxscope.runtime.foreign.ort import OrtDevice
from onnxscope.runtime.recording import Recording
from onnxscope.runtime.setting_up import set_up
from onnxscope.text import suggestion
from onnxscope.trace.events import checked_hooks
from onnxscope.trace.trace import Trace


def second_run(
    model: Model | Case, inputs: Inputs | None, options: Mapping[str, Any], against: Any
) -> Run:
    """Start the model once more, with `options` apart from those that `against` changes."""
    changes = _changes(against)
    hooks = checked_hooks(changes.pop("hooks", ()))
    known = [name for name in inspect.signature(set_up).parameters if name != "model"]
    for name in changes:
        if name not in known:
            hint = suggestion(name, known)
            raise InputError(f"against takes the options of record, but not {name!r}.{hint}")
    if "precision" in changes:
        changes.setdefault("keep_float32", ())
    setup = set_up(model, **{"inputs": inputs, **options, **changes})
    return Run.of(Recording(setup, hooks))


def _changes(against: Any) -> dict[str, Any]:
    if isinstance(against, str):
        is_precision = any(word in against.lower() for word in ("float", "fp", "bf16", "half"))
        return {"precision" if is_precision else "device": against}
    if isinstance(against, type | np.dtype):
        return {"precision": against}
    if isinstance(against, OrtDevice | list | tuple):
        return {"device": against}
    if isinstance(against, Trace) or not isinstance(against, Mapping):
        raise InputError(
            "against is a device, a precision or a mapping of record's options, not "
            f"{type(against).__name__}. Values to compare with go in expected=."
        )
    return dict(against)
