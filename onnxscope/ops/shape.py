"""Operators that read or change a tensor's shape. Most return views."""

from __future__ import annotations

import math

import numpy as np

from onnxscope.ops.axes import as_tuple, distinct_axes
from onnxscope.ops.checks import checked_axis
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.terms.moves import in_order, moved
from onnxscope.values import Array, ArrayModule, HostArray, Value


@op("Identity", exact=True, traits=["never_rounds"], terms=in_order)
def identity(xp: ArrayModule, x: Value) -> Value:
    return x


@op("Shape", exact=True, traits=["never_rounds", "reads_shape"])
def shape_of(xp: ArrayModule, x: Array, *, start: int = 0, end: int | None = None) -> HostArray:
    return np.array(x.shape[start:end], np.int64)


@op("Size", exact=True, traits=["never_rounds", "reads_shape"])
def size_of(xp: ArrayModule, x: Array) -> HostArray:
    return np.array(x.size, np.int64)


@op("Reshape", numbers=["shape"], exact=True, traits=["never_rounds"], terms=in_order)
def reshape(xp: ArrayModule, x: Array, shape: Ints | int, *, allowzero: int = 0) -> Array:
    asked = as_tuple(shape)
    copies = () if allowzero else x.shape
    sizes = [copies[i] if size == 0 and i < len(copies) else size for i, size in enumerate(asked)]
    if -1 in sizes and (known := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = x.size // known
    copies_too_far = not allowzero and 0 in asked[x.ndim :]
    if min(sizes, default=0) < 0 or math.prod(sizes) != x.size or copies_too_far:
        raise ValueError(f"{list(asked)} is not a valid shape for a tensor of shape {x.shape}")
    return x.reshape(sizes)


@op("Flatten", exact=True, traits=["never_rounds"], terms=in_order)
def flatten(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    axis = axis if axis == x.ndim else checked_axis(axis, x.ndim)
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@op("Squeeze", numbers=["axes"], exact=True, traits=["never_rounds"], terms=in_order)
def squeeze(xp: ArrayModule, x: Array, axes: Ints | int | None = None) -> Array:
    if axes is None or axes == []:
        return x.squeeze()
    chosen = {checked_axis(axis, x.ndim) for axis in as_tuple(axes)}
    if wide := [axis for axis in chosen if x.shape[axis] != 1]:
        raise ValueError(f"axis {wide[0]} has size {x.shape[wide[0]]}, not 1")
    return x.squeeze(tuple(chosen))


@op("Unsqueeze", numbers=["axes"], exact=True, traits=["never_rounds"], terms=in_order)
def unsqueeze(xp: ArrayModule, x: Array, axes: Ints | int) -> Array:
    sizes = list(x.shape)
    for axis in sorted(distinct_axes(axes, x.ndim + len(as_tuple(axes)))):
        sizes.insert(axis, 1)
    return x.reshape(sizes)


@op("Transpose", exact=True, traits=["never_rounds"], terms=moved)
def transpose(xp: ArrayModule, x: Array, *, perm: Ints | None = None) -> Array:
    if perm is None:
        return x.T
    if sorted(perm) != list(range(x.ndim)):
        raise ValueError(f"{perm} is not a permutation of {x.ndim} axes")
    return x.transpose(tuple(perm))


@op("Expand", numbers=["shape"], exact=True, traits=["never_rounds"], terms=moved)
def expand(xp: ArrayModule, x: Array, shape: Ints | int) -> Array:
    return xp.broadcast_to(x, np.broadcast_shapes(x.shape, as_tuple(shape)))
