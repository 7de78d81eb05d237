"""Choose each node's kernel before it runs. Nothing falls back on another after a failure."""

from __future__ import annotations

from typing import Any, NamedTuple

import onnx

from onnxscope.model.program import Node
from onnxscope.ops.registry import Kernel, find_kernel
from onnxscope.runtime.signature import Signature, signature_of, signature_of_kernel
from onnxscope.text import listing

# A memory hint of opsets 1 to 5, and the seed that the dispatcher turns into `random`.
_NOT_FOR_KERNELS = frozenset({"consumed_inputs", "seed"})


class Plan(NamedTuple):
    kernel: Kernel
    signature: Signature
    attributes: dict[str, Any]
    on_host: bool


class Planner:
    """Plans each node once."""

    def __init__(self) -> None:
        self._plans: dict[Node, Plan] = {}

    def plan(self, node: Node) -> Plan:
        """Return how the node runs, or raise an error that says why it cannot."""
        if node not in self._plans:
            self._plans[node] = _own_plan(node)
        return self._plans[node]


def checked_signature(node: Node) -> Signature:
    """Return the node's signature, or raise an error that says how the node departs from it."""
    if not node.opset:
        raise ValueError(f"the model imports no opset for the operator {node.operator}")
    newest = onnx.defs.onnx_opset_version()
    if not node.domain and node.opset > newest:
        raise NotImplementedError(f"the installed onnx knows opsets to {newest}, not {node.opset}")
    signature = signature_of(node.op_type, node.domain, node.opset)
    if signature is None:
        kernel = find_kernel(node.domain, node.op_type, node.opset)
        if kernel is None or kernel.typed_like is None:
            raise NotImplementedError(
                f"ONNX defines no operator {node.operator} at opset {node.opset}"
            )
        signature = signature_of_kernel(kernel)
    signature.check(node)
    return signature


def _own_plan(node: Node) -> Plan:
    signature = checked_signature(node)
    kernel = find_kernel(node.domain, node.op_type, signature.version)
    lacking = f"onnxscope has no kernel for {node.operator} at opset {node.opset}"
    if kernel is None:
        raise NotImplementedError(lacking)
    given = node.attributes.keys() & signature.attributes
    if unsupported := given - {*kernel.parameters, *_NOT_FOR_KERNELS}:
        raise NotImplementedError(f"{lacking} with {listing(sorted(unsupported))}")
    offered = {**signature.defaults, **node.attributes, "output_count": len(node.outputs)}
    attributes = {name: value for name, value in offered.items() if name in kernel.parameters}
    on_host = kernel.host(offered) if callable(kernel.host) else kernel.host
    return Plan(kernel, signature, attributes, on_host)
