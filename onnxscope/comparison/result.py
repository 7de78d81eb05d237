"""`compare` and what it returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.finding import Finding
from onnxscope.comparison.report import report
from onnxscope.comparison.sides import Side, tensors_of
from onnxscope.comparison.tolerance import Tolerances
from onnxscope.display import Displayable
from onnxscope.errors import InputError, OnnxScopeError
from onnxscope.trace.journal import Journal
from onnxscope.trace.trace import Trace, journal_of

if TYPE_CHECKING:
    import pandas


def compare(
    actual: Side, expected: Side, *, rtol: float | None = None, atol: float | None = None
) -> Comparison:
    """Compare two runs value by value, and name the nodes that add error of their own.

    One side must be a `Trace`; its nodes are recomputed from the other side's values, which costs
    about one more run. The other may be a mapping of names to arrays, or a path to saved values.
    Tolerances follow the dtype unless `rtol` or `atol` is given. Integers must be equal.
    """
    ours, theirs = (actual, expected) if isinstance(actual, Trace) else (expected, actual)
    if not isinstance(ours, Trace):
        raise InputError(
            "One side must be a Trace, since blame needs the model: "
            "compare(record(model, inputs), expected)."
        )
    tolerances = Tolerances(rtol, atol)
    return Comparison(
        open_blame(journal_of(ours), theirs, tolerances, ours_is_actual=ours is actual)
    )


def open_blame(
    journal: Journal, theirs: Side, tolerances: Tolerances, *, ours_is_actual: bool = True
) -> Blame:
    return Blame(
        journal,
        tensors_of(theirs, journal.graph),
        tolerances,
        their_journal=journal_of(theirs) if isinstance(theirs, Trace) else None,
        ours_is_actual=ours_is_actual,
    )


def assert_close(
    actual: Side, expected: Side, *, rtol: float | None = None, atol: float | None = None
) -> None:
    """Raise `AssertionError` with the comparison's report, unless it is `ok`."""
    __tracebackhide__ = True
    comparison = compare(actual, expected, rtol=rtol, atol=atol)
    if not comparison.ok:
        raise AssertionError(str(comparison))


class Comparison(Displayable):
    """The findings on two runs. Get one from `compare` or `Debugger.comparison`."""

    def __init__(self, blame: Blame) -> None:
        blame.catch_up()
        self._blame = blame
        # A debugger's blame goes on growing, and this must not.
        self._findings = list(blame.findings.values())
        self._culprits = blame.culprits()
        self._outputs_match = not blame.unfinished() and not blame.differing_outputs()
        self._text = report(blame)

    @property
    def findings(self) -> Sequence[Finding]:
        """One for each computed value that both sides hold, in execution order."""
        return self._findings

    @property
    def culprits(self) -> Sequence[Finding]:
        """The findings whose verdict is "culprit", worst first."""
        return self._culprits

    @property
    def outputs_match(self) -> bool:
        """Whether both runs reached their end, and each output that both hold agrees."""
        return self._outputs_match

    @property
    def ok(self) -> bool:
        """Whether there is no culprit and the outputs match."""
        return self.outputs_match and not self.culprits

    def to_dataframe(self) -> pandas.DataFrame:
        """Return one row for each finding. Needs the extra `pandas`."""
        try:
            import pandas
        except ImportError as error:
            raise OnnxScopeError("to_dataframe() needs pandas: pip install pandas") from error
        names = [field.name for field in fields(Finding) if field.name != "node"]
        rows = [
            (finding.node.label, finding.node.op_type, *(getattr(finding, n) for n in names))
            for finding in self.findings
        ]
        return pandas.DataFrame(rows, columns=["node", "op_type", *names])

    def __repr__(self) -> str:
        return self._text


def blame_of(comparison: Comparison) -> Blame:
    """Give the other layers what the public interface does not promise."""
    return comparison._blame
