"""Recognise one graph in another, whatever its names and the order of its nodes."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from onnxscope.comparison.alignment.samples import is_sampled, sample
from onnxscope.comparison.alignment.side import Side
from onnxscope.model.program import Graph, Node
from onnxscope.values import HostArray


def renaming(ours: Side, theirs: Side) -> dict[str, str] | None:
    """Return their name for each of our values, or None if the nodes or the wiring differ."""
    a, b = ours.graph, theirs.graph
    if len(a.nodes) != len(b.nodes):
        return None
    if set(map(_wiring, a.nodes)) == set(map(_wiring, b.nodes)):
        return {
            name: name for name in (*a.inputs, *a.weights, *a.producers) if name in b.value_names
        }
    walk = _Walk(a, b)
    if not walk.completes():
        return None
    # With the operands of an Add exchanged, two like branches would each be taken for the other.
    settings = [(_settings(ours, x), _settings(theirs, y)) for x, y in walk.nodes.items()]
    changed = [(x, y) for x, y in settings if x != y]
    crossed = {x for x, _ in changed} & {y for _, y in changed}
    return None if crossed else walk.names


def _wiring(node: Node) -> Hashable:
    return node.domain, node.op_type, node.inputs, node.outputs


class _Walk:
    """Goes upstream through both graphs in step. Operands have an order, so it never chooses."""

    def __init__(self, ours: Graph, theirs: Graph) -> None:
        self._ours, self._theirs = ours, theirs
        self.names: dict[str, str] = {}
        self.nodes: dict[Node, Node] = {}
        self._taken: set[str] = set()

    def completes(self) -> bool:
        a, b = self._ours, self._theirs
        for mine, others in ((a.required_inputs, b.required_inputs), (a.outputs, b.outputs)):
            if not self._follow(mine, mine if set(mine) == set(others) else others):
                return False
        # Nodes that no output needs can only be told by their order.
        spare = (n for n in reversed(b.nodes) if self._taken.isdisjoint(n.outputs))
        for node in reversed(a.nodes):
            if node not in self.nodes:
                other = next(spare, None)
                if other is None or not self._follow(node.outputs, other.outputs):
                    return False
        return True

    def _follow(self, mine: tuple[str, ...], others: tuple[str, ...]) -> bool:
        pending = [(mine, others)]
        while pending:
            mine, others = pending.pop()
            if len(mine) != len(others):
                return False
            for name, other in zip(mine, others, strict=True):
                if self.names.get(name) == other or name == other == "":
                    continue
                if not self._claim(name, other):
                    return False
                x, y = self._ours.producers.get(name), self._theirs.producers.get(other)
                if x and y and x not in self.nodes:
                    self.nodes[x] = y
                    pending += [(x.outputs, y.outputs), (x.inputs, y.inputs), (x.reads, y.reads)]
        return True

    def _claim(self, name: str, other: str) -> bool:
        free = name not in self.names and other not in self._taken
        self.names[name] = other
        self._taken.add(other)
        return free and _origin(self._ours, name) == _origin(self._theirs, other)


def _origin(graph: Graph, name: str) -> Hashable:
    if node := graph.producers.get(name):
        return node.domain, node.op_type, node.outputs.index(name)
    return bool(name), name in graph.weights


def _settings(side: Side, node: Node) -> Hashable:
    """Return what tells a node from others of its type: its attributes and constant operands."""
    attributes = sorted(
        (key, _digest(value) if isinstance(value, np.ndarray) else repr(value))
        for key, value in node.attributes.items()
        if not isinstance(value, Graph)
    )
    constants = (side.constants[name] for name in node.inputs if name in side.constants)
    return node.op_type, *attributes, *map(_digest, constants)


def _digest(tensor: HostArray) -> Hashable:
    return tensor.shape, is_sampled(tensor) and sample(tensor).tobytes()
