"""Summaries of one value. Their size is bounded, however large the tensor is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.comparison.metrics import blocks, is_mask_or_nonfinite
from onnxscope.text import printable
from onnxscope.values import HostArray, Value, describe, is_float, is_numeric, is_tensor

_SAMPLE_SIZE = 200_000
_BINS = 48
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
    return {
        "facts": _statistics(value),
        "histogram": _histogram(value) if value.size > _TABLE_COLUMNS else None,
    }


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

    def plane(tensor: HostArray) -> HostArray:
        cut = tensor[*(slice(None) if a in axes else i for a, i in enumerate(index)), ...]
        return np.atleast_2d(cut)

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


def _statistics(tensor: HostArray) -> list[list[str]]:
    low, high, nans, infinities, counted, mean, squares = math.inf, -math.inf, 0, 0, 0, 0.0, 0.0
    for block in blocks(tensor):
        if not (finite := np.isfinite(block)).all():
            nans += int(np.isnan(block).sum())
            infinities += int(np.isinf(block).sum())
            block = block[finite]
        if block.size:  # Chan's update keeps the variance exact when the mean is large.
            low, high = min(low, block.min()), max(high, block.max())
            shift, total = block.mean() - mean, counted + block.size
            squares += block.var() * block.size + shift**2 * counted * block.size / total
            mean, counted = mean + shift * block.size / total, total
    facts = []
    if counted:
        exact = ".4g" if is_float(tensor.dtype) else ".0f"
        facts = [["min", f"{low:{exact}}"], ["max", f"{high:{exact}}"], ["mean", f"{mean:.4g}"]]
        facts.append(["std", f"{math.sqrt(squares / counted):.4g}"])
    return facts + [[name, f"{n:,}"] for name, n in (("NaN", nans), ("inf", infinities)) if n]


def _sample(tensor: HostArray) -> HostArray:
    """Return finite elements to scale a picture by, without a mask's if there are others."""
    picked = tensor
    if tensor.size > _SAMPLE_SIZE:  # Any fixed stride could line up with an axis.
        places = np.sort(np.random.default_rng(0).integers(0, tensor.size, _SAMPLE_SIZE))
        picked = tensor[np.unravel_index(places, tensor.shape)]
    numbers: HostArray = picked.astype(np.float64).ravel()
    numbers = numbers[np.isfinite(numbers)]
    masked = is_mask_or_nonfinite(numbers)
    is_mask = masked.any() and not masked.all() and np.ptp(numbers[masked]) < -numbers.min() / 100
    return numbers[~masked] if is_mask else numbers


def _histogram(tensor: HostArray) -> dict[str, Any] | None:
    sample = _sample(tensor)
    if not sample.size or not 0 < (span := sample.max() - sample.min()) < math.inf:
        return None
    bins = np.minimum(((sample - sample.min()) / span * _BINS).astype(int), _BINS - 1)
    return {
        "counts": np.bincount(bins, minlength=_BINS).tolist(),
        "low": f"{sample.min():.4g}",
        "high": f"{sample.max():.4g}",
        "sampled": tensor.size > _SAMPLE_SIZE,
    }


def _heat_maps(planes: dict[str, HostArray]) -> list[dict[str, Any]]:
    numbers = {name: plane.astype(np.float32, copy=False) for name, plane in planes.items()}
    columns = _MAP_COLUMNS if len(planes) == 1 else _MAP_COLUMNS_SIDE_BY_SIDE
    cells = {name: _pooled(plane, columns) for name, plane in numbers.items()}
    # One scale for both sides, which a few outliers must not flatten.
    sizes = np.abs(np.concatenate([_sample(pooled) for pooled in cells.values()]))
    limit = float(np.quantile(sizes, 0.995) or sizes.max()) if sizes.size else 0.0
    limits = dict.fromkeys(cells, limit)
    if "expected" in planes:
        actual, expected = planes["actual"], planes["expected"]
        same = (actual == expected) | ((actual != actual) & (expected != expected))
        cells["difference"] = gaps = _pooled(
            np.where(same, 0, numbers["actual"] - numbers["expected"]), columns
        )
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


def _pooled(plane: HostArray, columns: int) -> HostArray:
    """Shrink a plane, keeping each block's most extreme element, so that no outlier vanishes."""
    high = low = plane
    for axis, most in enumerate((_MAP_ROWS, columns)):
        if plane.shape[axis] > most:
            starts = -(-np.arange(most) * plane.shape[axis] // most)
            high = np.maximum.reduceat(high, starts, axis)
            low = np.minimum.reduceat(low, starts, axis)
    return np.where(-low > high, low, high)


def _table(planes: dict[str, HostArray], row: int, column: int) -> dict[str, Any]:
    def window(centre: int, size: int, most: int) -> range:
        start = max(min(centre - most // 2, size - most), 0)
        return range(start, min(start + most, size))

    height, width = planes["actual"].shape
    rows, columns = window(row, height, _TABLE_ROWS), window(column, width, _TABLE_COLUMNS)
    return {
        "rows": list(rows),
        "columns": list(columns),
        "cells": [[element_text(planes["actual"].item(r, c)) for c in columns] for r in rows],
        "focus": [[name, element_text(plane.item(row, column))] for name, plane in planes.items()],
    }
