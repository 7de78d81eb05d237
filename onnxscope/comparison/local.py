"""The local test: does a node give the other side's result from the other side's inputs?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from onnxscope.comparison.criteria import Criteria
from onnxscope.comparison.recompute import as_recorded, outputs_of
from onnxscope.comparison.reference import RecordedRun
from onnxscope.comparison.rounding.allowance import Allowance, Local
from onnxscope.comparison.rounding.recognition import Specimen, is_general, sample
from onnxscope.comparison.rounding.trials import Trials
from onnxscope.comparison.track import Lineage, Track
from onnxscope.difference.arithmetic import (
    ALLOWED,
    BRAIN,
    ECONOMIES,
    INT8,
    TF32,
    Arithmetic,
    Economy,
    format_named,
    format_of,
)
from onnxscope.difference.bounds import stored_error
from onnxscope.difference.gaps import Gaps
from onnxscope.difference.metrics import flat, is_comparable, measure
from onnxscope.model.program import Graph
from onnxscope.runtime.run import Run
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Step, Values
from onnxscope.values import HostArray, Value, numpy_type, to_host

_ACCURACY_LEVELS = {
    2: Economy("products", TF32),
    3: Economy("products", BRAIN),
    4: Economy("activations", INT8),
}


class Recognised(NamedTuple):
    """An economy that one side was seen to use."""

    economy: Economy
    is_ours: bool
    is_asked_for: bool
    """Whether the model, that run's options or `allow=` accepts it."""


class LocalTest:
    """Tries nodes in the arithmetic that the two sides use, which it learns as they show it."""

    def __init__(self, run: Run, top: Track, criteria: Criteria) -> None:
        self._run, self._top, self._criteria = run, top, criteria
        self.arithmetic = Arithmetic(quantizes_all_products=criteria.tolerances.allow == "int8")
        self.recognised: list[Recognised] = []
        self._has_surveyed = False
        self._trials: dict[tuple[Graph, bool], Trials] = {}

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
        while True:
            local = Allowance(self._trials_of(track), name, lineage).judge(again, theirs, where)
            if not (local.difference.off and self.learns(track, name)):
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
            if gaps.relative_l2 > BRAIN.unit or not self.learns(self._top):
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
        mirror, borne_out = track.mirror, {}
        for name, made in (outputs_of(engine.plain, node, own) or {}).items():
            where = self._criteria.mask.kept(name, ours := track.our(name))
            made = made.astype(ours.dtype, copy=False) if hasattr(made, "dtype") else made
            borne_out[name] = self.judge(mirror, name, made, ours, Lineage(), where)
        if borne_out and not any(local.difference.off for local in borne_out.values()):
            return outputs_of(engine.plain, node, reads), borne_out
        if node in self._run.journal.in_session or not engine.uses_runtime:
            return as_recorded(engine, step, own, reads, reads_agree=not lineage.off), {}
        return outputs_of(engine, node, reads), {}

    def economy_at(self, track: Track, name: str) -> Economy | None:
        """Return the economy that one value shows, beyond the arithmetic of the rest."""
        for _, side in self._sides(track):
            specimen = Specimen(self._run.engine.plain, side, name)
            for economy in ECONOMIES:
                if specimen.nodes_that_show(economy, self.arithmetic):
                    return economy
        return None

    def learns(self, track: Track, name: str | None = None) -> bool:
        """Look for coarser arithmetic, since a value is off. Return whether more was found.

        One that is asked for counts as soon as this value shows it. Any other must be general,
        which one survey of both runs decides.
        """
        known, surveys = len(self.recognised), not self._has_surveyed
        self._has_surveyed, engine = True, self._run.engine.plain
        for is_ours, side in self._sides(track):
            here = [Specimen(engine, side, name)] if name and name in side.other else []
            asked, others = self._asked(is_ours), self._survey(side, is_ours) if surveys else []
            for economy in ECONOMIES:
                if economy in self.arithmetic.economies or not (surveys or economy in asked):
                    continue
                if economy in asked:
                    is_used = any(
                        s.nodes_that_show(economy, self.arithmetic) for s in here + others
                    )
                else:
                    is_used = is_general(economy, self.arithmetic, here + others)
                if is_used:
                    self._adopt(Recognised(economy, is_ours, economy in asked))
        return len(self.recognised) > known

    def _adopt(self, found: Recognised) -> None:
        if found.economy.scope == "sums" and not any(
            r.economy.scope == "values" and not r.is_asked_for for r in self.recognised
        ):
            found = found._replace(is_asked_for=True)  # A half type allows sums in it.
        self.recognised.append(found)
        self.arithmetic = self.arithmetic.with_economy(found.economy)
        self._trials.clear()

    def _sides(self, track: Track) -> Iterator[tuple[bool, Track]]:
        """Yield a track for each side that other kernels than our plain ones may have computed."""
        is_mirror = track.is_mirror
        if not is_mirror:
            yield False, track
        if self._run.engine.plain is not self._run.engine or self._run.journal.options.recorded_on:
            yield True, track if is_mirror else track.mirror

    def _survey(self, track: Track, is_ours: bool) -> list[Specimen]:
        """Return a sample of one side's whole run, and of the body that the track is in."""
        top, other = self._top, self._top.other
        if isinstance(other, RecordedRun) and not is_ours:
            other = replace(other, values=Values(_finished(other.run).values, to_host))
        whole = Track(top.graph, (), _finished(self._run).values, other)
        tracks = [whole.mirror if is_ours else whole, *([track] if track.frames else [])]
        return [each for side in tracks for each in sample(self._run.engine.plain, side)]

    def _asked(self, is_ours: bool) -> set[Economy]:
        """Return the economies that `allow=`, a run's options or its model ask for."""
        journal = self._run.journal if is_ours else self._top.other.journal
        formats = set(ALLOWED[self._criteria.tolerances.allow])
        if journal:
            formats |= ALLOWED[journal.options.device_details.get("allow")]
            formats.add(format_named(journal.options.precision))
        asked = set()
        nodes = [*(journal or self._run.journal).graph.walk()]
        for node in nodes:
            if (
                node.op_type == "MatMulNBits"
                and (level := node.attributes.get("accuracy_level")) in _ACCURACY_LEVELS
            ):
                asked.add(_ACCURACY_LEVELS[level])
        if journal and not (is_ours or self._top.other.alignment.same_graph):  # A converted model.
            asked |= {Economy("weights", format_of(each)) for each in journal.graph.tensors()}
            casts = (node.attributes.get("to") for node in nodes if node.operator == "Cast")
            asked |= {
                Economy("values", format_named(numpy_type(to)))
                for to in casts
                if isinstance(to, int)
            }
        return {each for each in ECONOMIES if each in asked or each.format in formats}

    def _trials_of(self, track: Track) -> Trials:
        trials = self._trials.get(key := (track.graph, track.is_mirror))
        if trials is None or trials.track is not track:
            trials = self._trials[key] = Trials(self._run.engine.plain, track, self.arithmetic)
        return trials


def _finished(run: Run) -> Journal:
    """Return the journal of a run or, if it is paused, of a second one that is not."""
    return run.journal if run.journal.ended or run.sealed else run.again().finish().journal
