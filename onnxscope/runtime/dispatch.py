"""Choose each node's kernel, and call it under the one precision policy.

The policy: widen half precision to float32, compute, and round once to the declared type.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxscope.device import CPU, Device
from onnxscope.model.program import Node
from onnxscope.ops.registry import Kernel, find_kernel
from onnxscope.runtime.signature import Signature, signature_of
from onnxscope.text import listing, printable
from onnxscope.values import FLOAT32, HALF_TYPES, DType, Value, freeze, is_tensor


class Outcome(NamedTuple):
    results: Sequence[Value]
    device: str
    kernel: str


class _Plan(NamedTuple):
    kernel: Kernel
    signature: Signature
    attributes: dict[str, Any]


class Dispatcher:
    """Runs single nodes on one device. Unless `strict`, half precision may mix with float32."""

    def __init__(self, device: Device, *, strict: bool = True) -> None:
        self.device = device
        self._strict = strict
        self._plans: dict[Node, _Plan] = {}

    def prepare(self, node: Node) -> _Plan:
        """Choose the node's kernel, or raise an error that says why there is none."""
        if node not in self._plans:
            self._plans[node] = _plan(node)
        return self._plans[node]

    def call(self, node: Node, operands: Sequence[Value]) -> Outcome:
        kernel, signature, attributes = self.prepare(node)
        types = signature.bind_types(operands, strict=self._strict)
        device = self.device.place(operands)
        with device.active():
            arguments = [_argument(kernel, device, i, value) for i, value in enumerate(operands)]
            returned = kernel.function(device.xp, *arguments, **attributes)
            made = returned if isinstance(returned, tuple) else (returned,)
            if any(node.outputs[len(made) :]):
                raise ValueError(f"it has {len(node.outputs)} outputs, but only {len(made)} exist")
            results = [
                _result(value, types.get(signature.output_type(position)))
                for position, value in enumerate(made[: len(node.outputs)])
            ]
        return Outcome(results, device.name, kernel.name)


def checked_signature(node: Node) -> Signature:
    """Return the node's signature, or raise an error that says how the node departs from it."""
    operator = printable(f"{node.domain}.{node.op_type}".removeprefix("."))
    if not node.opset:
        raise ValueError(f"the model imports no opset for the operator {operator}")
    newest = onnx.defs.onnx_opset_version()
    if not node.domain and node.opset > newest:
        raise NotImplementedError(f"the installed onnx knows opsets to {newest}, not {node.opset}")
    signature = signature_of(node.op_type, node.domain, node.opset)
    if signature is None:
        raise NotImplementedError(f"ONNX defines no operator {operator} at opset {node.opset}")
    if len(node.inputs) not in signature.arity:
        raise ValueError(f"{operator} cannot take {len(node.inputs)} inputs at opset {node.opset}")
    if omitted := [name for i, name in signature.required_inputs if not node.inputs[i]]:
        raise ValueError(f"it lacks the input {listing(omitted)}")
    if missing := signature.required_attributes - node.attributes.keys():
        raise ValueError(f"it lacks the attribute {listing(sorted(missing))}")
    if unknown := node.attributes.keys() - signature.attributes:
        names = listing(sorted(unknown))
        raise ValueError(f"{operator} has no attribute {names} at opset {node.opset}")
    return signature


def _plan(node: Node) -> _Plan:
    signature = checked_signature(node)
    kernel = None if node.domain else find_kernel(node.op_type, signature.version)
    lacking = f"onnxscope has no kernel for {node.op_type} at opset {node.opset}"
    if kernel is None:
        raise NotImplementedError(lacking)
    if unsupported := node.attributes.keys() - kernel.parameters:
        raise NotImplementedError(f"{lacking} with {listing(sorted(unsupported))}")
    offered = {**signature.defaults, **node.attributes, "output_count": len(node.outputs)}
    return _Plan(kernel, signature, {n: v for n, v in offered.items() if n in kernel.parameters})


def _argument(kernel: Kernel, device: Device, position: int, value: Value) -> Value:
    if value is None:
        return None
    if position in kernel.numbers:
        return CPU.adopt(value).tolist()
    value = device.adopt(value)
    if not kernel.exact and value.dtype in HALF_TYPES:
        return value.astype(FLOAT32)
    return value


def _result(value: Value, dtype: DType | None) -> Value:
    if not is_tensor(value):
        return value
    if dtype is not None and value.dtype != dtype:
        value = value.astype(dtype)
    if isinstance(value, np.generic):
        value = np.asarray(value)
    return freeze(value) if isinstance(value, np.ndarray) else value
