"""Nodes that run other graphs: If, Loop, Scan and function calls.

Each is a generator that asks for a body to be run by yielding a `Call`, and is sent the body's
outputs. The interpreter runs the body, so its nodes are stepped and logged like any others.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from onnxscope.model.program import Graph, Node
from onnxscope.runtime.planning import checked_signature
from onnxscope.values import FLOAT32, HostArray, Value, freeze, to_host


class Call(NamedTuple):
    graph: Graph
    arguments: Sequence[Value]
    iteration: int = 0


Control: TypeAlias = Generator[Call, list[Value], list[Value]]
Driver: TypeAlias = Callable[[Node, Sequence[Value]], Control]


def driver_of(node: Node) -> Driver | None:
    """Return what runs a node that has a body, or None for an ordinary node."""
    if node.function:
        return call_function
    return None if node.domain else _DRIVERS.get(node.op_type)


def call_function(node: Node, operands: Sequence[Value]) -> Control:
    assert node.function
    omitted = [None] * (len(node.function.inputs) - len(operands))
    return (yield Call(node.function, [*operands, *omitted]))


def branch(node: Node, operands: Sequence[Value]) -> Control:
    checked_signature(node)
    taken = "then_branch" if _scalar(operands[0], "condition") else "else_branch"
    return (yield Call(node.attributes[taken], ()))


def loop(node: Node, operands: Sequence[Value]) -> Control:
    checked_signature(node)
    body: Graph = node.attributes["body"]
    trips, condition, *state = operands
    going = freeze(np.array(True)) if condition is None else condition
    scans: list[list[Value]] = [[] for _ in body.outputs[1 + len(state) :]]
    for i in itertools.count() if trips is None else range(int(_scalar(trips, "trip count"))):
        if condition is not None and not _scalar(going, "condition"):
            break
        going, *results = yield Call(body, [freeze(np.array(i, np.int64)), going, *state], i)
        state = _collect(results, len(state), scans)
    names = body.outputs[1 + len(state) :]
    return [*state, *(_stack(rows, 0, body, n) for rows, n in zip(scans, names, strict=True))]


def scan(node: Node, operands: Sequence[Value]) -> Control:
    if checked_signature(node).version < 9:
        raise NotImplementedError("onnxscope runs Scan from opset 9 on")
    body: Graph = node.attributes["body"]
    carried = len(operands) - node.attributes["num_scan_inputs"]
    state, sources, names = list(operands[:carried]), operands[carried:], body.outputs[carried:]

    def layout(side: str, number: int) -> list[tuple[int, int]]:
        """Return the axis and the step, 1 or -1, of each scanned input or output."""
        axes = node.attributes.get(f"scan_{side}_axes", [0] * number)
        backwards = node.attributes.get(f"scan_{side}_directions", [0] * number)
        return [(axis, -1 if back else 1) for axis, back in zip(axes, backwards, strict=True)]

    rows = [
        np.moveaxis(to_host(source), axis, 0)[::step]
        for source, (axis, step) in zip(sources, layout("input", len(sources)), strict=True)
    ]
    if len(lengths := {len(source) for source in rows}) != 1:
        raise ValueError(f"the scanned inputs differ in length: {sorted(lengths)}")
    scans: list[list[Value]] = [[] for _ in names]
    for i in range(len(rows[0])):
        results = yield Call(body, [*state, *(source[i, ...] for source in rows)], i)
        state = _collect(results, carried, scans)
    stacked = zip(scans, layout("output", len(names)), names, strict=True)
    return [*state, *(_stack(made[::step], axis, body, n) for made, (axis, step), n in stacked)]


_DRIVERS: dict[str, Driver] = {"If": branch, "Loop": loop, "Scan": scan}


def _scalar(value: Value, role: str) -> Value:
    if value.size != 1:
        raise ValueError(f"the {role} must be one value, but has shape {value.shape}")
    return value.item()


def _collect(results: list[Value], carried: int, scans: list[list[Value]]) -> list[Value]:
    """Append one iteration's scan outputs, and return its state."""
    for rows, row in zip(scans, results[carried:], strict=True):
        rows.append(to_host(row))
    return results[:carried]


def _stack(rows: list[Value], axis: int, body: Graph, name: str) -> HostArray:
    if rows:
        return freeze(np.stack(rows, axis))
    # With no iteration, only the declared type says what the rows would have been.
    declared = body.types.get(name)
    dtype = declared.dtype if declared and declared.dtype is not None else FLOAT32
    sizes = [size if isinstance(size, int) else 0 for size in (declared and declared.shape) or ()]
    return freeze(np.moveaxis(np.empty((0, *sizes), dtype), 0, axis))
