"""The local test: does a node give the other side's result from the other side's inputs?"""

from __future__ import annotations

from collections.abc import Mapping

from onnxscope.comparison.criteria import Criteria
from onnxscope.comparison.recompute import as_recorded, outputs_of
from onnxscope.comparison.rounding.allowance import Allowance, Local
from onnxscope.comparison.rounding.fusion import fused_tracks, fuses_exposed
from onnxscope.comparison.rounding.recognition import Recognition
from onnxscope.comparison.rounding.trials import Trials
from onnxscope.comparison.track import Lineage, Track
from onnxscope.difference.arithmetic import (
    BRAIN,
    Arithmetic,
    format_of,
)
from onnxscope.difference.bounds import stored_error
from onnxscope.difference.gaps import Gaps
from onnxscope.difference.metrics import flat, is_comparable, measure
from onnxscope.model.program import Graph
from onnxscope.runtime.run import Run
from onnxscope.trace.steps import Step
from onnxscope.values import HostArray, Value, is_tensor


class LocalTest:
    """Tries nodes in the arithmetic that the two sides use, which it learns as they show it."""

    def __init__(self, run: Run, top: Track, criteria: Criteria) -> None:
        self._run, self._top, self._criteria = run, top, criteria
        self.recognition = Recognition(run, top, criteria.tolerances.allow)
        self._trials: dict[tuple[Graph, bool], Trials] = {}

    @property
    def arithmetic(self) -> Arithmetic:
        return self.recognition.arithmetic

    def judge(
        self,
        track: Track,
        name: str,
        again: Value,
        theirs: Value,
        lineage: Lineage,
        where: HostArray | None,
    ) -> Local:
        """Compare their value with what our node makes of their inputs."""
        tolerances = self._criteria.tolerances
        if tolerances.are_given:  # Who sets a tolerance means it.
            tolerance = tolerances.at(lineage.precision, (flat(again).dtype, flat(theirs).dtype))
            sides = self._criteria.oriented(again, theirs)
            return Local(measure(*sides, tolerance, where), tolerance.rtol)
        judged = self._run.journal if track.is_mirror else self._top.other.journal
        while True:
            local = Allowance(self._trials_of(track), name, lineage).judge(again, theirs, where)
            if local.difference.off and fuses_exposed(judged):
                local = self._judge_fused(track, name, theirs, lineage, where) or local
            if not (local.difference.off and self.recognition.learns(track, name)):
                return local

    def input_differs(self, name: str, ours: Value, theirs: Value) -> bool:
        """Whether an input differs in any element by more than storing it explains."""
        if self._criteria.tolerances.are_given or not is_comparable(ours, theirs):
            return False  # Its total error decides.
        gaps = Gaps(ours, theirs, self._criteria.mask.kept(name, ours))
        while gaps.largest:
            stored = self._top.other.stored(name)
            held = max(format_of(ours), format_of(stored), self.arithmetic.formats["values"])
            error = stored_error(held)
            if not gaps.beyond(error, error * held.least_normal).off:
                return False
            if gaps.relative_l2 > BRAIN.unit or not self.recognition.learns(self._top):
                return True
        return False

    def recompute(
        self,
        step: Step,
        track: Track,
        own: Mapping[str, Value],
        reads: Mapping[str, Value],
        lineage: Lineage,
    ) -> tuple[Mapping[str, Value] | None, Mapping[str, Local]]:
        """Run a step's node on `reads`, so that the faults of the run's device show again.

        Another runtime would need a session for that, and a saved run's device is not here. So if
        our own kernel bears the step out, it stands in, and how well it did so is returned too.
        """
        engine, node = self._run.engine, step.node
        if not (engine.uses_runtime or self._run.journal.options.recorded_on):
            return outputs_of(engine, node, reads), {}
        borne_out = {}
        for name, made in (outputs_of(engine.plain, node, own) or {}).items():
            where = self._criteria.mask.kept(name, ours := track.our(name))
            rounded = made.astype(ours.dtype, copy=False) if is_tensor(made) else made
            borne_out[name] = self.judge(track.mirror, name, rounded, ours, Lineage(), where)
        if borne_out and not any(local.difference.off for local in borne_out.values()):
            return outputs_of(engine.plain, node, reads), borne_out
        if node in self._run.journal.in_session or not engine.uses_runtime:
            return as_recorded(engine, step, own, reads, reads_agree=not lineage.off), {}
        return outputs_of(engine, node, reads), {}

    def _judge_fused(
        self, track: Track, name: str, theirs: Value, lineage: Lineage, where: HostArray | None
    ) -> Local | None:
        """Return how a value is sound as the result of a fused kernel, if it is."""
        engine = self._run.engine.plain
        for wider, through in fused_tracks(track, name, lineage):
            if is_tensor(again := wider.region(name).result(engine)):
                allowance = Allowance(Trials(engine, wider, self.arithmetic), name, through)
                local = allowance.judge(again.astype(track.held(name).dtype), theirs, where)
                if not (local.difference.off or local.excuse):
                    return local
        return None

    def _trials_of(self, track: Track) -> Trials:
        trials = self._trials.get(key := (track.graph, track.is_mirror))
        if not (trials and trials.track is track and trials.arithmetic is self.arithmetic):
            trials = self._trials[key] = Trials(self._run.engine.plain, track, self.arithmetic)
        return trials
