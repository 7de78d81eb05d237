"""Follow an element across the boundary of a branch, a loop or a function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnxscope.model.passing import carried, passed_in, passed_out, passes_values
from onnxscope.model.program import Node
from onnxscope.ops.terms.query import Index
from onnxscope.runtime.loops import scan_layout
from onnxscope.trace.steps import Frame
from onnxscope.values import Value


class Place(NamedTuple):
    """An element of a value, in one run of a node's body or, without a `call`, around the node."""

    name: str
    at: Index
    call: Frame | None = None


def can_cross(node: Node) -> bool:
    """Whether a node's bodies have the very elements that it reads and gives.

    Scan at opset 8 scans each entry of a batch, so its runs cannot be told by their iterations.
    """
    return passes_values(node) and not (node.operator == "Scan" and node.opset < 9)


def behind_result(node: Node, calls: Sequence[Frame], name: str, index: Index) -> Place:
    """Return where an element of a node's result is in the runs of its body."""
    place, states = node.outputs.index(name), _states(node)
    if not calls:
        return Place(node.inputs[place + 2 * (node.operator == "Loop")], index)
    call = calls[-1]
    if node.is_loop and place >= states:
        axis, step = 0, 1
        if node.operator == "Scan":
            axis, step = scan_layout(node, "output", len(call.graph.outputs) - states)[
                place - states
            ]
        axis %= len(index)
        call, index = (
            calls[_turned(index[axis], step, len(calls))],
            index[:axis] + index[axis + 1 :],
        )
    return Place(passed_out(node, call.graph)[name], index, call)


def behind_argument(
    frame: Frame, calls: Sequence[Frame], name: str, index: Index, operands: Sequence[Value]
) -> Place | None:
    """Return where an element of a body's input is from, unless the node itself makes it up."""
    node, body = frame.node, frame.graph
    place, states = body.inputs.index(name), carried(node, body)
    if name in states and frame.iteration:
        return Place(states[name], index, calls[frame.iteration - 1])
    outer = passed_in(node, body).get(name)
    if not outer or (node.operator, place) == ("Loop", 0):
        return None
    if node.operator == "Scan" and name not in states:
        axis, step = scan_layout(node, "input", len(body.inputs) - len(states))[place - len(states)]
        axis %= len(index) + 1
        at = _turned(frame.iteration, step, operands[place].shape[axis])
        index = (*index[:axis], at, *index[axis:])
    elif node.operator == "SequenceMap" and isinstance(operands[place], list):
        index = (frame.iteration, *index)
    return Place(outer, index)


def _states(node: Node) -> int:
    """Count the values that a loop carries from one iteration to the next, and then gives."""
    if node.operator == "Scan":
        return len(node.inputs) - int(node.attributes["num_scan_inputs"])
    return len(node.inputs) - 2 if node.operator == "Loop" else 0


def _turned(place: int, step: int, length: int) -> int:
    return place if step > 0 else length - 1 - place
