"""One tensor from a viewpoint: heat maps, and the exact numbers around the element in focus."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.values import HostArray, to_host
from onnxscope.view.inspector.arrays import is_drawable
from onnxscope.view.inspector.cells import Cells, Sides, most_extreme, shrink
from onnxscope.view.inspector.elements import element_text
from onnxscope.view.inspector.statistics import scalable, statistics
from onnxscope.view.inspector.viewpoint import Region, Viewpoint, span_within

# Rows and columns. They are fewer than a map has pixels, so that the browser drops no cell.
_MAP, _MAP_BESIDE_OTHERS = (128, 192), (80, 80)
_TILES_ACROSS, _TILES_ACROSS_BESIDE_OTHERS = 8, 4
_TABLE, _TABLE_OF_VECTOR = (5, 15), (1, 80)  # The browser shows as many columns as fit.
_TOO_FEW_TO_DRAW = 8
_LONGEST_STRING = 2000


class CloseUp:
    """Keeps what it has computed, as the screen is rendered again after every command."""

    def __init__(self, sides: Sides, *, read_all: bool = False) -> None:
        self.sides, self._read_all = sides, read_all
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
            "picture": self._picture(view, volumes) if self._drawn else None,
            "table": _table(volumes, view.place),
        }

    def pick(self, view: Viewpoint, layer: str, spans: Sequence[Sequence[int]]) -> Viewpoint:
        """Focus on the element that a cell of one map stands for."""
        region = list(map(span_within, spans, view.sizes))
        under = {name: view.volume(side)[_slices(region)] for name, side in self.sides.items()}
        found = most_extreme(under, layer)
        return view.focused_in_volume([span[i] for span, i in zip(region, found, strict=True)])

    def _picture(self, view: Viewpoint, volumes: Sides) -> dict[str, Any]:
        alone = len(volumes) == 1
        most_across = _TILES_ACROSS if alone else _TILES_ACROSS_BESIDE_OTHERS
        channels, across = view.tiles(most_across)
        rows, columns = _MAP if alone else _MAP_BESIDE_OTHERS
        if across > 1:
            rows = columns = columns // across - 2
        most = len(channels), rows, columns
        plane = view.axes, [i for axis, i in enumerate(view.index) if axis not in view.axes]

        def layer(name: str, region: Region) -> dict[str, Any]:
            if name not in self._layers or self._layers[name][0] != (plane, region):
                under = {name: volume[_slices(region)] for name, volume in volumes.items()}
                cells = shrink(under, most, read_all=self._read_all)
                self._layers[name] = (plane, region), _layer(region, cells)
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


def _layer(region: Region, cells: Cells) -> dict[str, Any]:
    limits = _colour_limits(cells.grids)
    return {
        "start": [span.start for span in region],
        "stop": [span.stop for span in region],
        "steps": cells.steps,
        "counts": list(cells.grids["actual"].shape),
        "sampled": cells.sampled,
        "maps": [
            {
                "title": name,
                "type": grid.dtype.name,
                "cells": grid.astype(grid.dtype.newbyteorder("<")).tobytes(),
                "limit": limits[name],
            }
            for name, grid in cells.grids.items()
        ],
    }


def _colour_limits(grids: dict[str, HostArray]) -> dict[str, float]:
    """Both sides share one scale, which a few outliers must not flatten."""
    sides = [scalable(np, grid.ravel()) for name, grid in grids.items() if name != "difference"]
    sizes, limit = np.abs(np.concatenate(sides, dtype=np.float64)), 0.0
    if sizes.size:
        rank = round(0.995 * (sizes.size - 1))
        limit = float(np.partition(sizes, rank)[rank] or sizes.max())
    limits = dict.fromkeys(grids, limit)
    if (gaps := grids.get("difference")) is not None:
        limits["difference"] = float(np.abs(gaps).max(where=np.isfinite(gaps), initial=0))
    return limits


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
        gap = shrink(focus, (1, 1, 1)).grids["difference"].astype(np.float64).item()
        facts.append(["difference", element_text(np.float64(f"{gap:.6g}"))])
    return {
        "start": [rows.start, columns.start],
        "cells": [[element_text(item) for item in line] for line in numbers],
        "focus": facts,
    }
