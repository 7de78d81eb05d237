"""The geometry of a sliding window, shared by convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxscope.ops.checks import check_choice, check_fits
from onnxscope.ops.registry import Ints
from onnxscope.values import Array, ArrayModule, DType, HostArray

_SAME = ("SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Axis:
    """How the window moves along one spatial axis, of `size` elements without the padding."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    steps: int

    @property
    def span(self) -> int:
        return _span(self.kernel, self.dilation)

    @property
    def extent(self) -> int:
        """The length that holds the elements and every window. A pool can overhang the padding."""
        return max((self.steps - 1) * self.stride + self.span, self.before + self.size)

    @property
    def unpadded(self) -> slice:
        return slice(self.before, self.before + self.size)

    def positions(self) -> HostArray:
        """Return the element that each tap (row) sees at each step (column)."""
        starts = np.arange(self.steps) * self.stride - self.before
        return np.arange(self.kernel)[:, None] * self.dilation + starts

    def seen_at(self, step: int) -> tuple[range, range]:
        """Return the taps that see an element at one step, and those elements."""
        start, dilation = step * self.stride - self.before, self.dilation
        first = max(-(start // dilation), 0)
        end = max(min(-((start - self.size) // dilation), self.kernel), first)
        return range(first, end), range(start + first * dilation, start + end * dilation, dilation)

    def seeing(self, element: int) -> tuple[range, range]:
        """Return the taps that see an element, and the step at which each does."""
        offsets = (element + self.before - tap * self.dilation for tap in range(self.kernel))
        found = {
            tap: offset // self.stride
            for tap, offset in enumerate(offsets)
            if offset % self.stride == 0 and 0 <= offset // self.stride < self.steps
        }
        return _as_range([*found]), _as_range([*found.values()])


def window_axes(
    sizes: Ints,
    kernel_shape: Ints,
    auto_pad: str,
    pads: Ints | None,
    strides: Ints | None,
    dilations: Ints | None,
    ceil_mode: int = 0,
    *,
    may_overhang: bool = False,
) -> list[Axis]:
    """With `may_overhang`, the window may be larger than the padded input, as a pool's can be."""
    axes: list[Axis] = []
    settings = _settings(len(sizes), kernel_shape, auto_pad, pads, strides, dilations)
    for size, (kernel, stride, dilation, before, after) in zip(sizes, settings, strict=True):
        span = _span(kernel, dilation)
        if auto_pad in _SAME:
            before, after = _split((-(-size // stride) - 1) * stride + span - size, auto_pad)
        room = size + before + after - span
        # ONNX's shape inference divides towards zero, which rounds a lack of room up.
        steps = (-(-room // stride) if ceil_mode or room < 0 else room // stride) + 1
        if ceil_mode and (steps - 1) * stride >= size + before:
            steps -= 1  # A window must not start in the padding at the end.
        if auto_pad in _SAME and size == 0:
            steps = 0
        elif steps < 0 or (room < 0 and not may_overhang):
            raise ValueError(f"a window of {span} does not fit axis {len(axes) + 2} of size {size}")
        axes.append(Axis(size, kernel, stride, dilation, before, after, steps))
    _check_pads_agree(pads, auto_pad, axes)
    return axes


def transposed_axes(
    steps: Ints,
    kernel_shape: Ints,
    auto_pad: str,
    pads: Ints | None,
    strides: Ints | None,
    dilations: Ints | None,
    output_padding: Ints | None,
    output_shape: Ints | None = None,
) -> list[Axis]:
    """Return the axes along which a window that takes so many `steps` writes its output."""
    rank, axes = len(steps), []
    settings = _settings(rank, kernel_shape, auto_pad, pads, strides, dilations)
    extras = output_padding or [0] * rank
    if len(extras) != rank or len(output_shape or extras) != rank:
        raise ValueError(f"output_padding or output_shape does not fit {rank} spatial axes")
    for i, (kernel, stride, dilation, before, after) in enumerate(settings):
        if not 0 <= extras[i] < max(stride, dilation):
            raise ValueError(f"output_padding {extras[i]} is not below the stride or the dilation")
        full = (steps[i] - 1) * stride + _span(kernel, dilation) + extras[i]
        size = full - before - after
        if output_shape or auto_pad in _SAME:
            size = output_shape[i] if output_shape else min(steps[i] * stride, full)
            before, after = _split(full - size, auto_pad)
        if size < 0:
            raise ValueError(f"axis {i + 2} of the output would have size {size}")
        axes.append(Axis(size, kernel, stride, dilation, before, after, steps[i]))
    if not output_shape:
        _check_pads_agree(pads, auto_pad, axes)
    return axes


def padded(xp: ArrayModule, x: Array, axes: Sequence[Axis], fill: float) -> Array:
    """Return `x` with its last axes grown to hold every window."""
    if all(axis.extent == axis.size for axis in axes):
        return x
    grown = canvas(xp, x.shape[: -len(axes)], axes, fill, x.dtype)
    unpadded(grown, axes)[...] = x
    return grown


def canvas(
    xp: ArrayModule, leading: Ints, axes: Sequence[Axis], fill: float | str, dtype: DType
) -> Array:
    """Return a new tensor whose last axes hold every window."""
    shape = (*leading, *(axis.extent for axis in axes))
    check_fits(shape, dtype)
    return xp.zeros(shape, dtype) if fill == 0 else xp.full(shape, fill, dtype)


def unpadded(x: Array, axes: Sequence[Axis]) -> Array:
    return x[..., *(axis.unpadded for axis in axes)]


def windows(xp: ArrayModule, x: Array, axes: Sequence[Axis]) -> Array:
    """View a padded tensor as [..., *kernel, *steps]: what each tap sees at each step."""
    rank = len(axes)
    shape = (*x.shape[:-rank], *(axis.kernel for axis in axes), *(axis.steps for axis in axes))
    pairs = list(zip(axes, x.strides[-rank:], strict=True))
    strides = (*(a.dilation * s for a, s in pairs), *(a.stride * s for a, s in pairs))
    return xp.lib.stride_tricks.as_strided(x, shape, (*x.strides[:-rank], *strides))


def _settings(
    rank: int,
    kernel_shape: Ints,
    auto_pad: str,
    pads: Ints | None,
    strides: Ints | None,
    dilations: Ints | None,
) -> list[tuple[int, int, int, int, int]]:
    """Return the kernel size, stride, dilation and explicit pads of each axis."""
    check_choice("auto_pad", auto_pad or "NOTSET", ("NOTSET", "VALID", *_SAME))
    pads = pads if pads and auto_pad in ("NOTSET", "") else [0] * (2 * rank)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    if not 0 < len(kernel_shape) == len(strides) == len(dilations) == len(pads) / 2 == rank:
        raise ValueError(f"the kernel, strides, dilations or pads do not fit {rank} spatial axes")
    if min(*kernel_shape, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("kernel sizes, strides and dilations must be positive, pads not negative")
    return list(zip(kernel_shape, strides, dilations, pads[:rank], pads[rank:], strict=True))


def _check_pads_agree(pads: Ints | None, auto_pad: str, axes: Sequence[Axis]) -> None:
    """ONNX forbids `pads` beside `auto_pad`, but converters write zeros there, or the outcome."""
    used = [*(axis.before for axis in axes), *(axis.after for axis in axes)]
    if pads and any(pads) and list(pads) != used:
        raise ValueError(f"pads is {list(pads)}, but auto_pad {auto_pad} gives {used}")


def _span(kernel: int, dilation: int) -> int:
    return (kernel - 1) * dilation + 1


def _split(total: int, auto_pad: str) -> tuple[int, int]:
    """Share out padding between the two ends."""
    small, large = max(total, 0) // 2, (max(total, 0) + 1) // 2
    return (small, large) if auto_pad == "SAME_UPPER" else (large, small)


def _as_range(numbers: Ints) -> range:
    """Return evenly spaced numbers as a range."""
    step = numbers[1] - numbers[0] if len(numbers) > 1 else 1
    return range(numbers[0], numbers[-1] + step, step) if numbers else range(0)
