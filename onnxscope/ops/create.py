"""Operators that make a tensor from attributes or numbers."""

from __future__ import annotations

import math

import numpy as np

from onnxscope.ops.registry import Ints, op
from onnxscope.values import Array, ArrayModule, HostArray


@op("Constant", exact=True)
def constant(
    xp: ArrayModule,
    *,
    value: HostArray | None = None,
    sparse_value: HostArray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> HostArray:
    for given, dtype in (
        (value, None),
        (sparse_value, None),
        (value_float, np.float32),
        (value_floats, np.float32),
        (value_int, np.int64),
        (value_ints, np.int64),
        (value_string, object),
        (value_strings, object),
    ):
        if given is not None:
            return np.asarray(given, dtype)
    raise ValueError("it has no value")


@op("ConstantOfShape", numbers=["shape"], exact=True)
def constant_of_shape(xp: ArrayModule, shape: Ints, *, value: HostArray | None = None) -> Array:
    if value is None:
        return xp.zeros(shape, xp.float32)
    return xp.full(shape, value.item(), value.dtype)


@op("Range")
def number_range(
    xp: ArrayModule, start: Array, limit: Array, delta: Array, *, stash_type: int = 1
) -> Array:
    span, step = limit.item() - start.item(), delta.item()
    length = -(-span // step) if isinstance(step, int) else math.ceil(span / step)
    return start.reshape(()) + xp.arange(max(length, 0)).astype(start.dtype) * delta.reshape(())
