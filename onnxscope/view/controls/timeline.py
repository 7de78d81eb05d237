"""The timeline: a bar for each step, or for the worst of several where there are too many."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterator
from time import monotonic
from typing import Any

import numpy as np

from onnxscope.debugger.cursor import Cursor
from onnxscope.errors import InputError
from onnxscope.health.births import BIRTHS
from onnxscope.values import HostArray
from onnxscope.view.controls.series import Series
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Commands, Stage
from onnxscope.view.targets import item_at
from onnxscope.view.wording import error_text, seconds_text

_BARS, _MARKS = 280, 100  # The most that the width has room for. Marks count by kind.
_ERROR_DECADES = 8  # A full bar is an error of 1.
_SLICE_SECONDS = 0.05
_GLANCE_SECONDS, _GLANCE_ELEMENTS = 0.004, 4_000_000
_MARK_WORDS = {
    "breakpoint": "Breakpoint",
    "overflow": "Overflow",
    "nan": "NaN appears",
    "culprit": "Culprit",
    "failure": "Failure",
}


class Timeline:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._metric: str | None = None
        """None until the user chooses: then errors show if there are any."""
        self._series: Series | None = None
        self._rendered: tuple[object, dict[str, Any]] = None, {}
        self.commands: Commands = {"timeline": self._choose, "visit": self._visit}

    @property
    def busy(self) -> bool:
        """Whether some steps have yet to be searched for NaN and infinity."""
        series = self._series
        return series is not None and series.scanned < len(series.journal.steps)

    @property
    def births(self) -> list[tuple[int, str]]:
        """Where NaN and overflow have been found to begin: the first position of each, in order."""
        marked = self._series.marked if self._series else {}
        return sorted((marked[kind][0], kind) for kind in BIRTHS if marked.get(kind))

    def proceed(self, *, in_passing: bool) -> None:
        """Search on. `in_passing`, the run itself has more to do, and gets most of the time."""
        if self.busy and self._series:
            self._series.scan(monotonic() + _SLICE_SECONDS * (1 if in_passing else 3))

    def render(self, scene: Scene) -> dict[str, Any]:
        if not (cursor := scene.cursor):
            return {}
        if not self._series or self._series.journal is not cursor.journal:
            self._series = Series(cursor.births)
        series, blame, journal = self._series, cursor.blame, cursor.journal
        series.scan(monotonic() + _GLANCE_SECONDS, _GLANCE_ELEMENTS)
        metric = (self._metric or "error") if blame else "time"
        counts = len(journal.stops), journal.ended, blame and len(blame.findings)
        births = len(series.marked["nan"]), len(series.marked["overflow"])
        key = series, blame, metric, counts, births, tuple(cursor.breakpoints)
        if key != self._rendered[0]:
            series.catch_up(blame)
            stride = max(math.ceil(cursor.length / _BARS), 1)
            self._rendered = (
                key,
                {
                    "metric": metric,
                    "comparing": blame is not None,
                    "length": cursor.length,
                    "stride": stride,
                    "bars": _bars(cursor, series, metric, stride),
                    "hint": _hint(cursor, series, metric),
                    "marks": list(_marks(cursor, series)),
                },
            )
        return self._rendered[1]

    def _choose(self, metric: str) -> None:
        if metric not in ("time", "error"):
            raise InputError(f"The timeline shows 'time' or 'error', not {metric!r}.")
        self._metric = metric

    def _visit(self, position: int) -> None:
        """Go to just after the node that runs at a position."""
        stop = item_at(self._stage.running()[0].journal.stops, position, "step")
        self._stage.visit(stop.node, stop.frames)


def _bars(cursor: Cursor, series: Series, metric: str, stride: int) -> list[list[object]]:
    """Return each bar's height from 0 to 100, whether it is off, its figure and its node."""
    by_time = metric == "time"
    figures = _pooled(series.seconds if by_time else series.errors, cursor.length, stride)
    positions = figures.argmax(axis=1) + stride * np.arange(len(figures))
    worst = figures.max(axis=1)
    with np.errstate(all="ignore"):
        if by_time:  # The root keeps small steps visible beside one that takes most of the time.
            heights = np.sqrt(worst / worst.max(initial=0))
        else:
            heights = 1 + np.log10(worst) / _ERROR_DECADES
    known = worst > 0 if by_time else worst >= 0
    heights = np.where(known, np.nan_to_num(heights).clip(0.05, 1) * 100, 0).round()
    off = (_pooled(series.off, cursor.length, stride).max(axis=1) > 0) & (not by_time)
    word = seconds_text if by_time else lambda error: f"total error {error_text(error)}"
    columns = (x.tolist() for x in (heights.astype(int), off, worst))
    places = series.places(positions.tolist(), cursor.length)
    return [
        [height, is_off, word(figure) if height else "", place]
        for height, is_off, figure, place in zip(*columns, places, strict=True)
    ]


def _hint(cursor: Cursor, series: Series, metric: str) -> str:
    """Say why there are no bars."""
    if not cursor.journal.steps:
        return "Each step leaves a bar here. Drag to seek."
    is_untimed = metric == "time" and cursor.journal.ended and not any(series.seconds)
    return "No step was timed. Drag to seek." * is_untimed


def _pooled(figures: array[Any], length: int, stride: int) -> HostArray:
    """Return one row for each bar, with -1 for the positions that the run has not reached."""
    rows = np.full(math.ceil(length / stride) * stride, -1.0)
    rows[: len(figures)] = np.array(figures)
    return rows.reshape(-1, stride)


def _marks(cursor: Cursor, series: Series) -> Iterator[list[object]]:
    """Yield a kind, a position and words. Of marks that would overlap, the first is kept."""
    journal, failed = cursor.journal, cursor.journal.failed_position()
    breaks = [node.id for point in cursor.breakpoints for node in point.nodes]
    stops = np.flatnonzero(np.isin(np.array(series.node_ids), breaks)).tolist() if breaks else []
    order, unreached = journal.graph.order, cursor.length - len(journal.stops)
    places = {order[node] for point in cursor.breakpoints for node in point.nodes if node in order}
    stops += [cursor.length - len(order) + n for n in places if n >= len(order) - unreached]
    kinds = {"breakpoint": stops, **series.marked, "failure": [] if failed is None else [failed]}
    for kind, marked in kinds.items():
        if not marked:
            continue
        positions = np.sort(np.array(marked, np.int64))
        _, firsts = np.unique(positions * _MARKS // max(cursor.length, 1), return_index=True)
        shown = positions[firsts].tolist()
        for position, place in zip(shown, series.places(shown, cursor.length), strict=True):
            yield [kind, position, f"{_MARK_WORDS[kind]}: {place}"]
