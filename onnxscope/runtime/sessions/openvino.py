"""OpenVINO as a device, through its own API."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from numbers import Real
from typing import Any

from onnxscope.device.base import Details
from onnxscope.errors import DeviceError, InputError
from onnxscope.runtime.sessions.openvino_session import OpenVinoSession, plain_errors
from onnxscope.runtime.sessions.runtime import ModelFile, Runtime, Session
from onnxscope.runtime.sessions.settings import as_call, checked_entries
from onnxscope.text import listing, printable

OPENVINO = "openvino"
_TELEMETRY = "openvino_telemetry"
_PRECISION = "INFERENCE_PRECISION_HINT"
_PRECISIONS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_ARITHMETIC = (
    _PRECISION,
    "EXECUTION_MODE_HINT",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE",
    "KV_CACHE_PRECISION",
)
"""The properties that decide how coarsely it computes. Their defaults depend on the hardware."""


@dataclass(frozen=True)
class OpenVinoDevice:
    """OpenVINO with settings, as a device. "openvino:GPU" is short for `OpenVinoDevice("GPU")`.

    `properties` go to `compile_model`, as in `{"INFERENCE_PRECISION_HINT": "f32"}`.
    """

    device: str = "CPU"
    _: KW_ONLY
    properties: Mapping[str, str | float] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if not (self.device and isinstance(self.device, str)):
            raise InputError(f"device is a name such as 'GPU', not {self.device!r}.")
        example = f"{{{_PRECISION!r}: 'f32'}}"
        properties = checked_entries(self.properties, "properties", example)
        for value in properties.values():
            if not isinstance(value, str | Real):  # OpenVINO's own objects reach no worker or file.
                raise InputError(
                    f"properties holds text and numbers, as in {example}, not {value!r}."
                )
        object.__setattr__(self, "properties", properties)

    def __repr__(self) -> str:
        return as_call(self)


class OpenVinoRuntime(Runtime):
    """One device of OpenVINO, with the settings of an `OpenVinoDevice`."""

    kernel = OPENVINO
    needs_ranks = True

    def __init__(self, settings: OpenVinoDevice) -> None:
        self._device = settings.device.upper()
        self._properties = {key: _spelled(value) for key, value in settings.properties.items()}
        self.name = self.host = _name_of(self._device)
        self._hardware, self._effective = self._probe()
        self._precision = _PRECISIONS.get(self._effective.get(_PRECISION, ""))

    def details(self) -> Details:
        details = super().details() | {
            "hardware": self._hardware,
            "openvino": _openvino().__version__.partition("-")[0],
            "inference_precision": self._precision,
            "properties": self._properties | self._effective,
            "fuses_exposed": True,
        }
        if self._is_coarse and _PRECISION in self._properties:
            details["allow"] = self._precision
        return details

    def caveats(self) -> list[str]:
        if not self._is_coarse or _PRECISION in self._properties:
            return []
        cure = OpenVinoDevice(self._device, properties={_PRECISION: "f32"})
        return [f"On this hardware OpenVINO computes in {self._precision}. {cure} turns that off."]

    def open(
        self, file: ModelFile, outputs: Sequence[str], level: str | None, *, timed: bool = False
    ) -> Session:
        properties = self._properties | ({"PERF_COUNT": "YES"} if timed else {})
        # It can take an output of the model that a body reads for an output of that body.
        path = file.giving(file.uncaptured(outputs))
        with plain_errors():
            compiled = _core().compile_model(_core().read_model(path), self._device, properties)
        path.unlink()
        return OpenVinoSession(compiled, outputs, file, timed=timed)

    @property
    def _is_coarse(self) -> bool:
        return self._precision in ("float16", "bfloat16")

    def _probe(self) -> tuple[str, dict[str, str]]:
        """Return the hardware and the properties in effect, which only a compiled model tells."""
        openvino, core = _openvino(), _core()
        x = openvino.opset13.parameter([2], openvino.Type.f32)
        model = openvino.Model([openvino.opset13.relu(x)], [x])
        try:
            with plain_errors():
                compiled = core.compile_model(model, self._device, self._properties)
        except RuntimeError as error:
            raise DeviceError(
                f"{self.name} cannot be used: {printable(str(error)).rstrip('.')}. "
                f"OpenVINO finds the devices {listing(core.available_devices)}."
            ) from error
        told = {
            key: compiled.get_property(key) for key in compiled.get_property("SUPPORTED_PROPERTIES")
        }
        # AUTO and HETERO tell them for each device that they use.
        told |= next(iter(told.get("DEVICE_PROPERTIES", {}).values()), {})
        hardware = core.get_property(told["EXECUTION_DEVICES"][0].strip("()"), "FULL_DEVICE_NAME")
        return hardware.strip(), {key: _spelled(told[key]) for key in _ARITHMETIC if key in told}


def device_names() -> list[str]:
    """Return our names of the devices that OpenVINO finds."""
    return [*map(_name_of, _core().available_devices)]


def _name_of(device: str) -> str:
    return OPENVINO if device == "CPU" else f"{OPENVINO}:{device}"


def _spelled(value: Any) -> str:
    """Return a property's value as the text that OpenVINO reads."""
    if isinstance(value, bool):
        return "YES" if value else "NO"
    if hasattr(value, "get_type_name"):
        return str(value.get_type_name())
    return str(getattr(value, "name", value))


@cache
def _core() -> Any:
    return _openvino().Core()


def _openvino() -> Any:
    """Import OpenVINO without its telemetry, which would report the import and write to ~/intel.

    No setting turns that off for one process, but OpenVINO does without a package that is absent.
    """
    imported = sys.modules.get(_TELEMETRY)
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        import openvino
    except ImportError as error:
        raise DeviceError(
            f"Device 'openvino' needs OpenVINO, which cannot be imported ({error}). "
            "Install onnxscope with the extra openvino."
        ) from error
    finally:
        del sys.modules[_TELEMETRY]
        if imported:
            sys.modules[_TELEMETRY] = imported
    return openvino
