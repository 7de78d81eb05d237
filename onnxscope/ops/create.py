"""Operators that make a tensor from attributes, numbers or a pattern."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxscope.ops.axes import as_tuple, only_number
from onnxscope.ops.cast import float_type, real_type
from onnxscope.ops.checks import check_fits, checked_axis
from onnxscope.ops.registry import Floats, Ints, op
from onnxscope.ops.terms.moves import moved, moved_by
from onnxscope.values import (
    FLOAT32,
    NARROW_FLOATS,
    Array,
    ArrayModule,
    DType,
    HostArray,
    is_added,
)


@op("Constant", exact=True, traits=["constant", "never_rounds"])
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
    spellings = (
        (value, None),
        (sparse_value, None),
        (value_float, np.float32),
        (value_floats, np.float32),
        (value_int, np.int64),
        (value_ints, np.int64),
        (value_string, object),
        (value_strings, object),
    )
    values = [np.asarray(given, dtype) for given, dtype in spellings if given is not None]
    if len(values) != 1:
        raise ValueError(f"it must have one value, not {len(values)}")
    return values[0]


def _fills_with_rare_type(attributes: Mapping[str, Any]) -> bool:
    """CuPy lacks most of the types that NumPy itself lacks."""
    return "value" in attributes and is_added(attributes["value"].dtype)


@op(
    "ConstantOfShape",
    numbers=["shape"],
    exact=True,
    host=_fills_with_rare_type,
    traits=["constant", "never_rounds"],
)
def constant_of_shape(
    xp: ArrayModule, shape: Ints | int, *, value: HostArray | None = None
) -> Array:
    if value is None:
        return filled(xp, as_tuple(shape), FLOAT32)
    return filled(xp, as_tuple(shape), value.dtype, only_number(value.tolist(), "value"))


def filled(xp: ArrayModule, shape: Ints, dtype: DType, value: Any = None) -> Array:
    """Return a new tensor that holds one value: by default zero, false or the empty string."""
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {list(shape)} has a negative size")
    check_fits(shape, dtype)
    if value is None and dtype.kind != "O":
        return xp.zeros(shape, dtype)
    return xp.full(shape, "" if value is None else value, dtype)


@op("EyeLike", exact=True, traits=["never_rounds", "selects"])
def eye_like(xp: ArrayModule, x: Array, *, dtype: int | None = None, k: int) -> Array:
    if x.ndim != 2:
        raise ValueError(f"the input has rank {x.ndim}, not 2")
    ones = xp.eye(*x.shape, _nearest_diagonal(k, x.shape), dtype=bool)
    return ones.astype(x.dtype if dtype is None else real_type(dtype, "dtype"))


@op("Trilu", numbers=["k"], exact=True, traits=["never_rounds", "selects"], terms=moved)
def triangle(xp: ArrayModule, x: Array, k: Ints | int | None = None, *, upper: int) -> Array:
    if x.ndim < 2:
        raise ValueError(f"the input has rank {x.ndim}, not 2 or more")
    diagonal = _nearest_diagonal(0 if k is None else only_number(k, "k"), x.shape)
    lower = xp.tri(*x.shape[-2:], diagonal - 1 if upper else diagonal, dtype=bool)
    return xp.where(~lower if upper else lower, x, filled(xp, (), x.dtype))


def _nearest_diagonal(k: int, shape: Ints) -> int:
    """All diagonals outside the matrix act alike, and far ones would overflow."""
    return max(-shape[-2] - 1, min(k, shape[-1] + 1))


@op(
    "OneHot",
    since=11,
    numbers=["depth"],
    sizing=["depth"],
    exact=True,
    traits=["never_rounds", "selects"],
    terms=moved_by(0, data=[2]),
)
def one_hot(
    xp: ArrayModule, indices: Array, depth: Floats | float, values: Array, *, axis: int
) -> Array:
    classes = _class_count(depth)
    positions = xp.trunc(indices.astype(xp.float64))
    return _marked(
        xp, xp.where(positions < 0, positions + classes, positions), classes, values, axis
    )


@op("OneHot", numbers=["depth"], sizing=["depth"], exact=True)
def one_hot_without_negatives(
    xp: ArrayModule, indices: Array, depth: Floats | float, values: Array, *, axis: int
) -> Array:
    return _marked(xp, xp.trunc(indices.astype(xp.float64)), _class_count(depth), values, axis)


def _class_count(depth: Floats | float) -> int:
    number = only_number(depth, "depth")
    if not 1 <= number < math.inf:
        raise ValueError(f"depth must be positive, not {number}")
    return int(number)


def _marked(xp: ArrayModule, positions: Array, classes: int, values: Array, axis: int) -> Array:
    """The positions are floats, in which NaN and the largest integers stay out of range."""
    if values.shape != (2,):
        raise ValueError(f"values must have shape (2,), not {values.shape}")
    axis = checked_axis(axis, positions.ndim + 1)
    check_fits((*positions.shape, classes), values.dtype)
    labels = xp.arange(classes).reshape((classes, *[1] * (positions.ndim - axis)))
    return xp.where(xp.expand_dims(positions, axis) == labels, values[1:], values[:1])


@op("Range", exact=True, sizing=["start", "limit", "delta"])
def number_range(
    xp: ArrayModule, start: Array, limit: Array, delta: Array, *, stash_type: int = 1
) -> Array:
    first = only_number(start.tolist(), "start")
    span = only_number(limit.tolist(), "limit") - first
    step = only_number(delta.tolist(), "delta")
    if step == 0:
        raise ValueError("delta is zero")
    if start.dtype.kind in "iu":
        length, working = -(-span // step), start.dtype
    elif math.isfinite(span / step):
        length = math.ceil(span / step)
        narrow = start.dtype in NARROW_FLOATS
        working = float_type(stash_type, "stash_type") if narrow else np.dtype(np.float64)
    else:
        raise ValueError("the range has no finite length")
    check_fits([length], np.dtype(np.int64))
    counts = xp.arange(max(length, 0)).astype(working, copy=False)
    return start.astype(working).reshape(()) + counts * delta.astype(working).reshape(())
