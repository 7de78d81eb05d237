"""From what the user calls a device to one that works."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np
from onnx import helper

from onnxscope.device.base import CPU, Details, Device
from onnxscope.device.cuda import CudaDevice, gpu_count
from onnxscope.errors import DeviceError, warn
from onnxscope.model.loading import load
from onnxscope.runtime.sessions.backend import SessionBackend
from onnxscope.runtime.sessions.openvino import (
    OPENVINO,
    OpenVinoDevice,
    OpenVinoRuntime,
    device_names,
)
from onnxscope.runtime.sessions.ort import OrtDevice, OrtRuntime
from onnxscope.runtime.sessions.ort_providers import provider_names
from onnxscope.runtime.sessions.registered import BUILT_IN, RegisteredRuntime, registered_names
from onnxscope.runtime.sessions.runtime import Runtime
from onnxscope.text import listing, printable

WithSettings: TypeAlias = OrtDevice | OpenVinoDevice
DeviceChoice: TypeAlias = str | WithSettings | Sequence[str | WithSettings]


class Choice(NamedTuple):
    """The devices of a run, and what to tell the user about them."""

    devices: tuple[Device, ...]
    """Those that work, in order of preference."""
    notes: tuple[str, ...]


def choose(wanted: DeviceChoice) -> Choice:
    """Open a device, or those of a list. A name that means nothing is an error even in a list."""
    if not isinstance(wanted, list | tuple):
        device = open_device(wanted)
        return Choice((device,), tuple(device.caveats()))
    if not wanted:
        raise DeviceError("The list of devices is empty. ['cuda', 'cpu'] works everywhere.")
    opened: list[Device] = []
    refusals = []
    for each in wanted:
        try:
            opened.append(open_device(each))
        except _UnknownDeviceError:
            raise
        except DeviceError as error:
            if not opened:
                refusals.append(f"Not {each!r}: {error}")
    if not opened:
        raise DeviceError("\n  ".join(["None of the devices works.", *refusals]))
    notes = opened[0].caveats()
    if refusals:
        sentences = [f"Running on {opened[0].name}.", *refusals]
        notes.insert(0, " ".join(sentences))
        warn("\n  ".join(sentences))
    return Choice(tuple(opened), tuple(notes))


def names_a_device(text: str) -> bool:
    return text.partition(":")[0].lower() in (*BUILT_IN, OPENVINO, *registered_names())


def open_device(wanted: object) -> Device:
    if isinstance(wanted, OrtDevice):
        return _tried_out(OrtRuntime(wanted))
    if isinstance(wanted, OpenVinoDevice):
        return OpenVinoRuntime(wanted)
    family, colon, variant = wanted.partition(":") if isinstance(wanted, str) else ("", "", "")
    if variant or not colon:
        match family.lower():
            case "cpu" if variant in ("", "0"):
                return CPU
            case "cuda" if re.fullmatch("[0-9]*", variant):
                return CudaDevice(int(variant or 0))
            case "ort":
                return open_device(OrtDevice(variant or "cpu"))
            case name if name in registered_names():
                return _tried_out(RegisteredRuntime(name, variant))
            case "openvino":  # Only now, since users have registered their own by this name.
                return open_device(OpenVinoDevice(variant or "CPU"))
    own = ["cpu", "cuda", "cuda:N", "ort", "ort:<provider>", OPENVINO]
    known = dict.fromkeys([*own, *registered_names()])
    raise _UnknownDeviceError(f"Unknown device {wanted!r}. Use {listing(known, 20)}, or a list.")


class Devices(Mapping[str, Details]):
    """The details of each device that works here, by name. `unavailable` says why others do not."""

    def __init__(self, usable: Mapping[str, Details], unavailable: Mapping[str, str]) -> None:
        self._usable, self.unavailable = usable, unavailable

    def __getitem__(self, name: str) -> Details:
        return self._usable[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._usable)

    def __len__(self) -> int:
        return len(self._usable)

    def __repr__(self) -> str:
        rows = {name: _summary(details) for name, details in self.items()}
        rows |= {name: f"not available: {why}" for name, why in self.unavailable.items()}
        width = max(map(len, rows))
        return "\n".join(printable(f"{name:{width}}  {text}") for name, text in rows.items())


def devices() -> Devices:
    """List what this machine can use. Each device is tried out, which can take seconds."""
    names = ["cpu", "cuda", "ort", OPENVINO]
    if OPENVINO not in registered_names():
        with suppress(DeviceError):
            names[3:] = device_names()
    with suppress(DeviceError):
        names[2:3] = [f"ort:{provider}" for provider in provider_names()]
    with suppress(DeviceError):
        names[1:2] = [f"cuda:{index}" for index in range(gpu_count())]
    usable, unavailable = {}, {}
    for name in dict.fromkeys((*names, *registered_names())):
        try:
            usable[name] = open_device(name).details()
        except DeviceError as error:
            unavailable[name] = str(error)
    return Devices(usable, unavailable)


class _UnknownDeviceError(DeviceError):
    pass


def _tried_out(runtime: Runtime) -> Runtime:
    """Providers load their libraries only with a session, so open one now."""
    program = load(helper.make_node("Add", ["a", "b"], ["c"]))
    node, operands = program.graph.nodes[0], [np.ones(2, np.float32)] * 2
    try:
        SessionBackend(runtime, program).bind(node, operands)(operands, (), False)
    except DeviceError:
        raise
    except NotImplementedError:
        pass
    except Exception as error:  # A runtime may raise anything.
        raise DeviceError(
            f"{runtime.name} cannot add two numbers: {printable(str(error)).rstrip('.')}. "
            "Check its options, and that its drivers and libraries are installed."
        ) from error
    return runtime


def _summary(details: Details) -> str:
    memory = [f"{details['memory'] / 2**30:.0f} GiB"] if "memory" in details else []
    libraries = {
        "onnxruntime": "ONNX Runtime",
        "openvino": "OpenVINO",
        "cupy": "CuPy",
        "cuda": "CUDA",
    }
    versions = [f"{title} {details[key]}" for key, title in libraries.items() if key in details]
    return ", ".join([details["hardware"], *memory, *(versions or [f"NumPy {details['numpy']}"])])
