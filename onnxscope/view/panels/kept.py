"""The tab of a repair: the nodes that it keeps in float32, beside a plot of what it tried."""

from __future__ import annotations

import math
from typing import Any

from onnxscope.model.program import Node
from onnxscope.repairing.report import Outcome, Point
from onnxscope.text import bytes_text, count, printable
from onnxscope.view.panels.error_plot import height_of
from onnxscope.view.panels.listing import Column, Listing
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage
from onnxscope.view.wording import error_text

_MOST_STEPS = 6  # Along the axis of sizes.


class Kept:
    def __init__(self, stage: Stage, outcome: Outcome) -> None:
        self._stage, self._outcome = stage, outcome
        self._nodes = [*outcome.kept]
        self._numbers: dict[Node | None, int] = {node: n for n, node in enumerate(self._nodes)}
        self._columns: list[Column[Node]] = [
            Column("node", "name", 3, lambda node: node.label),
            Column("kept in float32", "text", 5, lambda node: printable(outcome.kept[node])),
        ]
        self._plot = _plot(outcome)

    def tally(self) -> int:
        return len(self._nodes)

    def listing(self, scene: Scene) -> Listing[Node]:
        return Listing(
            items=self._nodes,
            columns=self._columns,
            epoch=self,
            choose=self._stage.reveal,
            selected=self._numbers.get(self._stage.node),
            noun="node",
            empty="No node is kept in float32.",
            searched=lambda node: printable(node.op_type),
            note=printable(" ".join(self._outcome.notes)),
            extras={"drafts": self._plot},
        )


def _plot(outcome: Outcome) -> dict[str, Any]:
    """A size is given as its place along the axis, from 0 to 1."""
    goal, original = outcome.goal, outcome.original_size
    sizes = [original, *(point.size for point in outcome.points)]
    has_limit = goal.size <= 2 * max(sizes)  # A larger one would only squash the rest.
    ticks = _round_sizes([*sizes, *[goal.size] * has_limit])

    def place(size: float) -> float:
        return round((size - ticks[0]) / (ticks[-1] - ticks[0]), 4)

    return {
        "points": [
            {
                "place": place(point.size),
                "error": height_of(point.error),
                "isResult": point.is_result,
                "caption": _caption(point),
            }
            for point in sorted(outcome.points, key=lambda point: point.is_result)
        ],
        "ticks": [[place(size), bytes_text(size)] for size in ticks],
        "original": place(original),
        "maxError": height_of(goal.error),
        "maxSize": place(goal.size) if has_limit else None,
    }


def _round_sizes(sizes: list[float]) -> list[int]:
    """Return two or more, at equal steps, that enclose the sizes."""
    steps = (digit * 10**power for power in range(20) for digit in (1, 2, 5))
    step = next(step for step in steps if step * _MOST_STEPS >= max(sizes))
    first, last = math.floor(min(sizes) / step), math.floor(max(sizes) / step) + 1
    return [step * number for number in range(first, last + 1)]


def _caption(point: Point) -> str:
    figures = f"error {error_text(point.error)}, {count(point.kept, 'node')} kept"
    return f"{'The result: ' * point.is_result}{bytes_text(point.size)}, {figures}"
