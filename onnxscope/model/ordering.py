"""Put a graph's nodes in an order that can run."""

from __future__ import annotations

import heapq
from collections.abc import Sequence, Set

from onnxscope.errors import ModelError
from onnxscope.model.program import Node


def in_running_order(nodes: Sequence[Node], given: Set[str]) -> tuple[Node, ...]:
    """Sort nodes after their producers, staying as near to the file's order as possible.

    `given` holds the values that exist before any node runs.
    """
    waiting_for: dict[str, list[int]] = {}
    missing = []
    for index, node in enumerate(nodes):
        needs = [name for name in node.reads if name not in given]
        missing.append(len(needs))
        for name in needs:
            waiting_for.setdefault(name, []).append(index)

    ready = [index for index, number in enumerate(missing) if number == 0]
    ordered = []
    while ready:
        node = nodes[heapq.heappop(ready)]
        ordered.append(node)
        for name in node.outputs:
            for index in waiting_for.pop(name, ()):
                missing[index] -= 1
                if missing[index] == 0:
                    heapq.heappush(ready, index)
    if waiting_for:
        raise _why_stuck(nodes, waiting_for)
    return tuple(ordered)


def _why_stuck(nodes: Sequence[Node], waiting_for: dict[str, list[int]]) -> ModelError:
    producers = {name: node for node in nodes for name in node.outputs}
    for name, readers in waiting_for.items():
        if name not in producers:
            return ModelError(f"node {nodes[readers[0]]} reads {name!r}, which nothing produces.")
    # Walk upstream, so that the node named is on the cycle and not merely behind it.
    node, seen = producers[next(iter(waiting_for))], set()
    while node not in seen:
        seen.add(node)
        node = producers[next(name for name in node.reads if name in waiting_for)]
    return ModelError(f"the graph has a cycle through node {node}.")
