"""Operators that read or change a tensor's shape. Most return views."""

from __future__ import annotations

import math

import numpy as np

from onnxscope.ops.axes import as_tuple
from onnxscope.ops.checks import checked_axis
from onnxscope.ops.registry import Ints, op
from onnxscope.values import Array, ArrayModule, HostArray, Value


@op("Identity", exact=True)
def identity(xp: ArrayModule, x: Value) -> Value:
    return x


@op("Shape", exact=True)
def shape_of(xp: ArrayModule, x: Array, *, start: int = 0, end: int | None = None) -> HostArray:
    return np.array(x.shape[start:end], np.int64)


@op("Size", exact=True)
def size_of(xp: ArrayModule, x: Array) -> HostArray:
    return np.array(x.size, np.int64)


@op("Reshape", numbers=["shape"], exact=True)
def reshape(xp: ArrayModule, x: Array, shape: Ints, *, allowzero: int = 0) -> Array:
    if min(shape, default=0) < -1 or (not allowzero and 0 in shape[x.ndim :]):
        raise ValueError(f"{shape} is not a valid shape for a tensor of rank {x.ndim}")
    return x.reshape([size if size or allowzero else x.shape[i] for i, size in enumerate(shape)])


@op("Flatten", exact=True)
def flatten(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    axis = axis if axis == x.ndim else checked_axis(axis, x.ndim)
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@op("Squeeze", numbers=["axes"], exact=True)
def squeeze(xp: ArrayModule, x: Array, axes: Ints | int | None = None) -> Array:
    return x.squeeze(as_tuple(axes)) if axes is not None and axes != [] else x.squeeze()


@op("Unsqueeze", numbers=["axes"], exact=True)
def unsqueeze(xp: ArrayModule, x: Array, axes: Ints | int) -> Array:
    return xp.expand_dims(x, as_tuple(axes))


@op("Transpose", exact=True)
def transpose(xp: ArrayModule, x: Array, *, perm: Ints | None = None) -> Array:
    return x.T if perm is None else x.transpose(tuple(perm))


@op("Expand", numbers=["shape"], exact=True)
def expand(xp: ArrayModule, x: Array, shape: Ints | int) -> Array:
    return xp.broadcast_to(x, np.broadcast_shapes(x.shape, as_tuple(shape)))


@op("Pad", since=2, numbers=["pads", "value", "axes"], exact=True)
def pad(
    xp: ArrayModule,
    x: Array,
    pads: Ints,
    value: Value = None,
    axes: Ints | None = None,
    *,
    mode: str,
) -> Array:
    axes = range(x.ndim) if axes is None else axes
    if len(pads) != 2 * len(axes):
        raise ValueError(f"{len(pads)} pads do not fit {len(axes)} axes")
    widths, kept = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        axis = checked_axis(axis, x.ndim)
        widths[axis] = (max(before, 0), max(after, 0))
        kept[axis] = slice(max(-before, 0), after if after < 0 else None)
    if x.ndim == 0:
        return x
    if mode != "constant":
        return xp.pad(x[*kept], widths, mode)
    fill = value[0] if isinstance(value, list) and value else value
    zero = "" if x.dtype.kind == "O" else 0
    return xp.pad(x, widths, constant_values=zero if fill in (None, []) else fill)[*kept]
