"""A file's model. It is stored as lowered, so that no later loader can number its nodes anew."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from onnxscope.model.calls import MAX_CALLED_NODES, check_depth
from onnxscope.model.program import Graph, Node, Program
from onnxscope.trace.file.fields import items, malformed, read_type, row, type_json, typed, wording
from onnxscope.trace.file.values import ValueWriter
from onnxscope.values import Value, is_tensor


class ProgramWriter:
    def __init__(self, program: Program, values: ValueWriter) -> None:
        self._values = values
        self._graphs: list[Any] = []
        self.numbers: dict[Graph, int] = {}
        self._number(program.graph)
        self.json = {"name": program.name, "opsets": dict(program.opsets), "graphs": self._graphs}

    def _number(self, graph: Graph) -> int:
        if graph not in self.numbers:
            self._graphs.append(self._graph(graph))
            self.numbers[graph] = len(self._graphs) - 1
        return self.numbers[graph]

    def _graph(self, graph: Graph) -> Any:
        return {
            "name": graph.name,
            "inputs": graph.inputs,
            "outputs": graph.outputs,
            "captures": graph.captures,
            "weights": {name: self._values.number(w) for name, w in graph.weights.items()},
            "types": {name: type_json(declared) for name, declared in graph.types.items()},
            "nodes": [*map(self._node, graph.nodes)],
        }

    def _node(self, node: Node) -> Any:
        return {
            "id": node.id,
            "name": node.name,
            "op_type": node.op_type,
            "domain": node.domain,
            "opset": node.opset,
            "inputs": node.inputs,
            "outputs": node.outputs,
            "attributes": {name: self._attribute(value) for name, value in node.attributes.items()},
            "function": node.function and self._number(node.function),
            "scope": node.scope,
            "source": node.source,
        }

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, Graph):
            return {"graph": self._number(value)}
        return self._values.number(value)


class ProgramReader:
    def __init__(self, found: Any, values: Sequence[Value], path: Path | None) -> None:
        """`path` is the model's file, if the weights are there."""
        self._values = values
        self.graphs: list[Graph] = []
        self.nodes: dict[int, Node] = {}
        self._extents: dict[Graph, tuple[int, int]] = {}
        for graph in items(typed(found, dict).get("graphs"), dict):
            self.graphs.append(self._measured(self._graph(graph)))
        main = row(self.graphs, len(self.graphs) - 1)
        if main.captures:
            raise malformed("main graph", main.name)
        opsets = {name: typed(n, int) for name, n in typed(found.get("opsets"), dict).items()}
        self.program = Program(wording(found.get("name")), main, opsets, path)

    def _graph(self, found: dict[str, Any]) -> Graph:
        weights = {n: row(self._values, w) for n, w in typed(found.get("weights"), dict).items()}
        types = {name: read_type(kind) for name, kind in typed(found.get("types"), dict).items()}
        graph = Graph(
            name=typed(found.get("name"), str),
            nodes=tuple(map(self._node, items(found.get("nodes"), dict))),
            inputs=items(found.get("inputs"), str),
            outputs=items(found.get("outputs"), str),
            weights=MappingProxyType(weights),
            types=MappingProxyType({name: kind for name, kind in types.items() if kind}),
            captures=items(found.get("captures"), str),
        )
        known, is_sound = {*graph.inputs, *weights, *graph.captures}, True
        for node in graph.nodes:
            is_sound &= known.issuperset(node.reads)
            known.update(node.outputs)
        if not (is_sound and known >= {*graph.outputs} and all(map(is_tensor, weights.values()))):
            raise malformed("graph", graph.name)
        return graph

    def _node(self, found: dict[str, Any]) -> Node:
        given = typed(found.get("attributes"), dict)
        attributes = {name: self._attribute(value) for name, value in given.items()}
        inputs, function = items(found.get("inputs"), str), found.get("function")
        captures = [n for a in attributes.values() if isinstance(a, Graph) for n in a.captures]
        node = Node(
            id=typed(found.get("id"), int),
            name=typed(found.get("name"), str),
            op_type=typed(found.get("op_type"), str),
            domain=typed(found.get("domain"), str),
            inputs=inputs,
            outputs=items(found.get("outputs"), str),
            attributes=MappingProxyType(attributes),
            scope=items(found.get("scope"), str),
            opset=typed(found.get("opset"), int),
            source=typed(found.get("source"), str),
            function=None if function is None else row(self.graphs, function),
            reads=tuple(dict.fromkeys(filter(None, (*inputs, *captures)))),
        )
        if not 0 <= node.id < 2**31 or self.nodes.setdefault(node.id, node) is not node:
            raise malformed("id of a node", node.id)
        return node

    def _attribute(self, found: Any) -> Any:
        if isinstance(found, dict):
            return row(self.graphs, found.get("graph"))
        return row(self._values, found)

    def _measured(self, graph: Graph) -> Graph:
        """Graphs can share a body, so a small file could describe a model without end."""
        inner = [self._extents[body] for node in graph.nodes for body in node.bodies.values()]
        depth = max((depth + 1 for depth, _ in inner), default=0)
        size = len(graph.nodes) + sum(size for _, size in inner)
        check_depth(depth, graph.name)
        if size > len(self.nodes) + MAX_CALLED_NODES:
            raise malformed("graph", graph.name)
        self._extents[graph] = depth, size
        return graph
