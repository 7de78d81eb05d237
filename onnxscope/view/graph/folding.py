"""Fold a graph into nested groups, so that only a few dozen boxes are ever laid out."""

from __future__ import annotations

import itertools
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from onnxscope.model.program import Graph, Node

_SMALLEST_GROUP = 3  # Opening a group of two costs a click and saves nothing.
_MOST_MEMBERS = 48
_REGION_SIZE = 16
_OPENING_BUDGET = 16
_DEEPEST_SCOPE = 24
_CONSUMES_SHAPES = frozenset({"ConstantOfShape", "Expand", "Range", "Tile"})

_Path: TypeAlias = tuple[str, ...]


@dataclass(eq=False)
class Group:
    label: str
    members: list[Group | Node]
    id: int = 0
    nodes: list[Node] = field(init=False)

    def __post_init__(self) -> None:
        self.nodes = [node for member in self.members for node in nodes_of(member)]

    def summary(self) -> str:
        """Name the commonest operators."""
        kinds = Counter(node.op_type for node in self.nodes).most_common(3)
        return ", ".join(op_type for op_type, _ in kinds)


def nodes_of(member: Group | Node) -> list[Node]:
    return member.nodes if isinstance(member, Group) else [member]


class Folding:
    """The groups of one graph: its scopes, and regions cut from any scope that is too large.

    Constant nodes are in no group, because they are drawn inside the nodes that read them.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.hosts = _hosts_of_constants(graph)
        """For each such constant, the first node that reads it."""
        self.captions: dict[Node, str] = {}
        """For the nodes of a scope too small to be a group, that scope."""
        self._order = {node: index for index, node in enumerate(graph.nodes)}
        drawn = [node for node in graph.nodes if node not in self.hosts]
        self.shape_arithmetic = frozenset(_shape_arithmetic(graph))
        self._paths = _paths(graph, drawn)
        self._fold_shape_arithmetic()
        self.root = self._group("", drawn, 0)
        self.groups: list[Group] = []
        self._parents: dict[Group | Node, Group] = {}
        self._index(self.root)

    def ancestors(self, item: Group | Node) -> list[Group]:
        """Return the groups around a node or group, innermost first and without the root."""
        found = []
        parent = self._parents[self.hosts.get(item, item) if isinstance(item, Node) else item]
        while parent is not self.root:
            found.append(parent)
            parent = self._parents[parent]
        return found

    def opening_view(self) -> set[Group]:
        """Open groups, outermost first, as long as the picture stays small."""
        opened, boxes = set(), len(self.root.members)
        waiting = deque([self.root])
        while waiting:
            inner = [m for m in waiting.popleft().members if isinstance(m, Group)]
            # Siblings of similar size are usually alike, so they open together or not at all.
            largest = max((len(group.nodes) for group in inner), default=0)
            peers = [group for group in inner if len(group.nodes) * 4 >= largest]
            extra = sum(len(group.members) - 1 for group in peers)
            is_the_model = len(peers) == 1 and largest * 3 > len(self.root.nodes) * 2
            if boxes + extra <= _OPENING_BUDGET or (is_the_model and boxes <= _OPENING_BUDGET):
                boxes += extra
                opened.update(peers)
                waiting.extend(peers)
        return opened

    def _fold_shape_arithmetic(self) -> None:
        """Give each separate computation a group. A shared one would tie the graph into cycles."""
        scopes = dict(self._paths)
        for node in reversed(self.graph.nodes):
            if node not in self.shape_arithmetic or not (scope := scopes[node]):
                continue
            if self._paths[node] == scope:  # No reader has claimed it, so it ends a computation.
                self._paths[node] += (f"shape arithmetic\0{node.id}",)  # A label ends at \0.
            for source in map(self.graph.producers.get, node.reads):
                if source in self.shape_arithmetic and source and scopes[source] == scope:
                    self._paths[source] = self._paths[node]

    def _group(self, label: str, nodes: Sequence[Node], depth: int) -> Group:
        scopes: dict[str | Node, list[Node]] = {}
        for node in nodes:
            path = self._paths[node]
            scopes.setdefault(path[depth] if depth < len(path) else node, []).append(node)
        only = next(iter(scopes), None)
        if len(scopes) == 1 and isinstance(only, str):
            return self._group(f"{label}/{only}".removeprefix("/"), nodes, depth + 1)

        members: list[Group | Node] = []
        for scope, inside in scopes.items():
            if isinstance(scope, str) and len(inside) >= _SMALLEST_GROUP:
                members.append(self._group(scope, inside, depth + 1))
            else:
                members += inside
                self.captions |= {node: "/".join(node.scope[depth:]) for node in inside}
        members.sort(key=lambda member: self._order[nodes_of(member)[0]])
        while len(members) > _MOST_MEMBERS:
            members = list(self._regions(members))
        return Group(label.partition("\0")[0], members)

    def _regions(self, members: list[Group | Node]) -> Iterator[Group]:
        number = -(-len(members) // _REGION_SIZE)
        bounds = (len(members) * i // number for i in range(number + 1))
        for start, end in itertools.pairwise(bounds):
            region = Group("", members[start:end])
            places = [self._order[node] + 1 for node in region.nodes]
            region.label = f"nodes {min(places):,}–{max(places):,}"
            yield region

    def _index(self, group: Group) -> None:
        group.id = len(self.groups)
        self.groups.append(group)
        for member in group.members:
            self._parents[member] = group
            if isinstance(member, Group):
                self._index(member)


def _hosts_of_constants(graph: Graph) -> dict[Node, Node]:
    hosts: dict[Node, Node] = {}
    for node in graph.nodes:
        for name in node.reads:
            source = graph.producers.get(name)
            is_constant = source and source.op_type == "Constant" and not source.reads
            if source and is_constant and name not in graph.outputs:
                hosts.setdefault(source, node)
    return hosts


def _paths(graph: Graph, drawn: Sequence[Node]) -> dict[Node, _Path]:
    """Return each node's scope, filled in where an optimiser dropped it."""
    paths = {node: node.scope[:_DEEPEST_SCOPE] for node in drawn}
    readers: dict[str, list[Node]] = {}
    for node in drawn:
        for name in node.reads:
            readers.setdefault(name, []).append(node)
    # Left at the top, a node from the middle of a block would tie that block into a cycle.
    for node in reversed(drawn):
        if not node.scope and not node.name.startswith("/"):
            before = [graph.producers[name] for name in node.reads if name in graph.producers]
            after = [reader for name in node.outputs for reader in readers.get(name, ())]
            known = [paths[other] for other in (*before, *after) if paths.get(other)]
            if any(paths[reader] for reader in after):
                levels = itertools.takewhile(
                    lambda names: len(set(names)) == 1, zip(*known, strict=False)
                )
                paths[node] = tuple(names[0] for names in levels)
    return paths


def _shape_arithmetic(graph: Graph) -> Iterator[Node]:
    """Yield the nodes that compute with nothing but shapes and constants."""
    constants, shapes = set(graph.weights), set[str]()
    for node in graph.nodes:
        varying = [name for name in node.reads if name not in constants]
        if not varying:
            constants.update(node.outputs)
        elif node.op_type in ("Shape", "Size") or (
            shapes.issuperset(varying)
            and node.op_type not in _CONSUMES_SHAPES
            and not any(graph.weights[n].size > 8 for n in node.reads if n in graph.weights)
        ):
            shapes.update(node.outputs)
            yield node
