"""What `debug(..., against=...)` asks for: the options of a second run."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from onnxscope.cases.case import Case
from onnxscope.debugger.run import Run
from onnxscope.errors import InputError
from onnxscope.model.loading import Model
from onnxscope.runtime.feeds import Inputs
from onnxscope.runtime.recording import Recording
from onnxscope.runtime.setting_up import options_from, prepared, set_up
from onnxscope.text import suggestion
from onnxscope.trace.events import checked_hooks


def second_run(
    model: Model | Case, inputs: Inputs | None, options: Mapping[str, Any], against: Any
) -> Run:
    """Start the model once more, with `options` apart from those that `against` changes."""
    changes = options_from(against, "against")
    hooks = checked_hooks(changes.pop("hooks", ()))
    known = ["inputs", *(inspect.signature(prepared).parameters.keys() - {"model", "keep"})]
    for name in changes:
        if name not in known:
            hint = suggestion(name, known)
            raise InputError(f"against takes the options of record, but not {name!r}.{hint}")
    if "precision" in changes:
        changes.setdefault("keep_float32", ())
    setup = set_up(model, **{"inputs": inputs, **options, **changes})
    return Run.of(Recording(setup, hooks))
