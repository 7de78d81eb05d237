"""How far a sound kernel can stray, for one node in one arithmetic.

A sound result is the exact one for operands that are slightly off, and is then slightly off itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxscope.difference.arithmetic import (
    NO_FLOAT,
    SINGLE,
    Arithmetic,
    Format,
    format_of,
)
from onnxscope.difference.magnitude import typical_size
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.values import HostArray, Value, holds_floats, is_tensor, to_host

# In units of the format that a kernel computes in. docs/measurements.md has the evidence.
_ONCE, _APPROXIMATED, _SUMMED = 8, 64, 128
_OF_ATTRIBUTES, _CHIRP = 16, 48
# In units of a half format: one rounding by each side, and some inside a kernel of several steps.
_STORED, _INSIDE = 2.5, 2.0
_OF_TERMS, _OF_SUM = 0.65, 1.3  # Times the root of their number, where sums are kept in half.
_DECIMALS = 16  # In units of 1: the absolute error of a function's flat tail.
_GELU_TAIL = 3  # Gelu multiplies that of Erf by its operand, which is about this there.
_LONG_SUM, _GLANCE = 4000, 256  # Terms.
_OF_HIDDEN = 12  # In units of int8, for the input of QMoE's second product, which no trial moves.
_BLOCK = 2**16  # Elements.
_CODES = 256  # Of a byte.
_EXP_UNDERFLOWS = 88
INT8_LEVEL = 4  # The `accuracy_level` by which MatMulNBits asks for it.


class Bounds(NamedTuple):
    """The errors that one node may make. The first two are relative."""

    operands: float = 0.0
    result: float = 0.0
    """Before the result is stored."""
    floor: float = 0.0
    """The absolute error of the result."""


def bounds_of(
    node: Node, operands: Sequence[Value], result: Value, held: Format, arithmetic: Arithmetic
) -> Bounds:
    """Return a node's bounds, if its values are held in the format `held`."""
    if never_rounds(node) or held is NO_FLOAT:
        return Bounds(stored_error(held))
    unit, is_half = min(held, SINGLE).unit, held.is_half
    if has_trait(node, "rounds_once"):
        return Bounds(stored_error(held))
    floor = _DECIMALS * unit if has_trait(node, "absolute_error") else 0.0
    if "Gelu" in node.op_type:
        floor *= _GELU_TAIL
    if has_trait(node, "approximated"):
        inside = _INSIDE * held.unit if is_half else _APPROXIMATED * unit
        return Bounds(stored_error(held), inside, floor)

    # Anything else may add up terms in any order, and so lose what they have in common.
    terms, formats = _terms(node, operands, result), arithmetic.formats
    floor += unit * _floor_in_units(node, result)
    if node.op_type == "QMoE" and may_use_int8(node, arithmetic) and is_tensor(result):
        floor += _OF_HIDDEN * formats["activations"].unit * typical_size(to_host(result))
    if has_trait(node, "product"):
        held, growth = max(held, formats["products"]), math.sqrt(terms)
        if terms > _SUMMED and "Conv" not in node.op_type and not held.is_half:
            growth += _units_absorbed(operands[0], unit)
    else:
        # Errors of unlike terms mostly cancel. Those of equal terms, as of padding, all add up.
        growth = max(min(terms, _LONG_SUM) / 4, 2 * math.sqrt(terms))
        if terms > _LONG_SUM:
            growth += terms / 2 * _share_repeated(operands[0])
    if not held.is_half:
        return Bounds(_SUMMED * unit, (_SUMMED + growth) * unit, floor)
    summed = formats["sums"].unit * math.sqrt(terms)
    # A plain product rounds once, and the format that its result is stored in allows for that.
    inside = 0 if has_trait(node, "bilinear") and is_half else _INSIDE * held.unit
    return Bounds(stored_error(held) + summed * _OF_TERMS, inside + summed * _OF_SUM, floor)


def stored_error(held: Format) -> float:
    """Return how far off a value in this format may be, for its size."""
    return held.unit * (_STORED if held.is_half else _ONCE)


def never_rounds(node: Node) -> bool:
    is_reducing = node.attributes.get("reduction", "none") in ("add", "mul")  # A scatter can.
    return has_trait(node, "never_rounds") and not is_reducing


def sums(node: Node) -> bool:
    """Whether it may add up terms. That is assumed of any operator that does not say otherwise."""
    is_simple = has_trait(node, "rounds_once") or has_trait(node, "approximated")
    return not (is_simple or never_rounds(node))


def rounds(node: Node, values: Iterable[Value]) -> bool:
    """Whether a node with these operands and results rounds: it computes or converts floats.

    An order that is left open counts too.
    """
    if node.bodies or is_unordered(node):
        return True
    return len({*map(format_of, values)} - {NO_FLOAT}) > (1 if never_rounds(node) else 0)


def jumps(node: Node, operands: Iterable[Value], result: Value) -> bool:
    """Whether the smallest change to a float that it reads can change this result by a step."""
    if not any(map(holds_floats, operands)):
        return False
    if has_trait(node, "discontinuous") or is_unordered(node):
        return True
    # An index, a code or a label that is chosen by floats, as by MaxPool, Cast or a classifier.
    is_code = is_tensor(result) and format_of(result) is NO_FLOAT and result.dtype.kind != "c"
    return is_code and not has_trait(node, "reads_shape") and not node.bodies


def is_unordered(node: Node) -> bool:
    """Whether the specification leaves the order of its results open."""
    return node.operator == "TopK" and not node.attributes.get("sorted", 1)


def quantizes(node: Node) -> bool:
    return node.op_type.endswith("QuantizeLinear") or node.op_type.startswith(("QLinear", "QGemm"))


def may_use_int8(node: Node, arithmetic: Arithmetic) -> bool:
    if arithmetic.int8_in == "all products":
        return has_trait(node, "product")
    asks = accuracy_level(node) == INT8_LEVEL
    return _is_blocked(node) and (asks or arithmetic.int8_in == "blocked products")


def accuracy_level(node: Node) -> int:
    """Return the level that a node asks for. QMoE's schema gives blocks of 8 bits int8 at any."""
    if _is_blocked(node) and node.attributes.get("expert_weight_bits") == 8:
        return INT8_LEVEL
    level: int = node.attributes.get("accuracy_level", 0)
    return level


def _is_blocked(node: Node) -> bool:
    return node.op_type in ("MatMulNBits", "QMoE") and bool(node.attributes.get("block_size"))


def int8_steps(
    node: Node, operands: Sequence[Value], arithmetic: Arithmetic
) -> Mapping[int, HostArray]:
    """Return the largest error of each element, for the operands that may be rounded to int8."""
    unit = arithmetic.formats["activations"].unit
    if not (unit and may_use_int8(node, arithmetic) and operands[0].size):
        return {}
    if _is_blocked(node):  # Each block of a row has a scale of its own.
        sizes, block = np.abs(operands[0].astype(np.float32)), node.attributes["block_size"]
        largest = np.maximum.reduceat(sizes, np.arange(0, sizes.shape[-1], block), axis=-1)
        return {0: np.repeat(largest * unit, block, axis=-1)[..., : sizes.shape[-1]]}
    floats = ((i, v) for i, v in enumerate(operands[:2]) if format_of(v) is not NO_FLOAT)
    return {i: np.abs(v).max(initial=0).astype(np.float32) * unit for i, v in floats}


def cancelled_terms(node: Node, operands: Sequence[Value]) -> HostArray | None:
    """Return the size of what a kernel may add to each element and take away again, if anything.

    Its rounding stays behind, however small the element is.
    """
    if node.operator == "Softplus":  # As x + log(1 + exp(-x)), or with exp(x)'s exponent split off.
        sizes = np.abs(operands[0].astype(np.float32))
        return np.where(sizes < _EXP_UNDERFLOWS, sizes, 0)
    if node.operator not in ("QuantizeLinear", "DequantizeLinear"):
        return None
    # As x * a + b, or counting from the lowest code. The zero point has the codes' type.
    x, scale, zero, *_ = (*operands, None)
    codes = x if node.op_type == "DequantizeLinear" else zero
    is_byte = codes is None or codes.dtype in (np.int8, np.uint8)
    if not is_byte or node.attributes.get("block_size") or not x.ndim:
        return None
    inner_axes = x.ndim - 1 - node.attributes.get("axis", 1) % x.ndim
    return np.asarray(_CODES * np.abs(scale.astype(np.float32)).reshape(-1, *[1] * inner_axes))


def _terms(node: Node, operands: Sequence[Value], result: Value) -> float:
    """Return about how many terms each element of the result adds up."""
    first = operands[0] if operands else None
    if not (is_tensor(first) and is_tensor(result) and result.size):
        return 1
    if "Conv" in node.op_type and len(operands) > 1 and is_tensor(operands[1]):
        return float(math.prod(operands[1].shape[1:]))
    if has_trait(node, "product"):
        return float(first.shape[-1] if first.ndim else 1)
    return float(
        first.size / result.size if first.size > result.size else max(result.shape, default=1)
    )


def _share_repeated(terms: Value) -> float:
    """Return about what share of a tensor's elements equal their neighbour, and are not 0."""
    if terms.size == 1:  # Range adds the same step over and over.
        return 1.0
    places = np.linspace(0, terms.size - 2, _GLANCE).astype(int)
    some, next_ones = (to_host(terms).flat[places + offset] for offset in (0, 1))
    return float(((some == next_ones) & (some != 0)).mean())


@np.errstate(all="ignore")
def _units_absorbed(terms: Value, unit: float) -> float:
    """Return how much of a row's sum lies in terms too small to change it, for the worst row.

    A kernel that adds them one by one loses them all, as it does the tail of a sharp softmax.
    """
    if not holds_floats(terms):
        return 0.0
    rows, worst = terms.reshape(-1, terms.shape[-1]), 0.0
    step = max(_BLOCK // rows.shape[1], 1)
    for start in range(0, len(rows), step):
        sizes = np.abs(to_host(rows[start : start + step]))
        units = sizes / (sizes.sum(-1, keepdims=True) * unit)
        worst = max(worst, float(units.sum(-1, where=units < 2).max()))
    return worst


def _floor_in_units(node: Node, result: Value) -> float:
    """Return the error of a sum whose terms are not in its operands' own elements."""
    if has_trait(node, "sums_attributes"):
        return _OF_ATTRIBUTES * _size_of_attributes(node)
    if not (has_trait(node, "transform") and is_tensor(result)):
        return 0.0
    length = result.shape[-2] if node.op_type == "STFT" else max(result.shape[:-1])
    # Other lengths than powers of 2 go through a chirp, whose phases grow with the length.
    chirp = 0 if 1 in (length.bit_count(), (length - 1).bit_count()) else _CHIRP * length
    return float(_SUMMED + chirp) * typical_size(to_host(result))


def _size_of_attributes(node: Node) -> float:
    words = ("weights", "coefficients", "base_values")
    terms = (v for name, v in node.attributes.items() if any(word in name for word in words))
    return max((float(np.linalg.norm(np.asarray(each, float))) for each in terms), default=0.0)
