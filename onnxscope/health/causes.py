"""Say why an operator makes NaN or infinity."""

from __future__ import annotations

import re
from collections.abc import Sequence, Set

from onnxscope.model.program import Node
from onnxscope.trace.extents import INFINITIES, MINUS, NAN
from onnxscope.values import Array, Value, to_host

AS_GIVEN, OVERFLOW = "holds it", "overflow"

_ELEMENTWISE = re.compile("Acosh?|Asin|Atanh|Cos|Div|Log|Mod|Pow|Reciprocal|Sin|Sqrt|Tan")


def takes_masks(node: Node) -> bool:
    """Whether -inf is how the operator is told to leave an element out."""
    return "Attention" in node.op_type or node.op_type in ("Softmax", "LogSoftmax", "Hardmax")


def cause_of(
    node: Node,
    operands: Sequence[Value],
    held: Set[str],
    result: Array,
    index: tuple[int, ...],
    kind: str,
) -> str:
    """Say why an element is "nan" or "inf", or return "". The operands have `held` kinds."""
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


def cause_in_given(unrounded: Value, stored: Array, index: tuple[int, ...], role: str) -> str:
    """Say that a value was given as it is or, with the `unrounded` one, that it overflowed."""
    if unrounded is None:
        return f"{role} {AS_GIVEN}"
    return f"{overflow(stored)}: {role} holds {_element(unrounded, index):g}"


def overflow(result: Array) -> str:
    return f"{OVERFLOW} of {result.dtype.name}"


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
