"""Run a single node in ONNX Runtime, for the operators that only it knows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any

from onnx.defs import OpSchema

from onnxscope.model.program import Node, Program
from onnxscope.ops.registry import MICROSOFT
from onnxscope.runtime.dispatch import Plan, foreign_plan
from onnxscope.runtime.foreign.nodes import NodeSessions
from onnxscope.runtime.foreign.ort import OrtDevice, OrtRuntime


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


def plan(node: Node, program: Program) -> Plan:
    sessions = NodeSessions(OrtRuntime(OrtDevice()), program)
    reason = "onnxscope has no kernel for it, so ONNX Runtime ran it on the host."
    return foreign_plan(
        node, lambda *given: sessions.run(node, given).results, "onnxruntime", reason
    )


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
