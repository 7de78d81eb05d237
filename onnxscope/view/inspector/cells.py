"""Shrink part of a tensor to the cells of a heat map, so that no outlier vanishes."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from onnxscope.ops.blocks import blocks
from onnxscope.values import Array, ArrayModule, HostArray, to_host
from onnxscope.view.inspector.arrays import BLOCK, GLANCE, computing_on, real, without_repeats

Sides: TypeAlias = Mapping[str, Array]
"""Tensors of one shape: "actual", and perhaps "expected". Each may lie on any device."""


class Cells(NamedTuple):
    steps: list[int]
    """How many elements a cell spans on each axis. The last cell may span fewer."""
    sampled: bool
    """Whether a cell holds the first of its elements, and not the most extreme."""
    grids: dict[str, HostArray]
    """For each side, and for the "difference" of two. A cell is the same element in all."""
    offsets: HostArray | None = None
    """Which of its elements each cell holds, counted in row-major order. None is the first."""


def shrink(sides: Sides, most: Sequence[int], *, read_all: bool = False) -> Cells:
    """Return at most `most` cells on each axis. Large tensors are sampled, unless `read_all`."""
    shape = sides["actual"].shape
    steps = [-(-size // limit) for size, limit in zip(shape, most, strict=True)]
    counts = [-(-size // step) for size, step in zip(shape, steps, strict=True)]
    distinct = dict(zip(sides, without_repeats(*sides.values()), strict=True))
    sampled = distinct["actual"].size > GLANCE and not read_all
    offsets = None
    if sampled or max(steps) == 1:
        # Plain copies keep the subnormal numbers that a GPU's arithmetic would flush to zero.
        firsts = tuple(slice(None, None, step) for step in steps)
        grids = _layers(np, {name: to_host(side[firsts]) for name, side in distinct.items()})
    else:
        grids, offsets = _pooled(distinct, steps)
        offsets = np.broadcast_to(offsets, counts)
    grids = {name: np.broadcast_to(grid, counts) for name, grid in grids.items()}
    return Cells(steps, sampled, grids, offsets)


def _pooled(sides: Sides, steps: Sequence[int]) -> tuple[dict[str, HostArray], HostArray]:
    """Return the grids, and each cell's offset."""
    shape = sides["actual"].shape
    counts = [-(-size // step) for size, step in zip(shape, steps, strict=True)]
    cell = [*map(min, steps, shape)]  # A broadcast axis has been cut to one element.
    grids: dict[str, HostArray] = {}
    offsets = np.empty(counts, np.min_scalar_type(math.prod(steps) - 1))
    with computing_on(*sides.values()) as xp:
        for cut in blocks(xp, counts, BLOCK // math.prod(cell)):
            under = tuple(slice(c.start * s, c.stop * s) for c, s in zip(cut, steps, strict=True))
            layers = _layers(xp, {name: side[under] for name, side in sides.items()})
            chosen = to_host(_most_telling(xp, layers, cell))
            within = np.unravel_index(chosen, cell)
            corners = np.indices(chosen.shape, sparse=True)
            places = tuple(c * s + i for c, s, i in zip(corners, cell, within, strict=True))
            offsets[cut] = np.ravel_multi_index(within, steps)
            for name, layer in layers.items():
                if name not in grids:
                    grids[name] = np.empty(counts, layer.dtype)
                grids[name][cut] = to_host(layer[places])
    return grids, offsets


def _most_telling(xp: ArrayModule, layers: Sides, cell: Sequence[int]) -> Array:
    """Find each cell's largest difference or, if it has none, its largest number. NaN wins."""
    if "difference" not in layers:
        return _magnitudes(xp, layers["actual"], cell).argmax(-1)
    gaps = _magnitudes(xp, layers["difference"], cell)
    worst = gaps.argmax(-1)
    if (agrees := (gaps <= 0).all(-1)).any():
        return xp.where(agrees, _magnitudes(xp, layers["actual"], cell).argmax(-1), worst)
    return worst


def _magnitudes(xp: ArrayModule, layer: Array, cell: Sequence[int]) -> Array:
    """Return the magnitudes by cell, with each cell's along a last axis. -1 fills the edges up."""
    counts = [-(-size // step) for size, step in zip(layer.shape, cell, strict=True)]
    split = [n for pair in zip(counts, cell, strict=True) for n in pair]
    dtype = np.result_type(layer.dtype, np.float32)  # An integer's magnitude could overflow.
    padded = xp.full([*map(operator.mul, counts, cell)], -1, dtype)
    padded[*map(slice, layer.shape)] = abs(layer.astype(dtype, copy=False))
    order = [*range(0, len(split), 2), *range(1, len(split), 2)]
    return padded.reshape(split).transpose(order).reshape(*counts, -1)


@np.errstate(all="ignore")
def _layers(xp: ArrayModule, sides: Sides) -> dict[str, Array]:
    """Return the sides as real numbers on the current device, with their difference."""
    numbers = {
        name: xp.asarray(side if side.dtype.kind == "c" else _real_where_it_lies(side))
        for name, side in sides.items()
    }
    layers = {name: real(side) for name, side in numbers.items()}
    if "expected" in numbers:
        layers["difference"] = _difference(xp, numbers["actual"], numbers["expected"])
    return layers


def _real_where_it_lies(side: Array) -> Array:
    with computing_on(side):
        return real(side)


def _difference(xp: ArrayModule, actual: Array, expected: Array) -> Array:
    if actual.dtype == expected.dtype and actual.dtype.kind in "iu" and actual.itemsize == 8:
        # Large integers can differ by less than float64 sees.
        gaps = (xp.maximum(actual, expected) - xp.minimum(actual, expected)).astype(np.uint64)
        return xp.where(actual < expected, -1.0, 1.0) * gaps
    gaps = real(actual.astype(np.result_type(actual.dtype, np.float64)) - expected)
    if (unknown := xp.isnan(gaps)).any():
        alike = (actual == expected) | (xp.isnan(actual) & xp.isnan(expected))
        gaps = xp.where(unknown & alike, 0, gaps)
    return gaps
