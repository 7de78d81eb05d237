"""Conversion between element types."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from onnxscope.ops.halves import to_half, widened
from onnxscope.ops.numerals import format_numbers, parse_numbers
from onnxscope.ops.registry import op
from onnxscope.ops.terms.moves import in_order
from onnxscope.values import (
    NARROW_FLOATS,
    Array,
    ArrayModule,
    DType,
    HostArray,
    bits_of,
    is_float,
    is_numeric,
    limits_of,
    only_on_host,
    type_text,
)

E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
_WITHOUT_SIGNED_ZERO = (np.dtype(ml_dtypes.float8_e4m3fnuz), np.dtype(ml_dtypes.float8_e5m2fnuz))
# What to add to a float32's bits so that dropping its 23 bits of fraction rounds this way.
_E8M0_CARRIES = {"up": (1 << 23) - 1, "nearest": 1 << 22, "down": 0}


def element_type(code: int | str, attribute: str) -> DType:
    """Return the dtype that an attribute gives by its number or, at opset 1, by its name."""
    try:
        number = TensorProto.DataType.Value(code.upper()) if isinstance(code, str) else code
        return helper.tensor_dtype_to_np_dtype(number)
    except (KeyError, ValueError):
        raise ValueError(f"{attribute}={code!r} is not an element type") from None


def real_type(code: int, attribute: str) -> DType:
    if not is_numeric(dtype := element_type(code, attribute)):
        raise ValueError(f"{attribute}={code} is not a type of real numbers")
    return dtype


def float_type(code: int, attribute: str) -> DType:
    if not is_float(dtype := element_type(code, attribute)):
        raise ValueError(f"{attribute} must be a float type, not {dtype.name}")
    return dtype


def _target_only_on_host(attributes: Mapping[str, Any]) -> bool:
    return only_on_host(element_type(attributes["to"], "to"))


@op(
    "Cast", since=24, exact=True, host=_target_only_on_host, traits=["never_rounds"], terms=in_order
)
def cast(xp: ArrayModule, x: Array, *, to: int, saturate: int, round_mode: str) -> Array:
    return convert(xp, x, element_type(to, "to"), saturate=saturate, round_mode=round_mode)


@op("CastLike", since=24, exact=True, traits=["never_rounds"], terms=in_order)
def cast_like(xp: ArrayModule, x: Array, like: Array, *, saturate: int, round_mode: str) -> Array:
    return convert(xp, x, like.dtype, saturate=saturate, round_mode=round_mode)


@op("Cast", exact=True, host=_target_only_on_host)
def cast_before_24(xp: ArrayModule, x: Array, *, to: int | str, saturate: int = 1) -> Array:
    return _convert_before_24(xp, x, element_type(to, "to"), saturate)


@op("CastLike", exact=True)
def cast_like_before_24(xp: ArrayModule, x: Array, like: Array, *, saturate: int = 1) -> Array:
    return _convert_before_24(xp, x, like.dtype, saturate)


def _convert_before_24(xp: ArrayModule, x: Array, dtype: DType, saturate: int) -> Array:
    """Infinity did not saturate in the FNUZ types then, but became NaN."""
    y = convert(xp, x, dtype, saturate=saturate)
    if dtype in _WITHOUT_SIGNED_ZERO:
        return np.where(np.isinf(convert(xp, x, np.dtype(np.float64))), dtype.type(np.nan), y)
    return y


@op("BitCast", exact=True, host=_target_only_on_host, traits=["never_rounds"], terms=in_order)
def bit_cast(xp: ArrayModule, x: Array, *, to: int) -> Array:
    dtype = element_type(to, "to")
    if dtype.kind == "O":
        raise ValueError(f"to={to} is refused, since bits cannot be read as strings")
    if (width := bits_of(x.dtype)) != bits_of(dtype):
        source, target = type_text(x.dtype, None), type_text(dtype, None)
        widths = f"{source} has {width} bits, but {target} has {bits_of(dtype)}"
        raise ValueError(f"to={to} does not fit the input: {widths}")
    if width < 8:  # Each element has a byte to itself, whose spare bits may hold anything.
        x = x.view(np.uint8) & ((1 << width) - 1)
    return x.view(dtype)


def convert(
    xp: ArrayModule, x: Array, dtype: DType, *, saturate: int = 1, round_mode: str = "up"
) -> Array:
    """Convert as Cast does: rounding only once, and with the same result on every device."""
    if round_mode not in _E8M0_CARRIES:
        raise ValueError(f"round_mode must be up, down or nearest, not {round_mode!r}")
    if x.dtype == dtype:
        return x
    if "c" in (x.dtype.kind, dtype.kind):
        raise ValueError("no cast from or to complex numbers is defined")
    x = parse_numbers(x, dtype) if x.dtype.kind == "O" else _widened(x)
    if dtype.kind == "O":
        return format_numbers(x)
    if dtype == E8M0:
        return _to_power_of_two(_rounded_to_odd(xp, x), saturate, round_mode)
    if dtype in NARROW_FLOATS:
        return _to_narrow_float(xp, _rounded_to_odd(xp, x), dtype, saturate)
    if only_on_host(dtype):
        return _to_narrow_integer(x, dtype)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        return _to_integer(xp, x, dtype)
    return x.astype(dtype, copy=False)


def _widened(x: Array) -> Array:
    """Return the same values in a type that NumPy computes with."""
    if x.dtype in NARROW_FLOATS:
        return widened(x)
    return x.astype(np.int8) if only_on_host(x.dtype) else x


def _rounded_to_odd(xp: ArrayModule, x: Array) -> Array:
    """Return float32s whose last bit is set where they are inexact.

    Rounding those to a narrower type is the same as rounding `x` to it directly. The nearest
    float32 could be a tie between two of that type's values where `x` is none.
    """
    if np.can_cast(x.dtype, np.float32):
        return x.astype(xp.float32, copy=False)
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:  # The same trick, to get into float64.
        sticky = (x >> 11 | (x & 0x7FF != 0).astype(x.dtype)) << 11
        x = xp.where(xp.abs(x.astype(xp.float64)) < 2.0**53, x, sticky)
    exact = x.astype(xp.float64, copy=False)
    nearest = exact.astype(xp.float32)
    truncated = nearest.view(xp.uint32) - (xp.abs(nearest) > xp.abs(exact))
    return (truncated | (nearest != exact)).view(xp.float32)


def _to_narrow_float(xp: ArrayModule, x: Array, dtype: DType, saturate: int) -> Array:
    if dtype.itemsize > 1:
        return to_half(x) if dtype == np.float16 else x.astype(dtype)
    largest = float(limits_of(dtype).max)
    if bits_of(dtype) < 8:  # These have neither infinity nor NaN.
        x = xp.maximum(xp.fmin(x, largest), -largest)
    elif saturate:
        x = xp.clip(x, -largest, largest)
    return x.astype(dtype)


def _to_power_of_two(x: HostArray, saturate: int, round_mode: str) -> Array:
    """E8M0 is a float32's exponent alone, except that code 0 is 2^-127 and not zero."""
    inside = np.clip(x, 2.0**-127, 2.0**127)
    # Scaled up by 2, the one subnormal binade is normal too.
    is_subnormal = inside < 2.0**-126
    bits = np.where(is_subnormal, inside * 2, inside).view(np.uint32)
    codes = ((bits + _E8M0_CARRIES[round_mode]) >> 23) - is_subnormal
    is_nan = np.isnan(x) if saturate else inside != x
    return np.where(is_nan, 0xFF, codes).astype(np.uint8).view(E8M0)


def _to_narrow_integer(x: HostArray, dtype: DType) -> HostArray:
    """Floats round to even here, where the wider integers truncate them.

    One that is out of range is undefined. ONNX's own cases expect what ml_dtypes makes of it.
    """
    return np.asarray(np.rint(x) if x.dtype.kind == "f" else x.astype(np.int8)).astype(dtype)


def _to_integer(xp: ArrayModule, x: Array, dtype: DType) -> Array:
    """ONNX leaves out-of-range values undefined, and x86 and CUDA disagree. Saturate on both."""
    limits = limits_of(dtype)
    too_high = x >= float(limits.max + 1)  # A power of two, and so exact, as the minimum is.
    inside = xp.where(too_high | xp.isnan(x), 0, xp.maximum(x, float(limits.min)))
    return xp.where(too_high, dtype.type(limits.max), inside.astype(dtype))
