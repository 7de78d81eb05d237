"""What the installed ONNX Runtime offers: its providers, plugins included, and its operators."""

from __future__ import annotations

import importlib
import pkgutil
import re
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from functools import cache
from typing import Any, NamedTuple

from onnxscope.errors import DeviceError
from onnxscope.model.program import Node
from onnxscope.runtime.sessions.ort_options import ON_CUDA
from onnxscope.text import listing, printable

_OLDEST = (1, 22)
_PLUGIN = re.compile(r"onnxruntime_(?:ep_(\w+)|(qnn))")
"""The names of the modules that hold a plugin."""
_REMOTE = "azure"  # It calls web services, and runs no operator of ONNX.
_ALIASES = {"directml": "dml", "trt": "tensorrt"}
_PACKAGES = {
    "cuda": "onnxruntime-gpu in place of onnxruntime",
    "dml": "onnxruntime-directml in place of onnxruntime",
    "openvino": "onnxruntime-openvino in place of onnxruntime",
    "qnn": "onnxruntime-qnn",
    "tensorrt": "onnxruntime-gpu in place of onnxruntime, and TensorRT",
    "coreml": "onnxruntime on macOS",
    "webgpu": "onnxruntime-ep-webgpu",
}


class Provider(NamedTuple):
    """An execution provider that is installed."""

    name: str
    """As ONNX Runtime spells it."""
    plugin_device: Any = None
    """What a plugin runs on. A provider that is built in is asked for by name instead."""
    hardware: str = "unknown"


def onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise DeviceError(
            f"Device 'ort' needs ONNX Runtime, which cannot be imported ({error}). "
            "Install onnxscope with the extra ort."
        ) from error
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < _OLDEST:
        raise DeviceError(
            f"Device 'ort' needs ONNX Runtime {_OLDEST[0]}.{_OLDEST[1]} or later, and "
            f"{onnxruntime.__version__} is installed. Upgrade it, or give its sessions to "
            "register_device."
        )
    return onnxruntime


def short_name(provider: str) -> str:
    """Return "cuda" for "CUDAExecutionProvider"."""
    name = provider.lower().removesuffix("executionprovider")
    return _ALIASES.get(name, name)


def provider_names() -> list[str]:
    """Return the short names of those that are installed, though they may not work."""
    runtime = onnxruntime()
    plugins = [*_plugin_packages(), *(device.ep_name for device in _ep_devices())]
    names = map(short_name, ("cpu", *runtime.get_available_providers(), *plugins))
    return [name for name in dict.fromkeys(names) if name != _REMOTE]


def find_provider(wanted: str, device_id: object = None) -> Provider:
    runtime, short = onnxruntime(), short_name(wanted)
    if short == "cpu":
        return Provider("CPUExecutionProvider")
    if short in ON_CUDA:
        _preload_cuda()
    if short in _plugin_packages():
        _register(short)
    devices = [device for device in _ep_devices() if short_name(device.ep_name) == short]
    built_in = [name for name in runtime.get_available_providers() if short_name(name) == short]
    if devices and (short in _plugin_packages() or not built_in or _is_plugin(devices[0])):
        if not (device := _numbered(devices, device_id)):
            raise DeviceError(
                f"ort:{short} has no device_id {device_id!r}. It has {listing(_by_id(devices))}."
            )
        return Provider(device.ep_name, device, _hardware(device))
    if built_in and short != _REMOTE:
        return Provider(built_in[0], None, _hardware(_numbered(devices, device_id)))
    if short in _plugin_packages():
        raise DeviceError(
            f"The plugin for ort:{short} finds no hardware that it can use. Check the driver."
        )
    cure = f" Install {_PACKAGES[short]}." if short in _PACKAGES else ""
    raise DeviceError(
        f"ONNX Runtime {runtime.__version__} has no provider {wanted!r} to run nodes on. "
        f"It has {listing(provider_names(), 20)}.{cure}"
    )


def ort_schema(node: Node) -> Any:
    """Return ONNX Runtime's schema for a node, or None if it has none or is not installed."""
    known = ort_schemas().get((node.domain, node.op_type), ())
    usable = (schema for schema in known if schema.since_version <= node.opset)
    return max(usable, key=lambda schema: schema.since_version, default=None)


@cache
def ort_schemas() -> Mapping[tuple[str, str], list[Any]]:
    schemas = defaultdict(list)
    try:
        onnxruntime()  # One that is too old counts as absent.
        from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
    except (DeviceError, ImportError):
        return {}
    for schema in get_all_operator_schema():
        schemas[schema.domain, schema.name].append(schema)
    return schemas


def _ep_devices() -> Sequence[Any]:
    """Return each pair of a provider and its hardware. Before 1.23 there are none, nor plugins."""
    runtime = onnxruntime()
    return runtime.get_ep_devices() if hasattr(runtime, "get_ep_devices") else ()


def _by_id(devices: Sequence[Any]) -> dict[str, Any]:
    """Number a provider's devices as it does, which for CUDA need not be in their order."""
    ids = [device.ep_options.get("device_id") for device in devices]
    are_given = None not in ids and len({*ids}) == len(ids)
    return dict(zip(ids if are_given else map(str, range(len(ids))), devices, strict=True))


def _numbered(devices: Sequence[Any], device_id: object) -> Any:
    if device_id is None:
        return next(iter(devices), None)
    return _by_id(devices).get(str(device_id))


def _hardware(device: Any) -> str:
    if device is None:
        return "unknown"
    hardware = device.device
    return str(hardware.metadata.get("Description") or f"{hardware.vendor} {hardware.type.name}")


@cache
def _preload_cuda() -> None:
    """Load CUDA and cuDNN from NVIDIA's wheels, where no loader would look for them."""
    with redirect_stdout(sys.stderr):  # It prints what it misses, and our output may be JSON.
        onnxruntime().preload_dlls()


def _is_plugin(device: Any) -> bool:
    return "library_path" in device.ep_metadata


@cache
def _plugin_packages() -> dict[str, str]:
    found = filter(None, (_PLUGIN.fullmatch(module.name) for module in pkgutil.iter_modules()))
    return {(match[1] or match[2]).replace("_", ""): match[0] for match in found}


@cache
def _register(short: str) -> None:
    runtime, package = onnxruntime(), _plugin_packages()[short]
    if any(short_name(device.ep_name) == short for device in _ep_devices()):
        return  # The user has registered it.
    if not hasattr(runtime, "register_execution_provider_library"):
        raise DeviceError(
            f"The plugin {package} needs ONNX Runtime 1.23 or later, not {runtime.__version__}."
        )
    try:
        path = importlib.import_module(package).get_library_path()
        runtime.register_execution_provider_library(f"onnxscope.{short}", path)
    except Exception as error:
        raise DeviceError(
            f"The plugin {package} cannot be loaded: {printable(str(error))}. "
            f"Install a release of it that fits ONNX Runtime {runtime.__version__}."
        ) from error
