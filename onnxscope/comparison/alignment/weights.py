"""One side's weights as floats, however the file stores them, and pairs of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from onnxscope.comparison.alignment.pairs import WeightPair
from onnxscope.comparison.alignment.side import CASTS, DEQUANTIZE, QUANTIZE, Side, operand
from onnxscope.model.program import Node
from onnxscope.ops.microsoft.matmul_nbits import BITS, unpacked
from onnxscope.ops.quantize.linear import dequantize_linear
from onnxscope.values import FLOAT32, HostArray, is_float

_CONVERSIONS = (*CASTS, QUANTIZE, DEQUANTIZE, "Identity")
_QUANTIZER_SUFFIX = re.compile(r"_(quantized|Q[248]|DequantizeLinear_Output)$")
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


class Codes(NamedTuple):
    """How one side stores a quantized weight."""

    scheme: Linear | Packed
    side: Side

    def arrays(self) -> list[HostArray]:
        return [np.asarray(self.side.tensor(name)) for name in self.scheme.operands]

    def equal(self, other: Codes) -> bool:
        if self.scheme.layout != other.scheme.layout:
            return False
        ours, theirs = self.arrays(), other.arrays()
        return len(ours) == len(theirs) and all(map(_are_identical, ours, theirs))


class Weight(NamedTuple):
    """One weight, which is loaded as floats on demand."""

    name: str
    shape: tuple[int, ...]
    load: Callable[[], HostArray]
    transposed: bool = False
    """Whether the product that reads it transposes it first."""
    floats: bool = True
    codes: Codes | None = None

    @property
    def quantized(self) -> bool:
        return self.codes is not None

    def upright(self) -> HostArray:
        return self.load().T if self.transposed else self.load()


class Weights:
    """A side's weights by name. Each is read from its values, since a run can override one."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self._schemes = quantized_weights(side)

    def __getitem__(self, name: str) -> Weight:
        side, scheme = self._side, self._schemes.get(name)
        shape = scheme.shape(side) if scheme else side.constants[name].shape
        transposed = len(shape) == 2 and name in self._transposed
        floats = bool(scheme) or is_float(side.constants[name].dtype)
        codes = Codes(scheme, side) if scheme else None
        return Weight(name, shape, partial(self._floats, name), transposed, floats, codes)

    def as_stored(self, name: str) -> Weight:
        side = self._side
        return Weight(name, side.constants[name].shape, lambda: np.asarray(side.tensor(name)))

    def behind(self, name: str) -> str | None:
        """Return the constant that a value is, or is a mere conversion of."""
        while name not in self._side.constants:
            node = self._side.graph.producers.get(name)
            if not node or node.op_type not in _CONVERSIONS:
                return None
            name = operand(node, 0)
        return name

    @cached_property
    def aliases(self) -> dict[str, str]:
        """Each name that a constant may have in a model that stores it otherwise."""
        side = self._side
        aliases = {original_name(name): name for name in self._schemes}
        for name in side.graph.producers:
            if name in side.converted and (weight := self.behind(name)):
                aliases[name] = weight
        return aliases | {name: name for name in side.constants}

    @cached_property
    def _transposed(self) -> set[str | None]:
        return {
            self.behind(operand(node, position))
            for node in self._side.graph.nodes
            for flag, position in (("transA", 0), ("transB", 3 if node.op_type == "QGemm" else 1))
            if node.attributes.get(flag)
        }

    def _floats(self, name: str) -> HostArray:
        if not (scheme := self._schemes.get(name)):
            return self.as_stored(name).load()
        try:
            return scheme.floats(self._side)
        except (TypeError, ValueError):  # The run has failed on these operands, and says why.
            return np.full(scheme.shape(self._side), np.nan, FLOAT32)


def original_name(name: str) -> str:
    """Return the name that a weight had before ONNX Runtime's quantizer renamed it."""
    return _QUANTIZER_SUFFIX.sub("", name)


def weight_pair(ours: Weight, theirs: Weight) -> WeightPair | None:
    """Pair two weights in the shape of ours, or return None if theirs cannot take it."""
    turnable = len(ours.shape) == 2 and ours.shape == theirs.shape[::-1]
    same = [size for size in ours.shape if size != 1] == [n for n in theirs.shape if n != 1]
    turn = turnable and (ours.transposed != theirs.transposed or not same)
    if not (same or turn):
        return None

    def arrays() -> tuple[HostArray, HostArray]:
        return ours.load(), theirs.load().T if turn else theirs.load().reshape(ours.shape)

    def is_stored_alike() -> bool:
        return bool(not turn and ours.codes and theirs.codes and ours.codes.equal(theirs.codes))

    quantized = ours.quantized or theirs.quantized
    return WeightPair(ours.name, theirs.name, arrays, quantized, is_stored_alike)


def _are_identical(ours: HostArray, theirs: HostArray) -> bool:
    return ours.dtype == theirs.dtype and np.array_equal(ours, theirs)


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

    @property
    def layout(self) -> Hashable:
        return len(self.scales), self.axis, self.block_size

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

    @property
    def layout(self) -> Hashable:
        return self.node.attributes.get("bits", 4), self.node.attributes["K"]

    def shape(self, side: Side) -> tuple[int, ...]:
        return self.node.attributes["K"], self.node.attributes["N"]

    def floats(self, side: Side) -> HostArray:
        (inputs, outputs), bits = self.shape(side), self.node.attributes.get("bits", 4)
        if bits not in BITS:
            raise ValueError(f"weights of {bits} bits cannot be unpacked")
        codes, scales, *given = (
            np.asarray(side.tensor(name)).reshape(outputs, -1) for name in self.operands
        )
        blocks = scales.shape[1]
        zero_points = given[0] if given else np.full((1, 1), 1 << (bits - 1))
        if zero_points.dtype == np.uint8:
            zero_points = unpacked(np, zero_points, bits)[:, :blocks]
        steps: HostArray = unpacked(np, codes, bits).reshape(outputs, blocks, -1).astype(FLOAT32)
        steps -= zero_points[..., None]
        steps *= scales[..., None]
        return steps.reshape(outputs, -1)[:, :inputs].T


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
