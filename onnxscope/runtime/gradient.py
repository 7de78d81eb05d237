"""The driver of Gradient: the interpreter runs the forward pass, and this walks back over it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxscope.device.base import Device
from onnxscope.model.program import Node
from onnxscope.runtime.bodies import BodyRun, Control, Visible
from onnxscope.text import listing
from onnxscope.values import HostArray, Value, freeze, to_host


def _matmul(d: HostArray, y: HostArray, a: HostArray, b: HostArray) -> tuple[HostArray, ...]:
    if min(a.ndim, b.ndim) < 2:
        raise NotImplementedError("onnxscope differentiates MatMul only for matrices")
    return d @ b.mT, a.mT @ d


# From the gradient at a node's output, that output and its inputs, to the gradient at each input.
_RULES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "Add": lambda d, y, a, b: (d, d),
    "Div": lambda d, y, a, b: (d / b, -d * y / b),
    "Exp": lambda d, y, x: (d * y,),
    "Identity": lambda d, y, x: (d,),
    "Log": lambda d, y, x: (d / x,),
    "MatMul": _matmul,
    "Mul": lambda d, y, a, b: (d * b, d * a),
    "Neg": lambda d, y, x: (-d,),
    "Relu": lambda d, y, x: (d * (x > 0),),
    "Sigmoid": lambda d, y, x: (d * y * (1 - y),),
    "Sqrt": lambda d, y, x: (d / (2 * y),),
    "Sub": lambda d, y, a, b: (d, -d),
    "Tanh": lambda d, y, x: (d * (1 - y * y),),
}


def check(node: Node) -> None:
    lacking = {n.operator for n in _path(node) if n.operator not in _RULES or n.attributes}
    if lacking:
        raise NotImplementedError(f"onnxscope cannot differentiate {listing(sorted(lacking))}")


def gradient(node: Node, operands: Sequence[Value], visible: Visible, device: Device) -> Control:
    assert node.function
    results = yield BodyRun(node.function, operands)
    values = dict(zip(node.function.outputs, map(to_host, results), strict=True))
    target = node.attributes["y"]
    gradients = {target: np.ones_like(values[target])}
    for inner in reversed(_path(node)):
        output, inputs = inner.outputs[0], [values[name] for name in inner.inputs]
        parts = _RULES[inner.op_type](gradients[output], values[output], *inputs)
        for name, part in zip(inner.inputs, parts, strict=True):
            gradients[name] = gradients.get(name, 0) + _summed_to(part, values[name].shape)
    return [
        freeze(np.array(gradients.get(x, np.zeros_like(values[x])), values[x].dtype))
        for x in node.attributes["xs"]
    ]


def _path(node: Node) -> list[Node]:
    """Return the nodes through which `xs` reach `y`."""
    assert node.function
    varying, path = set(node.attributes["xs"]), []
    for inner in node.function.nodes:
        if not varying.isdisjoint(inner.reads):
            varying.update(inner.outputs)
            path.append(inner)
    return path


def _summed_to(gradient: HostArray, shape: tuple[int, ...]) -> Any:
    """Undo broadcasting."""
    aligned = (1,) * (gradient.ndim - len(shape)) + shape
    stretched = tuple(axis for axis, size in enumerate(aligned) if size == 1)
    return gradient.sum(stretched).reshape(shape)
