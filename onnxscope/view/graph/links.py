"""Where a value comes from and where it goes, also across the edge of a body."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxscope.model.program import Graph, Node
from onnxscope.view.graph.pane import GraphPane


class Link(NamedTuple):
    """A node and one of its values or, without a node, an input or output of the main graph."""

    node: Node | None
    value: str
    iterations: int = 0
    """How many iterations later the node runs. A carried value crosses from one to the next."""


class Links:
    def __init__(self, pane: GraphPane) -> None:
        self._pane = pane

    def producers(self, graph: Graph, name: str) -> Iterator[Link]:
        graph = self._home(graph, name)
        if node := graph.producers.get(name):
            yield Link(node, name)
            for body in node.bodies.values():
                made = (inner for outer, inner in _results(node, body) if outer == name)
                yield from (Link(body.producers[n], n) for n in made if n in body.producers)
        elif name in graph.required_inputs:
            if (owner := self._pane.owner_of(graph)) is None:
                yield Link(None, name)
                return
            carried = (made for made, read in _carried(owner, graph) if read == name)
            yield from (Link(graph.producers[n], n, -1) for n in carried if n in graph.producers)
            yield from (Link(owner, n) for n, inner in _operands(owner, graph) if inner == name)

    def readers(self, graph: Graph, name: str) -> Iterator[Link]:
        graph = self._home(graph, name)
        yield from self._readers_within(graph, name)
        if name not in graph.outputs:
            return
        if (owner := self._pane.owner_of(graph)) is None:
            yield Link(None, name)
            return
        for read in (read for made, read in _carried(owner, graph) if made == name):
            yield from (Link(node, read, 1) for node in graph.readers.get(read, ()))
        yield from (Link(owner, n) for n, inner in _results(owner, graph) if inner == name)

    def _readers_within(self, graph: Graph, name: str) -> Iterator[Link]:
        for node in graph.readers.get(name, ()):
            yield Link(node, name)
            for body in node.bodies.values():
                passed = [inner for outer, inner in _operands(node, body) if outer == name]
                for inner in (*passed, name) if name in body.captures else passed:
                    yield from self._readers_within(body, inner)

    def _home(self, graph: Graph, name: str) -> Graph:
        """Return the graph that defines a name which `graph` sees."""
        while name not in graph.value_names and (owner := self._pane.owner_of(graph)):
            graph = self._pane.graph_of(owner)
        return graph


def _operands(node: Node, body: Graph) -> list[tuple[str, str]]:
    """Pair a node's inputs with its body's."""
    return _paired(node, node.inputs, body.inputs)


def _results(node: Node, body: Graph) -> list[tuple[str, str]]:
    """Pair a node's outputs with its body's."""
    return _paired(node, node.outputs, body.outputs[_is_plain_loop(node) :])


def _carried(node: Node, body: Graph) -> list[tuple[str, str]]:
    """Pair a body's outputs with the inputs that they become in the next iteration."""
    if _is_plain_loop(node):
        return [*zip(body.outputs, body.inputs[1:], strict=False)]
    if scanned := node.is_loop and node.attributes.get("num_scan_inputs"):
        return [*zip(body.outputs, body.inputs[:-scanned], strict=False)]
    return []


def _paired(node: Node, outer: Sequence[str], inner: Sequence[str]) -> list[tuple[str, str]]:
    if node.op_type == "Gradient":  # Its body is what it differentiates.
        return []
    if node.is_loop:  # The first Scan has the sequences' lengths before its other inputs.
        outer = outer[max(len(outer) - len(inner), 0) :]
    return [pair for pair in zip(outer, inner, strict=False) if all(pair)]


def _is_plain_loop(node: Node) -> bool:
    """A Loop's body takes the iteration's number first, and gives the condition first."""
    return node.is_loop and node.op_type == "Loop"
