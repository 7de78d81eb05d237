"""Plan the casts of a run whose floats have another type than the model declares."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TypeAlias

import numpy as np
from onnx import TensorProto

from onnxscope.dataflow import Dataflow, Wire
from onnxscope.model.declared import element_type
from onnxscope.model.passing import passes_values
from onnxscope.model.program import Graph, Node
from onnxscope.model.selection import with_bodies
from onnxscope.ops.registry import ML, find_kernel, has_trait
from onnxscope.runtime.casts import HALVES, RESULT_TYPES, WIDTHS, Cast, NodeCasts, PrecisionPlan
from onnxscope.runtime.sessions.ort_providers import ort_schema
from onnxscope.runtime.signature import signature_of
from onnxscope.values import FLOAT32, DType, numpy_type

_Types: TypeAlias = dict[Wire, DType | None]
"""The type of each value's elements in the model, as far as can be told."""

_QUANTIZED = re.compile(r"[Qq]uant|^Q[A-Z]|Integer|NBits")
# What exporters work out a size or a scale with.
_BOOKKEEPING = re.compile(
    "Add|Cast|CastLike|Ceil|Clip|Concat|Div|Floor|Identity|Max|Min|Mul|Reciprocal|Reshape|Round"
    "|Squeeze|Sub|Unsqueeze"
)


def plan_precision(graph: Graph, dtype: DType, keep_float32: Set[int]) -> PrecisionPlan:
    """Plan every float as `dtype`, apart from the kept nodes and what converters leave alone."""
    flow = Dataflow(graph)
    types = model_types(graph, flow, {})
    exempt = _Exemptions(flow, types, for_half=dtype in HALVES)
    kept = {node for node in flow.operands if node.id in keep_float32}
    unrounded = _keep_what_float32_needs(flow, kept) if dtype in HALVES else set()
    looped = with_bodies(node for node in flow.operands if node.is_loop)

    def is_special(node: Node) -> bool:
        reads_spared = not exempt.values.isdisjoint(flow.operands[node])
        return reads_spared or node in kept or node in exempt.nodes

    def declared(wire: Wire) -> Cast:
        own = types.get(wire)
        return Cast(own if own is not None and own in WIDTHS else FLOAT32, wire.is_constant)

    def node_casts(node: Node, wires: Sequence[Wire]) -> NodeCasts:
        as_declared, own = tuple(map(declared, wires)), FLOAT32 if node in kept else dtype
        inside = [*node.walk()][1:] if passes_values(node) and node not in kept else ()
        if node in exempt.nodes or any(map(is_special, inside)):
            return NodeCasts(None, (None,) * len(wires), None, as_declared)
        reads = tuple(
            None if (node, position) in exempt.operands else Cast(own, wire.is_constant)
            for position, wire in enumerate(wires)
        )
        gives_a_scale = node.op_type == "DynamicQuantizeLinear" and own in HALVES
        writes = None if gives_a_scale else Cast(own, has_trait(node, "constant"))
        return NodeCasts(own, reads, writes, as_declared, node in looped)

    def stored(wires: Mapping[str, Wire]) -> dict[str, Cast]:
        return {
            name: Cast(FLOAT32 if wire in unrounded else dtype, wire.is_constant)
            for name, wire in wires.items()
            if wire not in exempt.values
        }

    return PrecisionPlan(
        dtype,
        {node: node_casts(node, wires) for node, wires in flow.operands.items()},
        {each: stored(wires) for each, wires in flow.given.items()},
        {each: {n: declared(w) for n, w in wires.items()} for each, wires in flow.wires.items()},
    )


def _keep_what_float32_needs(flow: Dataflow, kept: set[Node]) -> set[Wire]:
    """Return the constants that kept nodes read, and add the nodes that make them to `kept`."""
    for node in flow.operands:
        if node.op_type == "FlexAttention":  # Its bodies work on the kernel's own scores.
            kept.update(inner for inner in node.walk() if inner is not node)
    constants: set[Wire] = set()
    waiting = [wire for node in kept for wire in flow.operands[node]]
    while waiting:
        if (wire := waiting.pop()).is_constant and wire not in constants:
            constants.add(wire)
            waiting += wire.passed
            if wire.producer and not wire.passed:
                kept.add(wire.producer)
                waiting += flow.operands[wire.producer]
    return constants


class _Exemptions:
    """The nodes and values that keep the types they have in the model, as converters leave them.

    Quantization is exempt only `for_half` precision, since widening does it no harm.
    """

    def __init__(self, flow: Dataflow, types: _Types, *, for_half: bool) -> None:
        self.nodes: set[Node] = set()
        self.operands: set[tuple[Node, int]] = set()
        """Those that an ordinary node reads unrounded, by position."""
        self.values: set[Wire] = set()
        self._flow, self._types = flow, types
        for node, operands in flow.operands.items():
            if node.domain == ML or node.operator == "BitCast":
                self.nodes.add(node)
                self._spare(wire for wire in operands if wire.is_constant or not wire.producer)
            positions = [*_sizes(node, operands), *(_scales(node, flow) if for_half else ())]
            self.operands.update((node, position) for position in positions)
            self._spare(operands[position] for position in positions)

    def _spare(self, wires: Iterable[Wire]) -> None:
        """Exempt values, and the arithmetic that leads to them short of the network itself."""
        waiting = list(wires)
        while waiting:
            dtype = self._types.get(wire := waiting.pop())
            if wire in self.values or (dtype is not None and dtype not in WIDTHS):
                continue
            self.values.add(wire)
            node = wire.producer
            if wire.passed or node is None:
                waiting += wire.passed
            elif not wire.from_data or _BOOKKEEPING.fullmatch(node.operator):
                self.nodes.add(node)
                waiting += self._flow.operands[node]


def _sizes(node: Node, operands: Sequence[Wire]) -> list[int]:
    """Return the positions of the float operands that decide a shape."""
    to = node.attributes.get("to")
    if node.operator == "Cast" and to in (TensorProto.INT32, TensorProto.INT64):
        return [i for i, wire in enumerate(operands) if wire.from_shapes and not wire.from_data]
    signature = signature_of(node.op_type, node.domain, node.opset)
    kernel = signature and find_kernel(node.domain, node.op_type, signature.version)
    return [i for i in kernel.sizing if i < len(operands)] if kernel else []


def _scales(node: Node, flow: Dataflow) -> list[int]:
    """Return the positions of a node's quantization scales."""
    operands = flow.operands[node]
    if node.operator == "Mul" and any(_is_integer_product(wire, flow) for wire in operands):
        return list(range(len(operands)))
    if node.op_type == "QLinearConcat":  # Its schema has one name for all the inputs of its parts.
        return [0, *range(3, len(operands), 3)]
    if not _QUANTIZED.search(node.op_type):
        return []
    names = _input_names(node)[: len(operands)]
    return [position for position, name in enumerate(names) if "scale" in name.lower()]


def _is_integer_product(wire: Wire, flow: Dataflow) -> bool:
    """Dynamic quantization casts a product that is far beyond float16, and then scales it."""
    if wire.producer is None or wire.producer.operator != "Cast":
        return False
    makers = (source.producer for source in flow.operands[wire.producer])
    return any(node and node.operator in ("ConvInteger", "MatMulInteger") for node in makers)


def _input_names(node: Node) -> list[str]:
    if signature := signature_of(node.op_type, node.domain, node.opset):
        return [formal.name for formal in signature.inputs]
    if kernel := find_kernel(node.domain, node.op_type, node.opset):
        return list(kernel.parameters)
    return [formal.name for formal in schema.inputs] if (schema := ort_schema(node)) else []


def model_types(graph: Graph, flow: Dataflow, types: _Types) -> _Types:
    """Infer the element types. It goes on past the operators at which ONNX's inference gives up."""
    for name, wire in flow.given[graph].items():
        if wire.passed:
            types.setdefault(wire, types.get(wire.passed[0]))
        elif name in graph.weights:
            types.setdefault(wire, graph.weights[name].dtype)
        else:
            types.setdefault(wire, element_type(graph.types.get(name)))
    for node in graph.nodes:
        for body in node.bodies.values():
            model_types(body, flow, types)
        operands = [types.get(wire) for wire in flow.operands[node]]
        for position, wire in enumerate(flow.results[node]):
            dtype = element_type(graph.types.get(node.outputs[position]))
            if dtype is None and wire.passed:
                dtype = types.get(wire.passed[0])
            elif dtype is None:
                dtype = _result_type(node, position, operands)
            types[wire] = dtype
    return types


def _result_type(node: Node, position: int, operands: Sequence[DType | None]) -> DType | None:
    if signature := signature_of(node.op_type, node.domain, node.opset):
        if has_trait(node, "constant"):
            given = np.asarray(next(iter(node.attributes.values()), 0.0))
            is_python_float = "value" not in node.attributes and given.dtype == float
            return FLOAT32 if is_python_float else given.dtype
        attributes = {**signature.defaults, **node.attributes}
        for name in RESULT_TYPES:
            if isinstance(code := attributes.get(name), int) and code:
                return numpy_type(code)
        if node.op_type == "SequenceEmpty":
            return FLOAT32
        formal = signature.outputs[min(position, len(signature.outputs) - 1)]
        if formal.dtype is not None:
            return formal.dtype
        for other, dtype in zip(signature.inputs, operands, strict=False):
            if formal.variable and other.variable == formal.variable and dtype is not None:
                return dtype
    return next((dtype for dtype in operands if dtype in WIDTHS), None)
