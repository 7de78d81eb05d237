"""The geometry of a sliding window, shared by convolution and pooling."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from onnxscope.ops.registry import Ints
from onnxscope.values import Array, ArrayModule


@dataclass(frozen=True)
class Axis:
    """How the window moves along one spatial axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    steps: int

    @property
    def reach(self) -> int:
        """How far past the input the last window ends. `ceil_mode` can exceed the padding."""
        end = (self.steps - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return max(end - self.before - self.size, 0)


def window_axes(
    sizes: Ints,
    kernel_shape: Ints,
    auto_pad: str,
    pads: Ints | None,
    strides: Ints | None,
    dilations: Ints | None,
    ceil_mode: int = 0,
) -> list[Axis]:
    rank = len(sizes)
    pads = pads if pads and auto_pad in ("NOTSET", "") else [0] * (2 * rank)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    if not len(kernel_shape) == len(strides) == len(dilations) == len(pads) / 2 == rank:
        raise ValueError(f"the kernel, strides, dilations or pads do not fit {rank} spatial axes")
    if min(*kernel_shape, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("kernel sizes, strides and dilations must be positive, pads not negative")
    axes = []
    for i, (size, kernel, stride) in enumerate(zip(sizes, kernel_shape, strides, strict=True)):
        span = (kernel - 1) * dilations[i] + 1
        before, after = pads[i], pads[rank + i]
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            total = max((-(-size // stride) - 1) * stride + span - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        room = size + before + after - span
        steps = (-(-room // stride) if ceil_mode else room // stride) + 1
        if ceil_mode and (steps - 1) * stride >= size + before:
            steps -= 1  # A window must not start in the padding at the end.
        if steps < 1:
            raise ValueError(f"a window of {span} does not fit axis {i + 2} of size {size}")
        axes.append(Axis(size, kernel, stride, dilations[i], before, after, steps))
    return axes


def taps(xp: ArrayModule, x: Array, axes: list[Axis], fill: float) -> Iterator[Array]:
    """For each position in the kernel, yield what it sees at every step of the window."""
    if any(axis.before or axis.reach for axis in axes):
        sizes = [axis.before + axis.size + axis.reach for axis in axes]
        padded = xp.full((*x.shape[: -len(axes)], *sizes), fill, x.dtype)
        padded[..., *(slice(axis.before, axis.before + axis.size) for axis in axes)] = x
        x = padded
    for slices in itertools.product(*map(_slices, axes)):
        yield x[..., *slices]


def _slices(axis: Axis) -> list[slice]:
    starts = range(0, axis.kernel * axis.dilation, axis.dilation)
    return [slice(s, s + (axis.steps - 1) * axis.stride + 1, axis.stride) for s in starts]
