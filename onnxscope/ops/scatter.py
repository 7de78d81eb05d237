"""Operators that write updates into a copy of a tensor.

Without a reduction, the last of several updates to one place wins. Maximum and minimum pass NaN on.
"""

from __future__ import annotations

import math

import numpy as np

from onnxscope.ops.axes import without
from onnxscope.ops.checks import checked_axis
from onnxscope.ops.index import element_coordinates, tuple_coordinates
from onnxscope.ops.reduce import widened_integers
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.terms.moves import moved_by
from onnxscope.values import Array, ArrayModule, compute_type, kind_of

_UFUNCS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}
_UNDEFINED = {
    "booleans": {"mean"},
    "complex numbers": {"max", "min", "mean"},
    "strings": {"mul", "max", "min", "mean"},
}


@op("Scatter", exact=True, traits=["never_rounds", "selects"], terms=moved_by(1, data=[0, 2]))
@op(
    "ScatterElements",
    exact=True,
    traits=["never_rounds", "selects"],
    terms=moved_by(1, data=[0, 2]),
)
def scatter_elements(
    xp: ArrayModule, x: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none"
) -> Array:
    coordinates = element_coordinates(xp, x.shape, indices, axis)
    return _scatter(xp, x, coordinates, indices.shape, updates, reduction)


@op("ScatterND", exact=True, traits=["never_rounds", "selects"], terms=moved_by(1, data=[0, 2]))
def scatter_nd(
    xp: ArrayModule, x: Array, indices: Array, updates: Array, *, reduction: str = "none"
) -> Array:
    coordinates = tuple_coordinates(x.shape, indices)
    return _scatter(xp, x, coordinates, indices.shape[:-1], updates, reduction)


@op("TensorScatter", exact=True, traits=["never_rounds", "selects"], terms=moved_by(2, data=[0, 1]))
def tensor_scatter(
    xp: ArrayModule, cache: Array, update: Array, starts: Array = None, *, axis: int, mode: str
) -> Array:
    if mode not in ("linear", "circular"):
        raise ValueError(f"unknown mode {mode!r}")
    axis = checked_axis(axis, cache.ndim)
    if axis == 0:
        raise ValueError("the sequence axis cannot be the batch axis")
    batch, capacity = cache.shape[0], cache.shape[axis]
    if (
        update.ndim != cache.ndim
        or without(update.shape, axis) != without(cache.shape, axis)
        or update.shape[axis] > capacity
    ):
        raise ValueError(f"an update of shape {update.shape} does not fit a cache of {cache.shape}")
    starts = xp.zeros(batch, xp.int64) if starts is None else starts
    if starts.shape != (batch,):
        raise ValueError(f"write_indices of shape {starts.shape} do not fit a batch of {batch}")
    length = update.shape[axis]
    if mode == "linear" and ((starts < 0) | (starts > capacity - length)).any():
        raise IndexError(f"a write of length {length} leaves the cache of length {capacity}")
    positions = (starts[:, None] % capacity + xp.arange(length)) % capacity
    result = cache.copy()
    result.swapaxes(1, axis)[xp.arange(batch)[:, None], positions] = update.swapaxes(1, axis)
    return result


def _scatter(
    xp: ArrayModule,
    x: Array,
    coordinates: list[Array],
    layout: Ints,
    updates: Array,
    reduction: str,
) -> Array:
    """The coordinates broadcast to `layout`, and index the leading axes of `x`."""
    if reduction not in ("none", "mean", *_UFUNCS):
        raise ValueError(f"unknown reduction {reduction!r}")
    if reduction in _UNDEFINED.get(kind_of(x), ()):
        raise ValueError(f"the reduction {reduction!r} is not defined for {kind_of(x)}")
    leading, trailing = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    if updates.shape != (expected := (*layout, *trailing)):
        raise ValueError(f"the updates have shape {updates.shape}, not {expected}")
    if updates.size == 0:
        return x
    rows = xp.zeros(layout, xp.int64)
    for coordinate, size in zip(coordinates, leading, strict=True):
        rows *= size
        rows += xp.where(coordinate < 0, coordinate + size, coordinate)
    rows, width = rows.ravel(), math.prod(trailing)
    if reduction == "none":
        result = _replaced(xp, x.reshape(-1, width), rows, updates.reshape(-1, width))
        return result.reshape(x.shape)
    targets = rows if width == 1 else (rows[:, None] * width + xp.arange(width)).ravel()
    data, values = (part.astype(compute_type(x.dtype), copy=False).ravel() for part in (x, updates))
    if reduction == "mean":
        return _averaged(xp, data, targets, values).reshape(x.shape)
    return _combined(xp, _UFUNCS[reduction], data, targets, values).reshape(x.shape)


def _replaced(xp: ArrayModule, data: Array, targets: Array, values: Array) -> Array:
    if xp is not np:  # CuPy lets any of the updates to one place win.
        order = xp.argsort(targets, kind="stable")
        winners = order[_ends_of_runs(xp, targets[order])]
        targets, values = targets[winners], values[winners]
    result = data.copy()
    result[targets] = values
    return result


def _combined(xp: ArrayModule, ufunc: str, data: Array, targets: Array, values: Array) -> Array:
    combine, result = getattr(xp, ufunc), data.copy()
    if xp is np:
        combine.at(result, targets, values)
        return result
    # CuPy's `at` lacks products and small types, drops NaN, and adds in no fixed order. So bring
    # each place's updates together, and fold them in steps of doubling length.
    order = xp.argsort(targets, kind="stable")
    targets, values, step = targets[order], values[order], 1
    while (same := targets[step:] == targets[:-step]).any():
        values[step:] = xp.where(same, combine(values[:-step], values[step:]), values[step:])
        step *= 2
    ends = _ends_of_runs(xp, targets)
    result[targets[ends]] = combine(data[targets[ends]], values[ends])
    return result


def _averaged(xp: ArrayModule, data: Array, targets: Array, values: Array) -> Array:
    """Divide before summing, so that no sum overflows."""
    counts = _combined(xp, "add", xp.ones(data.size, xp.int64), targets, xp.ones_like(targets))
    if data.dtype.kind == "f":
        scales = xp.exp2(xp.ceil(xp.log2(counts)))  # Powers of two, which divide exactly.
        sums = _combined(xp, "add", data / scales, targets, values / scales[targets])
        return sums / (counts / scales)
    data, values = widened_integers(data), widened_integers(values)
    counts = counts.astype(data.dtype)
    quotients = _combined(xp, "add", data // counts, targets, values // counts[targets])
    rests = _combined(xp, "add", data % counts, targets, values % counts[targets])
    return quotients + rests // counts


def _ends_of_runs(xp: ArrayModule, ordered: Array) -> Array:
    return xp.flatnonzero(xp.concatenate([ordered[1:] != ordered[:-1], xp.ones(1, bool)]))
