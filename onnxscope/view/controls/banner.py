"""The one thing that the user most needs to know, and the command that goes there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxscope.calls.verdict import Verdict
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.finding import place_of, suspects_of
from onnxscope.comparison.report import (
    AGREE,
    about_the_arithmetic,
    headline,
    parting,
    remarks,
)
from onnxscope.debugger.cursor import Cursor
from onnxscope.model.program import Node
from onnxscope.repairing import report as repair_report
from onnxscope.sweeping.result import Sample
from onnxscope.text import printable
from onnxscope.view.scene import counterpart_of

News = dict[str, Any]

_BIRTH_WORDS = {"nan": "First NaN", "overflow": "First overflow"}


class Banner:
    def __init__(self) -> None:
        self._verdict: _Verdict | None = None

    def render(self, cursor: Cursor, births: Sequence[tuple[int, str]]) -> News | None:
        """`births` are the timeline's. They are the news if nothing is compared or fails."""
        journal, blame = cursor.journal, cursor.blame
        if not blame:
            self._verdict = None
        elif not self._verdict or self._verdict.blame is not blame:
            self._verdict = _Verdict(blame)
        culprit = self._verdict and self._verdict.culprit()
        if journal.error and (cursor.done or not culprit):
            title, *lines = str(journal.error).splitlines()
            if blame and (found := counterpart_of(blame, journal.error.node)) and found.kind:
                lines.insert(0, printable(f"{found.source} · {found.cause}"))
            detail = " · ".join(line.strip() for line in lines)
            return _news("bad", title, detail, ["run_past", journal.error.node.id])
        if culprit:
            return culprit
        if self._verdict:
            return self._verdict.all_clear(is_final=journal.ended and not cursor.history.unjudged)
        if not births:
            return None
        title, *later = (
            f"{_BIRTH_WORDS[kind]}: {place_of(*journal.stops[at][:2])}" for at, kind in births
        )
        return _news("warning", title, "".join(later), ["visit", births[0][0]])


class _Verdict:
    """Reads each finding of one comparison once."""

    def __init__(self, blame: Blame) -> None:
        self.blame = blame
        self._read = self._ranked = 0
        self._nodes: set[Node] = set()
        self._worst: int | None = None
        self._final: News | None = None

    def culprit(self) -> News | None:
        findings, severity = self.blame.findings, self.blame.severity
        if self._ranked != len(self.blame.harms):
            self._ranked, self._read, self._worst = len(self.blame.harms), 0, None
        for number in range(self._read, len(findings)):
            if (finding := findings[number]).verdict == "culprit":
                self._nodes.add(finding.node)
                if self._worst is None or severity(finding) > severity(findings[self._worst]):
                    self._worst = number
        self._read = len(findings)
        if self._worst is None:
            return None
        worst, nodes = findings[self._worst], len(self._nodes)
        lead = f"{nodes:,} culprits. The worst" if nodes > 1 else "Culprit"
        title = f"{lead}: {suspects_of(worst)}"
        if worst.pytorch and worst.pytorch.source:
            title += f", at {printable(worst.pytorch.source)}"
        detail = " ".join([worst.explanation, *about_the_arithmetic(self.blame)])
        return _news("bad", title, printable(detail), ["finding", self._worst])

    def all_clear(self, *, is_final: bool) -> News:
        blame, theirs = self.blame, self.blame.other.journal
        if not is_final:
            failure = theirs and theirs.error and str(theirs.error).splitlines()[0]
            detail = f"The other run has stopped. {failure}" if failure else ""
            return _news("plain", "No culprit so far.", detail)
        if not self._final:
            detail = printable(" ".join([*parting(blame), *remarks(blame)]))
            title = printable(headline(blame))
            self._final = _news("good" if title == AGREE else "plain", title, detail)
        return self._final


def unopened(sample: Sample, reason: str) -> News:
    """Say why a sample of a sweep cannot be run here, and why it failed in the sweep if it did."""
    lines = sample.failure if reason in sample.failure else f"{sample.failure}\n{reason}"
    detail = " · ".join(printable(line.strip()) for line in lines.strip().splitlines())
    title = f"Sample {printable(sample.name)} cannot be opened."
    return _news("plain" if sample.ok else "bad", title, detail)


def of_sequence(verdict: Verdict) -> News:
    """Give the verdict on all calls, whichever is on screen."""
    title, *lines = (printable(line.strip()) for line in verdict.lines)
    blame, is_even = verdict.blames[verdict.focus], verdict.first_other_token is None
    if not verdict.ok:
        tone = "bad" if verdict.culprits or blame.unfinished() else "warning"
    else:
        tone = "good" if is_even and (not blame.findings or headline(blame) == AGREE) else "plain"
    goal: list[object] | None = None if tone == "good" else ["call", verdict.focus]
    return _news(tone, title, " ".join(filter(None, lines)), goal)


def repaired(outcome: repair_report.Outcome) -> News:
    detail = printable(" ".join(line.strip() for line in repair_report.figures(outcome)))
    return _news("good" if outcome.is_met else "bad", repair_report.headline(outcome), detail)


def _news(tone: str, title: str, detail: str, goal: list[object] | None = None) -> News:
    return {"tone": tone, "title": title, "detail": detail, "goal": goal}
