"""Reductions. `axes` is an attribute in old opsets and an input in new ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnxscope.ops.axes import along, as_tuple
from onnxscope.ops.cast import convert
from onnxscope.ops.checks import checked_axis
from onnxscope.ops.registry import Ints, Trait, op
from onnxscope.ops.terms.moves import choice, chosen_from
from onnxscope.ops.terms.query import Part, Query, Rule, number_at
from onnxscope.ops.terms.sums import along_axis, norm, reduced, sum_over
from onnxscope.values import Array, ArrayModule, DType, has_nan

_Axes = tuple[int, ...]
_Reduction = Callable[[ArrayModule, Array, _Axes], Array]


def _reduction(
    op_type: str,
    on_integers: Callable[[_Reduction], _Reduction] | None = None,
    traits: Sequence[Trait] = (),
    terms: Rule | None = None,
) -> Callable[[_Reduction], _Reduction]:
    """Register a function that keeps the reduced axes, adding what all Reduce operators share.

    `on_integers` adapts it to integers, where it would overflow or give fractions.
    """

    def register(reduce: _Reduction) -> _Reduction:
        reduce_integers = on_integers(reduce) if on_integers else reduce

        def kernel(
            xp: ArrayModule,
            x: Array,
            axes: Ints | int | None = None,
            *,
            keepdims: int,
            noop_with_empty_axes: int = 0,
        ) -> Array:
            listed: Ints = () if axes is None else as_tuple(axes)
            if not listed and not noop_with_empty_axes:
                listed = range(x.ndim)
            chosen = tuple({checked_axis(axis, x.ndim) for axis in listed})
            function = reduce_integers if x.dtype.kind in "iu" else reduce
            result = xp.asarray(function(xp, x, chosen))
            return result if keepdims else result.squeeze(chosen)

        kernel.__name__ = reduce.__name__
        op(op_type, numbers=["axes"], traits=traits, terms=terms)(kernel)
        return reduce

    return register


def _truncating(reduce: _Reduction) -> _Reduction:
    def reduce_integers(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
        return convert(xp, xp.asarray(reduce(xp, x.astype(xp.float64), axes)), x.dtype)

    return reduce_integers


def _saturating(reduce: _Reduction) -> _Reduction:
    """Give the exact result if it fits, else the nearest limit, as ONNX Runtime does."""

    def reduce_integers(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
        wrapped = reduce(xp, x, axes).astype(x.dtype)
        estimate = reduce(xp, x.astype(xp.float64), axes)
        lowest, highest = map(x.dtype.type, extremes(x.dtype))
        # Wrapping around is off by a multiple of the type's range, and rounding by far less.
        overflowed = xp.abs(estimate - wrapped) > float(highest) / 2
        return xp.where(overflowed, xp.where(estimate > 0, highest, lowest), wrapped)

    return reduce_integers


@_reduction("ReduceSum", _saturating, terms=sum_over(reduced))
def reduce_sum(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    # NumPy sums pairwise only along contiguous memory; elsewhere float32 error grows with length.
    trailing = x.flags.c_contiguous and min(axes, default=x.ndim) == x.ndim - len(axes)
    if x.dtype == xp.float32 and not trailing:
        return x.sum(axis=axes, keepdims=True, dtype=xp.float64).astype(x.dtype)
    return x.sum(axis=axes, keepdims=True)


@_reduction("ReduceMean", terms=sum_over(reduced, is_mean=True))
def reduce_mean(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    # The mean of nothing is undefined. ONNX Runtime gives 0.
    count = math.prod(x.shape[axis] for axis in axes) or 1
    if x.dtype.kind not in "iu":
        return reduce_sum(xp, x, axes) / count
    # Dividing first keeps the sums in range.
    wide = widened_integers(x)
    quotients, rests = (reduce_sum(xp, part, axes) for part in (wide // count, wide % count))
    floor = quotients + rests // count
    return floor + ((floor < 0) & (rests % count != 0))  # Towards zero, as Div rounds.


def widened_integers(x: Array) -> Array:
    return x.astype(f"{x.dtype.kind}8", copy=False)


@_reduction("ReduceProd", _saturating)
def reduce_product(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    return x.prod(axis=axes, keepdims=True)


@_reduction("ReduceSumSquare", _saturating, terms=norm(2))
def reduce_sum_square(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    return reduce_sum(xp, x * x, axes)


@_reduction("ReduceL1", _saturating, terms=norm(1))
def reduce_l1(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    return reduce_sum(xp, xp.abs(x), axes)


@_reduction("ReduceL2", _truncating, terms=norm(2, takes_root=True))
def reduce_l2(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    return xp.sqrt(reduce_sum_square(xp, x, axes))


@_reduction("ReduceLogSum", _truncating, traits=["absolute_error"])
def reduce_log_sum(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    return xp.log(reduce_sum(xp, x, axes))


@_reduction("ReduceLogSumExp", _truncating, traits=["absolute_error", "saturates"])
def reduce_log_sum_exp(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    largest = reduce_max(xp, x, axes)
    shift = xp.where(xp.isfinite(largest), largest, 0)  # Else inf - inf would make NaN.
    return reduce_log_sum(xp, xp.exp(x - shift), axes) + shift


@_reduction("ReduceMax", traits=["never_rounds", "saturates"], terms=chosen_from(reduced))
def reduce_max(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    if x.size == 0:
        return xp.full_like(x.sum(axis=axes, keepdims=True), extremes(x.dtype)[0], x.dtype)
    return x.max(axis=axes, keepdims=True)


@_reduction("ReduceMin", traits=["never_rounds", "saturates"], terms=chosen_from(reduced))
def reduce_min(xp: ArrayModule, x: Array, axes: _Axes) -> Array:
    if x.size == 0:
        return xp.full_like(x.sum(axis=axes, keepdims=True), extremes(x.dtype)[1], x.dtype)
    return x.min(axis=axes, keepdims=True)


def extremes(dtype: DType) -> tuple[float, float]:
    """Return the lowest and the highest value of a type."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


def _position_terms(query: Query) -> list[Part]:
    return choice(query, [(0, along_axis(query))], number_at(query.results[0], query.index))


@op("ArgMax", traits=["discontinuous", "never_rounds"], terms=_position_terms)
def arg_max(
    xp: ArrayModule, x: Array, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Array:
    return _position(xp, xp.argmax, -math.inf, x, axis, keepdims, select_last_index)


@op("ArgMin", traits=["discontinuous", "never_rounds"], terms=_position_terms)
def arg_min(
    xp: ArrayModule, x: Array, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Array:
    return _position(xp, xp.argmin, math.inf, x, axis, keepdims, select_last_index)


def _position(
    xp: ArrayModule,
    find: Callable[..., Array],
    worst: float,
    x: Array,
    axis: int,
    keepdims: int,
    last: int,
) -> Array:
    axis = checked_axis(axis, x.ndim)
    if x.shape[axis] == 0:
        raise ValueError(f"axis {axis} is empty")
    if has_nan(x):
        # As in ONNX Runtime, a NaN neither beats an earlier element nor loses to a later one.
        numbers = xp.where(xp.isnan(x), worst, x)
        best = xp.take_along_axis(numbers, find(numbers, axis=axis, keepdims=True), axis)
        leads = xp.isnan(x[along(axis, slice(1))])
        x, find = (x == best) & ~leads, xp.argmax
        x[along(axis, slice(1))] |= leads
    found = find(xp.flip(x, axis) if last else x, axis=axis, keepdims=bool(keepdims))
    return x.shape[axis] - 1 - found if last else found
