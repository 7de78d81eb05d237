"""Nodes that run other graphs: function calls, If, SequenceMap, FlexAttention and the loops.

Each driver is a generator that asks for a body to be run by yielding a `BodyRun`, and is sent the
body's outputs. The interpreter runs the body, so its nodes are stepped and logged like any others.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnxscope.device.base import CPU, Device
from onnxscope.model.lowering import GRADIENT
from onnxscope.model.program import Graph, Node
from onnxscope.ops.activation import softmax
from onnxscope.ops.cast import float_type
from onnxscope.ops.registry import PREVIEW
from onnxscope.runtime import gradient, loops
from onnxscope.runtime.bodies import BodyRun, Control, Visible, scalar
from onnxscope.runtime.signature import checked_signature
from onnxscope.values import Items, Value, compute_type, describe, freeze

Driver: TypeAlias = Callable[[Node, Sequence[Value], Visible, Device], Control]


def driver_of(node: Node) -> Driver | None:
    """Return what runs a node that has a body, or None for an ordinary node."""
    operator = node.domain, node.op_type
    return call_function if node.function and operator != GRADIENT else _DRIVERS.get(operator)


def check(node: Node) -> None:
    """Raise an error that says why a node that has a driver cannot run, if it cannot."""
    driver = driver_of(node)
    if driver is not call_function:
        checked_signature(node)
    if driver is gradient.gradient:
        gradient.check(node)


def device_for(node: Node, preferred: Device) -> tuple[Device, str]:
    """Return where a driver does its own work, and the note if that is not the preferred device."""
    is_batched_scan = node.operator == "Scan" and node.opset < 9
    if preferred is not CPU and (is_batched_scan or driver_of(node) is gradient.gradient):
        return CPU, "Only its body ran on the device."
    return preferred, ""


def call_function(
    node: Node, operands: Sequence[Value], visible: Visible, device: Device
) -> Control:
    assert node.function
    omitted = [None] * (len(node.function.inputs) - len(operands))
    return (yield BodyRun(node.function, [*operands, *omitted]))


def branch(node: Node, operands: Sequence[Value], visible: Visible, device: Device) -> Control:
    return (yield BodyRun(branch_taken(node, operands[0]), ()))


def branch_taken(node: Node, condition: Value) -> Graph:
    return node.bodies["then_branch" if scalar(condition, "condition") else "else_branch"]


def sequence_map(
    node: Node, operands: Sequence[Value], visible: Visible, device: Device
) -> Control:
    if not isinstance(operands[0], list):
        raise TypeError(f"its first input must be a sequence, but is {describe(operands[0])}")
    if len(lengths := {len(value) for value in operands if isinstance(value, list)}) > 1:
        raise ValueError(f"the sequences differ in length: {sorted(lengths)}")
    body = node.attributes["body"]
    sequences: list[list[Value]] = [[] for _ in body.outputs]
    for i in range(len(operands[0])):
        items = [value[i] if isinstance(value, list) else value for value in operands]
        for sequence, result in zip(sequences, (yield BodyRun(body, items, i)), strict=True):
            sequence.append(result)
    return [*map(Items, sequences)]


def flex_attention(
    node: Node, operands: Sequence[Value], visible: Visible, device: Device
) -> Control:
    query, key, value = map(device.adopt, operands)
    if {query.ndim, key.ndim, value.ndim} != {4}:
        raise ValueError("Q, K and V must have rank 4")
    if key.shape[1] != value.shape[1] or not key.shape[1] or query.shape[1] % key.shape[1]:
        raise ValueError("K and V must have equally many heads, and Q a multiple of that")
    wide = compute_type(query.dtype)
    key, value = (x.astype(wide).repeat(query.shape[1] // x.shape[1], 1) for x in (key, value))
    code = node.attributes.get("softmax_precision")
    precision = float_type(code, "softmax_precision") if code else wide

    def modified(role: str, x: Value) -> Control:
        x = freeze(x.astype(precision))
        if role not in node.attributes:
            return [x]
        result = device.adopt((yield BodyRun(node.attributes[role], [x]))[0])
        if (result.dtype, result.shape) != (x.dtype, x.shape):
            raise ValueError(f"{role} turns {describe(x)} into {describe(result)}")
        return [result]

    scale = node.attributes.get("scale", 1 / math.sqrt(query.shape[3]))
    (scores,) = yield from modified("score_mod", query.astype(wide) @ key.mT * scale)
    weights = softmax(device.xp, scores.astype(compute_type(precision)), axis=-1)
    (weights,) = yield from modified("prob_mod", weights)
    return [freeze((weights.astype(wide) @ value).astype(query.dtype))]


_DRIVERS: dict[tuple[str, str], Driver] = {
    ("", "If"): branch,
    ("", "Loop"): loops.loop,
    ("", "Scan"): loops.scan,
    ("", "SequenceMap"): sequence_map,
    (PREVIEW, "FlexAttention"): flex_attention,
    GRADIENT: gradient.gradient,
}
DRIVEN = frozenset(_DRIVERS)
"""The operators that run here and not in a kernel."""
