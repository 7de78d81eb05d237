"""The graph pane's state: which graph is shown, and which of its groups are open."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import chain, takewhile

from onnxscope.model.program import Graph, Node, Program
from onnxscope.values import HostArray
from onnxscope.view.graph.diagram import Diagram
from onnxscope.view.graph.folding import Folding, Group
from onnxscope.view.graph.layout import Layout, lay_out
from onnxscope.view.targets import item_at

_LAYOUTS_KEPT = 64


class GraphPane:
    """Groups that the user opened stay open.

    Those opened to reveal a node close only when others open, since each change costs a layout.
    """

    def __init__(self, program: Program) -> None:
        self.graph = program.graph
        self.nodes: dict[int, Node] = {}
        self._graph_of: dict[Node, Graph] = {}
        self._owners: dict[Graph, tuple[Node, str]] = {}
        self._index(program.graph)
        self._foldings: dict[Graph, Folding] = {}
        self._kept_open: dict[Graph, set[Group]] = {}
        self._passing: dict[Graph, set[Group]] = {}
        self.revealing: list[Group] = []
        """The groups around the revealed node, outermost first."""
        self.shapes_hidden = False
        self.spotlight = ""
        """The key of the box that the browser should bring into view."""
        self.spotlights = 0
        self.highlighted: frozenset[Node] = frozenset()
        self._layout = lru_cache(_LAYOUTS_KEPT)(_layout_of)

    @property
    def folding(self) -> Folding:
        if self.graph not in self._foldings:
            self._foldings[self.graph] = folding = Folding(self.graph, self.weights())
            self._kept_open[self.graph], self._passing[self.graph] = folding.opening_view(), set()
        return self._foldings[self.graph]

    def layout(self) -> Layout:
        folding = self.folding
        hidden = self.shapes_hidden and bool(folding.shape_arithmetic)
        return self._layout(folding, self._opened(), hidden)

    def show(self, graph: Graph) -> None:
        self.graph, self.revealing, self.spotlight = graph, [], ""

    def show_end(self, graph: Graph) -> None:
        """A view that has followed a run goes on to the output. A new one stays at the top."""
        self.show(graph)
        if self.spotlights:
            self._spot("o0")

    def reveal(self, node: Node, previous: Node | None = None) -> None:
        """Make a node visible, with the one that ran before it if a group has to open anyway."""
        self.graph = self._graph_of[node]
        self.point_at(node := self._host(node))
        if not self._opened().issuperset(self.revealing):
            self._passing[self.graph] = set(self.revealing)
            if previous and self._graph_of[previous] is self.graph:
                self._passing[self.graph].update(self.folding.ancestors(self._host(previous)))
        self._spot(f"n{node.id}")

    def point_at(self, node: Node) -> None:
        """Follow a click on a node that is visible already. Nothing opens or closes."""
        self.revealing = self.folding.ancestors(node)[::-1]

    def point_at_value(self, name: str | None, kind: str = "") -> None:
        """Bring an input's or output's box into view, by preference one of this kind, or a stub."""
        boxes = self.layout().diagram.boxes
        own = sorted((box for box in boxes if box.value == name), key=lambda box: box.kind != kind)
        stubs = (box for box in boxes if any(row.value == name for row in box.rows))
        self._spot(next((box.key for box in chain(own, stubs) if name), ""))

    def point_at_box_of(self, node: Node) -> None:
        """Bring a node into view, or the closed group that holds it. Nothing opens."""
        node, opened = self._host(node), self._opened()
        self.revealing = list(takewhile(opened.__contains__, self.folding.ancestors(node)[::-1]))
        self._spot(self.layout().diagram.box_of[node].key)

    def highlight(self, nodes: Collection[Node]) -> None:
        """Light up these nodes and the wires between them, and dim the rest. Empty clears it."""
        self.highlighted = frozenset(nodes)

    def toggle(self, group_id: int) -> None:
        group = item_at(self.folding.groups, group_id, "group", "the graph")
        if group in self._opened():
            self._kept_open[self.graph].discard(group)
            self._passing[self.graph].discard(group)
            self.revealing = list(takewhile(lambda outer: outer is not group, self.revealing))
        else:
            self._kept_open[self.graph] |= {group, *self.folding.ancestors(group)}
        self._spot(f"g{group.id}")

    def fold(self) -> None:
        """Go back to the graph's first view."""
        self._kept_open[self.graph], self._passing[self.graph] = self.folding.opening_view(), set()
        self.show(self.graph)

    def weights(self) -> Mapping[str, HostArray]:
        """The weights of the shown graph, and of the graphs around it that it can see."""
        graph, visible = self.graph, [self.graph.weights]
        while (owner := self.owner_of(graph)) and not owner.function:
            graph = self._graph_of[owner]
            visible.append(graph.weights)
        return {name: weight for weights in visible[::-1] for name, weight in weights.items()}

    def graph_of(self, node: Node) -> Graph:
        return self._graph_of[node]

    def owner_of(self, graph: Graph) -> Node | None:
        """Return the node that runs a body or calls a function."""
        return self._owners[graph][0] if graph in self._owners else None

    def stand_in(self, node: Node) -> Node | None:
        """Return the node of the shown graph that is this one, or that holds it in a body."""
        found: Node | None = node
        while found and self._graph_of[found] is not self.graph:
            found = self.owner_of(self._graph_of[found])
        return found

    def path(self) -> list[tuple[Node, str]]:
        """Return each node around the shown graph, outermost first, with its body's name."""
        path, graph = [], self.graph
        while owner := self._owners.get(graph):
            path.append(owner)
            graph = self._graph_of[owner[0]]
        return path[::-1]

    def _opened(self) -> frozenset[Group]:
        return frozenset(self._kept_open[self.graph] | self._passing[self.graph])

    def _host(self, node: Node) -> Node:
        folding = self.folding
        return (folding.hosts_without_shapes if self.shapes_hidden else folding.hosts).get(
            node, node
        )

    def _spot(self, key: str) -> None:
        self.spotlight, self.spotlights = key, self.spotlights + 1

    def _index(self, graph: Graph) -> None:
        for node in graph.nodes:
            self.nodes[node.id], self._graph_of[node] = node, graph
            if node.attributes or node.function:
                for name, body in node.bodies.items():
                    self._owners[body] = (node, name)
                    self._index(body)


def _layout_of(folding: Folding, opened: frozenset[Group], hide_shapes: bool) -> Layout:
    return lay_out(Diagram(folding, opened, hide_shapes=hide_shapes))
