"""Run a single node in ONNX Runtime, for the operators that only it knows."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from onnx import helper, numpy_helper
from onnx.defs import OpSchema

from onnxscope.model.declared import Declared, type_of
from onnxscope.model.program import Node
from onnxscope.model.raising import node_proto, value_infos
from onnxscope.ops.registry import MICROSOFT
from onnxscope.runtime.dispatch import Plan, foreign_plan
from onnxscope.values import Value, is_added, is_tensor

_IR_VERSION = 10
_OPSET = 21  # Of the default domain, for a node of another. ONNX Runtime refuses the newest.


def serves(node: Node, schema: OpSchema | None) -> bool:
    """Whether ONNX Runtime is installed and knows this very version of the operator."""
    own = _schema_of(node)
    return own is not None and (schema is None or own.since_version == schema.since_version)


def input_names(node: Node) -> list[str]:
    """Return what ONNX Runtime calls the operator's inputs, if it knows the operator."""
    return [formal.name for formal in own.inputs] if (own := _schema_of(node)) else []


def advice(node: Node) -> str:
    """Say how to run a node that nothing serves."""
    if node.domain.startswith(MICROSOFT) and not _versions():
        return "Install onnxruntime to have it run this node, or pass a kernel in new_ops"
    return "To supply a kernel, pass it in new_ops"


def plan(node: Node, opsets: Mapping[str, int]) -> Plan:
    names = [name for name in node.outputs if name]

    @lru_cache(maxsize=8)  # The types have sizes, since some shape inference fails without them.
    def session(*types: Declared | None) -> Any:
        inputs = {name: kind for name, kind in zip(node.inputs, types, strict=True) if name}
        graph = helper.make_graph(
            [node_proto(node)], "node", value_infos(inputs, inputs), value_infos(names, {})
        )
        versions = {"": min(opsets.get("", _OPSET), _OPSET), node.domain: node.opset}
        imports = [helper.make_opsetid(*entry) for entry in versions.items()]
        model = helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)
        return _open_session(model.SerializeToString())

    def run(*operands: Value) -> tuple[Value, ...]:
        feeds = {n: _feed(value) for n, value in zip(node.inputs, operands, strict=True) if n}
        results = iter(session(*map(type_of, operands)).run(names, feeds))
        return tuple(next(results) if name else None for name in node.outputs)

    return foreign_plan(node, run, "onnxruntime")


def _schema_of(node: Node) -> Any:
    known = _versions().get((node.domain, node.op_type), ())
    usable = (schema for schema in known if schema.since_version <= node.opset)
    return max(usable, key=lambda schema: schema.since_version, default=None)


@cache
def _versions() -> Mapping[tuple[str, str], list[Any]]:
    schemas = defaultdict(list)
    try:
        from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
    except ImportError:
        return {}
    for schema in get_all_operator_schema():
        schemas[schema.domain, schema.name].append(schema)
    return schemas


def _feed(value: Value) -> Any:
    """ONNX Runtime takes the types that NumPy lacks only as bytes, packed as in a file."""
    if not (is_tensor(value) and is_added(value.dtype)):
        return value
    from onnxruntime import OrtValue

    tensor = numpy_helper.from_array(value)
    feed = OrtValue.ortvalue_from_shape_and_type(value.shape, tensor.data_type)
    ctypes.memmove(feed.data_ptr(), tensor.raw_data, feed.tensor_size_in_bytes())
    return feed


def _open_session(model: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # Its errors reach the user as ours.
    # There is a session for each node, so none may keep threads or an arena of its own.
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
