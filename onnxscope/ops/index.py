"""Operators that select elements."""

from __future__ import annotations

from onnxscope.ops.checks import checked_axis, checked_indices
from onnxscope.ops.registry import Ints, op
from onnxscope.values import Array, ArrayModule


@op("Slice", numbers=["starts", "ends", "axes", "steps"], exact=True)
def slice_axes(
    xp: ArrayModule,
    x: Array,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Ints | None = None,
) -> Array:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError("starts, ends, axes and steps differ in length")
    slices = [slice(None)] * x.ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        axis = checked_axis(axis, x.ndim)
        # Going backwards from before the front, ONNX takes the first element and Python none.
        slices[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[*slices, ...]


@op("Gather", exact=True)
def gather(xp: ArrayModule, x: Array, indices: Array, *, axis: int) -> Array:
    axis = checked_axis(axis, x.ndim)
    # Flat indices keep the result an array, also for one string.
    taken = xp.take(x, checked_indices(indices, x.shape[axis], axis).ravel(), axis=axis)
    return taken.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@op("GatherElements", exact=True)
def gather_elements(xp: ArrayModule, x: Array, indices: Array, *, axis: int) -> Array:
    if indices.ndim != x.ndim:
        raise ValueError(f"the indices have rank {indices.ndim} and the data has rank {x.ndim}")
    axis = checked_axis(axis, x.ndim)
    if any(n > x.shape[i] for i, n in enumerate(indices.shape) if i != axis):
        raise ValueError("the indices are larger than the data along an axis that is not gathered")
    coordinates = _grid(xp, indices.shape, indices.ndim)
    coordinates[axis] = checked_indices(indices, x.shape[axis], axis)
    return x[*coordinates]


@op("GatherND", exact=True)
def gather_nd(xp: ArrayModule, x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    depth = indices.shape[-1]
    if batch_dims + depth > x.ndim or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise ValueError(f"the indices do not fit the data with {batch_dims} batch dimensions")
    coordinates = [
        checked_indices(indices[..., i], x.shape[batch_dims + i], batch_dims + i)
        for i in range(depth)
    ]
    return x[*_grid(xp, x.shape[:batch_dims], indices.ndim - 1), *coordinates, ...]


@op("NonZero")
def non_zero(xp: ArrayModule, x: Array) -> Array:
    if x.ndim == 0:
        return xp.zeros((0, int(bool(x))), xp.int64)
    return xp.stack(xp.nonzero(x)).astype(xp.int64)


@op("Trilu", numbers=["k"], exact=True)
def triangle(xp: ArrayModule, x: Array, k: Ints | int | None = None, *, upper: int) -> Array:
    diagonal = k if isinstance(k, int) else k[0] if k else 0
    return xp.triu(x, diagonal) if upper else xp.tril(x, diagonal)


def _grid(xp: ArrayModule, sizes: Ints, rank: int) -> list[Array]:
    """Return the positions along each leading axis, shaped to broadcast at `rank`."""
    return [xp.arange(n).reshape((n, *[1] * (rank - 1 - i))) for i, n in enumerate(sizes)]
