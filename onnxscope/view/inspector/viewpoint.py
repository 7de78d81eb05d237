"""Which part of a tensor the user is looking at."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import lt
from typing import TypeAlias

from onnxscope.errors import InputError
from onnxscope.values import Array

Region: TypeAlias = tuple[range, range, range]
"""Channels, rows and columns."""

_SMALLEST_IMAGE = 8  # Rows and columns. It leaves out a convolution's kernels.


@dataclass(frozen=True)
class Viewpoint:
    """A plane through the element in focus. The browser may ask for anything: all is checked."""

    shape: tuple[int, ...] = ()
    index: tuple[int, ...] = ()
    row_axis: int | None = None
    column_axis: int | None = None
    shows_channels: bool = False
    wants_colour: bool = False
    window: tuple[range, range] | None = None
    """The rows and columns that the browser has zoomed in on."""

    def fitted_to(self, shape: tuple[int, ...]) -> Viewpoint:
        """A tensor of the same shape is seen at the same place, so that stepping compares them."""
        if shape == self.shape:
            return self
        *_, rows, columns = None, None, *(axis for axis, size in enumerate(shape) if size > 1)
        image = _image_plane(shape)
        rows, columns = image or (rows, columns)
        in_colour = bool(image) and not self.shows_channels
        return Viewpoint(shape, (0,) * len(shape), rows, columns, self.shows_channels, in_colour)

    def has(self, index: Sequence[int]) -> bool:
        return len(index) == len(self.shape) and all(map(lt, index, self.shape))

    def focused_on(self, index: Sequence[int | None]) -> Viewpoint:
        """An axis whose index is None stays as it is."""
        if len(index) != len(self.shape):
            return self
        moved = tuple(
            old if new is None else new for old, new in zip(self.index, index, strict=True)
        )
        for axis, (i, size) in enumerate(zip(moved, self.shape, strict=True)):
            if i not in range(size):
                raise InputError(f"Axis {axis} goes from 0 to {size - 1}, so it has no index {i}.")
        return replace(self, index=tuple(map(int, moved)))

    def slice_subscript(self) -> str:
        """Return what to write after the tensor, in Python, to get the planes that are drawn."""
        spanned = [axis for axis in self.axes if axis is not None]
        cut = ", ".join(":" if axis in spanned else str(i) for axis, i in enumerate(self.index))
        order = tuple(sorted(spanned).index(axis) for axis in spanned)
        return f"[{cut}]" if spanned == sorted(spanned) else f"[{cut}].transpose{order}"

    def along(self, rows: int | None, columns: int) -> Viewpoint:
        axes = range(len(self.shape))
        if rows == columns or columns not in axes or rows not in (None, *axes):
            return self
        return replace(self, row_axis=rows, column_axis=columns, window=None)

    def zoomed_to(self, spans: Sequence[Sequence[int]] | None) -> Viewpoint:
        if spans is None:
            return replace(self, window=None)
        rows, columns = map(_span_within, spans, self.sizes[1:])
        return replace(self, window=(rows, columns))

    @property
    def channel_axis(self) -> int | None:
        """The last axis that could give a grid of planes: C in NCHW and in NHWC, or the heads."""
        if self.row_axis is None:
            return None
        others = (a for a in range(len(self.shape)) if a not in (self.row_axis, self.column_axis))
        return max((axis for axis in others if self.shape[axis] > 1), default=None)

    @property
    def in_colour(self) -> bool:
        """Whether three channels are drawn as one picture: its red, green and blue."""
        axis = self.channel_axis
        return self.wants_colour and axis is not None and self.shape[axis] == 3

    @property
    def axes(self) -> tuple[int | None, int | None, int | None]:
        has_channels = self.shows_channels or self.in_colour
        return self.channel_axis if has_channels else None, self.row_axis, self.column_axis

    @property
    def sizes(self) -> list[int]:
        return [1 if axis is None else self.shape[axis] for axis in self.axes]

    @property
    def place(self) -> list[int]:
        """The channel, the row and the column of the element in focus."""
        return [0 if axis is None else self.index[axis] for axis in self.axes]

    def volume(self, tensor: Array) -> Array:
        """Return a view with three axes: the channels, the rows and the columns."""
        spanned = [axis for axis in self.axes if axis is not None]
        cut = tensor[*(slice(None) if a in spanned else i for a, i in enumerate(self.index)), ...]
        cut = cut.transpose([sorted(spanned).index(axis) for axis in spanned])
        return cut[(None,) * (3 - len(spanned))]

    def tiles(self, most_across: int) -> tuple[range, int]:
        """Return the page of channels that holds the focus, and how many go side by side."""
        if self.in_colour:
            return range(3), 1
        channels, page = self.sizes[0], most_across**2
        first = self.place[0] // page * page
        across = min(math.ceil(math.sqrt(2 * channels)), channels, most_across)
        return range(first, min(first + page, channels)), across


def _image_plane(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the axes of the height and the width, if the shape is that of [N]CHW or [N]HWC."""
    if (rank := len(shape)) in (3, 4):
        for channels, rows in ((rank - 3, rank - 2), (rank - 1, rank - 3)):
            if shape[channels] == 3 and min(shape[rows : rows + 2]) >= _SMALLEST_IMAGE:
                return rows, rows + 1
    return None


def _span_within(bounds: Sequence[int], size: int) -> range:
    """Turn a start and a stop into a range of at least one of `size` elements."""
    start = max(min(int(bounds[0]), size - 1), 0)
    return range(start, max(min(int(bounds[1]), size), start + 1))
