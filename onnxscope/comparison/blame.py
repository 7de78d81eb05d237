"""Tell each node's own error from the error that it inherited.

One side has a model and a journal: "ours". Of the other, only the values are needed: "theirs".
Each of our nodes is recomputed from their nearest upstream values. What differs from their result
then is the node's own, local error. Where they lack a value, the recomputed one stands in for it,
so a sparse dump or another model needs no other mechanism: the region between two shared values
blames its last node.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from onnxscope.comparison.bodies import Bodies
from onnxscope.comparison.clues import Clues
from onnxscope.comparison.finding import Finding, finding_of
from onnxscope.comparison.judge import Exhibit, Judge
from onnxscope.comparison.outputs import Outputs
from onnxscope.comparison.padding import Padding
from onnxscope.comparison.recompute import Recomputer
from onnxscope.comparison.reproduction import reproduction
from onnxscope.comparison.ruling import UNOBSERVED
from onnxscope.comparison.sides import Counterpart
from onnxscope.comparison.track import Lineage, Track
from onnxscope.comparison.witnesses import Witnesses
from onnxscope.difference.metrics import flat
from onnxscope.difference.tolerance import Tolerances, precision_of
from onnxscope.model.program import Node
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame, Frames, Step, innermost, on_host
from onnxscope.values import Value, is_tensor

_UNCHECKED = "It agrees, but one kernel on one device computed both sides."


class Blame:
    """Judges a journal's steps against the other side's values, as the journal grows."""

    def __init__(
        self,
        journal: Journal,
        other: Counterpart,
        tolerances: Tolerances,
        padding: Padding,
        *,
        ours_is_actual: bool = True,
    ) -> None:
        self.journal, self.other = journal, other
        self.judge = Judge(Recomputer(journal.setup), tolerances, padding, ours_is_actual)
        self.findings: list[Finding] = []
        """In execution order."""
        self.divergences: list[Finding] = []
        """One finding for each run of a node whose branch or trip count differs."""
        self.top = Track(journal.graph, (), journal.values, other)
        self.clues = Clues(journal, tolerances, ours_is_actual=ours_is_actual)
        self.outputs = Outputs(self.top, self.clues)
        self.retyped: list[str] = []
        self.rebatched: list[str] = []
        """The compared values that differ in dtype, and those that do by a batch dimension of 1."""
        self._witnesses = Witnesses(journal, self.top, self.clues)
        self._bodies = Bodies(journal)
        self._tracks: dict[Frame | None, Track | None] = {None: self.top}
        # Findings refer to their track. If it held them, both traces would outlive their last use.
        self._by_frame: dict[Frame | None, dict[str, Finding]] = {}
        self._steps_judged = 0
        self._take_givens(self.top, Lineage())

    def against(self, journal: Journal) -> Blame:
        """Judge another run of the model against the same values."""
        judge = self.judge
        return Blame(
            journal,
            self.other,
            judge.tolerances,
            judge.padding,
            ours_is_actual=judge.ours_is_actual,
        )

    def catch_up(self, on_step: Callable[[int, int], None] | None = None) -> None:
        """`on_step` is told how many steps are judged, and of how many."""
        steps = self.journal.steps
        with np.errstate(all="ignore"):
            for step in steps[self._steps_judged :]:
                if track := self._track(step.frames):
                    self._judge_step(step, track)
                self._steps_judged += 1
                if on_step:
                    on_step(self._steps_judged, len(steps))

    def culprits(self) -> list[Finding]:
        """Worst first."""
        found = (finding for finding in self.findings if finding.verdict == "culprit")
        return sorted(found, key=lambda finding: -finding.local_error)

    def track_of(self, frames: Frames) -> Track | None:
        """Return the track of a run of a graph, if any of it has been compared."""
        return self._tracks.get(innermost(frames))

    def findings_in(self, frames: Frames) -> Mapping[str, Finding]:
        """Return the findings on one run of a graph, by value."""
        return self._by_frame.get(innermost(frames), {})

    def findings_of(self, step: Step) -> list[Finding]:
        found = self.findings_in(step.frames)
        return [found[name] for name in step.node.outputs if name in found]

    def outputs_match(self) -> bool:
        """A dump may be sparse, but two models must have each other's outputs."""
        outputs = self.outputs
        lacking = outputs.unpaired() if self.other.journal else outputs.lookalikes()
        return not (self.unfinished() or outputs.differing() or lacking)

    def unfinished(self) -> dict[str, Journal]:
        """Return the runs that failed or are paused, as "actual" and "expected"."""
        runs = self.judge.oriented(self.journal, self.other.journal)
        named = zip(("actual", "expected"), runs, strict=True)
        return {side: run for side, run in named if run and (run.error or not run.ended)}

    def _track(self, frames: Frames) -> Track | None:
        """Return the track of a run of a graph, or None if they did not run that body."""
        if (frame := innermost(frames)) not in self._tracks:
            assert frame
            around = self._track(frames[:-1])
            other = self._bodies.counterpart(frame, around) if around else None
            track = None
            if around and other is not None:
                ours, outer = self.journal.values_in(frame), None if frame.node.function else around
                track = Track(frame.graph, frames, ours, other, outer)
                around.followed.add(frame.node)
                upstream = around.lineage_of(frame.node)
                if frame.node in around.blamed_inside:
                    upstream = upstream._replace(faulty=True, blamed=True)
                self._take_givens(track, upstream)
            self._tracks[frame] = track
        return self._tracks[frame]

    def _take_givens(self, track: Track, upstream: Lineage) -> None:
        """Our weights stay ours, so that one that differs blames the node that reads it."""
        for name in dict.fromkeys((*track.graph.inputs, *track.graph.weights)):
            if (ours := track.ours.get(name)) is None:
                continue
            if name not in track.other:
                precision = precision_of(ours.dtype) if is_tensor(ours) else 0.0
                track.lineages[name] = Lineage(precision, local_precision=precision)
                continue
            ours = track.our(name)
            theirs = track.other.value(name, ours)
            dtypes = flat(ours).dtype, flat(theirs).dtype
            tolerance = self.judge.tolerances.at(upstream.precision, dtypes)
            total = self.judge.measure(name, ours, theirs, tolerance)
            differs = total.off > 0 and not track.frames
            track.adopt(
                name, ours, theirs, total, upstream._replace(faulty=upstream.faulty or differs)
            )

    def _judge_step(self, step: Step, track: Track) -> None:
        node, (own, outputs) = step.node, on_host(step)
        if track.frames:
            track.ours.update(outputs)
            for name in outputs:
                for value in self.journal.replacement(name, track.frames[-1]):
                    track.ours[name] = value
        own |= {name: track.our(name) for name in node.reads if name not in own}
        lineage, shadows = track.lineage_of(node), track.shadows(node)
        reads = own | shadows
        recomputed: list[Mapping[str, Value] | None] = []

        def again(name: str) -> Value:
            """Return what the node makes of their values. It runs once, and only if asked."""
            if self._was_replaced(track, node, name):
                return track.our(name)
            if not recomputed:
                run = partial(self.judge.recomputer.as_recorded, step, own, reads)
                recomputed.append(None if lineage.lost else run() if shadows else outputs)
            return recomputed[0] and recomputed[0][name]

        for name, ours in outputs.items():
            is_final = track.graph.producers[name] is node  # A dump has a reused name's last value.
            if self._was_replaced(track, node, name):
                ours = track.our(name)
            track.shadow.pop(name, None)
            if is_final and name in track.other:
                theirs, lazily = track.other.value(name, ours), partial(again, name)
                exhibit = Exhibit(track, node, name, ours, theirs, lazily, reads, lineage)
                self._judge_value(exhibit, step)
                continue
            track.stand_in(name, ours, again(name), reads, lineage)
            if is_final:
                self._add(finding_of(node, name, track.frames, UNOBSERVED))
        for name in track.graph.expiring[node]:
            track.shadow.pop(name, None)

    def _was_replaced(self, track: Track, node: Node, name: str) -> bool:
        replaced = self.journal.replacement(name, innermost(track.frames))
        return bool(replaced) and track.graph.producers[name] is node

    def _judge_value(self, exhibit: Exhibit, step: Step) -> None:
        track, node, name = exhibit.track, exhibit.node, exhibit.name
        ruling = self.judge.rule(exhibit)
        is_actual = self.judge.ours_is_actual
        parted = self._bodies.divergence(node, track, ours_is_actual=is_actual)
        if ruling.verdict == "culprit":
            words = (ruling.explanation, parted, *self.clues.about(exhibit, ruling))
            ruling = ruling._replace(explanation=" ".join(filter(None, words)))
        elif parted:
            ruling = ruling._replace(verdict="discontinuous", explanation=parted)
        elif ruling.verdict == "match" and self._witnesses.are_one(exhibit, step):
            ruling = ruling._replace(verdict="unchecked", explanation=_UNCHECKED)
        reproduce = partial(reproduction, track, name, ruling, self.judge)
        match = track.other.alignment.matches[name]
        finding = finding_of(node, name, track.frames, ruling, match, reproduce)
        self._add(finding)
        if is_tensor(exhibit.ours) and is_tensor(stored := track.other.stored(name)):
            self.retyped += [name] * (stored.dtype != exhibit.ours.dtype)
            self.rebatched += [name] * (stored.shape != exhibit.theirs.shape)
        if parted and name == next(n for n in node.outputs if n in self.findings_in(track.frames)):
            self.divergences.append(finding)

        upstream = exhibit.lineage
        if ruling.verdict in ("culprit", "random") or node in track.blamed_inside:
            upstream = upstream._replace(faulty=True, blamed=True)
        if ruling.verdict == "culprit":
            for depth, frame in enumerate(track.frames):
                if around := self.track_of(track.frames[:depth]):
                    around.blamed_inside.add(frame.node)
        track.adopt(name, exhibit.ours, exhibit.theirs, ruling.total, upstream)

    def _add(self, finding: Finding) -> None:
        found = self._by_frame.setdefault(innermost(finding.frames), {})
        if finding.value not in found:  # After Ctrl-C, a step is judged again.
            self.findings.append(finding)
            found[finding.value] = finding
