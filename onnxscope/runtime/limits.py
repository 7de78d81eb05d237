"""Hold a run to its limits: stop it at too many events, and page its values out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from onnxscope.device.base import Download
from onnxscope.errors import NodeError
from onnxscope.runtime.interpreter import Scope
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import operands_of, results_of
from onnxscope.values import Value
from onnxscope.writing import write_failure


class Limits:
    """Keeps a growing journal within its limits. `scopes` hold the run's live values."""

    def __init__(self, journal: Journal, scopes: Sequence[Scope]) -> None:
        self._journal, self._scopes, self._store = journal, scopes, journal.store
        self._steps_counted = 0
        self._spilled = 0, 0  # Steps and changes.
        for device in journal.options.devices:
            device.lend_to(self)

    def enforce(self) -> None:
        """Make room for the next node, or raise why it must not run."""
        journal = self._journal
        for device in journal.options.devices:
            device.keep_headroom()
        if len(journal.events) > journal.options.max_events and journal.stops:
            advice = "If no loop is endless, raise max_events"
            for loop in (frame.node for frame in journal.stops[-1].frames):
                if loop.operator == "Loop" and not any(loop.inputs[:2]):
                    advice = f"{loop} has no trip count and no condition input, so it never ends"
            raise self._stop(f"it has passed {journal.options.max_events:,} events. {advice}")
        self._count()
        if self._store.is_full:
            try:
                self._spill()
            except OSError as error:
                raise self._stop(
                    f"its values cannot be moved to a temporary file ({write_failure(error)}). "
                    "Set TMPDIR to a folder with room for them, or raise memory_limit"
                ) from error

    def settle(self) -> None:
        """At the end of a run that needed the disk, leave the memory to whatever reads it."""
        self._count()
        if self._store.is_full or self._store.has_spilled:
            with suppress(OSError):
                self._spill()

    def vacate(self, download: Download) -> None:
        self._steps_counted, self._spilled = 0, (0, 0)  # Old steps now have values to page out.
        self._store.count_anew()
        for scope in self._scopes:
            scope.relocate(partial(download, self._store))

    def _count(self) -> None:
        steps = self._journal.steps
        for step in steps[self._steps_counted :]:
            self._store.count(results_of(step))
            self._store.count(operands_of(step))  # Converted ones, and those that a Loop held.
        self._steps_counted = len(steps)

    def _spill(self) -> None:
        def relocate(move: Callable[[Value], Value]) -> None:
            journal.relocate(move, *self._spilled)
            for scope in self._scopes:
                scope.relocate(move)

        journal = self._journal
        self._store.spill(relocate)
        self._spilled = len(journal.steps), len(journal.changes)

    def _stop(self, why: str) -> NodeError:
        node = self._journal.stops[-1].node
        return NodeError(f"The run was stopped before node {node}: {why}.", node)
