"""How large Resize makes each axis, and where along it the new pixels come from.

Sizes and coordinates are rounded to float32 at the same steps as in ONNX Runtime, since that
decides which pixel is nearest, and whether 10 pixels at a scale of 0.7 make 6 or 7.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from onnxscope.ops.axes import distinct_axes
from onnxscope.ops.checks import check_choice
from onnxscope.ops.registry import Floats, Ints
from onnxscope.values import HostArray

CROP = "tf_crop_and_resize"
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    CROP,
)
_WHOLE_IN_FLOAT32 = 1 << 24


@dataclass(frozen=True)
class ResizedAxis:
    index: int
    size: int
    new_size: int
    scale: float
    transform: str
    region: tuple[float, float]

    @property
    def is_kept(self) -> bool:
        return self.scale == 1 and self.region == (0, 1)

    def sources(self, real: type[np.floating[Any]]) -> HostArray:
        """Return each new pixel's coordinate in the input, computed in the type `real`."""
        x, scale = np.arange(self.new_size, dtype=real), real(self.scale)
        last, new_last = self.size - 1, self.new_size - 1
        start, end = map(real, self.region)
        match self.transform:
            case "asymmetric":
                x = x / scale
            case "tf_half_pixel_for_nn":
                x = (x + 0.5) / scale
            case "align_corners":
                x = x * last / max(new_last, 1)
            case "half_pixel_symmetric":
                offset = self.size / 2 * (1 - self.new_size / (scale * self.size))
                x = offset + (x.astype(np.float64) + 0.5) / scale - 0.5
            case "tf_crop_and_resize" if new_last:
                x = start * last + x * (end - start) * last / new_last
            case "tf_crop_and_resize":
                x = x + (start + end) / 2 * last
            case "pytorch_half_pixel" if not new_last:
                pass
            case _:
                x = (x + 0.5) / scale - 0.5
        return x.astype(real)


def resized_axes(
    shape: Ints,
    axes: Ints | None,
    roi: Floats | None,
    scales: Floats | None,
    sizes: Ints | None,
    policy: str,
    transform: str,
) -> list[ResizedAxis]:
    """Return the axes that change. An empty `roi`, `scales` or `sizes` counts as omitted."""
    check_choice("coordinate_transformation_mode", transform, _TRANSFORMS)
    check_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    axes = distinct_axes(axes or range(len(shape)), len(shape))
    if axes and bool(scales) == bool(sizes):
        raise ValueError("it needs either scales or sizes")
    if len(given := scales or sizes or ()) != len(axes):
        raise ValueError(
            f"{len(given)} {'sizes' if sizes else 'scales'} do not fit {len(axes)} axes"
        )
    if transform != CROP or not roi:
        roi = [0] * len(axes) + [1] * len(axes)
    if len(roi) != 2 * len(axes) or not all(map(math.isfinite, roi)):
        raise ValueError(f"the roi {roi} is not a start and an end for each of {len(axes)} axes")

    old = [shape[axis] for axis in axes]
    targets = _by_sizes(old, sizes, policy) if sizes else _by_scales(old, given)
    resized = [
        ResizedAxis(axis, old[i], *targets[i], transform, (roi[i], roi[len(axes) + i]))
        for i, axis in enumerate(axes)
    ]
    if transform != CROP and all(axis.new_size == axis.size for axis in resized):
        return []  # Scales too near 1 to add a pixel move none either.
    return [axis for axis in resized if not axis.is_kept]


def _by_scales(old: Ints, scales: Floats) -> list[tuple[int, float]]:
    if not all(0 < scale < math.inf for scale in scales):
        raise ValueError(f"the scales {scales} must be positive and finite")
    lengths = [size * scale for size, scale in zip(old, scales, strict=True)]
    new = [int(np.float32(n) if n < _WHOLE_IN_FLOAT32 else n) for n in lengths]
    return list(zip(new, scales, strict=True))


def _by_sizes(old: Ints, sizes: Ints, policy: str) -> list[tuple[int, float]]:
    pairs = list(zip(old, sizes, strict=True))
    if any(new < 0 or (new and not size) for size, new in pairs):
        raise ValueError(f"axes of sizes {old} cannot be resized to {sizes}")
    scales = [Fraction(new, size) if size else Fraction(1) for size, new in pairs]
    if policy != "stretch":
        scales = [min(scales) if policy == "not_larger" else max(scales)] * len(old)
    return [(int(n * s + Fraction(1, 2)), float(s)) for n, s in zip(old, scales, strict=True)]
