"""Find the nodes and values that the user's patterns stand for."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from onnxscope.errors import InputError, checked_items
from onnxscope.model.program import Graph, Node
from onnxscope.text import suggestion


def kept_nodes(graph: Graph, patterns: Iterable[str]) -> frozenset[int]:
    """Return the ids of the nodes that `keep_float32` names, and of those in their bodies."""
    kept = set()
    for pattern in checked_items(patterns, str, "keep_float32", "names, globs or operators"):
        if not (found := _matching(graph, pattern)):
            hint = suggestion(pattern, sorted({name for n in graph.walk() for name in _names(n)}))
            raise InputError(
                f"keep_float32 has {pattern!r}, which matches no node, scope or operator.{hint}"
            )
        kept |= {node.id for node in found}
    return frozenset(kept)


def kept_values(graph: Graph, patterns: Iterable[str]) -> frozenset[str]:
    """Return the names that `keep` chooses, with those of the inputs, weights and outputs."""
    graphs = [graph, *(body for node in graph.walk() for body in node.bodies.values())]
    names = {name for each in graphs for name in each.value_names}
    kept = {*graph.inputs, *graph.outputs, *(name for each in graphs for name in each.weights)}
    for pattern in checked_items(patterns, str, "keep", "names, globs or scopes"):
        found = {pattern} & names or {
            *(name for name in names if fnmatchcase(name, pattern)),
            *(name for node in _matching(graph, pattern) for name in node.outputs),
        }
        if not found:
            hint = suggestion(pattern, sorted(names))
            raise InputError(f"keep has {pattern!r}, which matches no value, node or scope.{hint}")
        kept |= found
    return frozenset(kept)


def nodes_inside(node: Node) -> list[Node]:
    return [inner for body in node.bodies.values() for inner in body.walk()]


def _matching(graph: Graph, pattern: str) -> list[Node]:
    """Exact names come first, because names may hold brackets and stars."""
    nodes = list(graph.walk())
    found = (
        [n for n in nodes if pattern in _names(n)]
        or [n for n in nodes if pattern in n.scope]
        or [n for n in nodes if any(fnmatchcase(name, pattern) for name in _names(n))]
    )
    return [inner for node in found for inner in (node, *nodes_inside(node))]


def _names(node: Node) -> set[str]:
    names = {node.name or node.label, node.op_type, node.operator}
    for depth in range(1, len(node.scope) + 1):
        path = "/".join(node.scope[:depth])
        names |= {path, f"/{path}", f"{path}/", f"/{path}/", ".".join(node.scope[:depth])}
    return names
