"""The graph pane's state: which graph is shown, and which of its groups are open."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import takewhile

from onnxscope.model.program import Graph, Node, Program
from onnxscope.values import HostArray
from onnxscope.view.graph.diagram import Diagram
from onnxscope.view.graph.folding import Folding, Group
from onnxscope.view.graph.layout import Layout, lay_out

_LAYOUTS_KEPT = 64


class GraphPane:
    """Groups that the user opened stay open. Those opened to reveal a node close behind it."""

    def __init__(self, program: Program) -> None:
        self.graph = program.graph
        self.nodes: dict[int, Node] = {}
        self._graph_of: dict[Node, Graph] = {}
        self._owners: dict[Graph, tuple[Node, str]] = {}
        self._index(program.graph)
        self._foldings: dict[Graph, Folding] = {}
        self._kept_open: set[Group] = set()
        self.revealing: list[Group] = []
        """The groups around the revealed node, outermost first."""
        self._trailing: set[Group] = set()
        self.spotlight = ""
        """The key of the box that the browser should bring into view."""
        self.spotlights = 0
        self.highlighted: frozenset[Node] = frozenset()
        self._layout = lru_cache(_LAYOUTS_KEPT)(_layout_of)

    @property
    def folding(self) -> Folding:
        if self.graph not in self._foldings:
            self._foldings[self.graph] = folding = Folding(self.graph)
            self._kept_open |= folding.opening_view()
        return self._foldings[self.graph]

    def layout(self) -> Layout:
        return self._layout(
            self.folding, frozenset((*self._kept_open, *self.revealing, *self._trailing))
        )

    def show(self, graph: Graph) -> None:
        self.graph, self.revealing = graph, []

    def reveal(self, node: Node, previous: Node | None = None) -> None:
        """Make a node visible, with the one that ran before it."""
        self.graph = self._graph_of[node]
        self._trailing = set()
        if previous and self._graph_of[previous] is self.graph:
            self._trailing.update(self.folding.ancestors(previous))
        self.revealing = self.folding.ancestors(node)[::-1]
        self._spot(f"n{self.folding.hosts.get(node, node).id}")

    def point_at(self, node: Node) -> None:
        """Follow a click on a node that is visible already. Nothing opens or closes."""
        self._trailing.update(self.revealing)
        self.revealing = self.folding.ancestors(node)[::-1]

    def highlight(self, nodes: Collection[Node]) -> None:
        """Light up these nodes and the wires between them, and dim the rest. Empty clears."""
        self.highlighted = frozenset(nodes)

    def toggle(self, group_id: int) -> None:
        group = self.folding.groups[group_id]
        if group in self.layout().frames:
            self._kept_open.discard(group)
            self._trailing.discard(group)
            self.revealing = list(takewhile(lambda outer: outer is not group, self.revealing))
        else:
            self._kept_open |= {group, *self.folding.ancestors(group)}
        self._spot(f"g{group.id}")

    def weights(self) -> Mapping[str, HostArray]:
        """The weights of the shown graph, and of the graphs around it that it can see."""
        graph, visible = self.graph, [self.graph.weights]
        while (owner := self._owners.get(graph)) and not owner[0].function:
            graph = self._graph_of[owner[0]]
            visible.append(graph.weights)
        return {name: weight for weights in visible[::-1] for name, weight in weights.items()}

    def path(self) -> list[tuple[Node, str]]:
        """Return each node around the shown graph, outermost first, with its body's name."""
        path, graph = [], self.graph
        while owner := self._owners.get(graph):
            path.append(owner)
            graph = self._graph_of[owner[0]]
        return path[::-1]

    def _spot(self, key: str) -> None:
        self.spotlight, self.spotlights = key, self.spotlights + 1

    def _index(self, graph: Graph) -> None:
        for node in graph.nodes:
            self.nodes[node.id], self._graph_of[node] = node, graph
            for name, body in node.bodies.items():
                self._owners[body] = (node, name)
                self._index(body)


def _layout_of(folding: Folding, opened: frozenset[Group]) -> Layout:
    return lay_out(Diagram(folding, opened))
