"""Hold a recording to its limits on memory and on events."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from onnxscope.device.memory import available_memory
from onnxscope.errors import NodeError
from onnxscope.runtime.interpreter import Scope
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import operands_of, results_of
from onnxscope.trace.store import Store
from onnxscope.values import Value
from onnxscope.writing import write_failure


class Limits:
    """`scopes` is the recording's list of those that are running."""

    def __init__(self, journal: Journal, scopes: Sequence[Scope]) -> None:
        setup = journal.setup
        self._journal, self._scopes = journal, scopes
        limit = available_memory() // 2 if setup.memory_limit is None else setup.memory_limit
        self._store = Store(limit, (*journal.graph.tensors(), *setup.feeds.values()))
        self._steps_counted = 0
        self._spilled = 0, 0  # Steps and changes.

    def enforce(self) -> None:
        """Make room for the next node, or raise why it must not run."""
        journal = self._journal
        if len(journal.events) > journal.setup.max_events and journal.stops:
            raise self._stop(
                f"it has passed {journal.setup.max_events:,} events. If no loop is endless, raise "
                "max_events"
            )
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

    def recount(self) -> None:
        self._steps_counted, self._spilled = 0, (0, 0)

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
