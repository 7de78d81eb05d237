"""Keep boxes free of cycles. A graph has none, but a scope that is entered twice makes one.

Each function takes the members of one group, and each member as its nodes.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from onnxscope.model.program import Graph, Node

Members = Sequence[Sequence[Node]]


def untangled(
    graph: Graph, members: Members, place: Callable[[Node], Any]
) -> list[list[Sequence[Node]]]:
    """Return each member in parts. Only one that lies on a cycle has several.

    Sorted by `place`, nodes must be in an order that can run.
    """
    parts: list[list[Sequence[Node]]] = [[member] for member in members]
    for tangle in _tangles(_sources(members)):
        owner = {node: index for index in tangle for node in members[index]}
        # Parts are numbered as they begin, and none may read from a later one.
        number: dict[Node | None, int] = {}
        latest: dict[int, tuple[int, list[Node]]] = {}
        for index in tangle:
            parts[index] = []
        for turn, node in enumerate(sorted(owner, key=place)):
            needs = max((number.get(graph.producers.get(n), -1) for n in node.reads), default=-1)
            if (index := owner[node]) not in latest or latest[index][0] < needs:
                latest[index] = (turn, [])
                parts[index].append(latest[index][1])
            number[node], part = latest[index]
            part.append(node)
    return parts


def in_order(members: Members) -> Iterator[int]:
    """Yield the members' positions, each after those that it reads, and else as they come."""
    sources = _sources(members)
    readers, missing = _reversed(sources), [*map(len, sources)]
    ready = [index for index, number in enumerate(missing) if not number]
    while ready:
        yield (index := heapq.heappop(ready))
        for reader in readers[index]:
            missing[reader] -= 1
            if not missing[reader]:
                heapq.heappush(ready, reader)
    # A file that defines a name twice can leave a cycle even so.
    yield from (index for index, number in enumerate(missing) if number)


def _sources(members: Members) -> list[set[int]]:
    maker = {n: i for i, nodes in enumerate(members) for node in nodes for n in node.outputs if n}
    return [
        {maker[name] for node in nodes for name in node.reads if name in maker} - {index}
        for index, nodes in enumerate(members)
    ]


def _reversed(sources: list[set[int]]) -> list[set[int]]:
    readers: list[set[int]] = [set() for _ in sources]
    for index, own in enumerate(sources):
        for source in own:
            readers[source].add(index)
    return readers


def _tangles(sources: list[set[int]]) -> Iterator[list[int]]:
    """Yield the strongly connected sets of several members, by Kosaraju's two searches."""
    seen: set[int] = set()
    finished = [i for start in range(len(sources)) for i in _search(sources, start, seen)]
    readers, seen = _reversed(sources), set()
    for start in reversed(finished):
        if len(tangle := list(_search(readers, start, seen))) > 1:
            yield tangle


def _search(edges: list[set[int]], start: int, seen: set[int]) -> Iterator[int]:
    """Go depth first, and yield each member on leaving it."""
    path = [] if start in seen else [(start, iter(edges[start]))]
    seen.add(start)
    while path:
        onward = next((index for index in path[-1][1] if index not in seen), None)
        if onward is None:
            yield path.pop()[0]
        else:
            seen.add(onward)
            path.append((onward, iter(edges[onward])))
