"""From the arguments of ONNX Runtime's `InferenceSession` to a device, and back to its errors."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from onnxscope.errors import DeviceError, InputError, NodeError, warn
from onnxscope.runtime.choice import DeviceChoice
from onnxscope.runtime.sessions.ort import OrtDevice
from onnxscope.runtime.sessions.ort_providers import find_provider, onnxruntime, short_name

_CPU = "CPUExecutionProvider"
_LOWER_LEVELS = {
    "ORT_DISABLE_ALL": "disabled",
    "ORT_ENABLE_BASIC": "basic",
    "ORT_ENABLE_EXTENDED": "extended",
    "ORT_ENABLE_LAYOUT": "layout",
}


def device_for(
    providers: Sequence[Any] | None,
    provider_options: Sequence[Mapping[str, Any]] | None,
    sess_options: Any,
    disabled: Iterable[str],
) -> tuple[DeviceChoice, dict[str, Mapping[str, Any]]]:
    """Return the device, and the providers that it stands for with their options."""
    if isinstance(providers, str):
        raise InputError(f"providers is a list. Did you mean [{providers!r}]?")
    given: list[tuple[str, Mapping[str, Any]]]
    given = [(each, {}) if isinstance(each, str) else each for each in providers or ()]
    if provider_options:
        if len(provider_options) != len(given):
            raise InputError("provider_options has one mapping for each of the providers.")
        given = [
            (name, options) for (name, _), options in zip(given, provider_options, strict=True)
        ]
    try:
        onnxruntime()
    except DeviceError:
        given = []
    if not given:
        return "cpu", {_CPU: {}}
    name, options = next((each for each in given if _is_there(*each)), (_CPU, {}))
    level = getattr(getattr(sess_options, "graph_optimization_level", None), "name", "")
    device = OrtDevice(
        short_name(name),
        optimization=_LOWER_LEVELS.get(level),
        threads=getattr(sess_options, "intra_op_num_threads", 0) or None,
        options=options,
        disabled_optimizers=[*disabled],
    )
    return device, {name: options} | ({} if name == _CPU else {_CPU: {}})


def also_of_ort(error: Exception) -> Exception:
    """Return a copy of an error that is also of each type that ONNX Runtime raises for such."""
    if not (theirs := sys.modules.get("onnxruntime.capi.onnxruntime_pybind11_state")):
        return error
    # Which of its types a kernel raises is up to that kernel.
    others = (
        (theirs.Fail, theirs.RuntimeException) if isinstance(error, NodeError) else (ValueError,)
    )
    ours: type = type(error)
    return _copied(error, _joined(ours, theirs.InvalidArgument, *others))


def _copied(error: Exception, kind: type[Exception]) -> Exception:
    copy = kind.__new__(kind, *error.args)
    vars(copy).update(vars(error))
    return copy


@cache
def _joined(ours: type, *others: type) -> type[Exception]:
    def reduce(error: Exception) -> tuple[Any, ...]:  # Pickle cannot find this type by its name.
        return also_of_ort, (_copied(error, ours),)

    members = {"__module__": ours.__module__, "__reduce__": reduce}
    return type(ours.__name__, (ours, *others), members)


def _is_there(name: str, options: Mapping[str, Any]) -> bool:
    try:
        find_provider(name, options.get("device_id"))
    except DeviceError as error:
        warn(f"{name} is left out. {error}")
        return False
    return True
