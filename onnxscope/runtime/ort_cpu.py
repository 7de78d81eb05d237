"""Whether ONNX Runtime can run an operator on its CPU provider, which a schema does not tell."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Any

import onnx
from onnx import helper

from onnxscope.model.program import Node
from onnxscope.model.protos import node_proto
from onnxscope.runtime.sessions.ort_providers import onnxruntime
from onnxscope.runtime.sessions.ort_session import plain_errors

_CPU = "CPUExecutionProvider"
_WITHOUT_LIBRARIES = {_CPU, "AzureExecutionProvider"}
_IR_VERSION, _OPSET = 10, 21  # Every supported release loads them.


def runs_on_ort_cpu(node: Node, schema: Any) -> bool:
    """Whether it has a kernel or a function body for the operator, in any type.

    Its registry shows no function bodies, and cannot always be read. So an operator that is not
    found there is tried in sessions. Where neither tells, the node is left to show it by running.
    """
    registry = _cpu_registry()
    versions = (registry or {}).get((node.domain, node.op_type), ())
    if node.bodies or any(first <= schema.since_version <= last for first, last in versions):
        return True
    is_lacking = registry is not None
    for model in _in_each_type(node, schema):
        try:
            _open(model)
        except NotImplementedError:
            is_lacking = True
        except RuntimeError:  # Such as shape inference, which may want more than the types.
            continue
        else:
            return True
    return not is_lacking


@cache
def _cpu_registry() -> dict[tuple[str, str], list[tuple[int, int]]] | None:
    """Return the versions of each operator that have a kernel, or None if asking is not safe.

    Asking starts every provider of the build, and kills the process if one lacks a library.
    """
    runtime = onnxruntime()
    if not _WITHOUT_LIBRARIES.issuperset(runtime.get_available_providers()):
        return None
    registry: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for kernel in runtime.capi.onnxruntime_pybind11_state.get_all_opkernel_def():
        registry.setdefault((kernel.domain, kernel.op_name), []).append(kernel.version_range)
    return registry


def _in_each_type(node: Node, schema: Any) -> Iterator[onnx.ModelProto]:
    """Yield the node as a model, with each choice of tensor types that its schema allows."""
    call = node_proto(node)
    formals = {
        f"x{position}": schema.inputs[min(position, len(schema.inputs) - 1)]
        for position, name in enumerate(node.inputs)
        if name and schema.inputs
    }
    call.input[:] = [name and f"x{position}" for position, name in enumerate(node.inputs)]
    call.output[:] = [name and f"y{position}" for position, name in enumerate(node.outputs)]
    outputs = [onnx.ValueInfoProto(name=name) for name in call.output if name]
    opsets = [helper.make_opsetid(*each) for each in {"": _OPSET, node.domain: node.opset}.items()]
    allowed = {formal.typeStr: _element_types(formal) for formal in formals.values()}
    for choice in itertools.product(*allowed.values()):
        types = dict(zip(allowed, choice, strict=True))
        inputs = [
            helper.make_tensor_value_info(name, types[formal.typeStr], None)
            for name, formal in formals.items()
        ]
        graph = helper.make_graph([call], "node", inputs, outputs)
        yield helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def _element_types(formal: Any) -> list[int]:
    """Return their codes in order, so that float32, which most kernels take, comes first."""
    codes = onnx.TensorProto.DataType.items()
    return sorted(code for name, code in codes if f"tensor({name.lower()})" in formal.types)


def _open(model: onnx.ModelProto) -> None:
    runtime = onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with plain_errors():
        runtime.InferenceSession(model.SerializeToString(), options, [_CPU], enable_fallback=False)
