"""What a model's wiring and its operators' schemas allow to be in half precision."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx

from onnxscope.dataflow import Dataflow, Wire
from onnxscope.model.declared import OptionalType, SequenceType
from onnxscope.model.passing import carried, passed_out, passes_values
from onnxscope.model.program import Graph, Node
from onnxscope.ops.create import constant
from onnxscope.ops.random import draws
from onnxscope.ops.registry import has_trait
from onnxscope.runtime.casts import RESULT_TYPES
from onnxscope.runtime.precision import model_types, plan_precision
from onnxscope.runtime.sessions.ort_providers import ort_schema
from onnxscope.values import FLOAT32, DType, HostArray

_Item = TypeVar("_Item")
DECIDES_SHAPES = "for shapes and quantization"
LACKS_THE_TYPE = "for operators that lack the type"
DRAWS = "for drawing random numbers"


class Formal(NamedTuple):
    """An operand or a result, by its schema."""

    variable: str
    types: frozenset[str]


class Layout:
    """The float32 values of a model, with the nodes that make and read them."""

    def __init__(self, graph: Graph, dtype: DType) -> None:
        self.graph, self.dtype, self.flow = graph, dtype, Dataflow(graph)
        flow = self.flow
        self.types = model_types(graph, flow, {})
        self.floats = {w for w, kind in self.types.items() if kind is not None and kind == FLOAT32}
        self.doubles = {w for w, kind in self.types.items() if kind == np.float64}
        self.readers: dict[Wire, list[Node]] = defaultdict(list)
        self.constants: dict[Wire, HostArray] = {}
        """The weights, and the results of Constant nodes."""
        self.sources: dict[Wire, list[Wire]] = defaultdict(list)
        """For a value on the boundary of a body, those that must fit into it."""
        self.halved: dict[Node, frozenset[Wire]] = {}
        """For each node that can run in half precision, the results that are half then."""
        self.wide_operands: set[tuple[Node, int]] = set()
        """Those that stay float32 even so."""
        self.fixed: dict[Node, str] = {}
        """The nodes that cannot, each with the reason."""
        self.containers: set[Wire] = set()
        """The sequences and optionals of floats, which no Cast converts."""
        self.inputs = [flow.given[graph][name] for name in graph.required_inputs]
        self.outputs = [flow.wires[graph][name] for name in graph.outputs]
        self._plan = plan_precision(graph, dtype, set())
        maps = (node for node in flow.operands if node.operator == "SequenceMap")
        self._mapped = {body for node in maps for body in node.bodies.values()}
        self._add_graph(graph)
        self.targets: dict[Wire, list[Wire]] = defaultdict(list)
        """The reverse of `sources`."""
        for wire, sources in self.sources.items():
            for source in sources:
                self.targets[source].append(wire)

    def values_of(self, node: Node) -> list[Wire]:
        """Return a node's float operands and results."""
        wires = (*self.flow.operands[node], *self.flow.results[node])
        return [wire for wire in wires if wire in self.floats]

    def data_readers(self, wire: Wire) -> list[Node]:
        return [node for node in self.readers[wire] if not has_trait(node, "reads_shape")]

    def only_moves(self, node: Node) -> bool:
        """Whether a node's results are elements of its float operands, which it may round."""
        reads_floats = any(w in self.floats or w in self.doubles for w in self.flow.operands[node])
        return bool(self.halved.get(node)) and reads_floats and has_trait(node, "never_rounds")

    def _add_graph(self, graph: Graph) -> None:
        flow = self.flow
        for name, wire in flow.given[graph].items():
            is_own = name in graph.inputs or name in graph.weights
            if is_own and wire in self.floats and name in graph.weights and wire.is_constant:
                self.constants[wire] = graph.weights[name]
            if is_own and wire.producer is None:
                self.sources[wire] += wire.passed
            self._mark_container(wire, graph, name)
        for node in graph.nodes:
            for wire in dict.fromkeys(flow.operands[node]):
                self.readers[wire].append(node)
            if passes_values(node):
                self._add_control(node)
            else:
                self._add_node(node)
                for body in node.bodies.values():  # Such as FlexAttention's.
                    self._add_graph(body)
                    self.fixed |= {n: LACKS_THE_TYPE for n in body.walk() if self.values_of(n)}
            for name, wire in zip(node.outputs, flow.results[node], strict=True):
                self._mark_container(wire, graph, name)

    def _add_control(self, node: Node) -> None:
        flow = self.flow
        results = dict(zip(node.outputs, flow.results[node], strict=True))
        if not node.function and not self._is_allowed(_formals(node, "outputs")[:1]):
            self.fixed[node] = LACKS_THE_TYPE
        for body in node.bodies.values():
            self._add_graph(body)
            wires, given = flow.wires[body], flow.given[body]
            states = {last: given[first] for first, last in carried(node, body).items()}
            for last, state in states.items():
                self.sources[state].append(wires[last])
            for outer, inner in passed_out(node, body).items():
                self.sources[results[outer]] += [wires[inner], *filter(None, [states.get(inner)])]
        if node.op_type == "SequenceMap":
            self.containers |= self.floats.intersection(results.values())

    def _add_node(self, node: Node) -> None:
        operands, results = self.flow.operands[node], self.flow.results[node]
        ins, outs = _formals(node, "inputs"), _formals(node, "outputs")
        for wire, formal in zip(results, outs, strict=False):
            if "tensor(float)" not in formal.types:
                if not any("tensor(float)" in kind for kind in formal.types):
                    self.floats.discard(wire)  # Only the schema tells, for some operators.
                elif wire in self.floats:
                    self.containers.add(wire)
        if node.operator == "Identity" and operands[0] in self.containers:
            self.containers.add(results[0])
        if node.operator == "Constant" and results[0] in self.floats:
            self.constants[results[0]] = constant(np, **node.attributes)
            return
        reads_floats = self.values_of(node) and not has_trait(node, "reads_shape")
        if reads_floats and (reason := self._why_fixed(node, ins, outs)):
            self.fixed[node] = reason

    def _why_fixed(self, node: Node, ins: Sequence[Formal], outs: Sequence[Formal]) -> str:
        """Say why a node cannot run in half precision. If it can, note how."""
        casts, operands = self._plan.nodes[node], self.flow.operands[node]
        if casts.dtype is None or "uant" in node.op_type:
            return DECIDES_SHAPES
        if draws(node):
            return DRAWS
        if node.bodies or not outs or (node.inputs and not ins):
            return LACKS_THE_TYPE
        floats = [place for place, wire in enumerate(operands) if wire in self.floats]
        wide = {
            ins[p].variable for p in floats if not (casts.reads[p] and self._is_allowed([ins[p]]))
        }
        bound = {ins[place].variable for place in floats} - wide
        names_its_type = has_trait(node, "constant") or any(
            n in node.attributes for n in RESULT_TYPES
        )
        follows = node.op_type in _FOLLOWING or names_its_type
        results = [
            (w, f) for w, f in zip(self.flow.results[node], outs, strict=True) if w in self.floats
        ]
        halved = {
            w
            for w, formal in results
            if formal.variable in bound or (follows and self._is_allowed([formal]))
        }
        if (follows and len(halved) < len(results)) or not (bound or (halved and not floats)):
            return (
                DECIDES_SHAPES
                if any(casts.reads[place] is None for place in floats)
                else LACKS_THE_TYPE
            )
        self.halved[node] = frozenset(halved)
        self.wide_operands |= {(node, place) for place in floats if ins[place].variable in wide}
        return ""

    def _is_allowed(self, formals: Iterable[Formal]) -> bool:
        """Whether each may be half, wherever it may be float32."""
        half = f"({self.dtype.name})"
        kinds = ((kind, formal) for formal in formals for kind in formal.types)
        return all(
            kind.replace("(float)", half) in formal.types
            for kind, formal in kinds
            if kind == "tensor(float)"
            or ("(float)" in kind and "tensor(float)" not in formal.types)
        )

    def _mark_container(self, wire: Wire, graph: Graph, name: str) -> None:
        is_declared = isinstance(graph.types.get(name), SequenceType | OptionalType)
        is_passed = wire.passed and wire.passed[0] in self.containers
        is_an_item = name in graph.inputs and graph in self._mapped
        if wire in self.floats and (is_declared or (is_passed and not is_an_item)):
            self.containers.add(wire)


def reached(starts: Iterable[_Item], step: Callable[[_Item], Iterable[_Item]]) -> set[_Item]:
    """Return the starts, and all that any number of steps lead to."""
    found = set(waiting := [*starts])
    while waiting:
        new = {*step(waiting.pop())} - found
        found |= new
        waiting += new
    return found


_FOLLOWING = frozenset(
    {"ConcatFromSequence", "EyeLike", "Optional", "OptionalGetElement", "SequenceAt"}
    | {"SequenceConstruct", "SequenceEmpty", "SplitToSequence"}
)
"""Operators whose result has the type of an operand's elements, or of an attribute's default."""


def _formals(node: Node, side: str) -> list[Formal]:
    """Return one for each of a node's inputs or outputs, or none if its operator is unknown."""
    try:
        schema: Any = onnx.defs.get_schema(node.op_type, node.opset, node.domain)
    except onnx.defs.SchemaError:
        schema = ort_schema(node)
    if schema is None or not (formals := getattr(schema, side)):
        return []
    known = [Formal(getattr(f, "type_str", "") or f.typeStr, frozenset(f.types)) for f in formals]
    return [known[min(place, len(known) - 1)] for place in range(len(getattr(node, side)))]
