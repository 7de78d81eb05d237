"""A debugger for ONNX models that lives in Jupyter.

    import onnxscope as ox

    ox.show("model.onnx")                                # the graph
    ox.debug("model.onnx", inputs, expected="dump.npz")  # step through it
    trace = ox.record("model.onnx", inputs)              # every value of one run
    ox.compare(trace, "dump.npz")                        # the node to blame

The names exported here, and the module `backend`, are the public interface.
Every other submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxscope import backend as backend
    from onnxscope.calls.decoding import decode
    from onnxscope.calls.opening import open_trace
    from onnxscope.calls.result import Calls
    from onnxscope.calls.session import Session
    from onnxscope.cases.catalogue import get_test_case, list_test_cases
    from onnxscope.comparing import assert_close, compare
    from onnxscope.comparison.finding import Finding
    from onnxscope.comparison.result import Comparison
    from onnxscope.debugger.session import Debugger, debug
    from onnxscope.display import show
    from onnxscope.errors import DeviceError, InputError, ModelError, NodeError, OnnxScopeError
    from onnxscope.model.program import Node
    from onnxscope.pytorch.capturing import Capture, capture, open_capture
    from onnxscope.recorded import Trace
    from onnxscope.recorder import record
    from onnxscope.repairing.result import Repair, repair
    from onnxscope.runtime.choice import devices
    from onnxscope.runtime.evaluator import Evaluator
    from onnxscope.runtime.sessions.openvino import OpenVinoDevice
    from onnxscope.runtime.sessions.ort import OrtDevice
    from onnxscope.runtime.sessions.registered import register_device
    from onnxscope.sweeping.result import Sweep, sweep
    from onnxscope.trace.events import Event
    from onnxscope.trace.steps import Step
    from onnxscope.translation.source import translate, translate_header
    from onnxscope.view.inspector.copies import copied
    from onnxscope.why.element import Element

__version__ = "0.1.0"

__all__ = [
    "Calls",
    "Capture",
    "Comparison",
    "Debugger",
    "DeviceError",
    "Element",
    "Evaluator",
    "Event",
    "Finding",
    "InputError",
    "ModelError",
    "Node",
    "NodeError",
    "OnnxScopeError",
    "OpenVinoDevice",
    "OrtDevice",
    "Repair",
    "Session",
    "Step",
    "Sweep",
    "Trace",
    "assert_close",
    "capture",
    "compare",
    "copied",
    "debug",
    "decode",
    "devices",
    "get_test_case",
    "list_test_cases",
    "open_capture",
    "open_trace",
    "record",
    "register_device",
    "repair",
    "show",
    "sweep",
    "translate",
    "translate_header",
]

# A name is imported on first use, so that `onnxscope --help` and Jupyter's server start at once.
_HOMES = {
    "calls.decoding": ("decode",),
    "calls.opening": ("open_trace",),
    "calls.result": ("Calls",),
    "calls.session": ("Session",),
    "cases.catalogue": ("get_test_case", "list_test_cases"),
    "comparison.finding": ("Finding",),
    "comparing": ("assert_close", "compare"),
    "comparison.result": ("Comparison",),
    "debugger.session": ("Debugger", "debug"),
    "display": ("show",),
    "errors": ("DeviceError", "InputError", "ModelError", "NodeError", "OnnxScopeError"),
    "model.program": ("Node",),
    "pytorch.capturing": ("Capture", "capture", "open_capture"),
    "recorder": ("record",),
    "repairing.result": ("Repair", "repair"),
    "runtime.choice": ("devices",),
    "runtime.evaluator": ("Evaluator",),
    "runtime.sessions.openvino": ("OpenVinoDevice",),
    "runtime.sessions.ort": ("OrtDevice",),
    "runtime.sessions.registered": ("register_device",),
    "recorded": ("Trace",),
    "sweeping.result": ("Sweep", "sweep"),
    "trace.events": ("Event",),
    "trace.steps": ("Step",),
    "translation.source": ("translate", "translate_header"),
    "view.inspector.copies": ("copied",),
    "why.element": ("Element",),
}

if not TYPE_CHECKING:  # Or a type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        if name == "backend":
            return import_module(f"{__name__}.backend")
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__", "backend"]
