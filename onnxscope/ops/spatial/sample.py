"""Sampling an image along a grid of normalised coordinates, and making such a grid."""

from __future__ import annotations

import math

import numpy as np

from onnxscope.ops.blocks import blocks
from onnxscope.ops.checks import check_choice, check_fits
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.spatial.interpolate import (
    Pixels,
    Tap,
    as_inexact,
    cubic_taps,
    linear_taps,
    truncated,
)
from onnxscope.values import Array, ArrayModule

_SAMPLE_BUDGET = 1 << 17  # Elements of the result computed at once.
_TAPS = {"linear": linear_taps, "cubic": cubic_taps}


@op("GridSample", since=16, traits=["interpolates"])
def grid_sample_2d(
    xp: ArrayModule, x: Array, grid: Array, *, align_corners: int, mode: str, padding_mode: str
) -> Array:
    check_choice("mode", mode, ("nearest", "bilinear", "bicubic"))
    mode = mode.removeprefix("bi")
    return grid_sample(
        xp, x, grid, align_corners=align_corners, mode=mode, padding_mode=padding_mode
    )


@op("GridSample", since=20)
def grid_sample(
    xp: ArrayModule, x: Array, grid: Array, *, align_corners: int, mode: str, padding_mode: str
) -> Array:
    check_choice("mode", mode, ("nearest", *_TAPS))
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    rank = x.ndim - 2
    if rank < 1 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), rank):
        raise ValueError(f"a grid of shape {grid.shape} does not fit an input of shape {x.shape}")
    shape, count = (*x.shape[:2], *grid.shape[1:-1]), math.prod(grid.shape[1:-1])
    check_fits(shape, x.dtype)
    source = x if mode == "nearest" else as_inexact(x)
    if source.dtype in (np.float64, np.complex128) and mode != "nearest":
        grid = grid.astype(xp.float64, copy=False)

    def place(position: Array, size: int) -> Array:
        return _padded_position(xp, position, size, padding_mode, align_corners)

    pixels, y = Pixels(xp, source), xp.empty((*x.shape[:2], count), x.dtype)
    grid = grid.reshape((len(x), count, rank))[..., ::-1]  # It lists the innermost axis first.
    for images, at in blocks(xp, (len(x), count), _SAMPLE_BUDGET // max(x.shape[1], 8)):
        image = xp.arange(images.start, images.stop)[:, None]
        axes = [
            (_in_pixels(grid[images, at, i], size, align_corners), size)
            for i, size in enumerate(x.shape[2:])
        ]
        if mode == "nearest":
            seen = pixels.at(image, [place(xp.rint(points), size) for points, size in axes])
        else:
            taps = [[Tap(place(p, n), w) for p, w in _TAPS[mode](xp, points)] for points, n in axes]
            seen = truncated(xp, pixels.interpolate(image, taps), x.dtype)
        y[images, :, at] = seen.swapaxes(1, 2)
    return y.reshape(shape)


@op("AffineGrid", numbers=["size"], traits=["absolute_error"])
def affine_grid(xp: ArrayModule, theta: Array, size: Ints, *, align_corners: int) -> Array:
    rank = len(size) - 2
    if rank not in (2, 3) or min(size) < 0 or theta.shape != (size[0], rank, rank + 1):
        raise ValueError(f"theta of shape {theta.shape} does not fit the size {size}")
    check_fits((size[0], *size[2:], rank), theta.dtype)
    columns = theta.swapaxes(1, 2).reshape((len(theta), rank + 1, *[1] * rank, rank))
    grid = columns[:, rank]
    for i, length in enumerate(reversed(size[2:])):
        # A lone pixel is both corners. ONNX Runtime puts it at the far one.
        span = max(length - 1, 1) if align_corners else length
        centres = 1 - (2 * np.arange(length)[::-1] + (0 if align_corners else 1)) / span
        grid = grid + columns[:, i] * xp.asarray(
            centres.reshape(length, *[1] * (i + 1)), theta.dtype
        )
    return grid


def _in_pixels(normalised: Array, size: int, align_corners: int) -> Array:
    if align_corners:
        return (normalised + 1) / 2 * (size - 1)
    return ((normalised + 1) * size - 1) / 2


def _padded_position(
    xp: ArrayModule, position: Array, size: int, padding_mode: str, align_corners: int
) -> Array:
    """Return the pixel that stands in for each one outside the image."""
    if padding_mode == "border":
        return xp.minimum(xp.maximum(position, 0), size - 1)
    if padding_mode == "reflection":
        # The mirrors stand on the outer pixels' centres, or else on their outer edges.
        edge = 0 if align_corners else 0.5
        period = max(2 * (size - 1 + 2 * edge), 1)
        phase = xp.fmod(xp.abs(position + edge), period)
        return xp.minimum(phase, period - phase) - edge
    return position
