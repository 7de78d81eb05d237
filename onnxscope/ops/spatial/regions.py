"""Pooling over regions of interest. Regions that need equally many samples are read together."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from onnxscope.ops.blocks import blocks
from onnxscope.ops.checks import check_choice, check_fits
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.spatial.interpolate import Pixels, Tap, linear_taps
from onnxscope.values import Array, ArrayModule, HostArray, to_host

_SAMPLE_BUDGET = 1 << 17  # Samples held at once, counting each channel.


@op("RoiAlign")
def roi_align(
    xp: ArrayModule,
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Array:
    check_choice("mode", mode, ("avg", "max"))
    transform = coordinate_transformation_mode
    check_choice("coordinate_transformation_mode", transform, ("half_pixel", "output_half_pixel"))
    if sampling_ratio < 0:
        raise ValueError(f"sampling_ratio must not be negative, but is {sampling_ratio}")
    y = _empty_result(xp, x, rois, 4, (output_height, output_width))
    images = xp.asarray(_checked_images(to_host(batch_indices), x, rois))

    corners = to_host(rois)[:, ::-1] * spatial_scale - (0.5 if transform == "half_pixel" else 0)
    starts, lengths = corners[:, 2:], corners[:, :2] - corners[:, 2:]
    if transform == "output_half_pixel":
        lengths = np.maximum(lengths, 1)
    bins = lengths / np.array(y.shape[2:], lengths.dtype)
    adaptive = np.where(np.isfinite(bins), np.ceil(bins), 1)
    counts = np.full(bins.shape, sampling_ratio) if sampling_ratio else adaptive

    pixels = Pixels(xp, x)
    for chosen, samples in _alike(xp, counts, y):
        taps = []
        for axis, count in enumerate(samples):
            start, step = starts[chosen, axis, None, None], bins[chosen, axis, None, None]
            edges = start + np.arange(y.shape[2 + axis], dtype=step.dtype) * step
            points = edges + (np.arange(count, dtype=step.dtype)[:, None] + 0.5) * step / count
            taps.append(_edge_taps(xp, _spread(xp, points, axis), x.shape[2 + axis]))
        at = xp.asarray(chosen)
        image = images[at].reshape((-1, 1, 1, 1, 1))
        if mode == "avg":
            pooled = pixels.interpolate(image, taps).mean(axis=(1, 2))
        else:  # ONNX's test case takes the largest weighted neighbour, not the largest sample.
            pooled = pixels.interpolate(image, taps, xp.maximum).max(axis=(1, 2))
        y[at] = xp.moveaxis(pooled, -1, 1)
    return y


@op("MaxRoiPool", traits=["never_rounds"])
def max_roi_pool(
    xp: ArrayModule, x: Array, rois: Array, *, pooled_shape: Ints, spatial_scale: float
) -> Array:
    y = _empty_result(xp, x, rois, 5, pooled_shape)
    rois = to_host(rois)
    if not np.isfinite(rois).all():
        raise ValueError("the regions must be finite")
    images = xp.asarray(_checked_images(rois[:, 0], x, rois))

    scaled = (rois[:, :0:-1] * spatial_scale).astype(np.float64)
    corners = np.trunc(scaled + np.copysign(0.5, scaled))
    firsts, ends = [], []
    for axis, count in enumerate(pooled_shape):
        start, last = corners[:, 2 + axis, None], corners[:, axis, None]
        step = np.maximum(last - start + 1, 1).astype(np.float32) / count
        edges = np.arange(count + 1, dtype=np.float32) * step
        firsts.append(np.clip(start + np.floor(edges[:, :-1]), 0, x.shape[2 + axis]))
        ends.append(np.clip(start + np.ceil(edges[:, 1:]), 0, x.shape[2 + axis]))
    counts = np.stack(
        [(end - first).max(axis=1) for first, end in zip(firsts, ends, strict=True)], 1
    )

    pixels = Pixels(xp, x)
    for chosen, samples in _alike(xp, counts, y):
        positions = []
        for axis, count in enumerate(samples):
            first, end = firsts[axis][chosen, None], ends[axis][chosen, None]
            # A short bin repeats its last pixel. An empty one reads outside the image, so zero.
            points = np.minimum(first + np.arange(count)[:, None], end - 1)
            positions.append(_spread(xp, np.where(first < end, points, -1), axis))
        at = xp.asarray(chosen)
        seen = pixels.at(images[at].reshape((-1, 1, 1, 1, 1)), positions)
        y[at] = xp.moveaxis(seen.max(axis=(1, 2)), -1, 1)
    return y


def _alike(xp: ArrayModule, counts: HostArray, y: Array) -> Iterator[tuple[HostArray, list[int]]]:
    """Yield batches of regions, with the samples that their bins take down and across."""
    for pair in np.unique(counts[(counts > 0).all(axis=1)], axis=0):
        samples = [int(count) for count in pair]
        each = (*samples, max(y.shape[1], 8), *y.shape[2:])  # Indices weigh like some channels.
        check_fits(each, np.dtype(np.complex128))
        (regions,) = np.nonzero((counts == pair).all(axis=1))
        for block in blocks(xp, regions.shape, _SAMPLE_BUDGET // math.prod(each)):
            yield regions[block], samples


def _spread(xp: ArrayModule, points: HostArray, axis: int) -> Array:
    """Turn [region, sample, bin] into [region, sample down, sample across, row, column]."""
    return xp.asarray(np.expand_dims(points, (1, 3) if axis else (2, 4)))


def _edge_taps(xp: ArrayModule, points: Array, size: int) -> list[Tap]:
    """Up to one pixel outside the image, points take the edge's value. Beyond that, zero."""
    is_far = (points < -1) | (points > size)
    taps = linear_taps(xp, xp.minimum(xp.maximum(points, 0), size - 1))
    return [Tap(xp.where(is_far, -1, xp.minimum(p, size - 1)), weight) for p, weight in taps]


def _empty_result(xp: ArrayModule, x: Array, rois: Array, columns: int, bins: Ints) -> Array:
    if x.ndim != 4:
        raise ValueError(f"the input must have rank 4, but has rank {x.ndim}")
    if rois.shape[1:] != (columns,):
        raise ValueError(f"the regions have shape {rois.shape}, not (N, {columns})")
    if len(bins) != 2 or min(bins) < 1:
        raise ValueError(f"{list(bins)} is not a positive output height and width")
    shape = (len(rois), x.shape[1], *bins)
    check_fits(shape, x.dtype)
    return xp.zeros(shape, x.dtype)


def _checked_images(numbers: HostArray, x: Array, rois: Array) -> HostArray:
    if numbers.shape != (len(rois),):
        raise ValueError(f"batch indices of shape {numbers.shape} do not fit {len(rois)} regions")
    if (wrong := numbers[(numbers < 0) | (numbers >= len(x))]).size:
        raise IndexError(f"batch index {int(wrong[0])} is out of range for a batch of {len(x)}")
    return numbers.astype(np.int64)
