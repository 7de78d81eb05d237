"""Pooling for any number of spatial axes. Maxima and sums are separable: one axis at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from onnxscope.ops.checks import check_choice, check_fits
from onnxscope.ops.reduce import extremes, reduce_max, reduce_mean, reduce_sum
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.spatial.window import Axis, padded, transposed_axes, window_axes, windows
from onnxscope.ops.terms.moves import chosen_from
from onnxscope.ops.terms.query import Box, Part, Query
from onnxscope.ops.terms.sums import over_space, sum_over, terms
from onnxscope.values import Array, ArrayModule, HostArray

_LONG_KERNEL = 32  # From here on, one reduction over each window beats one pass for each tap.
pool_axes = functools.partial(window_axes, may_overhang=True)


def _axes_of(query: Query) -> list[Axis]:
    names = "kernel_shape", "auto_pad", "pads", "strides", "dilations", "ceil_mode"
    return pool_axes(query.shape()[2:], *map(query.setting, names))


def _window(query: Query) -> Box:
    seen = map(Axis.seen_at, _axes_of(query), query.index[2:])
    return *query.index[:2], *(elements for _, elements in seen)


def _average_terms(query: Query) -> list[Part]:
    include_pad = bool(query.setting("count_include_pad"))
    steps = zip(_axes_of(query), query.index[2:], strict=True)
    count = math.prod(int(_counted(axis, include_pad=include_pad)[at]) for axis, at in steps)
    return [terms(query, 0, _window(query), 1 / max(count, 1))]


@op("MaxPool", traits=["never_rounds", "saturates"], terms=chosen_from(_window))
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
    check_choice("storage_order", storage_order, (0, 1))
    axes = pool_axes(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    grown = padded(xp, x, axes, extremes(x.dtype)[0])
    y = _pooled(xp, grown, axes, xp.maximum, reduce_max)
    counts = [_counted(axis, include_pad=False) for axis in axes]
    if x.dtype.kind == "f" and not all(map(np.all, counts)):
        # ONNX does not say what a window sees in nothing but padding. This is ONNX Runtime's value.
        y = xp.where(xp.asarray(_outer(counts) == 0), np.finfo(x.dtype).min, y)
    if output_count == 1:
        return y
    positions = xp.arange(x.size, dtype=xp.int64)
    if storage_order:  # Column-major within each channel.
        positions = positions.reshape((*x.shape[:2], *x.shape[:1:-1]))
        positions = positions.transpose((0, 1, *range(x.ndim - 1, 1, -1)))
    places = windows(xp, padded(xp, positions.reshape(x.shape), axes, -1), axes)
    seen, indices = windows(xp, grown, axes), xp.full(y.shape, -1, xp.int64)
    for tap in np.ndindex(*kernel_shape):
        values = seen[:, :, *tap]
        is_first = (indices < 0) & ((values == y) | (values != values))
        indices = xp.where(is_first, places[:, :, *tap], indices)
    return y, indices


@op("AveragePool", terms=_average_terms)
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
    axes = pool_axes(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    sums = _pooled(xp, padded(xp, x, axes, 0), axes, xp.add, reduce_sum)
    counts = _outer(_counted(axis, include_pad=bool(count_include_pad)) for axis in axes)
    return sums / xp.asarray(np.maximum(counts, 1), x.dtype)


@op("LpPool")
def lp_pool(
    xp: ArrayModule,
    x: Array,
    *,
    auto_pad: str,
    p: float,
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    kernel_shape: Ints = (),
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    axes = pool_axes(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    return _pooled(xp, padded(xp, _powers(xp, x, p), axes, 0), axes, xp.add, reduce_sum) ** (1 / p)


@op("GlobalAveragePool", terms=sum_over(over_space, is_mean=True))
def global_average_pool(xp: ArrayModule, x: Array) -> Array:
    return reduce_mean(xp, x, _spatial_axes(x))


@op("GlobalMaxPool", traits=["never_rounds", "saturates"], terms=chosen_from(over_space))
def global_max_pool(xp: ArrayModule, x: Array) -> Array:
    return reduce_max(xp, x, _spatial_axes(x))


@op("GlobalLpPool")
def global_lp_pool(xp: ArrayModule, x: Array, *, p: float) -> Array:
    return reduce_sum(xp, _powers(xp, x, p), _spatial_axes(x)) ** (1 / p)


@op("MaxUnpool", numbers=["output_shape"], traits=["never_rounds"])
def max_unpool(
    xp: ArrayModule,
    x: Array,
    indices: Array,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    if indices.shape != x.shape:
        raise ValueError(f"the indices have shape {indices.shape}, and the input {x.shape}")
    if output_shape is None:
        axes = transposed_axes(x.shape[2:], kernel_shape, "NOTSET", pads, strides, None, None)
        output_shape = [*x.shape[:2], *(axis.size for axis in axes)]
    elif len(output_shape) != x.ndim or min(output_shape) < 0:
        raise ValueError(f"output_shape {output_shape} does not fit an input of rank {x.ndim}")
    check_fits(output_shape, indices.dtype)
    size = math.prod(output_shape)
    for index in (int(indices.min()), int(indices.max())) if x.size else ():
        if not 0 <= index < size:
            raise IndexError(f"index {index} is out of range for an output of {size} elements")
    # Of several values for one place the last wins, which assignment does not promise on a GPU.
    sources = xp.zeros(size, xp.int64)
    xp.maximum.at(sources, indices.ravel(), xp.arange(1, x.size + 1))
    return xp.concatenate([xp.zeros(1, x.dtype), x.ravel()])[sources].reshape(output_shape)


def _pooled(
    xp: ArrayModule,
    x: Array,
    axes: Sequence[Axis],
    combine: Callable[..., Array],
    reduce: Callable[..., Array],
) -> Array:
    """Reduce each window of a padded tensor. `combine` is the ufunc that `reduce` repeats."""
    for position, axis in enumerate(axes, 2):
        seen = windows(xp, x.swapaxes(position, -1), [axis])
        if axis.kernel >= _LONG_KERNEL:
            x = reduce(xp, seen, (x.ndim - 1,))[..., 0, :].swapaxes(position, -1)
            continue
        x, *others = (seen[..., tap, :].swapaxes(position, -1) for tap in range(axis.kernel))
        for i, tap in enumerate(others):
            x = combine(x, tap, out=x if i else None)
    return x


def _counted(axis: Axis, *, include_pad: bool) -> HostArray:
    """Return how many elements each window along one axis holds."""
    # ONNX does not say whether the part that overhangs the padding counts as padding. ONNX Runtime
    # and PyTorch leave it out. ONNX's one test case with such a window is dilated, and counts it.
    if include_pad and axis.dilation > 1:
        return np.full(axis.steps, axis.kernel)
    low, high = (-axis.before, axis.size + axis.after) if include_pad else (0, axis.size)
    starts = np.arange(axis.steps) * axis.stride - axis.before
    first, end = (np.clip(-((starts - e) // axis.dilation), 0, axis.kernel) for e in (low, high))
    return np.asarray(end - first)


def _outer(factors: Iterable[HostArray]) -> HostArray:
    return functools.reduce(np.multiply.outer, factors)


def _powers(xp: ArrayModule, x: Array, p: float) -> Array:
    if p <= 0:
        raise ValueError(f"p must be positive, but is {p}")
    return xp.abs(x).astype(xp.float64) ** p  # They can overflow float32 where the norm does not.


def _spatial_axes(x: Array) -> tuple[int, ...]:
    if x.ndim < 2:
        raise ValueError(f"the input has rank {x.ndim}, and so no channels")
    return tuple(range(2, x.ndim))
