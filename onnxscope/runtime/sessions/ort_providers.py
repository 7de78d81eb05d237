"""What the installed ONNX Runtime offers: its providers, plugins included, and its operators."""

from __future__ import annotations

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from onnxscope.errors import DeviceError
from onnxscope.model.program import Node
from onnxscope.text import listing, printable

_PLUGIN_PREFIX = "onnxruntime_ep_"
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
    plugin_devices: tuple[Any, ...] = ()
    """The hardware of a plugin. A provider that is built in is asked for by name instead."""


def onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise DeviceError(
            f"Device 'ort' needs ONNX Runtime, which cannot be imported ({error}). "
            "Install onnxscope with the extra ort."
        ) from error
    return onnxruntime


def short_name(provider: str) -> str:
    """Return "cuda" for "CUDAExecutionProvider"."""
    name = provider.lower().removesuffix("executionprovider")
    return _ALIASES.get(name, name)


def provider_names() -> list[str]:
    """Return the short names of those that are installed, though they may not work."""
    runtime = onnxruntime()
    plugins = [*_plugin_packages(), *(device.ep_name for device in runtime.get_ep_devices())]
    names = map(short_name, ("cpu", *runtime.get_available_providers(), *plugins))
    return [name for name in dict.fromkeys(names) if name != _REMOTE]


def find_provider(wanted: str) -> Provider:
    runtime, short = onnxruntime(), short_name(wanted)
    if short == "cpu":
        return Provider("CPUExecutionProvider")
    if short in _plugin_packages():
        _register(short)
    devices = [device for device in runtime.get_ep_devices() if short_name(device.ep_name) == short]
    built_in = [name for name in runtime.get_available_providers() if short_name(name) == short]
    if devices and (short in _plugin_packages() or not built_in or _is_plugin(devices[0])):
        return Provider(devices[0].ep_name, tuple(devices))
    if built_in and short != _REMOTE:
        return Provider(built_in[0])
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
        from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
    except ImportError:
        return {}
    for schema in get_all_operator_schema():
        schemas[schema.domain, schema.name].append(schema)
    return schemas


def _is_plugin(device: Any) -> bool:
    return "library_path" in device.ep_metadata


@cache
def _plugin_packages() -> dict[str, str]:
    modules = (module.name for module in pkgutil.iter_modules())
    return {
        name.removeprefix(_PLUGIN_PREFIX).replace("_", ""): name
        for name in modules
        if name.startswith(_PLUGIN_PREFIX)
    }


@cache
def _register(short: str) -> None:
    runtime, package = onnxruntime(), _plugin_packages()[short]
    if any(short_name(device.ep_name) == short for device in runtime.get_ep_devices()):
        return  # The user has registered it.
    try:
        path = importlib.import_module(package).get_library_path()
        runtime.register_execution_provider_library(f"onnxscope.{short}", path)
    except Exception as error:
        raise DeviceError(
            f"The plugin {package} cannot be loaded: {printable(str(error))}. "
            f"Install a release of it that fits ONNX Runtime {runtime.__version__}."
        ) from error
