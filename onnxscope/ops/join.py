"""Operators that join tensors along an axis, or cut one into parts."""

from __future__ import annotations

import itertools

from onnxscope.ops.axes import along, as_tuple, only_number, without
from onnxscope.ops.checks import check_fits, checked_axis
from onnxscope.ops.registry import Floats, Ints, op
from onnxscope.ops.terms.moves import joined, moved
from onnxscope.values import Array, ArrayModule


@op("Concat", exact=True, traits=["never_rounds"], terms=joined)
def concat(xp: ArrayModule, *parts: Array, axis: int = 1) -> Array:
    axis = checked_axis(axis, parts[0].ndim)
    if ranks := {part.ndim for part in parts} - {parts[0].ndim}:
        raise ValueError(f"ranks {parts[0].ndim} and {min(ranks)} do not join")
    # Like ONNX Runtime, overlook the other sizes of a part with nothing on the axis.
    first, *others = [part for part in parts if part.shape[axis]] or parts[:1]
    for part in others:
        if without(part.shape, axis) != without(first.shape, axis):
            raise ValueError(f"shapes {first.shape} and {part.shape} do not join on axis {axis}")
    return xp.concatenate([first, *others], axis=axis)


@op("Tile", since=6, numbers=["repeats"], exact=True, traits=["never_rounds"], terms=moved)
def tile(xp: ArrayModule, x: Array, repeats: Ints | int) -> Array:
    repeats = as_tuple(repeats)
    if len(repeats) != x.ndim:
        raise ValueError(f"{len(repeats)} repeats do not fit a tensor of rank {x.ndim}")
    if min(repeats, default=0) < 0:
        raise ValueError(f"the repeats {list(repeats)} must not be negative")
    check_fits([size * count for size, count in zip(x.shape, repeats, strict=True)], x.dtype)
    return xp.tile(x, repeats) if repeats else x


@op("Tile", numbers=["tiles", "axis"], exact=True)
def tile_one_axis(xp: ArrayModule, x: Array, tiles: Floats | float, axis: Floats | float) -> Array:
    repeats = [1] * x.ndim
    repeated = checked_axis(int(only_number(axis, "axis")), x.ndim)
    repeats[repeated] = int(only_number(tiles, "tiles"))
    return tile(xp, x, repeats)


@op("Split", numbers=["split"], exact=True, traits=["never_rounds", "selects"], terms=moved)
def split(
    xp: ArrayModule,
    x: Array,
    split: Floats | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    output_count: int,
) -> tuple[Array, ...]:
    axis = checked_axis(axis, x.ndim)
    size = x.shape[axis]
    if num_outputs is not None and split:
        raise ValueError("it has both split and num_outputs")
    if num_outputs not in (None, output_count):
        raise ValueError(f"num_outputs is {num_outputs}, but it has {output_count} outputs")
    if split:
        sizes = [int(part) for part in split]  # Opset 1 gives them the type of the data.
    elif num_outputs is None and size % output_count:
        raise ValueError(f"an axis of size {size} has no {output_count} equal parts")
    else:
        part = -(-size // output_count)
        sizes = [part] * (output_count - 1) + [size - part * (output_count - 1)]
    if len(sizes) != output_count:
        raise ValueError(f"{len(sizes)} sizes do not fit {output_count} outputs")
    return tuple(cut(x, sizes, axis))


def cut(x: Array, sizes: Ints, axis: int) -> list[Array]:
    """Return views of consecutive parts with these sizes."""
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"{sizes} does not cut an axis of size {x.shape[axis]}")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x[along(axis, slice(start, end))] for start, end in bounds]
