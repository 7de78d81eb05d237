"""Shrink part of a tensor to the cells of a heat map, so that no outlier vanishes."""

from __future__ import annotations

import math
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
    """For each side, and for the "difference" of two."""


def shrink(sides: Sides, most: Sequence[int], *, read_all: bool = False) -> Cells:
    """Return at most `most` cells on each axis. Large tensors are sampled, unless `read_all`."""
    shape = sides["actual"].shape
    steps = [-(-size // limit) for size, limit in zip(shape, most, strict=True)]
    counts = [-(-size // step) for size, step in zip(shape, steps, strict=True)]
    distinct = dict(zip(sides, without_repeats(*sides.values()), strict=True))
    sampled = distinct["actual"].size > GLANCE and not read_all
    if sampled or max(steps) == 1:
        # Plain copies keep the subnormal numbers that a GPU's arithmetic would flush to zero.
        firsts = tuple(slice(None, None, step) for step in steps)
        grids = _layers(np, {name: to_host(side[firsts]) for name, side in distinct.items()})
    else:
        grids = _pooled(distinct, steps)
    return Cells(steps, sampled, {n: np.broadcast_to(grid, counts) for n, grid in grids.items()})


def most_extreme(sides: Sides, layer: str) -> list[int]:
    """Return the index of the element that stands for all others in a cell of one map."""
    distinct = dict(zip(sides, without_repeats(*sides.values()), strict=True))
    with computing_on(*distinct.values()) as xp:
        sizes = abs(_layers(xp, distinct)[layer].astype(np.float64))
        nans = xp.isnan(sizes)
        place = int((nans if nans.any() else sizes).argmax())
    return [int(i) for i in np.unravel_index(place, sizes.shape)]


def _pooled(sides: Sides, steps: Sequence[int]) -> dict[str, HostArray]:
    shape = sides["actual"].shape
    counts = [-(-size // step) for size, step in zip(shape, steps, strict=True)]
    grids: dict[str, HostArray] = {}
    with computing_on(*sides.values()) as xp:
        for cut in blocks(xp, counts, BLOCK // math.prod(map(min, steps, shape))):
            under = tuple(slice(c.start * s, c.stop * s) for c, s in zip(cut, steps, strict=True))
            for name, layer in _layers(xp, {n: side[under] for n, side in sides.items()}).items():
                low, high = (_reduced(xp, extreme, layer, steps) for extreme in (xp.min, xp.max))
                if name not in grids:
                    grids[name] = np.empty(counts, layer.dtype)
                # Negating an integer could overflow. A NaN is in both, and wins either way.
                grids[name][cut] = np.where(-low.astype(np.float64) > high, low, high)
    return grids


def _reduced(xp: ArrayModule, extreme: ArrayModule, layer: Array, steps: Sequence[int]) -> Array:
    """CuPy has no `reduceat`, so each axis is split into whole cells and a remainder."""
    for axis in sorted(range(layer.ndim), key=lambda axis: -abs(layer.strides[axis])):
        if steps[axis] > 1:
            along = xp.moveaxis(layer, axis, 0)
            whole = len(along) // steps[axis] * steps[axis]
            parts = [along[:whole].reshape(-1, steps[axis], *along.shape[1:]), along[None, whole:]]
            cells = xp.concatenate([extreme(part, axis=1) for part in parts if part.size])
            layer = xp.moveaxis(cells, 0, axis)
    return to_host(layer)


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
