"""Fold a graph into nested groups, so that only a few dozen boxes are ever laid out."""

from __future__ import annotations

import itertools
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from onnxscope.model.program import Graph, Node
from onnxscope.values import HostArray
from onnxscope.view.graph import cycles, roles
from onnxscope.view.graph.regions import cuts
from onnxscope.view.graph.scopes import paths_of

_SMALLEST_GROUP = 3  # Opening a group of two costs a click and saves nothing.
_MOST_MEMBERS = 48
_CROWDED = 28  # Above this, the loose nodes between a scope's large groups become regions.
_LOPSIDED = 0.95  # And likewise if those groups hold this share of its nodes.
_LARGE_GROUP, _SHORTEST_RUN = 16, 5
_OPENING_BUDGET, _TELLS_NOTHING = 16, 4


@dataclass(eq=False)
class Group:
    label: str
    members: list[Group | Node]
    id: int = 0
    is_region: bool = False
    nodes: list[Node] = field(init=False)

    def __post_init__(self) -> None:
        self.nodes = [node for member in self.members for node in nodes_of(member)]

    @cached_property
    def operators(self) -> Counter[str]:
        return Counter(map(attrgetter("op_type"), self.nodes))


def nodes_of(member: Group | Node) -> list[Node]:
    return member.nodes if isinstance(member, Group) else [member]


class Folding:
    """The groups of one graph: its scopes, and regions cut from any scope that is too large.

    Constant nodes are in no group, because they are drawn inside the nodes that read them.
    """

    def __init__(self, graph: Graph, outer_weights: Mapping[str, HostArray] | None = None) -> None:
        self.graph = graph
        outer = outer_weights or {}
        self.weights = {**{n: outer[n] for n in graph.captures if n in outer}, **graph.weights}
        """Its own, and those that it reads from the graphs around it."""
        self.constant = roles.constant_nodes(graph)
        literals = {node for node in self.constant if node.op_type == "Constant" and not node.reads}
        self.hosts = roles.hosts_of(graph, literals)
        """For each such constant, the first node that reads it."""
        self.captions: dict[Node, str] = {}
        """For the nodes of a scope too small to be a group, that scope."""
        self.shape_arithmetic = frozenset(roles.shape_arithmetic(graph, self.constant))
        # Converters put all that prepares weights at the top, far from the nodes that it serves.
        self._served = roles.hosts_of(graph, self.constant)
        drawn = [node for node in graph.nodes if node not in self.hosts]
        self._paths = paths_of(graph, drawn)
        self._fold_shape_arithmetic()
        self.root = self._group("", drawn, 0)
        self.groups: list[Group] = []
        self._parents: dict[Group | Node, Group] = {}
        self._index(self.root)

    @cached_property
    def hosts_without_shapes(self) -> dict[Node, Node]:
        """`hosts` for when the shape arithmetic is hidden inside the nodes that it serves."""
        return roles.hosts_of(self.graph, self.shape_arithmetic.union(self.hosts))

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
            budget = _MOST_MEMBERS if boxes < _TELLS_NOTHING else _OPENING_BUDGET
            if boxes + extra <= budget or (is_the_model and boxes <= _OPENING_BUDGET):
                boxes += extra
                opened.update(peers)
                waiting.extend(peers)
        return opened

    def _fold_shape_arithmetic(self) -> None:
        """Give each separate computation a group. A shared one would tie the graph into cycles."""
        scopes = dict(self._paths)
        for node in reversed(self.graph.nodes):
            if node not in self.shape_arithmetic:
                continue
            if self._paths[node] == (scope := scopes[node]):  # No reader has claimed it.
                self._paths[node] += (f"shape arithmetic\0{node.id}",)  # A label ends at \0.
            for source in map(self.graph.producers.get, node.reads):
                if source in self.shape_arithmetic and source and scopes[source] == scope:
                    self._paths[source] = self._paths[node]

    def _group(self, label: str, nodes: Sequence[Node], depth: int) -> Group:
        members: list[Group | Node] = []
        scopes: dict[str, list[Node]] = {}
        for node in nodes:
            if depth < len(path := self._paths[node]):
                scopes.setdefault(path[depth], []).append(node)
            else:
                members.append(node)
        if len(scopes) == 1 and not members:
            return self._group(f"{label}/{next(iter(scopes))}".removeprefix("/"), nodes, depth + 1)

        everything = [*scopes.values(), *map(nodes_of, members)] if scopes else []
        parted = cycles.untangled(self.graph, everything, self._place)
        for scope, parts in zip(scopes, parted, strict=False):
            for inside in parts:
                if len(inside) >= _SMALLEST_GROUP:
                    members.append(self._group(scope, inside, depth + 1))
                else:
                    members += inside
                    self.captions |= {node: "/".join(node.scope[depth:]) for node in inside}
        members.sort(key=self._place)
        if scopes:
            members = [members[index] for index in cycles.in_order([*map(nodes_of, members)])]
        in_large = sum(len(nodes_of(member)) for member in members if _is_large(member))
        if in_large and (len(members) > _CROWDED or in_large >= _LOPSIDED * len(nodes)):
            members = list(self._around_large_groups(members))
        while len(members) > _MOST_MEMBERS:
            members = list(self._regions(members))
        return Group(label.partition("\0")[0], members)

    def _place(self, member: Group | Node) -> tuple[int, int]:
        """A group stands at its last node."""
        node = member.nodes[-1] if isinstance(member, Group) else member
        return self.graph.order[self._served.get(node, node)], self.graph.order[node]

    def _around_large_groups(self, members: list[Group | Node]) -> Iterator[Group | Node]:
        for is_large, alike in itertools.groupby(members, _is_large):
            run = list(alike)
            if is_large or len(run) < _SHORTEST_RUN:
                yield from run
            else:
                yield self._region(run)

    def _regions(self, members: list[Group | Node]) -> Iterator[Group]:
        for start, end in itertools.pairwise(cuts([*map(nodes_of, members)])):
            yield self._region(members[start:end])

    def _region(self, members: list[Group | Node]) -> Group:
        while len(members) > _MOST_MEMBERS:
            members = list(self._regions(members))
        region = Group("", members, is_region=True)
        first, last = (self._place(region.nodes[end])[0] + 1 for end in (0, -1))
        region.label = f"nodes {min(first, last):,}–{max(first, last):,}"
        return region

    def _index(self, group: Group) -> None:
        group.id = len(self.groups)
        self.groups.append(group)
        for member in group.members:
            self._parents[member] = group
            if isinstance(member, Group):
                self._index(member)


def _is_large(member: Group | Node) -> bool:
    return isinstance(member, Group) and len(member.nodes) >= _LARGE_GROUP
