"""A debugger's runs, and what the present one is compared with."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from time import monotonic

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.criteria import Criteria
from onnxscope.comparison.mask import Mask
from onnxscope.comparison.reference import reference_for
from onnxscope.comparison.unexposed.examination import examine
from onnxscope.difference.tolerance import Tolerances
from onnxscope.errors import InputError
from onnxscope.runtime.run import Run
from onnxscope.trace.journal import Edit, Journal


class _OutOfTimeError(Exception):
    pass


class History:
    """The runs of one debugger. Each edit starts one, and the last is the present one."""

    def __init__(self, run: Run) -> None:
        self.runs = [run]
        self._reference: Blame | None = None
        self._with_previous: Blame | None = None

    @property
    def sealed(self) -> bool:
        return self.runs[-1].sealed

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
        """How many of the present run's steps still lack their findings."""
        blame = self.blame
        return len(blame.journal.steps) - blame.steps_judged if blame else 0

    def advance(self, position: int) -> None:
        """Compute the present run as far as a position. At its end, it has all that a trace has."""
        (run := self.runs[-1]).advance(position)
        if run.journal.ended:
            examine(run)

    def judge(self, deadline: float = math.inf) -> None:
        """Judge the steps that have been computed, as far as time allows."""

        def check_time(_done: int, _total: int) -> None:
            if monotonic() > deadline:
                raise _OutOfTimeError

        if blame := self.blame:
            with suppress(_OutOfTimeError):
                blame.catch_up(check_time)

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
        earlier, present = self.runs[-2:]
        criteria = Criteria(Tolerances(), Mask(None, present.journal))
        if self._reference:
            criteria = replace(self._reference.criteria, ours_is_actual=True)
        self._with_previous = Blame(present, reference_for(present, earlier), criteria)

    def journals(self) -> list[Journal]:
        """Return each run's journal, having taken the earlier runs as far as the present one."""
        present = self.runs[-1].journal
        for run in self.runs[:-1] if present.steps else ():
            for _ in run.overtake(present, len(present.steps) - 1):
                pass
        return [run.journal for run in self.runs]

    def _renewed(self, blame: Blame | None) -> Blame | None:
        return blame and blame.renewed(self.runs[-1])
