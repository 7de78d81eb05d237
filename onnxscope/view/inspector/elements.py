"""Elements and attributes as exact text, and typed text as elements."""

from __future__ import annotations

import ast
import cmath
from typing import Any

import numpy as np

from onnxscope.errors import InputError
from onnxscope.ops.checks import check_fits
from onnxscope.text import printable
from onnxscope.values import (
    Array,
    DType,
    HostArray,
    describe,
    is_float,
    is_tensor,
    limits_of,
    to_host,
    type_text,
)
from onnxscope.view.inspector.arrays import real_type

_LISTED = 16
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def element_text(item: Any, longest: int = 60) -> str:
    """Write a number with the fewest digits that identify it, and quote a string."""
    if isinstance(item, str | bytes):
        return f"{item[:longest]!r}{'…' if len(item) > longest else ''}"
    if type(item) is float and abs(item) < 1e38 and float(np.float32(item)) == item:
        item = np.float32(item)  # Attributes and maps hold float32s as Python's floats.
    dtype = np.asarray(item).dtype
    if dtype.kind == "c":
        imaginary = element_text(item.imag)
        return f"{element_text(item.real)}{'' if imaginary[0] == '-' else '+'}{imaginary}j"
    if not is_float(dtype):
        return str(item)
    # Narrower floats are written as float32, since "0.1" would hide float16's 0.099975586.
    number = real_type(dtype).type(item)
    if np.isnan(number):
        return "NaN"
    if number == 0 or 1e-4 <= abs(number) < 1e7:
        return np.format_float_positional(number, trim="-")
    return np.format_float_scientific(number, trim="-", exp_digits=1).replace("+", "")


def attribute_text(value: Any) -> str:
    if isinstance(value, list):
        more = f", … {len(value):,} in all" if len(value) > _LISTED else ""
        return f"[{', '.join(map(attribute_text, value[:_LISTED]))}{more}]"
    if isinstance(value, str | float | np.generic):
        return element_text(value)
    if is_tensor(value):
        numbers = f" {attribute_text([*value.flat])}" if 0 < value.size <= 4 else ""
        return describe(value) + numbers
    return printable(str(value)[:80])


def edited(old: Array, text: str, index: tuple[int, ...] | None) -> HostArray:
    """Set one element or, without an index, all. A list takes the place of the whole tensor."""
    is_one_string = old.dtype.kind == "O" and index is not None  # It may begin with a bracket.
    if _is_list(text, old.dtype) and not is_one_string:
        return _parse_list(text, old.dtype)
    if not old.size:
        raise InputError("It has no element to set. Type a list, such as [1, 2, 3].")
    element = parse_element(text, old.dtype)
    check_fits(old.shape, old.dtype)
    if index is None:
        return np.broadcast_to(element, old.shape)
    new = np.array(to_host(old))
    new[index] = element[()]
    return new


def _is_list(text: str, dtype: DType) -> bool:
    """Whether typed text is meant as a list. Numbers need no brackets around them."""
    return text.lstrip().startswith("[") or (dtype.kind != "O" and "," in text)


def _parse_list(text: str, dtype: DType) -> HostArray:
    """Read nested lists as a tensor, of whatever shape they have. Strings are in quotes."""
    try:
        level = [ast.parse(text.strip(), mode="eval").body]
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # The last two: deep nesting.
        raise InputError(f"{element_text(text)} is not a list, such as [1, 2, 3].") from None
    shape: list[int] = []
    while lists := [item.elts for item in level if isinstance(item, ast.List | ast.Tuple)]:
        if len(lists) < len(level) or len({*map(len, lists)}) > 1:
            raise InputError(f"The lists along axis {len(shape)} differ in length.")
        shape.append(len(lists[0]))
        level = [item for items in lists for item in items]
    elements = [parse_element(_as_typed(item, dtype), dtype)[()] for item in level]
    return np.array(elements, dtype).reshape(shape)


def _as_typed(item: ast.expr, dtype: DType) -> str:
    if dtype.kind != "O":
        return ast.unparse(item).replace(" ", "")  # `complex` refuses "1 + 2j".
    if isinstance(item, ast.Constant) and isinstance(item.value, str):
        return item.value
    raise InputError(f"{element_text(ast.unparse(item))} is not a string in quotes.")


def parse_element(text: str, dtype: DType) -> HostArray:
    """Read what the user typed as one element. A float is rounded; nothing else may change."""
    if dtype.kind == "O":
        return np.array(text, object)
    typed, kind = text.strip().lower(), type_text(dtype, None)
    if dtype.kind == "b":
        if typed not in _TRUTHS:
            raise InputError(f"{text!r} is not a boolean. Type true or false.")
        return np.array(_TRUTHS[typed])
    parse = complex if dtype.kind == "c" else float if is_float(dtype) else int
    try:
        number: Any = parse(typed)
    except ValueError:
        wanted = f"a whole number, which {kind} needs" if parse is int else "a number"
        raise InputError(f"{text!r} is not {wanted}.") from None
    limits = limits_of(real_type(dtype) if parse is complex else dtype)
    if "inf" in typed or "nan" in typed:
        with np.errstate(all="ignore"):
            held = np.array(number).astype(dtype)
        if cmath.isfinite(held.item()) or cmath.isnan(held.item()) != cmath.isnan(number):
            raise InputError(f"{kind} has no {'NaN' if 'nan' in typed else 'infinity'}.")
        return held
    low, high = (element_text(limit) for limit in (limits.min, limits.max))
    exact = int if parse is int else float
    # The largest float32 is written as a number just above it.
    bounds = min(exact(limits.min), exact(low)), max(exact(limits.max), exact(high))
    parts = (number.real, number.imag) if parse is complex else (number,)
    if not all(bounds[0] <= part <= bounds[1] for part in parts):
        raise InputError(f"{text.strip()} does not fit in {kind}, which holds {low} to {high}.")
    return np.array(number).astype(dtype)
