"""The strip of a sequence's calls, and which of them is on screen."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any

from onnxscope.calls.result import Calls, series_of
from onnxscope.calls.series import Series
from onnxscope.calls.uncached import Uncached
from onnxscope.calls.verdict import CallsComparison, verdict_of
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.finding import Finding, suspects_of
from onnxscope.comparison.report import headline
from onnxscope.debugger.cursor import Cursor, at_the_end
from onnxscope.errors import InputError
from onnxscope.runtime.run import Run
from onnxscope.text import count
from onnxscope.view.controls.banner import of_sequence
from onnxscope.view.graph.texts import shorten
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Commands, Stage
from onnxscope.view.targets import item_at
from onnxscope.view.wording import error_text, rounded_text

_BLANKS = str.maketrans(" \n\t", "␣↵⇥")
_TOKEN_LENGTH = 40


class Strip:
    """`present` puts any run that it is given on screen, and returns the stage."""

    def __init__(
        self,
        subject: Calls | CallsComparison,
        present: Callable[[Cursor | None], Stage],
        *,
        sealed: bool,
    ) -> None:
        if isinstance(subject, Calls):
            self._series, self._verdict = series_of(subject), None
        else:
            self._verdict = verdict_of(subject)
            self._series = self._verdict.series
        if not self._series.runs:
            raise InputError("There are no calls to show. Run the session first.")
        self._present, self._sealed = present, sealed
        self.number = self._verdict.focus if self._verdict else _first_to_see(self._series)
        self.program = self._series.journals[self.number].program
        """That of the call that opens first."""
        self.banner = of_sequence(self._verdict) if self._verdict else None
        self.commands: Commands = {"call": self.open}

    @property
    def culprit(self) -> Finding | None:
        """The one to select in the call on screen. It can be a wrong input, which no blame has."""
        return next(self._culprits(self.number), None)

    def open(self, number: int) -> None:
        """Stand at its end. Unless something is wrong there, the selected node stays selected."""
        journal = item_at(self._series.journals, number, "call", "the sequence")
        blame, before = self._blame(number), self._present(None)
        selected, value = before.node, before.value
        cursor = at_the_end(Run(blame.journal if blame else journal, sealed=self._sealed), blame)
        cursor.caption = " ".join(self._caption(number))
        stage = self._present(cursor)
        self.number = stage.call = number
        stage.verdict = self.banner
        stage.follow_cursor()
        if culprit := self.culprit:
            stage.reveal_in(culprit.frames, culprit.node, culprit.value)
        elif cursor.stop:
            stage.reveal_in(cursor.stop.frames, cursor.stop.node)
        elif selected and stage is before and journal.positions_of(selected):
            stage.reveal(selected, value)

    def render(self, scene: Scene) -> dict[str, Any]:
        return {"calls": self._rows, "open": self.number}

    @cached_property
    def _rows(self) -> list[list[object]]:
        series, errors = self._series, self._verdict.errors if self._verdict else {}
        following = iter(series.next_tokens())  # A call without a top token has none.

        @cache
        def spelled(token: int) -> tuple[int, str]:
            text = str(series.detokenize([token])) if series.detokenize else ""
            return token, shorten(text.translate(_BLANKS), _TOKEN_LENGTH, tail=False)

        rows: list[list[object]] = []
        for number, top in enumerate(series.tops):
            tokens = dict.fromkeys((top.token, next(following, top.token)) if top else ())
            margin = rounded_text(top.margin, 2).replace("nan", "NaN") if top else ""
            error = error_text(errors[number]) if number in errors else ""
            shown = [
                (token, "NaN") if top and top.is_nan and not place else spelled(token)
                for place, token in enumerate(tokens)
            ]
            rows.append([shown, margin, error, [*self._marks(number)]])
        return rows

    def _marks(self, number: int) -> Iterator[str]:
        if self._series.journals[number].error:
            yield "failure"
        if not (verdict := self._verdict):
            return
        blame, is_behind_the_fault = self._blame(number), not verdict.ok and number > verdict.focus
        if any(self._culprits(number)):
            yield "culprit"
        elif blame and not blame.outputs_match():
            yield "differs"
        elif number not in verdict.errors and (verdict.errors or is_behind_the_fault):
            yield "uncompared"
        if number == verdict.first_other_token:
            yield "tie" if verdict.is_near_tie else "token"

    def _blame(self, number: int) -> Blame | None:
        """One against no values would say that nothing could be compared, so it is left out."""
        blame = self._verdict.blames.get(number) if self._verdict else None
        return blame if blame and blame.findings else None

    def _culprits(self, number: int) -> Iterator[Finding]:
        if self._verdict:
            yield from (each for each in self._verdict.culprits if each.call == number)
        if blame := self._blame(number):
            yield from blame.culprits()

    def _caption(self, number: int) -> Iterator[str]:
        series, verdict, blame = self._series, self._verdict, self._blame(number)
        journal = series.journals[number]
        yield f"Call {number} is on screen, of {count(len(series.runs), 'call')}."
        if series.dropped:
            yield f"{series.dropped:,} before them were not kept."
        if not verdict:
            return
        if not blame and number in verdict.errors:
            yield "Its outputs were compared, but not its nodes."
        elif not blame:
            is_unseen = "uncompared" in self._marks(number)
            yield "Its values were not compared." if is_unseen else "Only its inputs were checked."
        elif isinstance(blame.other, Uncached) and len(blame.culprits()) > 1:
            yield "Only its first culprit counts: a wrong position or mask can make others."
        elif number != verdict.focus and (culprit := next(self._culprits(number), None)):
            yield f"It has a culprit too: {suspects_of(culprit)}."
        elif number != verdict.focus:
            yield f'Its own verdict is "{headline(blame)}"'
        if journal.error:
            yield str(journal.error).splitlines()[0]


def _first_to_see(series: Series) -> int:
    """Return the first call that fails or has NaN among its logits, or else the first of all."""
    calls = enumerate(zip(series.journals, series.tops, strict=True))
    return next((n for n, (j, top) in calls if j.error or (top and math.isnan(top.margin))), 0)
