"""Resize and Upsample. Every mode is separable, so they work on one axis at a time."""

from __future__ import annotations

import math

import numpy as np

from onnxscope.ops.cast import convert
from onnxscope.ops.checks import check_choice, check_fits
from onnxscope.ops.registry import Floats, Ints, op
from onnxscope.ops.spatial.interpolate import as_inexact, cubic_weight, truncated
from onnxscope.ops.spatial.resize_axes import CROP, ResizedAxis, resized_axes
from onnxscope.ops.terms.moves import moved
from onnxscope.ops.terms.query import Part, Query
from onnxscope.values import Array, ArrayModule, HostArray

_NEAREST_MODES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_RADII = {"linear": 1, "cubic": 2}
_TIE = 1e-6  # This near to halfway is a tie that float32 has missed, also for ONNX Runtime.


def _nearest_terms(query: Query) -> list[Part] | None:
    is_plain = query.setting("mode") == "nearest" and not query.setting("extrapolation_value")
    return moved(query) if is_plain else None


@op("Upsample", traits=["interpolates"], terms=_nearest_terms)
def upsample_2d(
    xp: ArrayModule, x: Array, *, height_scale: float, mode: str, width_scale: float
) -> Array:
    check_choice("mode", mode, ("nearest", "bilinear"))
    return upsample(xp, x, [1, 1, height_scale, width_scale], mode=mode.removeprefix("bi"))


@op("Upsample", since=7, numbers=["scales"], sizing=["scales"])
def upsample(xp: ArrayModule, x: Array, scales: Floats, *, mode: str) -> Array:
    if min(scales, default=1) < 1:
        raise ValueError(f"the scales {scales} must be at least 1")
    return resize_asymmetric(xp, x, scales, mode=mode)


@op(
    "Resize",
    since=10,
    numbers=["scales"],
    sizing=["scales"],
    traits=["interpolates"],
    terms=_nearest_terms,
)
def resize_asymmetric(xp: ArrayModule, x: Array, scales: Floats, *, mode: str) -> Array:
    """These versions do not say where pixels come from. This is what ONNX Runtime does."""
    check_choice("mode", mode, ("nearest", "linear"))
    axes = resized_axes(x.shape, None, None, scales, None, "stretch", "asymmetric")
    return _resized(xp, x, axes, mode)


@op("Resize", since=11, numbers=["roi", "scales", "sizes"], sizing=["roi", "scales"])
def resize(
    xp: ArrayModule,
    x: Array,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    *,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    mode: str,
    nearest_mode: str,
    antialias: int = 0,
    axes: Ints | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Array:
    check_choice("mode", mode, ("nearest", *_RADII))
    if mode == "nearest":
        check_choice("nearest_mode", nearest_mode, _NEAREST_MODES)
    changed = resized_axes(
        x.shape, axes, roi, scales, sizes, keep_aspect_ratio_policy, coordinate_transformation_mode
    )
    is_crop = coordinate_transformation_mode == CROP
    if antialias and not is_crop:  # Like ONNX Runtime, filter no axis that keeps its size.
        changed = [axis for axis in changed if axis.new_size != axis.size]
    y = _resized(xp, x, changed, mode, nearest_mode, cubic_coeff_a, antialias, exclude_outside)
    if is_crop:
        for axis in changed:
            y = _extrapolated(xp, y, axis, extrapolation_value)
    return y


def _resized(
    xp: ArrayModule,
    x: Array,
    axes: list[ResizedAxis],
    mode: str,
    nearest_mode: str | None = None,
    cubic_a: float = 0,
    antialias: int = 0,
    exclude_outside: int = 0,
) -> Array:
    new_sizes = {axis.index: axis.new_size for axis in axes}
    shape = [new_sizes.get(i, size) for i, size in enumerate(x.shape)]
    check_fits(shape, x.dtype)
    if 0 in shape:
        return xp.empty(shape, x.dtype)
    # Shrink first and grow last. Inner axes are the slow ones, and get the smallest tensors.
    axes = sorted(axes, key=lambda a: (1, -a.index) if a.scale > 1 else (0, a.index))
    if mode == "nearest" or not axes:
        for axis in axes:
            x = x.take(xp.asarray(_nearest(axis, nearest_mode)), axis=axis.index)
        return x
    y = as_inexact(x)
    for axis in axes:
        sources = axis.sources(np.float64 if x.dtype in (np.float64, np.complex128) else np.float32)
        stretch = max(1 / axis.scale, 1) if antialias else 1
        pixels, weights = _filter(sources, mode, cubic_a, stretch)
        if exclude_outside:
            weights = np.where((pixels < 0) | (pixels >= axis.size), 0, weights)
        weights = weights / weights.sum(axis=0)
        y = _weighted(xp, y, axis.index, _clamped(pixels, axis.size), weights)
    # ONNX Runtime rounds integers when it antialiases, and truncates them otherwise.
    return truncated(xp, xp.rint(y) if antialias and y.dtype != x.dtype else y, x.dtype)


def _nearest(axis: ResizedAxis, nearest_mode: str | None) -> HostArray:
    sources = axis.sources(np.float32)
    left = np.floor(sources)
    fraction = (sources - left).astype(np.float64)
    goes_right = {
        "round_prefer_floor": fraction > 0.5 + _TIE,
        "round_prefer_ceil": fraction >= 0.5 - _TIE,
        "floor": False,
        "ceil": fraction > 0,
    }
    return _clamped(
        left + goes_right[nearest_mode or ("ceil" if axis.scale < 1 else "floor")], axis.size
    )


def _filter(
    sources: HostArray, mode: str, cubic_a: float, stretch: float
) -> tuple[HostArray, HostArray]:
    """Return the pixels around each source and their weights, as [tap, source]."""
    radius, sources = _RADII[mode] * stretch, sources.astype(np.float64)
    pixels = np.floor(sources - radius) + np.arange(1, math.ceil(2 * radius) + 1)[:, None]
    distances = np.abs(pixels - sources) / stretch
    if mode == "cubic":
        return pixels, cubic_weight(np, distances, cubic_a)
    return pixels, np.maximum(1 - distances, 0)


def _weighted(xp: ArrayModule, x: Array, axis: int, pixels: HostArray, weights: HostArray) -> Array:
    indices = xp.asarray(pixels)
    shape = (*weights.shape, *[1] * (x.ndim - 1 - axis))
    factors = xp.asarray(weights.reshape(shape), np.finfo(x.dtype).dtype)
    if len(pixels) > max(pixels.shape[1], 4):  # Many taps, but together only a few times the input.
        terms = x.take(indices, axis=axis) * factors
        return terms.sum(axis=axis, dtype=np.result_type(x.dtype, np.float64)).astype(x.dtype)
    total = None
    for index, factor in zip(indices, factors, strict=True):
        term = x.take(index, axis=axis)
        term *= factor
        total = term if total is None else xp.add(total, term, out=total)
    return total


def _extrapolated(xp: ArrayModule, y: Array, axis: ResizedAxis, value: float) -> Array:
    sources = axis.sources(np.float32)
    outside = (sources < 0) | (sources > axis.size - 1)
    if not outside.any():
        return y
    if y.dtype.kind == "O":
        raise ValueError("the roi leaves the input, and strings cannot be extrapolated")
    fill = xp.asarray(value) if y.dtype.kind == "c" else convert(xp, xp.asarray(value), y.dtype)
    return xp.where(xp.asarray(outside.reshape(-1, *[1] * (y.ndim - 1 - axis.index))), fill, y)


def _clamped(pixels: HostArray, size: int) -> HostArray:
    return np.clip(pixels.astype(np.float64), 0, size - 1).astype(np.int64)
