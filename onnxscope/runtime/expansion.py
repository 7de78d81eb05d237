"""Run an operator by the function body that its schema gives, as one step."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import onnx
from onnx.defs import OpSchema

from onnxscope.device.base import CPU
from onnxscope.model.declared import Declared, type_of, type_proto
from onnxscope.model.loading import load
from onnxscope.model.program import Graph, Node, Program
from onnxscope.model.raising import node_proto
from onnxscope.runtime.dispatch import Plan, foreign_plan
from onnxscope.runtime.interpreter import Interpreter, Scope, run_to_end
from onnxscope.runtime.routing import Router
from onnxscope.runtime.signature import checked_signature, schema_of
from onnxscope.values import Value

if TYPE_CHECKING:
    from onnxscope.runtime.planning import Planner


def has_body(schema: OpSchema, opset: int) -> bool:
    return _body_opset(schema, opset) is not None


def plan(node: Node, planner_for: Callable[[Program], Planner]) -> Plan:
    checked_signature(node)
    schema = schema_of(node.op_type, node.domain, node.opset)
    if not schema or not has_body(schema, node.opset):
        raise NotImplementedError(f"{node.operator} has no function body at opset {node.opset}")

    @lru_cache(maxsize=8)  # Some bodies depend on the operands' types and shapes.
    def prepared(*types: Declared | None) -> tuple[Graph, Interpreter]:
        body = _body(schema, node, types)
        return body.graph, Interpreter(Router([CPU], planner_for(body)), release=True)

    def run(*operands: Value) -> tuple[Value, ...]:
        graph, interpreter = prepared(*map(type_of, operands))
        arguments = dict.fromkeys(graph.inputs) | dict(zip(graph.inputs, operands, strict=False))
        results = iter(run_to_end(interpreter.run_graph(graph, arguments, Scope())))
        return tuple(next(results) if name else None for name in node.outputs)

    reason = "The function body of its schema runs on the host."
    return foreign_plan(node, run, f"onnx function body of {node.operator}", reason)


def _body_opset(schema: Any, opset: int) -> int | None:
    """Return the newest opset up to the model's for which the schema spells out a body."""
    versions = (*schema.function_opset_versions, *schema.context_dependent_function_opset_versions)
    return max((version for version in versions if version <= opset), default=None)


def _body(schema: Any, node: Node, types: tuple[Declared | None, ...]) -> Program:
    call, version = node_proto(node), _body_opset(schema, node.opset)
    if version in schema.function_opset_versions:
        serialized = schema.get_function_with_opset_version(version)
    else:
        serialized = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), [type_proto(t).SerializeToString() for t in types]
        )
    if not serialized:
        raise ValueError("onnx has no function body for these operands and attributes")
    body = onnx.FunctionProto.FromString(serialized)
    body.output[:] = [own for own, wanted in zip(body.output, node.outputs, strict=False) if wanted]
    defaults = [a.default_value for a in schema.attributes.values() if a.default_value.type]
    return load(body, attributes=[*defaults, *call.attribute])
