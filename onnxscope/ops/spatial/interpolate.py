"""Reading images between their pixels."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onnxscope.ops.cast import convert
from onnxscope.values import Array, ArrayModule, DType


class Tap(NamedTuple):
    """One neighbour of each point along one axis."""

    position: Array
    """Whole numbers, as floats: they may be far outside the image, or NaN."""
    weight: Array


def linear_taps(xp: ArrayModule, points: Array) -> list[Tap]:
    left, fraction = _cell(xp, points)
    return [Tap(left, 1 - fraction), Tap(left + 1, fraction)]


def cubic_taps(xp: ArrayModule, points: Array) -> list[Tap]:
    left, fraction = _cell(xp, points)
    return [Tap(left + i, cubic_weight(xp, fraction - i, -0.75)) for i in (-1, 0, 1, 2)]


def cubic_weight(xp: ArrayModule, distance: Array, a: float) -> Array:
    """Keys' cubic convolution filter."""
    d = xp.minimum(xp.abs(distance), 2)
    return xp.where(d <= 1, (d - 1) * (((a + 2) * d - 1) * d - 1), a * (d - 1) * (d - 2) ** 2)


class Pixels:
    """Images [N, C, *sizes], laid out for reading all channels of scattered pixels."""

    def __init__(self, xp: ArrayModule, images: Array) -> None:
        self._xp, self._sizes = xp, images.shape[2:]
        count, channels = len(images) * math.prod(self._sizes), images.shape[1]
        # The last row stands for all that is outside. A weight of zero would not silence an inf.
        self._rows = xp.empty((count + 1, channels), images.dtype)
        self._rows[-1] = "" if images.dtype.kind == "O" else 0
        channels_last = xp.moveaxis(images, 1, -1)
        self._rows[:-1].reshape(channels_last.shape)[...] = channels_last

    def at(self, image: Array, positions: Sequence[Array]) -> Array:
        """Return [..., C] for image numbers and positions that broadcast. Outside is zero."""
        return self._read(image, [self._offset(*entry) for entry in enumerate(positions)])

    def interpolate(
        self,
        image: Array,
        taps: Sequence[Sequence[Tap]],
        combine: Callable[..., Array] | None = None,
    ) -> Array:
        """Weigh every combination of each axis's taps, and sum them or else `combine` them."""
        total = None
        options = [[(self._offset(i, p), w) for p, w in axis] for i, axis in enumerate(taps)]
        for corner in itertools.product(*options):
            offsets, weights = zip(*corner, strict=True)
            term = self._read(image, offsets)
            term *= functools.reduce(operator.mul, weights)[..., None]
            total = term if total is None else (combine or self._xp.add)(total, term, out=total)
        return total

    def _offset(self, axis: int, position: Array) -> Array:
        """Return how many rows a position adds; if it is outside, enough to pass the last one."""
        xp, inside = self._xp, (position >= 0) & (position < self._sizes[axis])
        rows = xp.where(inside, position, 0).astype(xp.int64) * math.prod(self._sizes[axis + 1 :])
        return xp.where(inside, rows, len(self._rows))

    def _read(self, image: Array, offsets: Sequence[Array]) -> Array:
        row = sum(offsets, image * math.prod(self._sizes))
        return self._rows.take(self._xp.minimum(row, len(self._rows) - 1), axis=0)


def as_inexact(x: Array) -> Array:
    """Return the tensor in a type that can hold values between its elements."""
    if x.dtype.kind == "O":
        raise ValueError("strings cannot be interpolated; only mode nearest can move them")
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def truncated(xp: ArrayModule, y: Array, dtype: DType) -> Array:
    """Undo `as_inexact`. A flat area of 5 must stay 5, though its weights sum to a hair below 1."""
    if y.dtype == dtype:
        return y
    whole = xp.rint(y)
    return convert(xp, xp.where(xp.abs(y - whole) < 1e-4, whole, y), dtype)


def _cell(xp: ArrayModule, points: Array) -> tuple[Array, Array]:
    """Return the pixel to the left of each point, and the distance from it."""
    left = xp.floor(points)
    return left, xp.where(xp.isinf(points), 0, points - left)
