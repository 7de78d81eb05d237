"""From the names of devices and the options that go with them, to devices with settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnxscope.errors import InputError
from onnxscope.runtime.choice import DeviceChoice, names_a_device
from onnxscope.runtime.sessions.ort import OrtDevice
from onnxscope.runtime.sessions.ort_providers import short_name


def configured(sides: Sequence[str], settings: Mapping[str, Any]) -> list[DeviceChoice]:
    """Return each side's device, or list of them, with the settings applied.

    A side of a sweep may be a precision or a model instead, and then stays as it is.
    """
    given = {name: value for name, value in settings.items() if value}
    levels = given.pop("optimization", [None])
    if len(levels) > max(len(sides), 1):
        raise InputError("--optimization is given once, or once for each model that runs.")
    chosen: list[DeviceChoice] = []
    takers = 0
    for index, side in enumerate(sides):
        names = [name.strip() for name in side.split(",")]
        level = levels[min(index, len(levels) - 1)]
        devices = [_on_ort(name, level, given) if _is_ort(name) else name for name in names]
        takers += sum(map(_is_ort, names))
        is_list = len(names) > 1 and any(map(names_a_device, names))
        chosen.append(devices if is_list else devices[0] if len(names) == 1 else side)
    if (given or levels[0]) and not takers:
        raise InputError("The options for ONNX Runtime need it as a device, such as ort.")
    return chosen


def _is_ort(name: str) -> bool:
    return name.partition(":")[0].lower() == "ort"


def _on_ort(name: str, level: str | None, given: Mapping[str, Any]) -> str | OrtDevice:
    if not (level or given):
        return name
    provider, options = name.partition(":")[2] or "cpu", {}
    for key, value in given.get("options", {}).items():
        owner, _, option = key.rpartition(":")
        if short_name(owner or provider) == short_name(provider):
            options[option] = value
    return OrtDevice(provider, optimization=level, **{**given, "options": options})
