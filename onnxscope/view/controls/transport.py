"""The widget's step controls. Long moves run in slices, because a busy kernel hears no Pause."""

from __future__ import annotations

from bisect import bisect_left
from time import monotonic

from onnxscope.debugger.cursor import Cursor, Goal
from onnxscope.model.program import Node
from onnxscope.trace.steps import Frames

_SLICE_SECONDS = 0.15
_PATIENCE_SECONDS, _FEW = 1.0, 1000
_LOOK_AHEAD_LIMIT = 200_000  # Steps. An endless Loop must not fill the memory unasked.


class Transport:
    """While `busy`, the browser calls `proceed` again each time that `slices` goes up.

    The move itself is the cursor's, so any widget that shows it can pause it.
    """

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self.slices = 0

    @property
    def moving(self) -> bool:
        return self._cursor.pending is not None

    @property
    def looking_ahead(self) -> bool:
        """In a comparison, the run is computed ahead of the cursor to find the culprit."""
        cursor = self._cursor
        unseen = not cursor.journal.ended and len(cursor.journal.stops) < _LOOK_AHEAD_LIMIT
        return bool(cursor.looks_ahead and cursor.blame and (unseen or cursor.history.unjudged))

    @property
    def busy(self) -> bool:
        return self.moving or self.looking_ahead

    def move(self, move: str) -> None:
        cursor = self._cursor
        if move == "back":
            cursor.back()
        elif move == "restart":
            cursor.goto(0)
        elif move == "pause":
            cursor.pending, cursor.looks_ahead = None, False
        else:
            cursor.looks_ahead |= move == "resume"
            self._move_to(cursor.goal(move))

    def seek(self, position: int) -> None:
        self._move_to(Goal(position=max(int(position), 0)))

    def run_past(self, node: Node, frames: Frames | None = None) -> None:
        """Go to just after a node's run in `frames`, or its next, or else its latest.

        Breakpoints are ignored.
        """
        cursor = self._cursor
        if frames is not None:
            if (position := cursor.journal.position_of(node, frames)) is not None:
                cursor.goto(position)
        elif runs := cursor.journal.positions_of(node):
            cursor.goto(runs[min(bisect_left(runs, cursor.position), len(runs) - 1)])
        self._move_to(Goal(past=node))

    def proceed(self) -> None:
        self.slices += 1
        cursor = self._cursor
        if cursor.pending:
            self._move_to(cursor.pending)
        elif self.looking_ahead:
            cursor.looks_ahead = False  # For the slice, so that an error is not tried for ever.
            cursor.look_ahead(monotonic() + _SLICE_SECONDS)
            cursor.looks_ahead = True

    def judge_a_few(self) -> None:
        """Judge what a short move from Python has computed. A long backlog is left to `proceed`."""
        history = self._cursor.history
        if history.unjudged and not self.moving:
            history.judge(monotonic() + (_PATIENCE_SECONDS if history.unjudged <= _FEW else 0))

    def _move_to(self, goal: Goal) -> None:
        self._cursor.move(goal, monotonic() + _SLICE_SECONDS)
