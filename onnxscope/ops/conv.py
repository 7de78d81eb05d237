"""Convolution and pooling, for any number of spatial axes."""

from __future__ import annotations

import functools
import math

import numpy as np

from onnxscope.ops.reduce import extremes, reduce_max, reduce_mean
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.window import Axis, taps, window_axes
from onnxscope.values import Array, ArrayModule, HostArray

_COLUMN_BUDGET = 1 << 26  # Elements of unfolded input that a convolution holds at once.


@op("Conv")
def conv(
    xp: ArrayModule,
    x: Array,
    weights: Array,
    bias: Array = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints | None = None,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    if x.ndim < 3 or x.ndim != weights.ndim:
        raise ValueError(f"the input has rank {x.ndim} and the weights have rank {weights.ndim}")
    filters, depth, *kernel = weights.shape
    if x.shape[1] != depth * group:
        raise ValueError(f"the input has {x.shape[1]} channels; the weights need {depth * group}")
    if kernel_shape and list(kernel_shape) != kernel:
        raise ValueError(f"kernel_shape is {kernel_shape}, but the weights have {kernel}")
    axes = window_axes(x.shape[2:], kernel, auto_pad, pads, strides, dilations)
    steps = [axis.steps for axis in axes]
    inner, positions = depth * math.prod(kernel), math.prod(steps)

    matrices = weights.reshape((group, filters // group, inner))
    y = xp.empty((len(x), group, filters // group, positions), x.dtype)
    batch = max(_COLUMN_BUDGET // max(group * inner * positions, 1), 1)
    for start in range(0, len(x), batch):
        seen = list(taps(xp, x[start : start + batch], axes, 0))
        columns = seen[0] if len(seen) == 1 else xp.stack(seen, axis=2)
        columns = xp.ascontiguousarray(columns).reshape((len(columns), group, inner, positions))
        xp.matmul(matrices, columns, out=y[start : start + batch])
    if bias is not None:
        y += bias.reshape((group, filters // group, 1))
    return y.reshape((len(x), filters, *steps))


@op("MaxPool")
def max_pool(
    xp: ArrayModule,
    x: Array,
    *,
    auto_pad: str,
    kernel_shape: Ints,
    output_count: int,
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
) -> Array | tuple[Array, Array]:
    axes = window_axes(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    seen = list(taps(xp, x, axes, extremes(x.dtype)[0]))
    y = functools.reduce(xp.maximum, seen)
    if output_count == 1:
        return y
    positions = xp.arange(x.size, dtype=xp.int64)
    if storage_order:  # Column-major within each channel.
        positions = positions.reshape((*x.shape[:2], *x.shape[:1:-1]))
        positions = positions.transpose((0, 1, *range(x.ndim - 1, 1, -1)))
    places = taps(xp, positions.reshape(x.shape), axes, -1)
    indices = xp.full(y.shape, -1, xp.int64)
    for values, place in zip(seen, places, strict=True):
        indices = xp.where((indices < 0) & ((values == y) | (values != values)), place, indices)
    return y, indices


@op("AveragePool")
def average_pool(
    xp: ArrayModule,
    x: Array,
    *,
    auto_pad: str,
    kernel_shape: Ints,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    axes = window_axes(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    counts = functools.reduce(np.multiply.outer, [_counted(a, count_include_pad) for a in axes])
    return functools.reduce(xp.add, taps(xp, x, axes, 0)) / xp.asarray(counts, x.dtype)


def _counted(axis: Axis, include_pad: int) -> HostArray:
    """Return how many elements each window along one axis is averaged over."""
    starts = np.arange(axis.steps) * axis.stride - axis.before
    seen = starts[:, None] + np.arange(axis.kernel) * axis.dilation
    # What `ceil_mode` overhangs is no padding, and never counts; see docs/operators.md.
    low, high = (-axis.before, axis.size + axis.after) if include_pad else (0, axis.size)
    return np.asarray(((seen >= low) & (seen < high)).sum(axis=1))


@op("GlobalAveragePool")
def global_average_pool(xp: ArrayModule, x: Array) -> Array:
    return reduce_mean(xp, x, tuple(range(2, x.ndim)))


@op("GlobalMaxPool")
def global_max_pool(xp: ArrayModule, x: Array) -> Array:
    return reduce_max(xp, x, tuple(range(2, x.ndim)))
