"""Arithmetic, comparison and logic, element by element."""

from __future__ import annotations

import functools

import numpy as np

from onnxscope.ops.cast import convert
from onnxscope.ops.registry import op
from onnxscope.values import Array, ArrayModule

_UFUNCS = {
    "Abs": "absolute",
    "Acos": "arccos",
    "Acosh": "arccosh",
    "Add": "add",
    "And": "logical_and",
    "Asin": "arcsin",
    "Asinh": "arcsinh",
    "Atan": "arctan",
    "Atanh": "arctanh",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Equal": "equal",
    "Exp": "exp",
    "Floor": "floor",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "IsNaN": "isnan",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Log": "log",
    "Max": "maximum",
    "Min": "minimum",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Reciprocal": "reciprocal",
    "Round": "rint",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Sub": "subtract",
    "Sum": "add",
    "Tan": "tan",
    "Tanh": "tanh",
    "Xor": "logical_xor",
}


def _register_ufunc(op_type: str, name: str) -> None:
    def unary(xp: ArrayModule, x: Array) -> Array:
        return getattr(xp, name)(x)

    def folded(xp: ArrayModule, *operands: Array) -> Array:
        return functools.reduce(getattr(xp, name), operands)

    kernel = unary if getattr(np, name).nin == 1 else folded
    kernel.__name__ = name
    op(op_type)(kernel)


for _op_type, _name in _UFUNCS.items():
    _register_ufunc(_op_type, _name)


@op("Mean")
def mean(xp: ArrayModule, *operands: Array) -> Array:
    return functools.reduce(xp.add, operands) / len(operands)


@op("Div")
def divide(xp: ArrayModule, a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    if (b == 0).any():
        raise ZeroDivisionError("integer division by zero")
    floor = a // b
    return floor + ((floor < 0) & (floor * b != a))  # ONNX rounds towards zero.


@op("Pow")
def power(xp: ArrayModule, base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "f":
        if exponent.dtype.kind == "f" or (exponent < 0).any():
            return convert(xp, xp.power(base.astype(xp.float64), exponent), base.dtype)
        return xp.power(base, exponent.astype(base.dtype))
    # Norms square and GELU cubes; the general power is many times slower than multiplying.
    if exponent.size == 1 and exponent.ndim <= base.ndim and (n := exponent.item()) in (2, 3):
        return base * base if n == 2 else base * base * base
    return xp.power(base, exponent)


@op("IsInf")
def is_inf(xp: ArrayModule, x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    wanted = ((x < 0) & bool(detect_negative)) | ((x > 0) & bool(detect_positive))
    return xp.isinf(x) & wanted


@op("Clip", since=6)
def clip(xp: ArrayModule, x: Array, min: Array = None, max: Array = None) -> Array:
    if min is not None:
        x = xp.maximum(x, xp.asarray(min, x.dtype).reshape(()))
    return x if max is None else xp.minimum(x, xp.asarray(max, x.dtype).reshape(()))


@op("Where", exact=True)
def where(xp: ArrayModule, condition: Array, x: Array, y: Array) -> Array:
    return xp.where(condition, x, y)
