"""Summaries of one value. Their size is bounded, however large the tensor is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.text import printable
from onnxscope.values import Array, Value, describe, is_numeric, is_tensor, to_host
from onnxscope.view.inspector.cells import Sides, shrink
from onnxscope.view.inspector.statistics import scalable, statistics

# Fewer cells than a map has pixels, so that the browser drops none.
_MAP_ROWS, _MAP_COLUMNS, _MAP_COLUMNS_SIDE_BY_SIDE = 64, 192, 64
_TABLE_ROWS, _TABLE_COLUMNS = 5, 4
_ITEMS_LISTED = 20


@np.errstate(all="ignore")
def overview(value: Value) -> dict[str, Any]:
    """Return what does not depend on the element in focus: statistics and a histogram."""
    if not is_tensor(value):
        items = list(value.items() if isinstance(value, dict) else enumerate(value or ()))
        lines = [(key, describe(item) if is_tensor(item) else item) for key, item in items]
        facts = [[element_text(key), element_text(item)] for key, item in lines[:_ITEMS_LISTED]]
        return {"facts": facts, "histogram": None}
    if value.size <= 1 or not is_numeric(value.dtype):
        return {"facts": [], "histogram": None}
    summary = statistics(value, read_all=True)
    histogram = summary["histogram"] if value.size > _TABLE_COLUMNS else None
    return {"facts": summary["facts"], "histogram": histogram}


@np.errstate(all="ignore")
def close_up(value: Value, expected: Value, focus: Sequence[int] | None) -> dict[str, Any] | None:
    """Return heat maps of the plane through the element in focus, and the numbers around it."""
    if not is_tensor(value) or value.size == 0:
        return None
    index = [0] * value.ndim
    if focus is not None and len(focus) == value.ndim:
        index = [min(max(i, 0), size - 1) for i, size in zip(focus, value.shape, strict=True)]
    axes = [axis for axis, size in enumerate(value.shape) if size > 1][-2:]
    row, column = [0, 0, *(index[axis] for axis in axes)][-2:]

    def plane(tensor: Array) -> Array:
        cut = tensor[*(slice(None) if a in axes else i for a, i in enumerate(index)), ...]
        return cut[(None,) * (2 - len(axes))]

    planes = {"actual": plane(value)}
    if is_tensor(expected):
        planes["expected"] = plane(expected)
    drawable = value.size > _TABLE_COLUMNS and all(is_numeric(p.dtype) for p in planes.values())
    return {
        "shape": list(value.shape),
        "index": index,
        "axes": axes,
        "maps": _heat_maps(planes) if drawable else [],
        "table": _table(planes, row, column),
    }


def element_text(item: object) -> str:
    if isinstance(item, float):
        return "NaN" if math.isnan(item) else f"{item:.6g}"
    return printable(str(item)[:80])


def _heat_maps(planes: Sides) -> list[dict[str, Any]]:
    columns = _MAP_COLUMNS if len(planes) == 1 else _MAP_COLUMNS_SIDE_BY_SIDE
    cells = shrink(planes, (_MAP_ROWS, columns), read_all=True).grids
    # One scale for both sides, which a few outliers must not flatten.
    sizes = np.abs(np.concatenate([scalable(np, cells[n].astype(float).ravel()) for n in planes]))
    limit = float(np.quantile(sizes, 0.995) or sizes.max()) if sizes.size else 0.0
    limits = dict.fromkeys(cells, limit)
    if (gaps := cells.get("difference")) is not None:
        limits["difference"] = float(np.abs(gaps).max(where=np.isfinite(gaps), initial=0))
    return [
        {
            "title": name,
            "rows": len(pooled),
            "columns": pooled.shape[1],
            "cells": pooled.astype("<f4").tobytes(),
            "limit": limits[name],
        }
        for name, pooled in cells.items()
    ]


def _table(planes: Sides, row: int, column: int) -> dict[str, Any]:
    def window(centre: int, size: int, most: int) -> range:
        start = max(min(centre - most // 2, size - most), 0)
        return range(start, min(start + most, size))

    height, width = planes["actual"].shape
    rows, columns = window(row, height, _TABLE_ROWS), window(column, width, _TABLE_COLUMNS)
    numbers = to_host(planes["actual"][rows.start : rows.stop, columns.start : columns.stop])
    return {
        "rows": list(rows),
        "columns": list(columns),
        "cells": [[element_text(item) for item in line] for line in numbers.tolist()],
        "focus": [
            [name, element_text(to_host(plane[row, column, ...]).item())]
            for name, plane in planes.items()
        ],
    }
