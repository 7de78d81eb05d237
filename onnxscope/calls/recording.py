"""Record one call after another, within one memory limit."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

from onnxscope.calls.history import History, history_after
from onnxscope.calls.series import Series
from onnxscope.comparison.unexposed.examination import examine
from onnxscope.errors import InputError, warn
from onnxscope.runtime.decoder import Decoder
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.feeds import Checked
from onnxscope.runtime.options import prepare
from onnxscope.runtime.run import Run
from onnxscope.text import suggestion
from onnxscope.trace.steps import operands_of, results_of
from onnxscope.trace.store import Store
from onnxscope.values import Value

OF_EACH_RUN = ("overrides", "hooks", "keep")
"""The options of `record` that are not an engine's."""


class Recorder:
    """The runs of some engines, which share a store. With `last`, it keeps only so many."""

    def __init__(self, engines: Sequence[Engine], last: int | None, **options: Any) -> None:
        if last is not None and (
            isinstance(last, bool) or not isinstance(last, Integral) or last < 1
        ):
            raise InputError(f"last is the number of calls to keep, from 1, not {last!r}.")
        self._engines, self._last = engines, last
        # Each run reads them, and an iterator would serve only the first.
        self._options: dict[str, Any] = {
            n: [*x] if isinstance(x, Iterator) else x for n, x in options.items()
        }
        self.runs: deque[Run] = deque()
        self.dropped = 0
        self.history: History | None = None
        """The tokens of the calls that were dropped, if they are a decoder's."""
        self._limit = engines[0].options.memory
        self._store = self._new_store()

    def call(self, engine: Engine, feeds: Mapping[str, Value]) -> Run:
        """Run on inputs that are checked. A call that fails is kept, but not one cut by Ctrl-C."""
        run = Run.start(engine, Checked(feeds), timed=False, store=self._store, **self._options)
        examine(run.finish())
        if run.refusal and not self.runs:
            warn(run.refusal)
        self.runs.append(run)
        self._store.exempt(engine.lasting())  # Any call may have added to those.
        self._store.finished.append(run.journal.relocate)
        if self._last and len(self.runs) > self._last:
            self._drop()
        return run

    def series(self) -> Series:
        return Series([*self.runs], self._engines[0].program, self.dropped, self.history)

    def _drop(self) -> None:
        journal = self.runs.popleft().journal
        self.dropped += 1
        self.history = history_after(self.history, Decoder(journal.program), journal)
        self._store = self._new_store()  # The old one holds on to what it has counted.
        for kept in (run.journal for run in self.runs):
            self._store.finished.append(kept.relocate)
            self._store.count(
                v for step in kept.steps for v in (*operands_of(step), *results_of(step))
            )
            kept.store = self._store

    def _new_store(self) -> Store:
        return Store(self._limit, (tensor for each in self._engines for tensor in each.lasting()))


def split_options(options: Mapping[str, Any], caller: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return `record`'s options as those of an engine, and those of each run."""
    known = [*(prepare.__kwdefaults__ or ()), *OF_EACH_RUN]
    for name in options:
        if name not in known:
            hint = suggestion(name, known)
            raise InputError(f"{caller} takes the options of record, but not {name!r}.{hint}")
    of_runs = {name: options[name] for name in OF_EACH_RUN if name in options}
    return {name: options[name] for name in options.keys() - of_runs.keys()}, of_runs
