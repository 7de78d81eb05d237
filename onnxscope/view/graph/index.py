"""The names that the browser searches. They go there once, in pages."""

from __future__ import annotations

from typing import Any

from onnxscope.model.program import Graph, Node
from onnxscope.view.graph.pane import GraphPane
from onnxscope.view.graph.texts import shorten

_PAGE = 4000
_LONGEST_NAME = 300


class SearchIndex:
    """One entry for each node of the model, those in bodies and functions included."""

    def __init__(self, pane: GraphPane) -> None:
        self._pane = pane
        self._nodes = list(pane.nodes.values())
        self._given: dict[Graph, dict[Node, list[str]]] = {}

    def page(self, start: int) -> dict[str, Any]:
        entries = [self.entry(node) for node in self._nodes[start : start + _PAGE]]
        return {"start": start, "total": len(self._nodes), "entries": entries}

    def values_of(self, node: Node) -> list[str]:
        """Return a node's results, then the inputs and weights that it is the first to read."""
        graph = self._pane.graph_of(node)
        if graph not in self._given:
            self._given[graph] = _first_readers(graph)
        return [*filter(None, node.outputs), *self._given[graph].get(node, ())]

    def entry(self, node: Node) -> list[int | str]:
        owner = self._pane.owner_of(self._pane.graph_of(node))
        texts = (node.label, node.op_type, owner.label if owner else "", *self.values_of(node))
        return [node.id, *(shorten(text, _LONGEST_NAME) for text in texts)]


def _first_readers(graph: Graph) -> dict[Node, list[str]]:
    unread = {*graph.inputs, *graph.weights}
    readers: dict[Node, list[str]] = {}
    for node in graph.nodes:
        if not unread:
            break
        if names := [name for name in node.reads if name in unread]:
            unread.difference_update(names)
            readers[node] = names
    return readers
