"""What an operator does with NaN and infinity: why it makes one, and whether it may drop one."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence, Set

from onnx import TensorProto

from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.trace.extents import INFINITIES, MINUS, NAN, PLUS
from onnxscope.values import Array, Value, is_tensor, to_host

AS_GIVEN = "holds it"

_ELEMENTWISE = re.compile("Acosh?|Asin|Atanh|Cos|Div|Log|Mod|Pow|Reciprocal|Sin|Sqrt|Tan")


def takes_masks(node: Node) -> bool:
    """Whether -inf is how the operator is told to leave an element out."""
    return "Attention" in node.op_type or node.op_type in ("Softmax", "LogSoftmax", "Hardmax")


def drops_rightly(node: Node, position: int, kind: str) -> bool:
    """Whether a finite result is the right answer for an operand that is not finite."""
    operator = node.operator
    if has_trait(node, "selects") or has_trait(node, "reads_shape"):
        return True
    if (operator, position) == ("CastLike", 1):
        return True
    if kind == NAN:
        return False
    is_test_for_zero = operator == "Cast" and node.attributes.get("to") == TensorProto.BOOL
    if has_trait(node, "saturates") or is_test_for_zero:
        return True
    if kind == PLUS:
        return operator == "ArgMin"
    return takes_masks(node) or operator in ("ArgMax", "Multinomial", "NonMaxSuppression")


def cause_of(
    node: Node,
    operands: Sequence[Value],
    held: Set[str],
    result: Array,
    index: tuple[int, ...],
    kind: str,
) -> str:
    """Say why an element is "nan" or "inf", or return "". The operands have `held` kinds."""
    if has_trait(node, "constant"):
        return cause_in_given(node.attributes.get("value"), result, index, "a constant")
    elements = _elements(node, operands, index)
    if kind == NAN:
        return _cause_of_nan(node, elements, held)
    match node.operator, elements:
        case ("Div", [_, 0]) | ("Reciprocal", [0]):
            return "division by 0"
        case "Pow", [0, _]:
            return "0 to a negative power"
        case "Log", [0]:
            return "log of 0"
        case "Atanh", _:
            return "atanh of 1 or -1"
    if node.operator in ("ReduceLogSum", "ReduceMax", "ReduceMin") or not node.inputs:
        return ""
    return overflow(result) if node.domain in ("", "com.microsoft") else ""


def cause_in_given(original: Value, stored: Array, index: tuple[int, ...], role: str) -> str:
    """Tell a value that was given as it is from one that rounding made infinite."""
    if is_tensor(original) and original.dtype != stored.dtype:
        element = _element(original, index)
        if math.isfinite(element):
            return f"{overflow(stored)}: {role} holds {element:g}"
    return f"{role} {AS_GIVEN}"


def overflow(result: Array) -> str:
    return f"overflow of {result.dtype.name}"


def _cause_of_nan(node: Node, elements: list[float], held: Set[str]) -> str:
    match node.operator, elements:
        case "Div", [0, 0]:
            return "0/0"
        case "Div", _:
            return "inf/inf"
        case (("Add" | "Sub" | "Sum"), _):
            return "inf - inf"
        case "Mul", _:
            return "0 * inf"
        case "Mod", [_, 0]:
            return "remainder of a division by 0"
        case (("Log" | "Sqrt"), [x]):
            return f"{node.op_type.lower()} of a negative, {x:g}"
        case "Pow", [x, _] if x < 0:
            return f"fractional power of a negative, {x:g}"
        case operator, [x]:
            return f"{operator.lower()} of {x:g}"
    if takes_masks(node) and held & INFINITIES == {MINUS}:
        return "a fully masked row: every score is -inf"
    return "an infinity among its inputs" if held & INFINITIES else ""


def _elements(node: Node, operands: Sequence[Value], index: tuple[int, ...]) -> list[float]:
    """Return what went into one element, for the operators that work element by element."""
    if not _ELEMENTWISE.fullmatch(node.operator) or "axis" in node.attributes:
        return []
    return [_element(x, index) for x in operands]


def _element(x: Array, index: tuple[int, ...]) -> float:
    """Return the element that broadcasting puts at an index."""
    aligned = zip(x.shape[::-1], (*index[::-1], *[0] * x.ndim), strict=False)
    own = [min(position, size - 1) for size, position in aligned][::-1]
    return float(to_host(x[(*own, ...)]))
