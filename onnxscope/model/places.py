"""Where in a model's bodies a name is defined."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from onnxscope.model.program import Graph, Node

Place: TypeAlias = tuple[tuple[Node, str], ...]
"""The nodes around a graph, outermost first, each with the role of the body that leads to it."""


def places_of(graph: Graph, name: str) -> Iterator[Place]:
    """Yield the place of each body inside a graph that has a value of this name."""
    for node in graph.nodes:
        for role, body in node.bodies.items():
            if name in body.value_names:
                yield ((node, role),)
            yield from (((node, role), *inner) for inner in places_of(body, name))


def is_in_branches(place: Place) -> bool:
    """Whether only Ifs lie around it. It then runs once at most, so a name tells its values."""
    return all(node.is_if for node, _ in place)


def why_unreachable(name: str, place: Place) -> str:
    """Say why a name is not enough for a value whose place is not in branches alone."""
    node = next(node for node, _ in place if not node.is_if)
    each = "iteration" if node.is_loop else "call"
    return f"{name!r} is inside {node}, where it has a value for each {each}."
