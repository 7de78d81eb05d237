"""What comparing calls gives, with each other or with their uncached runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnxscope.calls.series import Series
from onnxscope.comparison import tables
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.confirmation import Confirmation
from onnxscope.comparison.finding import Finding
from onnxscope.comparison.result import Comparison
from onnxscope.errors import InputError
from onnxscope.text import printable
from onnxscope.trace.steps import Frames
from onnxscope.why.element import Element


@dataclass(frozen=True, eq=False)
class Verdict:
    """The answer for a whole sequence of calls."""

    series: Series
    """That of the side whose nodes are judged."""
    ok: bool
    outputs_match: bool
    lines: Sequence[str]
    """The report, of which the first line is the answer."""
    errors: Mapping[int, float]
    """By call, the relative L2 error of its worst output."""
    blames: Mapping[int, Blame]
    """Those of the calls whose nodes were judged. There is at least one."""
    focus: int
    """The call to look at, which is among those."""
    culprits: Sequence[Finding] = ()
    first_other_token: int | None = None
    is_near_tie: bool = False


class CallsComparison(Comparison):
    """A `Comparison` over many calls. Each finding has its `call`.

    `why`, `confirm` and `weights` are about the one call that the report leads with.
    """

    def __init__(self, verdict: Verdict) -> None:
        self._verdict, self._blame = verdict, verdict.blames[verdict.focus]
        judged = [finding for blame in verdict.blames.values() for finding in blame.findings]
        self._findings = [*dict.fromkeys((*judged, *verdict.culprits))]
        self._culprits = list(verdict.culprits)
        self._ok, self._outputs_match = verdict.ok, verdict.outputs_match
        lines = [*verdict.lines]
        if dropped := verdict.series.dropped:
            lines.append(f"Call 0 is the first that was kept, after {dropped:,} that were not.")
        self._text = "\n".join(map(printable, lines))

    @property
    def call(self) -> int | None:
        """The first call that goes wrong, or None if it is `ok`."""
        return None if self.ok else self._verdict.focus

    @property
    def errors(self) -> dict[int, float]:
        """For each call that was compared, the relative L2 error of its worst output."""
        return dict(self._verdict.errors)

    @property
    def first_other_token(self) -> int | None:
        """The first call in which the two sides' top tokens differ, if any."""
        return self._verdict.first_other_token

    @property
    def is_near_tie(self) -> bool:
        """Whether rounding explains that: no node is at fault so far, and the logits match."""
        return self._verdict.is_near_tie

    def why(self, name: str, index: Any = None, *, frames: Frames = ()) -> Element:
        self._check_judged(f"Ask its trace, as calls[{self._verdict.focus}].why({name!r}, index).")
        return super().why(name, index, frames=frames)

    def confirm(self, top: int = 3) -> list[Confirmation]:
        if self.ok:
            return []
        self._check_judged("So there is no node to put right.")
        return super().confirm(top)

    def _check_judged(self, advice: str) -> None:
        if not self._blame.findings:
            raise InputError(f"The values of this call were not compared. {advice}")

    def _summary(self) -> dict[str, Any]:
        errors = {str(call): tables.strict(error) for call, error in self.errors.items()}
        tokens = {"first_other_token": self.first_other_token, "is_near_tie": self.is_near_tie}
        return super()._summary() | {"call": self.call, "errors": errors} | tokens


def verdict_of(comparison: CallsComparison) -> Verdict:
    """Give the other layers what the public interface does not promise."""
    return comparison._verdict
