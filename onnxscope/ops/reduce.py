"""Reductions. `axes` is an attribute in old opsets and an input in new ones."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnxscope.ops.checks import checked_axis
from onnxscope.ops.registry import Ints, op
from onnxscope.values import Array, ArrayModule, DType

_Axes = tuple[int, ...]
_Reduction = Callable[[ArrayModule, Array, _Axes], Array]


def _reduction(op_type: str) -> Callable[[_Reduction], _Reduction]:
    """Register a function that keeps the reduced axes, adding what all Reduce operators share."""

    def register(reduce: _Reduction) -> _Reduction:
        def kernel(
            xp: ArrayModule,
            x: Array,
            axes: Ints | int | None = None,
            *,
            keepdims: int,
            noop_with_empty_axes: int = 0,
        ) -> Array:
            listed = [axes] if isinstance(axes, int) else axes
            if not listed:
                listed = () if noop_with_empty_axes else range(x.ndim)
            chosen = tuple({checked_axis(axis, x.ndim) for axis in listed})
            result = xp.asarray(reduce(xp, x, chosen))
            return result if keepdims else result.squeeze(chosen)

        kernel.__name__ = reduce.__name__
        op(op_type, numbers=["axes"])(kernel)
        return reduce

    return register


@_reduction("ReduceSum")
def reduce_sum(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    # NumPy sums pairwise only along contiguous memory; elsewhere float32 error grows with length.
    trailing = x.flags.c_contiguous and min(axes, default=x.ndim) == x.ndim - len(axes)
    if x.dtype == xp.float32 and not trailing:
        return x.sum(axis=axes, keepdims=True, dtype=xp.float64).astype(x.dtype)
    return x.sum(axis=axes, keepdims=True)


@_reduction("ReduceMean")
def reduce_mean(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    return reduce_sum(xp, x, axes) / math.prod(x.shape[axis] for axis in axes)


@_reduction("ReduceProd")
def reduce_product(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    return x.prod(axis=axes, keepdims=True)


@_reduction("ReduceSumSquare")
def reduce_sum_square(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    return reduce_sum(xp, x * x, axes)


@_reduction("ReduceL1")
def reduce_l1(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    return reduce_sum(xp, xp.abs(x), axes)


@_reduction("ReduceL2")
def reduce_l2(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    return xp.sqrt(reduce_sum_square(xp, x, axes))


@_reduction("ReduceMax")
def reduce_max(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    if x.size == 0:
        return xp.full_like(x.sum(axis=axes, keepdims=True), extremes(x.dtype)[0], x.dtype)
    return x.max(axis=axes, keepdims=True)


@_reduction("ReduceMin")
def reduce_min(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    if x.size == 0:
        return xp.full_like(x.sum(axis=axes, keepdims=True), extremes(x.dtype)[1], x.dtype)
    return x.min(axis=axes, keepdims=True)


def extremes(dtype: DType) -> tuple[float, float]:
    """Return the lowest and the highest value of a type."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


@op("ArgMax")
def arg_max(
    xp: ArrayModule, x: Array, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Array:
    return _position(xp, xp.argmax, x, axis, keepdims, select_last_index)


@op("ArgMin")
def arg_min(
    xp: ArrayModule, x: Array, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Array:
    return _position(xp, xp.argmin, x, axis, keepdims, select_last_index)


def _position(
    xp: ArrayModule, find: Callable[..., Array], x: Array, axis: int, keepdims: int, last: int
) -> Array:
    axis = checked_axis(axis, x.ndim)
    found = find(xp.flip(x, axis) if last else x, axis=axis, keepdims=bool(keepdims))
    return (x.shape[axis] - 1 - found if last else found).astype(xp.int64)


@op("CumSum", numbers=["axis"])
def cumulative_sum(
    xp: ArrayModule, x: Array, axis: Ints | int, *, exclusive: int, reverse: int
) -> Array:
    axis = checked_axis(axis if isinstance(axis, int) else axis[0], x.ndim)
    rows = xp.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    sums = xp.cumsum(rows, axis=0)
    if exclusive:
        sums = xp.concatenate([xp.zeros_like(sums[:1]), sums[:-1]])
    return xp.moveaxis(sums[:: -1 if reverse else 1], 0, axis)
