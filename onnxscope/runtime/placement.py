"""Decide which nodes of a run on a GPU stay on the host, and say why."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from onnxscope.device.base import Device
from onnxscope.model.program import Graph, Node
from onnxscope.values import Value

if TYPE_CHECKING:
    from onnxscope.runtime.dispatch import Plan

READS_ONLY_SHAPES = frozenset({"Shape", "Size"})
_SHAPE_SIZED = 64
_SHAPE_ARITHMETIC = "Shape arithmetic stays on the host."


class Placement:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def why_on_host(
        self, device: Device, node: Node, plan: Plan, operands: Sequence[Value]
    ) -> str | None:
        """Return the note for a node that the device does not get, or None if it does."""
        if node.operator == "Constant" and not plan.is_foreign:
            return ""
        if plan.host_reason:
            return plan.host_reason
        if node.operator in READS_ONLY_SHAPES:
            return _SHAPE_ARITHMETIC
        if lacking := device.lacks(operands):
            return f"CuPy has no {lacking}, so it ran on the host."
        is_small = all(map(_is_small, operands)) and _stays_small(node, operands)
        return _SHAPE_ARITHMETIC if is_small and node in self._free_of_data else None

    @cached_property
    def _free_of_data(self) -> set[Node]:
        """The nodes that the inputs reach only through their shapes, if at all."""
        found: set[Node] = set()
        _follow_data(self._graph, set(self._graph.required_inputs), found)
        return found


def _follow_data(graph: Graph, given: Set[str], free: set[Node]) -> list[bool]:
    """Add the nodes that no data reaches to `free`, and say of each output whether data does."""
    data = set(given)
    for node in graph.nodes:
        if node.op_type == "If" or node.function:
            reached = [False] * len(node.outputs)
            for body in node.bodies.values():
                passed = {
                    own for own, name in zip(body.inputs, node.inputs, strict=False) if name in data
                }
                inner = _follow_data(body, passed | (data & {*body.captures}), free)
                reached = [a or b for a, b in zip(reached, inner, strict=False)]
        elif node.bodies:
            for body in node.bodies.values():
                carried = body.inputs[2:] if node.op_type == "Loop" else body.inputs
                _follow_data(body, {*carried} | (data & {*body.captures}), free)
            reached = [True] * len(node.outputs)
        else:
            reads_data = not data.isdisjoint(node.reads) and node.operator not in READS_ONLY_SHAPES
            reached = [reads_data or node.op_type.startswith("Random")] * len(node.outputs)
            if not reads_data:
                free.add(node)
        data.update(name for name, is_data in zip(node.outputs, reached, strict=False) if is_data)
    return [name in data for name in graph.outputs]


def _is_small(value: Value) -> bool:
    if isinstance(value, list):
        return all(map(_is_small, value))
    return value is None or (isinstance(value, np.ndarray) and value.size <= _SHAPE_SIZED)


def _stays_small(node: Node, operands: Sequence[Value]) -> bool:
    """A few numbers can describe a large tensor, such as a mask, which is made on the device."""
    numbers = [value.ravel().tolist() for value in operands if isinstance(value, np.ndarray)]
    match node.operator, numbers:
        case "ConstantOfShape" | "Expand" | "Tile", [*_, sizes]:
            return bool(math.prod(sizes) <= _SHAPE_SIZED)
        case "Range", [[start], [limit], [delta]]:
            return bool(abs(limit - start) <= _SHAPE_SIZED * abs(delta))
    return True
