"""Tell each node's own error from the error that it inherited.

One side has a model and a journal: "ours". The other has only values: "theirs". Each of our nodes
is recomputed from their nearest upstream values. What differs from their result then is the
node's own, local error. Where they lack a value, the recomputed one stands in for it, so a sparse
dump needs no other mechanism: the region between two shared values blames its last node.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.comparison.finding import Finding, Verdict, evidence
from onnxscope.comparison.metrics import Difference, measure
from onnxscope.comparison.recompute import Recomputer, as_operand
from onnxscope.comparison.tolerance import Tolerance, Tolerances, precision_of
from onnxscope.model.program import Node
from onnxscope.text import listing
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Step
from onnxscope.values import HostArray, Value, has_nan, is_numeric, is_tensor, to_host

# A fault shows in the total error too. Local error alone means that their result did not come
# from their inputs, as after a dump was edited; the edited value is blamed, not its readers.
_SHARE_THAT_SHOWS = 0.1

_INHERITED = "It differs because its inputs already do."
_NAN_INPUTS = "Its inputs already hold NaN or infinity."
_UNTRIED = "Its inputs already differ, so much that it cannot run on the other side's."
_AMPLIFIED = "Its terms cancel, so rounding alone moves the result this much."


@dataclass(frozen=True)
class _Lineage:
    """What a value went through, which decides how the nodes that read it are judged."""

    precision: float = 0.0
    """The tolerance of the coarsest float type anywhere upstream."""
    faulty: bool = False
    """A culprit or a differing input lies upstream, so more than rounding is at work."""
    # The rest look back only as far as the nearest values that both sides hold.
    local_precision: float = 0.0
    in_region: bool = False
    nan_ours: bool = False
    nan_theirs: bool = False
    lost: bool = False
    """A node could not be recomputed, so their value is unknown."""

    @classmethod
    def merge(cls, parents: Iterable[_Lineage]) -> _Lineage:
        return cls(*map(max, zip(*(vars(p).values() for p in (cls(), *parents)), strict=True)))


class Blame:
    """Judges a journal's top-level steps against the other side's values, as the journal grows.

    `ours_is_actual` says which of the two the user called actual. `their_journal` is given when
    the other side is a run too, which may have failed.
    """

    def __init__(
        self,
        journal: Journal,
        theirs: Mapping[str, Value],
        tolerances: Tolerances,
        *,
        their_journal: Journal | None = None,
        ours_is_actual: bool = True,
    ) -> None:
        self.journal = journal
        self.theirs = theirs
        self.tolerances = tolerances
        self.their_journal = their_journal
        self.ours_is_actual = ours_is_actual
        self.findings: dict[str, Finding] = {}
        """By value name, in execution order."""
        self.differing_givens: list[str] = []
        """The inputs and weights that both sides hold, and that differ."""
        self._recomputer = Recomputer(journal.setup)
        self._shadow: dict[str, Value] = {}  # Their live values, where those may not be ours.
        self._lineage: dict[str, _Lineage] = {}
        self._steps_judged = 0
        self._check_givens()

    def against(self, journal: Journal) -> Blame:
        """Judge another run of the model against the same values."""
        return Blame(
            journal,
            self.theirs,
            self.tolerances,
            their_journal=self.their_journal,
            ours_is_actual=self.ours_is_actual,
        )

    def catch_up(self) -> None:
        with np.errstate(all="ignore"):
            for step in self.journal.steps[self._steps_judged :]:
                if not step.frames:
                    self._judge_step(step)
                self._steps_judged += 1

    def culprits(self) -> list[Finding]:
        """Worst first."""
        found = (finding for finding in self.findings.values() if finding.verdict == "culprit")
        return sorted(found, key=lambda finding: -finding.local_error)

    def differing_outputs(self) -> list[str]:
        differing = {name for name, finding in self.findings.items() if finding.verdict != "match"}
        differing.update(self.differing_givens)
        return [name for name in self.journal.graph.outputs if name in differing]

    def unfinished(self) -> dict[str, Journal]:
        """Return the runs that failed or are paused, as "actual" and "expected"."""
        sides = ("actual", "expected") if self.ours_is_actual else ("expected", "actual")
        runs = zip(sides, (self.journal, self.their_journal), strict=True)
        return {side: run for side, run in runs if run and (run.error or not run.ended)}

    def findings_of(self, step: Step) -> list[Finding]:
        names = () if step.frames else step.node.outputs
        return [self.findings[name] for name in names if name in self.findings]

    def _check_givens(self) -> None:
        graph = self.journal.graph
        for name in dict.fromkeys((*graph.inputs, *graph.weights)):
            ours, theirs = self.journal.values.get(name), self.theirs.get(name)
            if not is_tensor(ours):
                continue
            precision, total = precision_of(ours.dtype), Difference()
            if theirs is not None:
                precision = max(precision, precision_of(theirs.dtype))
                total = self._measure(
                    ours, theirs, self.tolerances.at(0, (ours.dtype, theirs.dtype))
                )
            if total.off:
                self.differing_givens.append(name)
            self._lineage[name] = _Lineage(precision, local_precision=precision)
            # Our weights stay ours, so that one that differs blames the node that reads it.
            if name not in graph.weights:
                upstream = _Lineage(precision, faulty=total.off > 0)
                self._adopt(name, ours, ours if theirs is None else theirs, total, upstream)

    def _judge_step(self, step: Step) -> None:
        node, graph, inputs = step.node, self.journal.graph, step.inputs
        lineage = _Lineage.merge(self._lineage[n] for n in node.reads if n in self._lineage)
        reads = {
            name: self._shadow.get(name, inputs.get(name, self.journal.values[name]))
            for name in node.reads
        }
        recomputed: Mapping[str, Value] | None = step.outputs
        if lineage.lost:
            recomputed = None
        elif not self._shadow.keys().isdisjoint(node.reads):
            recomputed = self._recomputer.outputs(node, reads)

        for name, ours in step.outputs.items():
            is_final = graph.producers[name] is node  # A dump has a reused name's last value.
            again = None if recomputed is None else recomputed[name]
            if is_final and name in self.journal.edited:
                ours = again = to_host(self.journal.values[name])
            theirs = self.theirs.get(name) if is_final else None
            self._shadow.pop(name, None)
            if is_tensor(ours) and theirs is not None:
                self._judge_value(node, name, ours, theirs, again, reads, lineage)
            else:
                self._stand_in(name, ours, again, lineage)
        for name in graph.expiring[node]:
            self._shadow.pop(name, None)

    def _judge_value(
        self,
        node: Node,
        name: str,
        ours: HostArray,
        theirs: HostArray,
        again: HostArray | None,
        reads: Mapping[str, Value],
        lineage: _Lineage,
    ) -> None:
        dtypes = (ours.dtype, theirs.dtype)
        tolerance = self.tolerances.at(
            lineage.local_precision, dtypes, node.op_type, many_nodes=lineage.in_region
        )
        # Once our side has overflowed, a result that is too large for its type is no news.
        if again is not None and not lineage.nan_ours:
            again = again.astype(ours.dtype, copy=False)
        local = None if again is None else self._measure(again, theirs, tolerance)
        only_rounding = not lineage.faulty and not (local and local.off)
        overall = self.tolerances.at(
            lineage.precision, dtypes, node.op_type, many_nodes=only_rounding
        )
        total = self._measure(ours, theirs, overall)

        verdict: Verdict = "inherited"
        if not total.off:
            verdict, explanation = "match", "It agrees within the tolerance."
        elif again is None or local is None:
            explanation = _UNTRIED
        elif lineage.nan_theirs:
            explanation = _NAN_INPUTS
        elif not local.off or total.error < local.error * _SHARE_THAT_SHOWS:
            explanation = _NAN_INPUTS if lineage.nan_ours else _INHERITED
        elif self._is_rounding_noise(node, name, reads, local):
            verdict, explanation = "amplified", _AMPLIFIED
        else:
            verdict = "culprit"
            explanation = evidence(*self.oriented(again, theirs), local) + self._clues(
                node, name, lineage
            )

        self.findings[name] = Finding(
            node=node,
            value=name,
            verdict=verdict,
            local_error=local.error if local and not lineage.nan_theirs else math.nan,
            total_error=total.error,
            tolerance=tolerance.rtol,
            explanation=explanation,
            worst_index=(local if local and verdict == "culprit" else total).worst_index,
            max_abs_error=total.max_abs_error,
            relative_l2=total.relative_l2,
            cosine=total.cosine,
            share_off=total.off / max(ours.size, 1),
        )
        upstream = replace(lineage, faulty=lineage.faulty or verdict == "culprit")
        self._adopt(name, ours, theirs, total, upstream)

    def _is_rounding_noise(
        self, node: Node, name: str, reads: Mapping[str, Value], local: Difference
    ) -> bool:
        if self.tolerances != Tolerances() or not math.isfinite(local.error):
            return False
        return local.max_abs_error < self._recomputer.rounding_noise(node, reads, name)

    def _clues(self, node: Node, name: str, lineage: _Lineage) -> str:
        if name in self.journal.edited:
            return " This value was replaced by hand."
        graph = self.journal.graph
        if weights := [n for n in node.reads if n in self.differing_givens and n in graph.weights]:
            return f" Its weight {listing(weights)} differs between the two sides."
        if lineage.in_region:
            return (
                " Not all of its inputs were compared, so the fault can lie in any node since the"
                " last values that were."
            )
        return ""

    def _adopt(
        self, name: str, ours: HostArray, theirs: HostArray, total: Difference, upstream: _Lineage
    ) -> None:
        """Go on from their value, which both sides hold."""
        own = precision_of(ours.dtype, theirs.dtype)
        usable = is_numeric(ours.dtype) == is_numeric(theirs.dtype)
        if usable and (total.off or total.max_abs_error):
            self._shadow[name] = as_operand(theirs, ours.dtype)
        disagree = total.nonfinite > 0
        self._lineage[name] = _Lineage(
            precision=max(upstream.precision, own),
            faulty=upstream.faulty,
            local_precision=own,
            nan_ours=disagree and bool((~np.isfinite(ours) & np.isfinite(theirs)).any()),
            nan_theirs=has_nan(theirs)
            or (disagree and bool((np.isinf(theirs) & (ours != theirs)).any())),
            lost=not usable,
        )

    def _stand_in(self, name: str, ours: Value, again: Value, lineage: _Lineage) -> None:
        """Go on from the recomputed value, since they lack this one."""
        if again is not None and again is not ours:
            self._shadow[name] = again
        own = precision_of(ours.dtype) if is_tensor(ours) else 0.0
        self._lineage[name] = replace(
            lineage,
            precision=max(lineage.precision, own),
            local_precision=max(lineage.local_precision, own),
            in_region=bool(self.journal.graph.producers[name].reads),
            lost=again is None and ours is not None,
        )

    def _measure(self, ours: HostArray, theirs: HostArray, tolerance: Tolerance) -> Difference:
        return measure(*self.oriented(ours, theirs), tolerance)

    def oriented(self, ours: HostArray, theirs: HostArray) -> tuple[HostArray, HostArray]:
        """Return the actual value, then the expected one."""
        return (ours, theirs) if self.ours_is_actual else (theirs, ours)
