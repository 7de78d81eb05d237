"""Find the weights that are stored as integer codes, and the floats that they stand for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnxscope.comparison.alignment.side import DEQUANTIZE, Side, operand
from onnxscope.model.program import Node
from onnxscope.ops.quantize.linear import dequantize_linear
from onnxscope.values import FLOAT32, HostArray

# The positions of the codes, their scale and their zero point, and the axis that scales run along.
_OPERANDS = {
    "QLinearConv": [(3, 4, 5, 0)],
    "QLinearMatMul": [(0, 1, 2, -2), (3, 4, 5, -1)],
    "QLinearAdd": [(0, 1, 2, 0), (3, 4, 5, 0)],
    "QLinearMul": [(0, 1, 2, 0), (3, 4, 5, 0)],
    "QGemm": [(3, 4, 5, -1)],
    "DynamicQuantizeMatMul": [(1, 2, 3, -1)],
    "MatMulIntegerToFloat": [(1, 3, 5, -1)],
}
_BIASES = {"QLinearConv": 8, "QGemm": 6}
_INTEGER_PRODUCTS = {"MatMulInteger": -1, "ConvInteger": 0}


@dataclass(frozen=True)
class Linear:
    """`scales` are the names of constants whose product is the scale."""

    codes: str
    scales: tuple[str, ...]
    zero_point: str
    axis: int
    block_size: int = 0

    @property
    def operands(self) -> tuple[str, ...]:
        return self.codes, *self.scales, *filter(None, [self.zero_point])

    def shape(self, side: Side) -> tuple[int, ...]:
        return side.constants[self.codes].shape

    def floats(self, side: Side) -> HostArray:
        codes, *rest = (np.asarray(side.tensor(name)) for name in self.operands)
        zero_point = rest.pop() if self.zero_point else None
        scale = np.asarray(rest[0].astype(FLOAT32) * (rest[1] if len(rest) > 1 else 1))
        if zero_point is not None and zero_point.size == 1:
            zero_point = np.broadcast_to(zero_point.reshape(()), scale.shape)
        options = {"axis": self.axis, "block_size": self.block_size}
        return np.asarray(dequantize_linear(np, codes, scale, zero_point, **options))


@dataclass(frozen=True)
class Packed:
    """The weight of a MatMulNBits."""

    node: Node

    @property
    def operands(self) -> tuple[str, ...]:
        return tuple(filter(None, self.node.inputs[1:4]))

    def shape(self, side: Side) -> tuple[int, ...]:
        return self.node.attributes["K"], self.node.attributes["N"]

    def floats(self, side: Side) -> HostArray:
        (inputs, outputs), bits = self.shape(side), self.node.attributes.get("bits", 4)
        codes, scales, *given = (
            np.asarray(side.tensor(name)).reshape(outputs, -1) for name in self.operands
        )
        blocks = scales.shape[1]
        zero_points = given[0] if given else np.full((1, 1), 1 << (bits - 1))
        if zero_points.dtype == np.uint8:
            zero_points = _unpacked(zero_points, bits)[:, :blocks]
        steps = _unpacked(codes, bits).reshape(outputs, blocks, -1).astype(FLOAT32)
        steps -= zero_points[..., None]
        steps *= scales[..., None]
        return steps.reshape(outputs, -1)[:, :inputs].T


def _unpacked(rows: HostArray, bits: int) -> HostArray:
    numbers: HostArray = rows[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
    return (numbers & ((1 << bits) - 1)).reshape(len(rows), -1)


def quantized_weights(side: Side) -> dict[str, Linear | Packed]:
    """Return how to dequantize each weight that holds codes."""
    return {
        scheme.operands[0]: scheme
        for node in side.graph.nodes
        for scheme in _schemes(side, node)
        if all(name in side.constants for name in scheme.operands)
    }


def _schemes(side: Side, node: Node) -> Iterator[Linear | Packed]:
    def at(position: int) -> str:
        return operand(node, position)

    kind, attributes = node.op_type, node.attributes
    if kind == DEQUANTIZE:
        codes, lookup = at(0), side.graph.producers.get(at(0))
        if lookup and lookup.op_type == "Gather":  # An embedding table is dequantized by the row.
            codes = operand(lookup, 0)
        yield Linear(
            codes, (at(1),), at(2), attributes.get("axis", 1), attributes.get("block_size", 0)
        )
    elif kind in _INTEGER_PRODUCTS:
        yield Linear(at(1), (_later_scale(side, node),), at(3), _INTEGER_PRODUCTS[kind])
    elif kind == "MatMulNBits" and at(2) and not at(4) and {"K", "N"} <= attributes.keys():
        yield Packed(node)
    for codes_at, scale_at, zero_at, axis in _OPERANDS.get(kind, ()):
        axis = 0 if attributes.get("transB") else axis
        yield Linear(at(codes_at), (at(scale_at),), at(zero_at), axis)
    if kind in _BIASES:
        yield Linear(at(_BIASES[kind]), (at(1), at(4)), "", 0)


def _later_scale(side: Side, product: Node) -> str:
    """Return the weight's scale in `Cast(product) * (input scale * weight scale)`, or ""."""
    cast = side.reader(product.outputs[0], "Cast")
    scaling = cast and side.reader(cast.outputs[0], "Mul")
    for name in scaling.inputs if scaling else ():
        factors = side.graph.producers.get(name)
        if factors and factors.op_type == "Mul":
            return next((n for n in reversed(factors.inputs) if n in side.constants), "")
    return ""
