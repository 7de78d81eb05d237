"""What a run at another precision leaves alone: by the user's wish, or as converters do."""

from __future__ import annotations

import re
from collections.abc import Iterable

from onnx import TensorProto

from onnxscope.model.program import Node
from onnxscope.ops.registry import ML, find_kernel
from onnxscope.runtime import ort_kernel
from onnxscope.runtime.signature import signature_of
from onnxscope.runtime.widths import WIDTHS
from onnxscope.runtime.wiring import Wire, Wiring

# The positions of the float operands that decide a shape.
_SHAPING = {
    "MelWeightMatrix": (3, 4),
    "NonMaxSuppression": (3, 4),
    "OneHot": (1,),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
    "Upsample": (1,),
}
_QUANTIZED = re.compile(r"[Qq]uant|^Q[A-Z]|Integer|NBits")
# What exporters work out a size or a scale with.
_BOOKKEEPING = re.compile(
    "Add|Cast|CastLike|Ceil|Clip|Concat|Div|Floor|Identity|Max|Min|Mul|Reciprocal|Reshape|Round"
    "|Squeeze|Sub|Unsqueeze"
)


class Exemptions:
    """The nodes and values that keep the types they have in the model.

    Quantization is exempt only `for_half` precision, since widening does it no harm.
    """

    def __init__(self, wiring: Wiring, *, for_half: bool) -> None:
        self.nodes: set[Node] = set()
        self.operands: set[tuple[Node, int]] = set()
        """Those that an ordinary node reads unrounded, by position."""
        self.values: set[Wire] = set()
        self._wiring = wiring
        for node, operands in wiring.operands.items():
            if node.domain == ML or node.operator == "BitCast":
                self.nodes.add(node)
                self._spare(wire for wire in operands if wire.is_constant or not wire.producer)
            positions = [*_shaping(node, operands), *(_scales(node, wiring) if for_half else ())]
            self.operands.update((node, position) for position in positions)
            self._spare(operands[position] for position in positions)

    def _spare(self, wires: Iterable[Wire]) -> None:
        """Exempt values, and the arithmetic that leads to them short of the network itself."""
        waiting = list(wires)
        while waiting:
            wire = waiting.pop()
            if wire in self.values or (wire.dtype is not None and wire.dtype not in WIDTHS):
                continue
            self.values.add(wire)
            node = wire.producer
            if wire.passed or node is None:
                waiting += wire.passed
            elif not wire.from_data or _BOOKKEEPING.fullmatch(node.operator):
                self.nodes.add(node)
                waiting += self._wiring.operands[node]


def _shaping(node: Node, operands: list[Wire]) -> list[int]:
    if node.operator == "Cast" and node.attributes.get("to") in (
        TensorProto.INT32,
        TensorProto.INT64,
    ):
        return [i for i, wire in enumerate(operands) if wire.from_shapes and not wire.from_data]
    return [i for i in _SHAPING.get(node.operator, ()) if i < len(operands)]


def _scales(node: Node, wiring: Wiring) -> list[int]:
    """Return the positions of a node's quantization scales."""
    operands = wiring.operands[node]
    if node.operator == "Mul" and any(_is_integer_product(wire, wiring) for wire in operands):
        return list(range(len(operands)))
    if not _QUANTIZED.search(node.op_type):
        return []
    names = _input_names(node)[: len(operands)]
    return [position for position, name in enumerate(names) if "scale" in name.lower()]


def _is_integer_product(wire: Wire, wiring: Wiring) -> bool:
    """Dynamic quantization casts a product that is far beyond float16, and then scales it."""
    if wire.producer is None or wire.producer.operator != "Cast":
        return False
    makers = (source.producer for source in wiring.operands[wire.producer])
    return any(node and node.operator in ("ConvInteger", "MatMulInteger") for node in makers)


def _input_names(node: Node) -> list[str]:
    if signature := signature_of(node.op_type, node.domain, node.opset):
        return [formal.name for formal in signature.inputs]
    kernel = find_kernel(node.domain, node.op_type, node.opset)
    return list(kernel.parameters) if kernel else ort_kernel.input_names(node)
