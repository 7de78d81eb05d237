"""Move values between the four float types that models compute in."""

from __future__ import annotations

import sys
from collections.abc import Iterable

import numpy as np

from onnxscope.device.base import CPU
from onnxscope.ops.cast import convert
from onnxscope.values import (
    BFLOAT16,
    FLOAT32,
    MASK_SIZED,
    DType,
    Value,
    freeze,
    is_tensor,
    limits_of,
    to_host,
)

HALVES: frozenset[DType] = frozenset({np.dtype(np.float16), BFLOAT16})
WIDTHS: frozenset[DType] = HALVES | {FLOAT32, np.dtype(np.float64)}
"""Narrower floats are quantized data, and are never converted."""


def widths_in(values: Iterable[Value]) -> set[DType]:
    """Return the float types among values, those in sequences included."""
    found = set()
    for value in values:
        if isinstance(value, list):
            found |= widths_in(value)
        elif is_tensor(value) and value.dtype in WIDTHS:
            found.add(value.dtype)
    return found


def widest(dtypes: Iterable[DType]) -> DType:
    """Return the type to compute a mix of floats in, which is at least float32."""
    return max((FLOAT32, *dtypes), key=lambda dtype: dtype.itemsize)


def in_width(value: Value, dtype: DType) -> Value:
    """Round or widen a float tensor, or those of a sequence. Return anything else as it is."""
    if isinstance(value, list):
        return [in_width(item, dtype) for item in value]
    if not is_tensor(value) or value.dtype == dtype or value.dtype not in WIDTHS:
        return value
    if not isinstance(value, np.ndarray | np.generic):
        with value.device:
            return convert(sys.modules["cupy"], value, dtype)
    with CPU.active():
        return freeze(np.asarray(convert(np, value, dtype)))


def constant_in_width(value: Value, dtype: DType) -> Value:
    """Like `in_width`, except that a mask's extreme value saturates and does not overflow."""
    if is_tensor(value) and value.size and value.dtype in WIDTHS - {dtype}:
        largest = float(limits_of(dtype).max)
        if largest < float(limits_of(value.dtype).max):
            value = _saturated(to_host(value), largest)
    return in_width(value, dtype)


def _saturated(x: Value, largest: float) -> Value:
    with CPU.active():
        if float(x.min()) > -MASK_SIZED and float(x.max()) < MASK_SIZED:
            return x
        x = x.astype(widest([x.dtype]), copy=False)
        is_mask = np.isfinite(x) & (np.abs(x) >= MASK_SIZED)
        return np.where(is_mask, np.clip(x, -largest, largest), x)
