"""Shrink a set for as long as it still shows a fault, in few tries."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from onnxscope.model.program import Graph, Node

_Item = TypeVar("_Item")
_PRUNED = 16  # Nodes. Up to so many, each is worth a try of its own.


def fewest_nodes(
    nodes: Sequence[Node], show: Callable[[Sequence[Node]], bool]
) -> list[Node] | None:
    """Return a few of the nodes that `show` a fault, or None if not even all of them do.

    Bisection finds the last one that it takes, and the set then grows around that.
    """
    end = bisect_left(range(len(nodes)), True, key=lambda last: show(nodes[: last + 1]))
    if end == len(nodes):
        return None
    last, near = nodes[end], _by_distance(nodes[end], nodes[:end])
    too_few, enough = -1, 0
    while enough < len(near) and not show([last, *near[:enough]]):
        too_few, enough = enough, min(2 * enough + 1, len(near))
    size = bisect_left(range(enough), True, too_few + 1, key=lambda n: show([last, *near[:n]]))
    kept = [last, *near[:size]]
    for node in reversed(kept[1:-1] if size <= _PRUNED else ()):
        others = [each for each in kept if each is not node]
        if not _lies_between(node, others) and show(others):
            kept = others
    return kept


def fewest(items: Sequence[_Item], suffice: Callable[[Sequence[_Item]], bool]) -> list[_Item]:
    """Return items that `suffice` and none of which can be spared. Earlier ones are preferred."""
    needed: list[_Item] = []
    if not (items and suffice(items)):
        return needed
    while size := bisect_left(
        range(len(items)), True, key=lambda n: suffice([*needed, *items[:n]])
    ):
        needed.append(items[size - 1])
        items = items[: size - 1]
    return needed


def repeats_of(graph: Graph, nodes: Sequence[Node]) -> list[list[Node]]:
    """Return the other places where the same operators are wired alike, as in other layers."""
    taken, found = set(nodes), []
    for end in graph.nodes:
        twins = _twins(graph, nodes, end) if end.operator == nodes[-1].operator else None
        if twins and taken.isdisjoint(twins):
            taken.update(twins)
            found.append(twins)
    return found


def _twins(graph: Graph, nodes: Sequence[Node], end: Node) -> list[Node] | None:
    """Return the counterpart of each node, if `end` is that of the last."""
    twins, members = {nodes[-1]: end}, set(nodes)
    for node in reversed(nodes):
        if node not in twins or len(node.reads) != len(twins[node].reads):
            return None
        for name, other in zip(node.reads, twins[node].reads, strict=True):
            if (producer := graph.producers.get(name)) and producer in members:
                twin = graph.producers.get(other)
                if not twin or twin.operator != producer.operator:
                    return None
                twins[producer] = twin
    return [twins[node] for node in nodes]


def _by_distance(start: Node, nodes: Sequence[Node]) -> list[Node]:
    """Sort nodes by the number of wires between them and `start`, and then the latest first."""
    makers = {name: node for node in nodes for name in node.outputs}
    neighbours = defaultdict[Node, list[Node]](list)
    for node in (*nodes, start):
        for maker in filter(None, map(makers.get, node.reads)):
            neighbours[node].append(maker)
            neighbours[maker].append(node)
    distances, reached = {start: 0}, [start]
    for node in reached:
        for each in neighbours[node]:
            if each not in distances:
                distances[each] = distances[node] + 1
                reached.append(each)
    return sorted(nodes, key=lambda node: -distances.get(node, len(nodes) + 1))[::-1]


def _lies_between(node: Node, others: Iterable[Node]) -> bool:
    """Whether it both reads from and feeds the others, which would fall apart without it."""
    reads, made = set[str](), set[str]()
    for other in others:
        reads.update(other.reads)
        made.update(other.outputs)
    return not (made.isdisjoint(node.reads) or reads.isdisjoint(node.outputs))
