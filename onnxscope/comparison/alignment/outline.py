"""A graph without what converters insert: casts, copies and quantizers.

A value and its conversions form one family, named after its first member. What is left are
operations between families, which look the same before and after a conversion.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from onnxscope.comparison.alignment.side import (
    ACTIVATIONS,
    CASTS,
    DEQUANTIZE,
    QUANTIZE,
    Side,
    operand,
)
from onnxscope.model.program import Node
from onnxscope.values import HostArray, is_float

# The float operator that a quantized one stands for, and where that one's operands are.
_QUANTIZED = {
    "ConvInteger": ("Conv", (0, 1)),
    "DynamicQuantizeMatMul": ("MatMul", (0, 1, 4)),
    "MatMulInteger": ("MatMul", (0, 1)),
    "MatMulIntegerToFloat": ("MatMul", (0, 1, 6)),
    "MatMulNBits": ("MatMul", (0, 1, 5)),
    "QGemm": ("Gemm", (0, 3, 6)),
    "QLinearAdd": ("Add", (0, 3)),
    "QLinearConv": ("Conv", (0, 3, 8)),
    "QLinearMatMul": ("MatMul", (0, 3)),
    "QLinearMul": ("Mul", (0, 3)),
    "QLinearWhere": ("Where", (0, 1, 4)),
}
_QUANTIZERS = (QUANTIZE, "DynamicQuantizeLinear")
_INTEGER_PRODUCTS = ("ConvInteger", "MatMulInteger")


class Member(NamedTuple):
    name: str
    steps: tuple[str, ...] = ()
    """The types of the nodes that lead here from the family's first member."""
    code: bool = False
    """Whether it counts quantization steps, and so means nothing without a scale."""

    @property
    def roundings(self) -> int:
        return self.steps.count(DEQUANTIZE)

    @property
    def activated(self) -> bool:
        return any(step in ACTIVATIONS for step in self.steps)


@dataclass(frozen=True, eq=False)
class Operation:
    node: Node
    kind: str
    operands: tuple[str, ...]

    result: str
    """Its first output."""


class Outline:
    """With `fold_activations`, Relu and Clip count as conversions, as a quantizer may drop them."""

    def __init__(self, side: Side, fold_activations: bool) -> None:
        self.side = side
        self._fold_activations = fold_activations
        self.family: dict[str, str] = {}
        """The family of each value that is not static."""
        self.members: dict[str, Member] = {}
        self.families: dict[str, list[Member]] = {}
        self.producers: dict[str, Operation] = {}
        self.readers: dict[str, list[Operation]] = defaultdict(list)
        """By family, or by the name of a static value."""
        self._unscaled: set[str] = set()
        for name in (*side.graph.required_inputs, *side.graph.captures):
            self._add(name, Member(name))
        for node in side.graph.nodes:
            if any(name and name not in side.static for name in node.outputs):
                self._read(node)

    def comparable(self, family: str) -> list[Member]:
        return [member for member in self.families[family] if not member.code]

    def tensor(self, family: str) -> HostArray | None:
        """Return the family's value as its readers get it."""
        members = self.comparable(family)
        return self.side.tensor(members[-1].name) if members else None

    def data(self, operation: Operation) -> list[str]:
        """Return the families that it reads, without shapes and the like."""
        names = (name for name in operation.operands if name and name not in self.side.fixed)
        return [self.family[name] for name in names]

    def kind(self, family: str) -> str:
        return self.producers[family].kind if family in self.producers else ""

    def uses(self, family: str) -> set[str]:
        """Return the kinds of operation that read its elements."""
        fixed = self.side.fixed
        return {op.kind for op in self.readers[family] if op.result not in fixed}

    def _read(self, node: Node) -> None:
        for name in filter(None, node.outputs):
            self._add(name, Member(name, code=_gives_codes(node)))
        result = node.outputs[0]
        if result and (source := self._converted_by(node)) in self.members:
            before = self.members[source]
            ends = node.op_type in (DEQUANTIZE, "Mul")
            code = node.op_type in _QUANTIZERS or (before.code and not ends)
            del self.families[result]
            self._add(self.family[source], Member(result, (*before.steps, node.op_type), code))
            if source in self._unscaled and code:
                self._unscaled.add(result)
            return
        operation = _as_float_operation(node)
        self.producers |= dict.fromkeys(filter(None, node.outputs), operation)
        for name in dict.fromkeys(self.family.get(n, n) for n in operation.operands if n):
            self.readers[name].append(operation)
        if node.op_type in _INTEGER_PRODUCTS:
            self._unscaled.add(result)
        elif result and self._moves_codes(operation):
            self._add(result, self.families.pop(result)[0]._replace(code=True))

    def _add(self, family: str, member: Member) -> None:
        self.family[member.name] = family
        self.members[member.name] = member
        self.families.setdefault(family, []).append(member)

    def _converted_by(self, node: Node) -> str:
        """Return the value that the node merely converts or copies, or ""."""
        kind, source = node.op_type, operand(node, 0)
        if kind == "Mul":
            return next((name for name in node.inputs if name in self._unscaled), "")
        if kind in CASTS:
            before, after = self.side.tensor(source), self.side.tensor(node.outputs[0])
            converts = source in self._unscaled or (
                before is not None
                and after is not None
                and (
                    before.dtype == after.dtype
                    or (is_float(before.dtype) and is_float(after.dtype))
                )
            )
        elif kind == "Dropout":
            training = self.side.tensor(operand(node, 2))
            converts = training is None or not training.any()
        elif kind in ACTIVATIONS:
            converts = self._fold_activations
        else:
            converts = kind in (*_QUANTIZERS, DEQUANTIZE, "Identity")
        return source if converts else ""

    def _moves_codes(self, operation: Operation) -> bool:
        """Whether it pools, reshapes or looks up codes, with no scale of its own."""
        result, first = operation.node.outputs[0], self.members.get(operand(operation.node, 0))
        if result in self.side.fixed and not self.side.reader(result, DEQUANTIZE):
            return False
        if self.side.holds_floats(result):
            return False
        dequantizer = self.side.reader(result, DEQUANTIZE)
        return bool(first and first.code) or bool(dequantizer and dequantizer.inputs[0] == result)


def _gives_codes(node: Node) -> bool:
    return node.op_type.startswith("QLinear") or node.op_type in _INTEGER_PRODUCTS


def _as_float_operation(node: Node) -> Operation:
    kind, captured = node.op_type, [name for name in node.reads if name not in node.inputs]
    operands = [*node.inputs, *captured]
    if kind in _QUANTIZED:
        kind, positions = _QUANTIZED[kind]
        operands = [operand(node, position) for position in positions]
    elif kind.startswith("QLinear"):
        operands = operands[2::3] if kind == "QLinearConcat" else operands[:1]
        kind = kind.removeprefix("QLinear")
    elif node.domain not in ("", "com.microsoft"):
        kind = f"{node.domain}.{kind}"
    while operands and not operands[-1]:
        operands.pop()
    return Operation(node, kind, tuple(operands), next(filter(None, node.outputs)))
