"""Find room beside each wire for its type.

Graphviz can place labels itself, but it bends the wires around them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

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
_PLACES_TRIED = 24


class LabelPlacer:
    """Types appear as a run goes on, so each label gets the room of the longest."""

    def __init__(
        self, boxes: Sequence[tuple[float, float, float, float]], curves: Sequence[Sequence[Point]]
    ) -> None:
        self._taken = [(x, y, x + width, y + height) for x, y, width, height in boxes]
        self._wires = np.concatenate([np.empty((0, 2)), *map(_points_along, curves)])

    def place(self, curve: Sequence[Point]) -> tuple[Point, bool] | None:
        """Return the label's anchor and whether it lies to the left, or None if nothing is free."""
        taken, best = np.array(self._taken), None
        for x, y, leftwards in self._candidates(curve):
            left, top = x - _WIDTH * leftwards, y - _HEIGHT / 2
            area = (left, top, left + _WIDTH, top + _HEIGHT)
            if ((taken[:, :2] < area[2:]) & (taken[:, 2:] > area[:2])).all(axis=1).any():
                continue
            inside = self._wires[((self._wires > area[:2]) & (self._wires < area[2:])).all(axis=1)]
            if (np.abs(inside[:, 0] - x) < _SHORTEST).any():
                continue
            crossings = len(inside)
            if best is None or crossings < best[0]:
                best = (crossings, area, ((x, y), leftwards))
            if not crossings:
                break
        if best is None:
            return None
        self._taken.append(best[1])
        return best[2]

    def _candidates(self, curve: Sequence[Point]) -> Iterator[tuple[float, float, bool]]:
        points = _points_along(curve)
        for x, y in points[points[:, 1] >= points[0, 1] + _HEIGHT][:_PLACES_TRIED].tolist():
            for lift in (0, -_HEIGHT / 2, _HEIGHT / 2):  # To clear a wire that runs nearly level.
                yield x + _GAP, y + lift, False
                yield x - _GAP, y + lift, True


def _points_along(curve: Sequence[Point]) -> HostArray:
    """Sample a chain of cubic segments every few pixels."""
    controls = np.array(curve)
    coarse = np.concatenate([_BERNSTEIN @ controls[i : i + 4] for i in range(0, len(curve) - 1, 3)])
    travelled = np.concatenate([[0], np.hypot(*np.diff(coarse, axis=0).T).cumsum()])
    stations = np.arange(0, travelled[-1] + 1, 6)
    return np.stack([np.interp(stations, travelled, axis) for axis in coarse.T], axis=1)
