"""From the names of devices and the options that go with them, to devices with settings."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from onnxscope.errors import InputError
from onnxscope.runtime.choice import DeviceChoice, WithSettings, names_a_device
from onnxscope.runtime.sessions.openvino import OPENVINO, OpenVinoDevice
from onnxscope.runtime.sessions.ort import OrtDevice
from onnxscope.runtime.sessions.ort_providers import short_name

_BETWEEN_DEVICES = re.compile(r",(?![CGN]PU\b)")  # OpenVINO has lists too: AUTO:GPU,CPU.


def configured(sides: Sequence[str], settings: Mapping[str, Any]) -> list[DeviceChoice]:
    """Return each side's device, or list of them, with the settings that its runtime takes.

    A side of a sweep may be a precision or a model instead, and then stays as it is.
    """
    given = {name: value for name, value in settings.items() if value}
    listed = [_names(side) for side in sides]
    _check_takers([name for names in listed for name in names], given)
    levels = given.pop("optimization", ())
    if len(levels) > len(sides):
        raise InputError("--optimization is given once, or once for each model that runs.")
    chosen: list[DeviceChoice] = []
    for index, names in enumerate(listed):
        if levels:
            given["optimization"] = levels[min(index, len(levels) - 1)]
        devices = [_with_settings(name, **given) for name in names]
        chosen.append(devices if len(devices) > 1 else devices[0])
    return chosen


def _names(side: str) -> list[str]:
    has_own_list = f"{OPENVINO}:" in side.lower()
    names = [n.strip() for n in (_BETWEEN_DEVICES.split(side) if has_own_list else side.split(","))]
    return names if any(map(names_a_device, names)) else [side]


def _parts(name: str) -> tuple[str, str]:
    """Return a device's runtime, and its provider or hardware."""
    family, _, variant = name.partition(":")
    return family.lower(), variant or "cpu"


def _check_takers(names: Sequence[str], given: Mapping[str, Any]) -> None:
    """Refuse a setting that no device would get."""
    parts = [*map(_parts, names)]
    providers = {short_name(variant) for family, variant in parts if family == "ort"}
    if "properties" in given and all(family != OPENVINO for family, _ in parts):
        raise InputError("--property needs OpenVINO as a device, such as openvino.")
    if given.keys() - {"properties"} and not providers:
        raise InputError("The options for ONNX Runtime need it as a device, such as ort.")
    for key in given.get("options", ()):
        if (owner := key.rpartition(":")[0]) and short_name(owner) not in providers:
            raise InputError(f"The option {key!r} is for a provider that is not among the devices.")


def _with_settings(
    name: str, properties: Mapping[str, str] | None = None, **for_ort: Any
) -> str | WithSettings:
    family, variant = _parts(name)
    if family == OPENVINO and properties:
        return OpenVinoDevice(variant, properties=properties)
    if family != "ort" or not for_ort:
        return name
    options = {}
    for key, value in for_ort.pop("options", {}).items():
        owner, _, option = key.rpartition(":")
        if short_name(owner or variant) == short_name(variant):
            options[option] = value
    return OrtDevice(variant, options=options, **for_ort)
