"""The widget's step controls. Long moves run in slices, because a busy kernel hears no Pause."""

from __future__ import annotations

from dataclasses import replace
from time import monotonic

from onnxscope.debugger.breakpoints import before_nodes
from onnxscope.debugger.cursor import Cursor, Goal
from onnxscope.model.program import Node
from onnxscope.trace.steps import Frames

_SLICE_SECONDS = 0.15
_LOOK_AHEAD_LIMIT = 200_000  # Steps. An endless Loop must not fill the memory unasked.


class Transport:
    """While `busy`, the browser calls `proceed` again each time that `slices` goes up."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._goal: Goal | None = None
        self._looks_ahead = True
        self.slices = 0

    @property
    def moving(self) -> bool:
        return self._goal is not None

    @property
    def busy(self) -> bool:
        """With expected values, the run is computed ahead of the cursor to find the culprit."""
        journal = self._cursor.journal
        more_to_judge = self._cursor.blame is not None and not journal.ended
        allowed = self._looks_ahead and len(journal.stops) < _LOOK_AHEAD_LIMIT
        return self.moving or (more_to_judge and allowed)

    def move(self, move: str) -> None:
        cursor = self._cursor
        self._goal = None
        if move == "back":
            cursor.back()
        elif move == "restart":
            cursor.goto(0)
        elif move == "pause":
            self._looks_ahead = False
        else:
            self._goal = cursor.goal(move)
            self._work()

    def run_past(self, node: Node, frames: Frames | None = None) -> None:
        """Go to just after a node's run in `frames`, or its next, or else its latest.

        Breakpoints are ignored.
        """
        cursor, journal = self._cursor, self._cursor.journal
        runs = [index for index, stop in enumerate(journal.stops) if stop.node is node]
        runs = [index for index in runs if frames in (None, journal.stops[index].frames)]
        if runs:
            cursor.goto(next((index for index in runs if index >= cursor.position), runs[-1]))
        self._goal = Goal(past=node)
        self._work()

    def proceed(self) -> None:
        self.slices += 1
        if self.busy:
            self._work()

    def _work(self) -> None:
        deadline = monotonic() + _SLICE_SECONDS
        # Both are switched off for the slice, so that an error is not tried again for ever.
        goal, self._goal = self._goal, None
        if goal is None:
            self._looks_ahead = False
            self._cursor.look_ahead(deadline)
            self._looks_ahead = True
        elif not self._cursor.forward(goal, deadline):
            self._goal = goal

    def toggle_breakpoint(self, node: Node) -> None:
        cursor = self._cursor
        if not any(node in point.nodes for point in cursor.breakpoints):
            cursor.breakpoints.append(before_nodes(cursor.journal.graph, node, None))
            return
        cursor.breakpoints = [
            replace(
                point,
                description=f"{point.description}, but not {node.label}",
                nodes=point.nodes - {node},
            )
            if node in point.nodes
            else point
            for point in cursor.breakpoints
            if point.nodes != {node}
        ]

    def add_breakpoint(self, text: str) -> None:
        """Take "nan", "mismatch", an operator, or a node's name or glob."""
        cursor, graph = self._cursor, self._cursor.journal.graph
        if text.lower() in ("nan", "mismatch"):
            point = cursor.condition(text.lower())
        elif any(node.op_type == text for node in graph.walk()):
            point = before_nodes(graph, None, text)
        else:
            point = before_nodes(graph, text, None)
        cursor.breakpoints.append(point)
