"""Arithmetic, comparison and logic, element by element."""

from __future__ import annotations

import functools

import numpy as np

from onnxscope.ops.broadcasting import broadcasting_op
from onnxscope.ops.cast import convert
from onnxscope.ops.checks import checked_scalar
from onnxscope.ops.registry import Trait, op
from onnxscope.ops.terms.functions import elementwise
from onnxscope.ops.terms.moves import chosen_operand
from onnxscope.ops.terms.query import Part, Query, Rule
from onnxscope.ops.terms.sums import added, averaged, multiplied, subtracted
from onnxscope.values import Array, ArrayModule, compute_type, limits_of

_UFUNCS: dict[str, tuple[str, list[Trait]]] = {
    "Abs": ("absolute", ["never_rounds"]),
    "Acos": ("arccos", ["absolute_error", "approximated"]),
    "Acosh": ("arccosh", ["absolute_error", "approximated"]),
    "Add": ("add", ["rounds_once"]),
    "And": ("logical_and", []),
    "Asin": ("arcsin", ["absolute_error", "approximated"]),
    "Asinh": ("arcsinh", ["absolute_error", "approximated"]),
    "Atan": ("arctan", ["approximated", "saturates"]),
    "Atanh": ("arctanh", ["absolute_error", "approximated"]),
    "BitwiseAnd": ("bitwise_and", []),
    "BitwiseNot": ("invert", []),
    "BitwiseOr": ("bitwise_or", []),
    "BitwiseXor": ("bitwise_xor", []),
    "Ceil": ("ceil", ["discontinuous", "never_rounds"]),
    "Cos": ("cos", ["absolute_error", "approximated"]),
    "Cosh": ("cosh", ["approximated"]),
    "Equal": ("equal", ["discontinuous", "finds_nan", "never_rounds", "selects"]),
    "Exp": ("exp", ["approximated", "saturates"]),
    "Expm1": ("expm1", ["absolute_error", "approximated"]),
    "Floor": ("floor", ["discontinuous", "never_rounds"]),
    "Greater": ("greater", ["discontinuous", "never_rounds", "saturates"]),
    "GreaterOrEqual": ("greater_equal", ["discontinuous", "never_rounds", "saturates"]),
    "IsNaN": ("isnan", ["finds_nan", "never_rounds", "selects"]),
    "Less": ("less", ["discontinuous", "never_rounds", "saturates"]),
    "LessOrEqual": ("less_equal", ["discontinuous", "never_rounds", "saturates"]),
    "Log": ("log", ["absolute_error", "approximated"]),
    "Log1p": ("log1p", ["absolute_error", "approximated"]),
    "Max": ("maximum", ["never_rounds", "saturates"]),
    "Min": ("minimum", ["never_rounds", "saturates"]),
    "Mul": ("multiply", ["rounds_once"]),
    "Neg": ("negative", ["never_rounds"]),
    "Not": ("logical_not", []),
    "Or": ("logical_or", []),
    "Reciprocal": ("reciprocal", ["rounds_once"]),
    "Round": ("rint", ["discontinuous", "never_rounds"]),
    "Sign": ("sign", ["discontinuous", "never_rounds", "saturates"]),
    "Sin": ("sin", ["absolute_error", "approximated"]),
    "Sinh": ("sinh", ["absolute_error", "approximated"]),
    "Sqrt": ("sqrt", ["rounds_once"]),
    "Sub": ("subtract", ["rounds_once"]),
    "Sum": ("add", []),
    "Tan": ("tan", ["approximated"]),
    "Tanh": ("tanh", ["absolute_error", "approximated", "saturates"]),
    "Xor": ("logical_xor", []),
}
_RULES: dict[str, Rule] = {
    "Add": added,
    "Max": chosen_operand,
    "Min": chosen_operand,
    "Mul": multiplied,
    "Sub": subtracted,
    "Sum": added,
}


def _register_ufunc(op_type: str, name: str, traits: list[Trait]) -> None:
    def unary(xp: ArrayModule, x: Array) -> Array:
        return getattr(xp, name)(x)

    def folded(xp: ArrayModule, *operands: Array) -> Array:
        return functools.reduce(getattr(xp, name), operands)

    kernel = unary if getattr(np, name).nin == 1 else folded
    kernel.__name__ = name
    broadcasting_op(op_type, traits, _RULES.get(op_type, elementwise))(kernel)


for _op_type, _ufunc in _UFUNCS.items():
    _register_ufunc(_op_type, *_ufunc)


@broadcasting_op("Mean", terms=averaged)
def mean(xp: ArrayModule, *operands: Array) -> Array:
    return functools.reduce(xp.add, operands) / len(operands)


@broadcasting_op("Div", traits=["rounds_once"])
def divide(xp: ArrayModule, a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    _check_divisor(b)
    floor = a // b
    return floor + ((floor < 0) & (floor * b != a))  # ONNX rounds towards zero.


@op("Mod", since=28, traits=["discontinuous", "rounds_once"], terms=elementwise)
def mod(xp: ArrayModule, a: Array, b: Array, *, fmod: int) -> Array:
    """The remainder has the dividend's sign with `fmod`, and else the divisor's."""
    if fmod not in (0, 1):
        raise ValueError(f"fmod must be 0 or 1, not {fmod}")
    # CuPy is exact only in fmod for floats and in % for integers, so each gives the other.
    if a.dtype.kind == "f":
        rest = xp.fmod(a, b)
        if fmod:
            return rest
        return xp.copysign(xp.where((rest != 0) & ((a < 0) != (b < 0)), rest + b, rest), b)
    _check_divisor(b)
    rest = a % b
    return xp.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest) if fmod else rest


@op("Mod")
def mod_before_28(xp: ArrayModule, a: Array, b: Array, *, fmod: int) -> Array:
    if a.dtype.kind == "f" and not fmod:
        raise ValueError("floats need fmod=1 before opset 28")
    return mod(xp, a, b, fmod=fmod)


def _check_divisor(divisor: Array) -> None:
    if (divisor == 0).any():
        raise ZeroDivisionError("integer division by zero")


@broadcasting_op("Pow", traits=["approximated"])
def power(xp: ArrayModule, base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "f":
        return _power_of_integers(xp, base, exponent)
    # Norms square and GELU cubes; the general power is many times slower than multiplying.
    # On a GPU, waiting to read the exponent would cost more than that.
    is_cheap_to_read = isinstance(exponent, np.ndarray) and exponent.size == 1
    if is_cheap_to_read and exponent.ndim <= base.ndim and (n := exponent.item()) in (2, 3):
        return base * base if n == 2 else base * base * base
    return xp.power(base, exponent)


def _power_of_integers(xp: ArrayModule, base: Array, exponent: Array) -> Array:
    if exponent.dtype.kind == "f":
        return convert(xp, xp.power(base.astype(xp.float64), exponent), base.dtype)
    is_reciprocal = exponent < 0
    if (is_reciprocal & (base == 0)).any():
        raise ZeroDivisionError("integer zero to a negative power")
    # Modulo 2^64, a negative base multiplies rightly, and a negative exponent keeps its parity.
    wrapped = xp.power(base.astype(xp.uint64), exponent.astype(xp.uint64)).astype(base.dtype)
    return xp.where(is_reciprocal & (xp.abs(base) != 1), 0, wrapped)


@op("BitShift", terms=elementwise)
def bit_shift(xp: ArrayModule, x: Array, amount: Array, *, direction: str) -> Array:
    if direction not in ("LEFT", "RIGHT"):
        raise ValueError(f"direction must be LEFT or RIGHT, not {direction!r}")
    # C++, and so CuPy, leaves a shift undefined that is negative or reaches the width.
    last = 8 * x.dtype.itemsize - 1
    is_defined = (amount >= 0) & (amount <= last)
    amount = xp.where(is_defined, amount, x.dtype.type(last))
    if direction == "LEFT":
        return xp.where(is_defined, x << amount, 0)
    return xp.where(is_defined | (x < 0), x >> amount, 0)


@op("IsInf", traits=["finds_nan", "never_rounds", "selects"], terms=elementwise)
def is_inf(xp: ArrayModule, x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    wanted = ((x < 0) & bool(detect_negative)) | ((x > 0) & bool(detect_positive))
    return xp.isinf(x) & wanted


@op("Clip", exact=True, traits=["never_rounds", "saturates"], terms=chosen_operand)
def clip(xp: ArrayModule, x: Array, min: Array = None, max: Array = None) -> Array:
    """An omitted bound is the type's extreme finite value, so infinity is clipped even then."""
    limits = limits_of(x.dtype)
    wide = compute_type(x.dtype)

    def bound(given: Array, default: float, name: str) -> Array:
        value = xp.asarray(wide.type(default) if given is None else given).astype(wide)
        return checked_scalar(value, name)

    raised = xp.maximum(x.astype(wide, copy=False), bound(min, limits.min, "min"))
    return xp.minimum(raised, bound(max, limits.max, "max"))


def _where_terms(query: Query) -> list[Part]:
    condition = query.one(0, query.aligned(0), "chooser")
    taken = 1 if condition.numbers[0] else 2
    return [query.one(taken, query.aligned(taken)), condition]


@op("Where", exact=True, traits=["never_rounds", "selects"], terms=_where_terms)
def where(xp: ArrayModule, condition: Array, x: Array, y: Array) -> Array:
    return xp.where(condition, x, y)
