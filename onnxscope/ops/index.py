"""Operators that select elements."""

from __future__ import annotations

from functools import partial

from onnxscope.ops.axes import as_tuple, distinct_axes, without
from onnxscope.ops.checks import checked_axis, checked_indices
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.terms.moves import moved, moved_by
from onnxscope.ops.terms.query import Part, Query
from onnxscope.values import Array, ArrayModule


@op(
    "Slice",
    numbers=["starts", "ends", "axes", "steps"],
    exact=True,
    traits=["never_rounds", "selects"],
    terms=moved,
)
def slice_axes(
    xp: ArrayModule,
    x: Array,
    starts: Ints | int,
    ends: Ints | int,
    axes: Ints | int | None = None,
    steps: Ints | int | None = None,
) -> Array:
    starts, ends = as_tuple(starts), as_tuple(ends)
    axes = distinct_axes(range(len(starts)) if axes is None else axes, x.ndim)
    steps = (1,) * len(starts) if steps is None else as_tuple(steps)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError("starts, ends, axes and steps differ in length")
    if 0 in steps:
        raise ValueError("a step is zero")
    slices = [slice(None)] * x.ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        # Going backwards from before the front, ONNX takes the first element and Python none.
        slices[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[*slices, ...]


def _gather_terms(query: Query, *, by_element: bool = False) -> list[Part]:
    index, shape = query.index, query.shape()
    axis = checked_axis(query.setting("axis"), len(shape))
    end = axis + (1 if by_element else len(query.shape(1)))
    chooser = query.one(1, index if by_element else index[axis:end], "chooser")
    place = int(chooser.numbers[0]) % shape[axis]
    return [query.one(0, (*index[:axis], place, *index[end:])), chooser]


@op("Gather", exact=True, traits=["never_rounds", "selects"], terms=_gather_terms)
def gather(xp: ArrayModule, x: Array, indices: Array, *, axis: int) -> Array:
    axis = checked_axis(axis, x.ndim)
    # Flat indices keep the result an array, also for one string.
    places = checked_indices(indices, x.shape[axis], axis).ravel()
    if x.flags.c_contiguous:
        taken = xp.take(x, places, axis=axis)
    else:  # `take` would first copy all of it, such as a transposed embedding.
        taken = xp.ascontiguousarray(x[*(slice(None),) * axis, places])
    return taken.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@op(
    "GatherElements",
    exact=True,
    traits=["never_rounds", "selects"],
    terms=partial(_gather_terms, by_element=True),
)
def gather_elements(xp: ArrayModule, x: Array, indices: Array, *, axis: int) -> Array:
    return x[*element_coordinates(xp, x.shape, indices, axis)]


def element_coordinates(
    xp: ArrayModule, shape: tuple[int, ...], indices: Array, axis: int
) -> list[Array]:
    """Return where each index points: along `axis` by its value, elsewhere by its position."""
    if indices.ndim != len(shape):
        raise ValueError(f"the indices have rank {indices.ndim} and the data has rank {len(shape)}")
    axis = checked_axis(axis, len(shape))
    if any(
        n > size for n, size in zip(without(indices.shape, axis), without(shape, axis), strict=True)
    ):
        raise ValueError(f"indices of shape {indices.shape} exceed data of shape {shape}")
    coordinates = _grid(xp, indices.shape, indices.ndim)
    coordinates[axis] = checked_indices(indices, shape[axis], axis)
    return coordinates


def _gather_nd_terms(query: Query) -> list[Part]:
    *tuples, length = query.shape(1)
    return [*moved(query), query.one(1, (*query.index[: len(tuples)], range(length)), "chooser")]


@op("GatherND", exact=True, traits=["never_rounds", "selects"], terms=_gather_nd_terms)
def gather_nd(xp: ArrayModule, x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    coordinates = tuple_coordinates(x.shape, indices, batch_dims)
    if not coordinates:
        raise ValueError("the index tuples are empty")
    return x[*_grid(xp, x.shape[:batch_dims], indices.ndim - 1), *coordinates, ...]


def tuple_coordinates(shape: tuple[int, ...], indices: Array, batch_dims: int = 0) -> list[Array]:
    """Split the tuples along the last axis of `indices` into one array for each axis they index."""
    if not (
        0 <= batch_dims < indices.ndim
        and batch_dims + indices.shape[-1] <= len(shape)
        and indices.shape[:batch_dims] == shape[:batch_dims]
    ):
        batches = f" with {batch_dims} batch dimensions" if batch_dims else ""
        raise ValueError(
            f"indices of shape {indices.shape} do not fit data of shape {shape}{batches}"
        )
    return [
        checked_indices(indices[..., i], shape[batch_dims + i], batch_dims + i)
        for i in range(indices.shape[-1])
    ]


@op("Compress", exact=True, traits=["never_rounds", "selects"], terms=moved_by(1))
def compress(xp: ArrayModule, x: Array, condition: Array, *, axis: int | None = None) -> Array:
    if condition.ndim != 1:
        raise ValueError(f"the condition has rank {condition.ndim}, not 1")
    if axis is None:
        x, axis = x.ravel(), 0
    return gather(xp, x, xp.flatnonzero(condition), axis=axis)


@op("NonZero", traits=["discontinuous", "never_rounds"])
def non_zero(xp: ArrayModule, x: Array) -> Array:
    if x.ndim == 0:
        return xp.zeros((0, int(bool(x))), xp.int64)
    return xp.stack(xp.nonzero(x))


@op("ReverseSequence", exact=True, traits=["never_rounds"], terms=moved_by(1))
def reverse_sequence(
    xp: ArrayModule, x: Array, lengths: Array, *, batch_axis: int, time_axis: int
) -> Array:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError(f"the batch and time axes are {batch_axis} and {time_axis}, not 0 and 1")
    if x.ndim < 2 or lengths.shape != (x.shape[batch_axis],):
        raise ValueError(f"lengths of shape {lengths.shape} do not fit data of shape {x.shape}")
    if ((lengths < 0) | (lengths > x.shape[time_axis])).any():
        raise ValueError(f"a length is outside 0 to {x.shape[time_axis]}")
    coordinates = _grid(xp, x.shape[:2], 2)
    times, ends = coordinates[time_axis], lengths[coordinates[batch_axis]]
    coordinates[time_axis] = xp.where(times < ends, ends - 1 - times, times)
    return x[*coordinates]


def _grid(xp: ArrayModule, sizes: Ints, rank: int) -> list[Array]:
    """Return the positions along each leading axis, shaped to broadcast at `rank`."""
    return [xp.arange(n).reshape((n, *[1] * (rank - 1 - i))) for i, n in enumerate(sizes)]
