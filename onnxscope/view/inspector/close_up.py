"""One tensor from a viewpoint: heat maps, and the exact numbers around the element in focus."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from onnxscope.values import HostArray, to_host
from onnxscope.view.inspector.arrays import is_drawable
from onnxscope.view.inspector.cells import Cells, Sides, shrink
from onnxscope.view.inspector.elements import element_text
from onnxscope.view.inspector.statistics import scalable, statistics
from onnxscope.view.inspector.viewpoint import Region, Viewpoint

# Rows and columns. They are fewer than a map has pixels, so that the browser drops no cell.
_MAP, _IMAGE, _MAP_BESIDE_OTHERS = (128, 192), (128, 128), (80, 80)
_TILES_ACROSS, _TILES_ACROSS_BESIDE_OTHERS = 8, 4
_TABLE, _TABLE_OF_VECTOR = (5, 15), (1, 80)  # The browser shows as many columns as fit.
_TOO_FEW_TO_DRAW = 8
_LONGEST_STRING = 2000


class CloseUp:
    """Keeps what it has computed, as the screen is rendered again after every command."""

    def __init__(
        self, sides: Sides, worst: Sequence[int] | None = None, *, read_all: bool = False
    ) -> None:
        self.sides, self.worst, self._read_all = sides, worst, read_all
        actual = sides["actual"]
        self._drawn = actual.size > _TOO_FEW_TO_DRAW and all(map(is_drawable, sides.values()))
        self._layers: dict[str, tuple[object, dict[str, Any]]] = {}
        self.summary: dict[str, Any] = {}
        if actual.size > 1 and is_drawable(actual):
            self.summary = statistics(actual, read_all=read_all)
            if not self._drawn:
                self.summary["histogram"] = None

    def render(self, view: Viewpoint) -> dict[str, Any]:
        volumes = {name: view.volume(side) for name, side in self.sides.items()}
        return {
            "shape": list(view.shape),
            "index": list(view.index),
            "axes": list(view.axes),
            "channelAxis": view.channel_axis,
            "inColour": view.in_colour,
            "reachable": None,
            "picture": self._picture(view, volumes) if self._drawn else None,
            "table": _table(volumes, view.place),
        }

    @cached_property
    def _worst_gap(self) -> float:
        """The size of the difference at the worst element, or 0 if that is not known."""
        if self.worst is None or len(self.sides) == 1:
            return 0.0
        cut = _slices([range(i, i + 1) for i in self.worst])
        return abs(_gap({name: side[cut] for name, side in self.sides.items()}))

    def _picture(self, view: Viewpoint, volumes: Sides) -> dict[str, Any]:
        alone = len(volumes) == 1
        most_across = _TILES_ACROSS if alone else _TILES_ACROSS_BESIDE_OTHERS
        channels, across = view.tiles(most_across)
        rows, columns = (_IMAGE if view.in_colour else _MAP) if alone else _MAP_BESIDE_OTHERS
        if across > 1:
            rows = columns = columns // across - 2
        most = len(channels), rows, columns
        plane = view.axes, most, [i for axis, i in enumerate(view.index) if axis not in view.axes]

        def layer(name: str, region: Region) -> dict[str, Any]:
            if name not in self._layers or self._layers[name][0] != (plane, region):
                under = {name: volume[_slices(region)] for name, volume in volumes.items()}
                cells = shrink(under, most, read_all=self._read_all)
                self._layers[name] = (plane, region), _layer(region, cells, self._worst_gap)
            return self._layers[name][1]

        whole = layer("whole", (channels, range(view.sizes[1]), range(view.sizes[2])))
        refined = view.window is not None and max(whole["steps"]) > 1
        return {
            "sizes": view.sizes,
            "across": across,
            "page": most_across**2,
            "magnitudes": any(side.dtype.kind == "c" for side in volumes.values()),
            "whole": whole,
            "detail": layer("detail", (channels, *view.window))
            if view.window and refined
            else None,
        }


def _slices(region: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(span.start, span.stop) for span in region)


def _gap(element: Sides) -> float:
    """Return the difference of two sides that hold one element each."""
    return float(shrink(element, element["actual"].shape).grids["difference"].item())


def _layer(region: Region, cells: Cells, worst_gap: float) -> dict[str, Any]:
    sides = [scalable(np, grid.ravel()) for n, grid in cells.grids.items() if n != "difference"]
    numbers = np.concatenate(sides, dtype=np.float64)
    limits = dict.fromkeys(cells.grids, _limit_of_sides(numbers))
    if (gaps := cells.grids.get("difference")) is not None:
        limits["difference"] = _limit_of_difference(gaps, worst_gap)
    return {
        "start": [span.start for span in region],
        "stop": [span.stop for span in region],
        "steps": cells.steps,
        "counts": list(cells.grids["actual"].shape),
        "sampled": cells.sampled,
        "offsets": None if cells.offsets is None else _packed(cells.offsets),
        "range": [float(numbers.min()), float(numbers.max())] if numbers.size else [0, 0],
        "maps": [
            {"title": name, "limit": limits[name], **_packed(grid)}
            for name, grid in cells.grids.items()
        ],
    }


def _packed(grid: HostArray) -> dict[str, Any]:
    return {"type": grid.dtype.name, "cells": grid.astype(grid.dtype.newbyteorder("<")).tobytes()}


def _limit_of_sides(numbers: HostArray) -> float:
    """Both sides share one scale, which a few outliers must not flatten."""
    if not numbers.size:
        return 0.0
    sizes, rank = np.abs(numbers), round(0.995 * (numbers.size - 1))
    return float(np.partition(sizes, rank)[rank] or sizes.max())


def _limit_of_difference(gaps: HostArray, worst_gap: float) -> float:
    """The worst element gets the strongest colour, though a larger number may be further off."""
    largest = float(np.abs(gaps).max(where=np.isfinite(gaps), initial=0))
    return worst_gap if 0 < worst_gap < largest else largest


def _table(volumes: Sides, place: Sequence[int]) -> dict[str, Any]:
    def around(centre: int, size: int, most: int) -> range:
        start = max(min(centre - most // 2, size - most), 0)
        return range(start, min(start + most, size))

    channel, sizes = place[0], volumes["actual"].shape[1:]
    rows, columns = map(around, place[1:], sizes, _TABLE if sizes[0] > 1 else _TABLE_OF_VECTOR)
    numbers = to_host(volumes["actual"][channel, *_slices((rows, columns))])
    cut = _slices([range(i, i + 1) for i in place])
    focus = {name: to_host(volume[cut]) for name, volume in volumes.items()}
    facts = [[name, element_text(one.flat[0], _LONGEST_STRING)] for name, one in focus.items()]
    if len(focus) == 1:
        facts[0][0] = "value"
    elif all(map(is_drawable, focus.values())):
        facts.append(["difference", element_text(np.float64(f"{_gap(focus):.6g}"))])
    return {
        "start": [rows.start, columns.start],
        "cells": [[element_text(item) for item in line] for line in numbers],
        "focus": facts,
    }
