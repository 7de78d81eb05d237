"""A debugger for ONNX models that lives in Jupyter.

    import onnxscope as ox

    ox.show("model.onnx")                                # the graph
    ox.debug("model.onnx", inputs, expected="dump.npz")  # step through it
    trace = ox.record("model.onnx", inputs)              # every value of one run
    ox.compare(trace, "dump.npz")                        # the node to blame

The names exported here, and the module `backend`, are the public interface.
Every other submodule is internal.
"""

from onnxscope import backend as backend
from onnxscope.cases.catalogue import get_test_case, list_test_cases
from onnxscope.comparison.finding import Finding
from onnxscope.comparison.result import Comparison, assert_close, compare
from onnxscope.debugger.session import Debugger, debug
from onnxscope.display import show
from onnxscope.errors import DeviceError, InputError, ModelError, NodeError, OnnxScopeError
from onnxscope.model.program import Node
from onnxscope.runtime.choice import devices
from onnxscope.runtime.evaluator import Evaluator
from onnxscope.runtime.foreign.ort import OrtDevice
from onnxscope.runtime.foreign.registered import register_device
from onnxscope.runtime.recording import record
from onnxscope.trace.events import Event
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace
from onnxscope.translation.source import translate, translate_header

__version__ = "0.1.0"

__all__ = [
    "Comparison",
    "Debugger",
    "DeviceError",
    "Evaluator",
    "Event",
    "Finding",
    "InputError",
    "ModelError",
    "Node",
    "NodeError",
    "OnnxScopeError",
    "OrtDevice",
    "Step",
    "Trace",
    "assert_close",
    "compare",
    "debug",
    "devices",
    "get_test_case",
    "list_test_cases",
    "record",
    "register_device",
    "show",
    "translate",
    "translate_header",
]
