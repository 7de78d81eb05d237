"""A debugger's runs, and what the present one is compared with."""

from __future__ import annotations

import math
from contextlib import suppress
from time import monotonic

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.padding import Padding
from onnxscope.debugger.alongside import Alongside
from onnxscope.debugger.run import Run, SealedRun
from onnxscope.difference.tolerance import Tolerances
from onnxscope.errors import InputError
from onnxscope.trace.journal import Edit, Journal


class _OutOfTimeError(Exception):
    pass


class History:
    """Each edit starts a run. The last of `runs` is the present one."""

    def __init__(self, run: Run) -> None:
        self.runs = [run]
        self._reference: Blame | None = None
        self._with_previous: Blame | None = None
        self._judged: tuple[Blame | None, int] = None, 0

    @property
    def sealed(self) -> bool:
        return isinstance(self.runs[-1], SealedRun)

    @property
    def compares_with_previous(self) -> bool:
        return self._with_previous is not None

    @property
    def reference(self) -> Blame | None:
        """The comparison that the user asked for at the start."""
        self._reference = self._renewed(self._reference)
        return self._reference

    @reference.setter
    def reference(self, blame: Blame) -> None:
        self._reference = blame

    @property
    def blame(self) -> Blame | None:
        """The comparison that is shown."""
        self._with_previous = self._renewed(self._with_previous)
        return self._with_previous or self.reference

    @property
    def unjudged(self) -> int:
        """How many of the present run's steps may still lack their findings."""
        if not (blame := self.blame):
            return 0
        return len(blame.journal.steps) - (self._judged[1] if self._judged[0] is blame else 0)

    def judge(self, deadline: float = math.inf) -> None:
        """Judge the steps that have been computed, as far as time allows."""
        if not (blame := self.blame):
            return

        def note(done: int, _total: int) -> None:
            self._judged = blame, done
            if monotonic() > deadline:
                raise _OutOfTimeError

        with suppress(_OutOfTimeError):
            blame.catch_up(note)
            self._judged = blame, len(blame.journal.steps)

    def branch(self, position: int, edit: Edit) -> None:
        self.runs.append(self.runs[-1].fork(position, edit))
        self.compare_with_previous(self.compares_with_previous)

    def compare_with_previous(self, wanted: bool) -> None:
        """Compare with the run before the latest edit, or else with `reference` again."""
        if not wanted:
            self._with_previous = None
            return
        if len(self.runs) < 2:
            raise InputError("No value has been replaced, so there is no earlier run.")
        journal, judge = self.runs[-1].journal, self._reference and self._reference.judge
        tolerances = judge.tolerances if judge else Tolerances()
        padding = judge.padding if judge else Padding(None, journal.setup)
        self._with_previous = Alongside(journal, self.runs[-2], tolerances, padding)

    def journals(self) -> list[Journal]:
        """Return each run's journal, having taken the earlier runs as far as the present one."""
        present = self.runs[-1].journal
        for run in self.runs[:-1] if present.steps else ():
            for _ in run.overtake(present, len(present.steps) - 1):
                pass
        return [run.journal for run in self.runs]

    def _renewed(self, blame: Blame | None) -> Blame | None:
        """An edit or Ctrl-C gives a run a new journal, which is then judged anew."""
        if not blame:
            return None
        journal = self.runs[-1].journal
        stale = blame.journal is not journal or (isinstance(blame, Alongside) and blame.stale)
        return blame.against(journal) if stale else blame
