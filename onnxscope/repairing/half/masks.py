"""Masks: constants so far below zero that a Softmax ignores what they are added to."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from onnxscope.dataflow import Wire
from onnxscope.difference.magnitude import MASK_BELOW
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.repairing.half.layout import Layout, reached
from onnxscope.runtime.casts import in_width
from onnxscope.trace.extents import extent_of
from onnxscope.values import MASK_SIZED, DType, HostArray, limits_of

_SHARE = 0.45  # Of a type's range, so that two masks and a score still add up within it.
_CARRIERS = ("Add", "Mul", "Sub")


def size_of_mask(x: HostArray) -> tuple[float, float]:
    """Return the largest finite magnitude among a tensor's masking elements, and among the rest."""
    if (largest := extent_of(x).largest) < -MASK_BELOW:
        return 0.0, largest
    is_mask = (x <= MASK_BELOW) | (x >= MASK_SIZED)
    return extent_of(x[is_mask]).largest, extent_of(x[~is_mask]).largest


def is_only_mask(x: HostArray) -> bool:
    """Whether all but a tensor's masking elements are alike. A weight's outliers are no mask."""
    rest = x[(x > MASK_BELOW) & (x < MASK_SIZED)]
    return not rest.size or bool(rest.min() == rest.max())


def narrowed(constant: HostArray, dtype: DType) -> HostArray:
    """Round a constant. A mask that would not fit, or leave no room, becomes smaller."""
    limit = _SHARE * float(limits_of(dtype).max)
    if extent_of(constant).largest > limit and is_only_mask(constant):
        is_mask = np.isfinite(constant) & ((constant < 0) | (constant >= MASK_SIZED))
        constant = np.where(is_mask, np.clip(constant, -limit, limit), constant)
    return np.asarray(in_width(constant, dtype))


def carrying(layout: Layout, masks: Iterable[Wire]) -> set[Wire]:
    """Return the values that masks can reach, whether or not a sample has any padding."""

    def onward(wire: Wire) -> set[Wire]:
        carriers = (n for n in layout.data_readers(wire) if n.operator in _CARRIERS or _moves(n))
        results = (each for node in carriers for each in layout.flow.results[node])
        return layout.floats.intersection((*results, *layout.targets.get(wire, ())))

    return reached(masks, onward)


def _moves(node: Node) -> bool:
    return has_trait(node, "never_rounds") and node.operator not in ("Clip", "Max", "Min", "Relu")
