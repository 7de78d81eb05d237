"""Which values a node hands to its bodies, and which it takes back from them."""

from __future__ import annotations

from onnxscope.model.program import Graph, Node


def passes_values(node: Node) -> bool:
    """Whether the node computes nothing itself, unlike FlexAttention and Gradient."""
    return bool(node.bodies) and node.op_type not in ("FlexAttention", "Gradient")


def passed_in(node: Node, body: Graph) -> dict[str, str]:
    """Map the body's inputs to the node's, which they are at first or are slices of."""
    has_lengths = _is(node, "Scan") and node.opset < 9
    pairs = zip(body.inputs, node.inputs[has_lengths:], strict=False)
    return {inner: outer for inner, outer in pairs if outer}


def passed_out(node: Node, body: Graph) -> dict[str, str]:
    """Map the node's outputs to the body's, which they are in the end or are stacked from."""
    has_condition = _is(node, "Loop")
    pairs = zip(node.outputs, body.outputs[has_condition:], strict=False)
    return {outer: inner for outer, inner in pairs if outer and passes_values(node)}


def carried(node: Node, body: Graph) -> dict[str, str]:
    """Map the inputs of a loop's body to the outputs that the next iteration gets them from."""
    if _is(node, "Loop"):
        return dict(zip(body.inputs[1:], body.outputs, strict=False))
    if _is(node, "Scan"):
        states = body.inputs[: -node.attributes["num_scan_inputs"]]
        return dict(zip(states, body.outputs, strict=False))
    return {}


def _is(node: Node, op_type: str) -> bool:
    return (node.domain, node.op_type) == ("", op_type)
