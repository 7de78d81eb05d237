"""Pad, which also crops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscope.ops.axes import along, distinct_axes, only_number
from onnxscope.ops.checks import check_fits
from onnxscope.ops.create import filled
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.terms.moves import moved
from onnxscope.ops.terms.query import Part, Query
from onnxscope.values import Array, ArrayModule


def _reflected(positions: Array, size: int) -> Array:
    period = max(2 * (size - 1), 1)
    return np.minimum(positions % period, -positions % period)


# For each mode, where the positions outside an axis of some size take their values from.
_SOURCES: dict[str, Callable[[Array, int], Array]] = {
    "edge": lambda positions, size: positions.clip(0, size - 1),
    "reflect": _reflected,
    "wrap": np.mod,
}


def _pad_terms(query: Query) -> list[Part]:
    return moved(query, value=0) if "value" in query.attributes else moved(query, data=[0, 2])


@op(
    "Pad",
    since=2,
    numbers=["pads", "value", "axes"],
    exact=True,
    traits=["never_rounds", "selects"],
    terms=_pad_terms,
)
def pad(
    xp: ArrayModule,
    x: Array,
    pads: Ints,
    value: Any = None,
    axes: Ints | int | None = None,
    *,
    mode: str,
) -> Array:
    if mode != "constant" and mode not in _SOURCES:
        raise ValueError(f"unknown mode {mode!r}")
    widths = _widths(pads, axes, x.ndim)
    shape = [size + sum(width) for size, width in zip(x.shape, widths, strict=True)]
    if min(shape, default=0) < 0:
        raise ValueError(f"the pads {pads} crop more than the shape {x.shape} holds")
    kept = x[*[slice(max(-front, 0), back if back < 0 else None) for front, back in widths], ...]
    if mode == "constant":
        fill = None if value == [] else only_number(value, "constant_value")
        padded = filled(xp, shape, x.dtype, fill)
        starts = [max(front, 0) for front, _ in widths]
        padded[*[slice(i, i + n) for i, n in zip(starts, kept.shape, strict=True)], ...] = kept
        return padded
    check_fits(shape, x.dtype)
    for axis, (front, back) in enumerate(widths):
        if front > 0 or back > 0:
            kept = _extended(xp, kept, axis, front, back, mode)
    return kept


@op("Pad", exact=True)
def pad_by_paddings(xp: ArrayModule, x: Array, *, paddings: Ints, value: float, mode: str) -> Array:
    return pad(xp, x, paddings, value, mode=mode)


def _widths(pads: Ints, axes: Ints | int | None, rank: int) -> list[tuple[int, int]]:
    """Return what to add at the front and at the back of every axis."""
    chosen = range(rank) if axes is None else distinct_axes(axes, rank)
    if len(pads) != 2 * len(chosen):
        raise ValueError(f"{len(pads)} pads do not fit {len(chosen)} axes")
    given = {axis: (pads[i], pads[len(chosen) + i]) for i, axis in enumerate(chosen)}
    return [given.get(axis, (0, 0)) for axis in range(rank)]


def _extended(xp: ArrayModule, x: Array, axis: int, front: int, back: int, mode: str) -> Array:
    size = x.shape[axis]
    if size == 0:
        raise ValueError(f"axis {axis} has no elements to repeat in mode {mode!r}")
    before, after = (
        x[along(axis, xp.asarray(_SOURCES[mode](outside, size)))]
        for outside in (np.arange(-front, 0), np.arange(size, size + back))
    )
    return xp.concatenate([before, x, after], axis=axis)
