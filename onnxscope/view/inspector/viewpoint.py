"""Which part of a tensor the user is looking at."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from onnxscope.values import Array

Region: TypeAlias = tuple[range, range, range]
"""Channels, rows and columns."""


@dataclass(frozen=True)
class Viewpoint:
    """A plane through the element in focus. The browser may ask for anything: all is clamped."""

    shape: tuple[int, ...] = ()
    index: tuple[int, ...] = ()
    row_axis: int | None = None
    column_axis: int | None = None
    shows_channels: bool = False
    window: tuple[range, range] | None = None
    """The rows and columns that the browser has zoomed in on."""

    def fitted_to(self, shape: tuple[int, ...]) -> Viewpoint:
        """A tensor of the same shape is seen at the same place, so that stepping compares them."""
        if shape == self.shape:
            return self
        *_, rows, columns = None, None, *(axis for axis, size in enumerate(shape) if size > 1)
        return Viewpoint(shape, (0,) * len(shape), rows, columns, self.shows_channels)

    def focused_on(self, index: Sequence[int]) -> Viewpoint:
        if len(index) != len(self.shape):
            return self
        clamped = (max(min(int(i), n - 1), 0) for i, n in zip(index, self.shape, strict=True))
        return replace(self, index=tuple(clamped))

    def focused_in_volume(self, place: Sequence[int]) -> Viewpoint:
        """Move the focus to a channel, a row and a column."""
        moved = dict(zip(self.axes, place, strict=True))
        return self.focused_on([moved.get(axis, i) for axis, i in enumerate(self.index)])

    def along(self, rows: int | None, columns: int) -> Viewpoint:
        axes = range(len(self.shape))
        if rows == columns or columns not in axes or rows not in (None, *axes):
            return self
        return replace(self, row_axis=rows, column_axis=columns, window=None)

    def zoomed_to(self, spans: Sequence[Sequence[int]] | None) -> Viewpoint:
        if spans is None:
            return replace(self, window=None)
        rows, columns = map(span_within, spans, self.sizes[1:])
        return replace(self, window=(rows, columns))

    @property
    def channel_axis(self) -> int | None:
        """The last axis that could give a grid of planes: C in NCHW and in NHWC, or the heads."""
        if self.row_axis is None:
            return None
        others = (a for a in range(len(self.shape)) if a not in (self.row_axis, self.column_axis))
        return max((axis for axis in others if self.shape[axis] > 1), default=None)

    @property
    def axes(self) -> tuple[int | None, int | None, int | None]:
        return self.channel_axis if self.shows_channels else None, self.row_axis, self.column_axis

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
        channels, page = self.sizes[0], most_across**2
        first = self.place[0] // page * page
        across = min(math.ceil(math.sqrt(2 * channels)), channels, most_across)
        return range(first, min(first + page, channels)), across


def span_within(bounds: Sequence[int], size: int) -> range:
    """Turn a start and a stop into a range of at least one of `size` elements."""
    start = max(min(int(bounds[0]), size - 1), 0)
    return range(start, max(min(int(bounds[1]), size), start + 1))
