"""Which sample of a sweep is on screen."""

from __future__ import annotations

import sys
from collections.abc import Callable

from onnxscope.debugger.cursor import Cursor
from onnxscope.debugger.session import cursor_of
from onnxscope.model.program import Node
from onnxscope.sweeping.result import Sample, Sweep, overview_of
from onnxscope.view.controls.banner import unopened
from onnxscope.view.panels.listing import sortable
from onnxscope.view.stage import Stage
from onnxscope.view.wording import message_of


class Sampler:
    """`present` puts any run that it is given on screen, and returns the stage."""

    def __init__(self, sweep: Sweep, present: Callable[[Cursor | None], Stage]) -> None:
        self.sweep, self._present = sweep, present
        self.overview, self.worst, self.failures = overview_of(sweep), sweep.worst, sweep.failures
        self.sample: Sample | None = None
        self._cursor: Cursor | None = None

    def can_open(self, sample: Sample) -> bool:
        return self.overview.has_inputs(sample.index)

    def open_worst(self) -> None:
        """A failure that names no node may have killed its worker, so it never runs unasked."""
        safe = self.worst or [s for s in self.failures if s.culprit and self.can_open(s)]
        if safe:
            self.open(safe[0])

    def open(self, sample: Sample, node: Node | None = None) -> None:
        """Run it to its end, and select its culprit, or else the worst run of `node`."""
        try:
            cursor = self._run(sample)
        except Exception as error:  # The user's data set can raise anything.
            self.sample, self._cursor = sample, None
            self._present(None).show_no_run(unopened(sample, message_of(error)))
            return
        self.sample, self._cursor = sample, cursor
        stage = self._present(cursor)
        stage.follow_cursor()
        if node and cursor.blame:
            findings = (finding for finding in cursor.blame.findings if finding.node is node)
            if worst := max(findings, key=lambda f: sortable(f.local_error), default=None):
                stage.visit(node, worst.frames, worst.value)
            else:
                stage.reveal(node)

    def _run(self, sample: Sample) -> Cursor:
        cursor = self._cursor
        if cursor is None or sample is not self.sample or len(cursor.history.runs) > 1:
            cursor = cursor_of(self.sweep.debug(sample))
        cursor.goto(sys.maxsize)
        cursor.history.judge()
        return cursor
