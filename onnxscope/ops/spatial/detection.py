"""Choosing among detected boxes."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscope.ops.axes import only_number
from onnxscope.ops.checks import check_choice
from onnxscope.ops.registry import op
from onnxscope.values import ArrayModule, HostArray

_SHORTLIST = 8  # So many of the best boxes for each one wanted usually suffice.


@op(
    "NonMaxSuppression",
    host=True,  # Each choice depends on the one before.
    sizing=["iou_threshold", "score_threshold"],
    traits=["discontinuous"],
)
def non_max_suppression(
    xp: ArrayModule,
    boxes: HostArray,
    scores: HostArray,
    max_output_boxes_per_class: HostArray | None = None,
    iou_threshold: HostArray | None = None,
    score_threshold: HostArray | None = None,
    *,
    center_point_box: int,
) -> HostArray:
    check_choice("center_point_box", center_point_box, (0, 1))
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    limit = _scalar("max_output_boxes_per_class", max_output_boxes_per_class) or 0
    overlap = _scalar("iou_threshold", iou_threshold) or 0
    if not 0 <= overlap <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, but is {overlap}")
    floor = _scalar("score_threshold", score_threshold)

    first, second = np.split(boxes.swapaxes(1, 2), 2, axis=1)
    if center_point_box:
        lows, highs = first - second / 2, first + second / 2
    else:
        lows, highs = np.minimum(first, second), np.maximum(first, second)
    selected: list[tuple[int, int, int]] = []
    for image, label in np.ndindex(scores.shape[:2]):
        score = scores[image, label]
        candidates = np.arange(len(score)) if floor is None else np.flatnonzero(score > floor)
        ranked = candidates[np.argsort(-score[candidates], kind="stable")]
        for best in (ranked[: _SHORTLIST * limit], ranked):
            kept = _greedy(lows[image].take(best, 1), highs[image].take(best, 1), overlap, limit)
            if len(kept) >= limit or len(best) == len(ranked):
                break
        selected += [(image, label, box) for box in ranked[kept]]
    return np.array(selected, np.int64).reshape(-1, 3)


def _greedy(lows: HostArray, highs: HostArray, overlap: float, limit: int) -> list[int]:
    """Return which boxes survive. Their corners are [2, boxes], the best box first."""
    areas = (highs - lows).prod(axis=0)
    kept: list[int] = []
    alive, best = np.ones(len(areas), bool), 0
    while len(kept) < limit and alive.any():
        best += int(alive[best:].argmax())
        kept.append(best)
        sides = np.minimum(highs[:, best:], highs[:, best, None])
        sides -= np.maximum(lows[:, best:], lows[:, best, None])
        shared = np.maximum(sides, 0).prod(axis=0)
        # Boxes without an area give NaN here, and so suppress nothing.
        alive[best:] &= ~(shared / (areas[best] + areas[best:] - shared) > overlap)
        alive[best] = False
    return kept


def _scalar(name: str, tensor: HostArray | None) -> Any:
    return None if tensor is None or tensor.size == 0 else only_number(tensor.tolist(), name)
