"""Word a node's failure so that the message alone is enough to start from."""

from __future__ import annotations

from collections.abc import Sequence

from onnxscope.errors import DeviceError, DeviceNodeError, NodeError
from onnxscope.model.program import Node
from onnxscope.text import printable
from onnxscope.trace.steps import Frames, by_name
from onnxscope.values import Value, describe, is_tensor

_OPERANDS_SHOWN = 8
_ELEMENTS_SHOWN = 8


def node_failure(
    node: Node, operands: Sequence[Value], frames: Frames, cause: Exception
) -> NodeError:
    reason = str(cause).strip().rstrip(".") or type(cause).__name__
    lines = [f"Node {node} failed: {reason}."]
    named = list(by_name(node.inputs, operands).items())
    lines += [f"  input {name!r}: {_operand(value)}" for name, value in named[:_OPERANDS_SHOWN]]
    if len(named) > _OPERANDS_SHOWN:
        lines.append(f"  and {len(named) - _OPERANDS_SHOWN} more inputs")
    lines += [f"  inside {f.node}, iteration {f.iteration}" for f in reversed(frames)]
    if node.scope:
        lines.append(f"  scope: {'/'.join(node.scope)}")
    if node.source:
        lines.append(f"  source: {node.source}")
    kind = DeviceNodeError if isinstance(cause, DeviceError) else NodeError
    return kind("\n".join(map(printable, lines)), node)


def _operand(value: Value) -> str:
    # A short list of integers is usually the shape or index at fault.
    if is_tensor(value) and value.dtype.kind in "iu" and 0 < value.size <= _ELEMENTS_SHOWN:
        return f"{describe(value)} = {value.tolist()}"
    return describe(value)
