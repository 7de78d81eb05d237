"""Running sums and products along an axis."""

from __future__ import annotations

from collections.abc import Callable

from onnxscope.ops.axes import only_number
from onnxscope.ops.checks import checked_axis
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.terms.query import Box, Query
from onnxscope.ops.terms.sums import sum_over
from onnxscope.values import Array, ArrayModule


def _so_far(query: Query) -> Box:
    index, skipped = query.index, query.setting("exclusive")
    axis = checked_axis(only_number(query.setting("axis"), "axis"), len(index))
    at, size = index[axis], query.shape()[axis]
    span = range(at + skipped, size) if query.setting("reverse") else range(at + 1 - skipped)
    return *index[:axis], span, *index[axis + 1 :]


@op("CumSum", numbers=["axis"], terms=sum_over(_so_far))
def cumulative_sum(
    xp: ArrayModule, x: Array, axis: Ints | int, *, exclusive: int, reverse: int
) -> Array:
    # In float32, the error would grow with the length of the axis.
    wide = x.astype(xp.float64) if x.dtype == xp.float32 else x
    return _running(xp, xp.cumsum, 0, wide, axis, exclusive, reverse)


@op("CumProd", numbers=["axis"])
def cumulative_product(
    xp: ArrayModule, x: Array, axis: Ints | int, *, exclusive: int, reverse: int
) -> Array:
    return _running(xp, xp.cumprod, 1, x, axis, exclusive, reverse)


def _running(
    xp: ArrayModule,
    accumulate: Callable[..., Array],
    neutral: int,
    x: Array,
    axis: Ints | int,
    exclusive: int,
    reverse: int,
) -> Array:
    axis = checked_axis(only_number(axis, "axis"), x.ndim)
    direction = -1 if reverse else 1
    rows = xp.moveaxis(x, axis, 0)[::direction]
    if exclusive:
        rows = xp.concatenate([xp.full_like(rows[:1], neutral), rows[:-1]])
    return xp.moveaxis(accumulate(rows, axis=0)[::direction], 0, axis)


@op("LogCumSumExp", traits=["absolute_error"])
def log_cumulative_sum_exp(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    axis = checked_axis(axis, x.ndim)
    return xp.moveaxis(_log_prefix_sums(xp, xp.moveaxis(x, axis, 0)), 0, axis)


def _log_prefix_sums(xp: ArrayModule, rows: Array) -> Array:
    """Recur on the sums of pairs. CuPy has no `logaddexp.accumulate`, and this rounds less."""
    if len(rows) < 2:
        return rows
    sums = xp.empty_like(rows)
    sums[:1] = rows[:1]
    sums[1::2] = _log_prefix_sums(xp, xp.logaddexp(rows[:-1:2], rows[1::2]))
    sums[2::2] = xp.logaddexp(sums[1:-1:2], rows[2::2])
    return sums
