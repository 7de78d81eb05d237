"""What `compare` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

from onnxscope.comparison import tables
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.confirmation import Confirmation, confirmed
from onnxscope.comparison.criteria import Call, Criteria
from onnxscope.comparison.finding import Finding
from onnxscope.comparison.mask import Mask, MaskOption
from onnxscope.comparison.outputs import WeightDifference
from onnxscope.comparison.pytorch.reference import CapturedCall
from onnxscope.comparison.ranking import harms
from onnxscope.comparison.reference import Side, reference_for
from onnxscope.comparison.report import report
from onnxscope.comparison.unexposed.examination import examine
from onnxscope.comparison.why import why_different
from onnxscope.difference.tolerance import Tolerances
from onnxscope.display import Displayable
from onnxscope.errors import InputError
from onnxscope.progress import progress
from onnxscope.pytorch.capturing import Capture
from onnxscope.recorded import opened
from onnxscope.runtime.run import Run
from onnxscope.trace.steps import Frames
from onnxscope.why.element import Element

if TYPE_CHECKING:
    import pandas


def open_blame(
    run: Run,
    theirs: Side | Run,
    tolerances: Tolerances,
    names: Mapping[str, str] | None,
    mask: MaskOption,
    *,
    ours_is_actual: bool = True,
    call: Call | None = None,
) -> Blame:
    """Line a run up with the other side. The options are those of `compare`."""
    criteria = Criteria(tolerances, Mask(mask, run.journal), ours_is_actual, call)
    side = opened(theirs)
    reference = (
        CapturedCall(run, side, names)
        if isinstance(side, Capture)
        else reference_for(run, side, names)
    )
    return Blame(run, reference, criteria, examine)


class Comparison(Displayable):
    """The findings on two runs. Get one from `compare` or `Debugger.comparison`."""

    def __init__(self, blame: Blame) -> None:
        with progress("Comparing") as on_step:
            blame.catch_up(on_step)
        blame.harms = blame.harms or harms(blame)
        self._blame = blame
        # A debugger's blame goes on growing, and this must not.
        self._findings = list(blame.findings)
        self._culprits = blame.culprits()
        self._outputs_match = blame.outputs_match()
        self._ok = blame.is_ok()
        self._text = report(blame)

    @property
    def findings(self) -> Sequence[Finding]:
        """One for each computed value, in execution order, and in bodies that both sides ran."""
        return self._findings

    @property
    def culprits(self) -> Sequence[Finding]:
        """The findings whose verdict is "culprit", the most harmful to the outputs first."""
        return self._culprits

    @property
    def weights(self) -> Sequence[WeightDifference]:
        """The top-level weights that both sides hold and that differ, the noisiest first."""
        return list(self._blame.weights(self._blame.top))

    @property
    def outputs_match(self) -> bool:
        """Whether both runs reached their end, both hold an output, and each such one agrees."""
        return self._outputs_match

    @property
    def ok(self) -> bool:
        """Whether no node is at fault, the outputs match, and the arithmetic is as asked for."""
        return self._ok

    def why(self, name: str, index: Any = None, *, frames: Frames = ()) -> Element:
        """Return one element of a value, with the terms that make it differ.

        Its `path()` ends at the culprit, or at an input. Without an `index`, it is the element
        with the worst total error. For a value inside a loop, give the `frames` of its finding.
        """
        return why_different(self._blame, name, index, frames)

    def confirm(self, top: int = 3) -> list[Confirmation]:
        """Put each of the worst culprits right in turn, and see how much nearer the outputs come.

        Each costs a run of the nodes after it. An optimiser's faults are left out: they have been
        seen to happen, and the two runs do not hold them.
        """
        blame = self._blame
        if not isinstance(top, Integral) or top < 1:
            raise InputError(f"top is how many culprits to try, so at least 1, not {top!r}.")
        if blame.unfinished() or not any(name in blame.other for name in blame.top.graph.outputs):
            raise InputError("Confirming needs both runs to have ended, and an output of each.")
        culprits = [finding for finding in self.culprits if not finding.optimization]
        return [confirmed(blame, finding) for finding in culprits[:top]]

    def to_dataframe(self) -> pandas.DataFrame:
        """Return one row for each finding. Needs the extra `pandas`."""
        return tables.dataframe(self.findings)

    def to_json(self) -> str:
        """Return the whole result as strict JSON: NaN is null, and infinity is "inf" or "-inf"."""
        return tables.json_text(self._summary(), self.culprits, self.findings, self.weights)

    def _summary(self) -> dict[str, Any]:
        return {"ok": self.ok, "outputs_match": self.outputs_match, "report": self._text}

    def __repr__(self) -> str:
        return self._text


def blame_of(comparison: Comparison) -> Blame:
    """Give the other layers what the public interface does not promise."""
    return comparison._blame
