"""Find room beside each wire for its type.

Graphviz can place labels itself, but it bends the wires around them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxscope.values import HostArray

Point = tuple[float, float]
Area = tuple[float, float, float, float]

_LETTERS = (22, 18, 14, 10)
_LETTER_WIDTH, _HEIGHT, _GAP = 6.1, 11, 7
_USUALLY_FILLED = 0.8  # Where labels crowd, the end of a long one may still reach over a wire.
_SAMPLES = np.linspace(0, 1, 12)[:, None]
_BERNSTEIN = np.hstack(
    [weight * _SAMPLES**k * (1 - _SAMPLES) ** (3 - k) for k, weight in enumerate((1, 3, 3, 1))]
)
_PLACES_TRIED = 24
_SHADOW = 3  # Of a closed group.


class Label(NamedTuple):
    x: float
    y: float
    leftwards: bool
    letters: int


class LabelPlacer:
    """Types appear as a run goes on, so each label gets the room of the longest."""

    def __init__(
        self, boxes: Sequence[Area], frames: Sequence[Area], curves: Sequence[Sequence[Point]]
    ) -> None:
        corners = [
            (x, y, x + width + _SHADOW, y + height + _SHADOW) for x, y, width, height in boxes
        ]
        self._taken = np.array(corners).reshape(-1, 4)
        borders = [(x, x + width, y + at) for x, y, width, height in frames for at in (0, height)]
        self._borders = np.array(borders).reshape(-1, 3)
        points = np.concatenate([np.empty((0, 2)), *map(_points_along, curves)])
        self._wires = points[points[:, 1].argsort()]

    def place(self, curve: Sequence[Point]) -> Label | None:
        """Where labels crowd, settle for less room. Return None if nothing is free."""
        anchors = _candidates(curve)
        if not anchors.size:
            return None
        reach = (_LETTERS[0] * _LETTER_WIDTH, _HEIGHT)
        low, high = anchors[:, :2].min(axis=0) - reach, anchors[:, :2].max(axis=0) + reach
        taken = self._taken[((self._taken[:, :2] < high) & (self._taken[:, 2:] > low)).all(axis=1)]
        first, last = self._wires[:, 1].searchsorted([low[1], high[1]])
        level = self._wires[first:last]
        wires = level[(level[:, 0] > low[0]) & (level[:, 0] < high[0])]
        for letters in _LETTERS:
            if label := _best(anchors, letters, taken, wires, self._borders):
                x, y, width = label.x, label.y, letters * _LETTER_WIDTH
                left = x - width * label.leftwards
                room = (left, y - _HEIGHT / 2, left + width, y + _HEIGHT / 2)
                self._taken = np.vstack([self._taken, room])
                return label
        return None


def _best(
    anchors: HostArray, letters: int, taken: HostArray, wires: HostArray, borders: HostArray
) -> Label | None:
    x, y, side = anchors.T[:, :, None]  # One row for each candidate.
    end = x + side * letters * _LETTER_WIDTH
    left, right = np.minimum(x, end), np.maximum(x, end)
    top, bottom = y - _HEIGHT / 2, y + _HEIGHT / 2
    x0, y0, x1, y1 = taken.T
    covers = (x0 < right) & (x1 > left) & (y0 < bottom) & (y1 > top)

    wire_x, wire_y = wires.T
    crosses = (wire_x > left) & (wire_x < right) & (abs(wire_y - y) < _HEIGHT / 2 + 1.5)
    is_close = abs(wire_x - x) < letters * _LETTER_WIDTH * _USUALLY_FILLED
    is_blocked = covers.any(axis=1) | (crosses & is_close).any(axis=1)
    start, stop, level = borders.T
    on_border = (start < right) & (stop > left) & (abs(level - y) < _HEIGHT / 2 + 1)
    best = np.where(is_blocked, np.inf, crosses.sum(axis=1) + 4 * on_border.sum(axis=1)).argmin()
    if is_blocked[best]:
        return None
    return Label(x[best].item(), y[best].item(), side[best].item() < 0, letters)


def _candidates(curve: Sequence[Point]) -> HostArray:
    """Return anchors as x, y and side (1 or -1), nearest to the wire's source first."""
    points = _points_along(curve)
    clear_of_source = points[points[:, 1] >= points[0, 1] + _HEIGHT][:_PLACES_TRIED]
    anchors = [
        (x + side * _GAP, y + lift, side)
        for x, y in clear_of_source.tolist()
        for lift in (0, -_HEIGHT / 2, _HEIGHT / 2)  # To clear a wire that runs nearly level.
        for side in (1, -1)
    ]
    return np.array(anchors).reshape(-1, 3)


def _points_along(curve: Sequence[Point]) -> HostArray:
    """Sample a chain of cubic segments every few pixels."""
    controls = np.array(curve)
    coarse = np.concatenate([_BERNSTEIN @ controls[i : i + 4] for i in range(0, len(curve) - 1, 3)])
    travelled = np.concatenate([[0], np.hypot(*np.diff(coarse, axis=0).T).cumsum()])
    stations = np.arange(0, travelled[-1] + 1, 6)
    return np.stack([np.interp(stations, travelled, axis) for axis in coarse.T], axis=1)
