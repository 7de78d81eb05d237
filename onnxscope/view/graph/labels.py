"""Find room beside each wire for its type.

Graphviz can place labels itself, but it bends the wires around them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxscope.values import HostArray

Point = tuple[float, float]

LABEL_LETTERS = 20
_WIDTH, _HEIGHT, _GAP = 6.1 * LABEL_LETTERS, 11, 7
_SHORTEST = 90  # Where labels crowd, the end of one may still reach over a wire.
_SAMPLES = np.linspace(0, 1, 12)[:, None]
_BERNSTEIN = np.hstack(
    [weight * _SAMPLES**k * (1 - _SAMPLES) ** (3 - k) for k, weight in enumerate((1, 3, 3, 1))]
)
_PLACES_TRIED = 16


class LabelPlacer:
    """Types appear as a run goes on, so each label gets the room of the longest."""

    def __init__(
        self, boxes: Sequence[tuple[float, float, float, float]], curves: Sequence[Sequence[Point]]
    ) -> None:
        corners = [(x, y, x + width, y + height) for x, y, width, height in boxes]
        self._taken = np.array(corners).reshape(-1, 4)
        self._wires = np.concatenate([np.empty((0, 2)), *map(_points_along, curves)])

    def place(self, curve: Sequence[Point]) -> tuple[Point, bool] | None:
        """Return the label's anchor and whether it lies to the left, or None if nothing is free."""
        x, y, side = _candidates(curve).T[:, :, None]  # One row for each candidate.
        if not x.size:
            return None
        left, right = np.minimum(x, x + side * _WIDTH), np.maximum(x, x + side * _WIDTH)
        top, bottom = y - _HEIGHT / 2, y + _HEIGHT / 2
        x0, y0, x1, y1 = self._taken.T
        covers = (x0 < right) & (x1 > left) & (y0 < bottom) & (y1 > top)

        heights = self._wires[:, 1]
        wire_x, wire_y = self._wires[(heights > top.min()) & (heights < bottom.max())].T
        crosses = (wire_x > left) & (wire_x < right) & (wire_y > top) & (wire_y < bottom)
        is_blocked = covers.any(axis=1) | (crosses & (abs(wire_x - x) < _SHORTEST)).any(axis=1)
        best = np.where(is_blocked, np.inf, crosses.sum(axis=1)).argmin()
        if is_blocked[best]:
            return None
        self._taken = np.vstack([self._taken, np.hstack([left, top, right, bottom])[best]])
        return (x[best].item(), y[best].item()), side[best].item() < 0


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
