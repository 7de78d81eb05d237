"""A model's values across all its graphs: where each comes from, and its type in the model."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass, field

import numpy as np

from onnxscope.model.declared import Declared, OptionalType, SequenceType, TensorType
from onnxscope.model.passing import passed_in, passed_out
from onnxscope.model.program import Graph, Node
from onnxscope.runtime.signature import signature_of
from onnxscope.runtime.widths import WIDTHS
from onnxscope.values import FLOAT32, DType, numpy_type

RESULT_TYPES = ("to", "dtype", "output_dtype", "output_datatype")
"""The attributes that name the type of a node's result."""
CONSTANTS = frozenset({"Constant", "ConstantOfShape"})


@dataclass(eq=False)
class Wire:
    """One value. `dtype` is that of its elements in the model, as far as can be told."""

    dtype: DType | None
    producer: Node | None = None
    passed: list[Wire] = field(default_factory=list)
    """The values of other graphs that this one stands for."""
    is_constant: bool = False
    """Whether it is a weight or a constant, or another name for one."""
    from_data: bool = False
    """Whether it depends on the contents of an input."""
    from_shapes: bool = False


class Wiring:
    """Needs no run, and goes on past the operators at which ONNX's inference gives up."""

    def __init__(self, graph: Graph) -> None:
        self.wires: dict[Graph, ChainMap[str, Wire]] = {}
        self.operands: dict[Node, list[Wire]] = {}
        self._add_graph(graph, ChainMap(), {})

    def _add_graph(self, graph: Graph, outer: ChainMap[str, Wire], given: dict[str, Wire]) -> None:
        wires = self.wires[graph] = outer.new_child()
        for name in graph.inputs:
            wires[name] = Wire(_element_type(graph.types.get(name)), from_data=True)
        for name, weight in graph.weights.items():
            wires[name] = Wire(weight.dtype, is_constant=True)
        wires.update(given)
        for node in graph.nodes:
            self.operands[node] = [wires[name] if name else Wire(None) for name in node.inputs]
            passed = self._add_bodies(node, wires)
            for position, name in enumerate(node.outputs):
                wire = wires[name] = self._result(node, position, passed.get(name, []))
                wire.dtype = _first(_element_type(graph.types.get(name)), wire.dtype)

    def _add_bodies(self, node: Node, wires: ChainMap[str, Wire]) -> dict[str, list[Wire]]:
        passed: dict[str, list[Wire]] = {}
        for body in node.bodies.values():
            given = {
                # A function's argument is the caller's value. A loop's changes as it goes.
                inner: wires[outer]
                if node.function
                else Wire(wires[outer].dtype, passed=[wires[outer]], from_data=True)
                for inner, outer in passed_in(node, body).items()
            }
            self._add_graph(body, ChainMap() if node.function else wires, given)
            for outer, inner in passed_out(node, body).items():
                passed.setdefault(outer, []).append(self.wires[body][inner])
        return passed

    def _result(self, node: Node, position: int, passed: list[Wire]) -> Wire:
        sources = passed or self.operands[node]
        measures = node.operator in ("Shape", "Size")
        renames = node.operator == "Identity" or bool(passed and node.function)
        return Wire(
            passed[0].dtype if passed else _result_type(node, position, sources),
            node,
            passed,
            node.operator in CONSTANTS or (renames and all(w.is_constant for w in sources)),
            not measures and any(wire.from_data for wire in sources),
            measures or any(wire.from_shapes for wire in sources),
        )


def _result_type(node: Node, position: int, operands: list[Wire]) -> DType | None:
    signature = signature_of(node.op_type, node.domain, node.opset)
    if signature:
        if node.op_type in CONSTANTS:
            given = np.asarray(next(iter(node.attributes.values()), 0.0))
            return (
                FLOAT32 if "value" not in node.attributes and given.dtype == float else given.dtype
            )
        attributes = {**signature.defaults, **node.attributes}
        for name in RESULT_TYPES:
            if isinstance(code := attributes.get(name), int) and code:
                return numpy_type(code)
        formal = signature.outputs[min(position, len(signature.outputs) - 1)]
        if formal.dtype is not None:
            return formal.dtype
        for other, wire in zip(signature.inputs, operands, strict=False):
            if formal.variable and other.variable == formal.variable and wire.dtype is not None:
                return wire.dtype
    return next((wire.dtype for wire in operands if wire.dtype in WIDTHS), None)


def _element_type(declared: Declared | None) -> DType | None:
    while isinstance(declared, SequenceType | OptionalType):
        declared = declared.item
    return declared.dtype if isinstance(declared, TensorType) else None


def _first(*dtypes: DType | None) -> DType | None:
    return next((dtype for dtype in dtypes if dtype is not None), None)
