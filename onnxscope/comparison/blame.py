"""Tell each node's own error from the error that it inherited.

One side has a model and a journal: "ours". Of the other, only the values are needed: "theirs".
Each of our nodes is recomputed from their nearest upstream values. What differs from their result
then is the node's own, local error. Where they lack a value, the recomputed one stands in for it,
so a sparse dump or another model needs no other mechanism: the region between two shared values
blames its last node.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from onnxscope.comparison.alignment.samples import is_rebatched
from onnxscope.comparison.classify import UNOBSERVED, Classification, Pair, Reason, classify
from onnxscope.comparison.criteria import Criteria
from onnxscope.comparison.explain import differing_attributes, explain
from onnxscope.comparison.export import reproduction
from onnxscope.comparison.finding import Finding, finding_of
from onnxscope.comparison.local import LocalTest
from onnxscope.comparison.miscompiled import UnexposedRuns
from onnxscope.comparison.outputs import (
    Weights,
    lookalikes,
    unpaired_outputs,
)
from onnxscope.comparison.reference import Reference
from onnxscope.comparison.rounding.allowance import Local
from onnxscope.comparison.rounding.fusion import fuses_exposed
from onnxscope.comparison.rounding.recognition import Recognised
from onnxscope.comparison.rounding.sentinels import with_our_sentinels
from onnxscope.comparison.sequences import Abridged, Abridger
from onnxscope.comparison.track import Lineage, Track
from onnxscope.difference.metrics import UNKNOWN, are_equal_on_gpu, flat
from onnxscope.difference.tolerance import precision_of
from onnxscope.errors import NodeError
from onnxscope.model.passing import passed_out
from onnxscope.model.program import Node
from onnxscope.ops.random import draws
from onnxscope.runtime.run import Run
from onnxscope.text import count
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame, Frames, Step, innermost, values_of
from onnxscope.values import Value, is_tensor, reusing_downloads, to_host


class Blame:
    """Judges a run's steps against a reference, as the run grows.

    With `examine`, a run on a runtime also answers for what that does when nothing is exposed.
    """

    def __init__(
        self,
        run: Run,
        other: Reference,
        criteria: Criteria,
        examine: Callable[[Run], None] | None = None,
    ) -> None:
        self.run, self.journal, self.other, self.criteria = run, run.journal, other, criteria
        self.findings: list[Finding] = []
        """In execution order."""
        self.divergences: list[Finding] = []
        """One finding for each run of a node whose branch or trip count differs."""
        self.nan_births: list[Finding] = []
        """The values where only our run starts to hold NaN, through no fault of their node."""
        self.top = Track(self.journal.graph, (), self.journal.values, other)
        self.retyped: list[str] = []
        self.rebatched: list[str] = []
        """The compared values that differ in dtype, and those that do by a batch dimension of 1."""
        self.steps_judged = 0
        self._failure_judged: NodeError | None = None
        self._tracks: dict[Frame | None, Track | None] = {None: self.top}
        self._latest_calls: dict[Node, tuple[Track, int]] = {}
        # Findings refer to their track. If it held them, both traces would outlive their last use.
        self._by_frame: dict[Frame | None, dict[str, Finding]] = {}
        self._abridger = Abridger()
        self.harms: Mapping[Finding, float] = {}
        """What each culprit does to the outputs. It takes runs, so a `Comparison` fills it in."""
        self.test = LocalTest(run, self.top, criteria)
        self.weights = Weights(criteria, self.test)
        self._examine = examine
        self.unexposed = UnexposedRuns(run, self.top, criteria, examine)
        self._take_givens(self.top, Lineage())

    def renewed(self, run: Run) -> Blame:
        """Return this, or a new one if an edit or Ctrl-C has given either side a new journal."""
        other = self.other.renewed()
        is_current = run.journal is self.journal and other is self.other
        if is_current:
            return self
        mask = self.criteria.mask.renewed(run.journal)
        return Blame(run, other, replace(self.criteria, mask=mask), self._examine)

    @np.errstate(all="ignore")
    @reusing_downloads()
    def catch_up(self, on_step: Callable[[int, int], None] | None = None) -> None:
        """Judge the new steps. `on_step` is often told how many are judged, and of how many."""
        steps = self.journal.steps
        for step in steps[self.steps_judged :]:
            for _ in self.other.overtake(self.journal, self.steps_judged):
                if on_step:
                    on_step(self.steps_judged, len(steps))
            if track := self._track(step.frames):
                self._judge_step(step, track)
            for finding in self.unexposed.findings_at(step):
                self._add(finding)
            self.steps_judged += 1
            if on_step:
                on_step(self.steps_judged, len(steps))
        if self.journal.error and self.journal.error is not self._failure_judged:
            self._failure_judged = self.journal.error
            self._judge_failure(self.journal.error)

    def _judge_failure(self, error: NodeError) -> None:
        """Blame a node that fails on their values too, if their side has done its work."""
        position, top = self.journal.failed_position(), self.top
        if position is None or self.journal.stops[position].frames or not any(error.node.outputs):
            return
        name = next(filter(None, error.node.outputs))
        if top.lineage_of(error.node).blamed or not self.other.explains_failure(top.region(name)):
            return
        failed = UNKNOWN._replace(error=math.inf, off=1, size=1)
        found = Classification(Reason.OWN_ERROR, failed, failed, 0.0)
        counterpart = self.other.counterpart(name)
        words = f"{counterpart.cause if counterpart else ''} {str(error).splitlines()[0]}"
        self._add(finding_of(error.node, name, top, found, words.strip))

    def culprits(self) -> list[Finding]:
        """Worst first."""
        return sorted(
            (f for f in self.findings if f.verdict == "culprit"), key=self.severity, reverse=True
        )

    def severity(self, culprit: Finding) -> tuple[float, float]:
        """What orders the culprits: their harm once that is known, and then their local error."""
        return self.harms.get(culprit, 0.0), culprit.local_error

    @property
    def economies(self) -> list[Recognised]:
        """The ways in which either side computes more coarsely than its types say."""
        found = self.test.recognition.found
        known = {(each.economy, each.is_ours) for each in found}
        return [
            *found,
            *(e for e in self.unexposed.economies if (e.economy, e.is_ours) not in known),
        ]

    def is_ok(self) -> bool:
        """Whether no node is at fault, the outputs match, and no arithmetic is too coarse."""
        is_as_asked = all(found.is_asked_for for found in self.economies)
        return is_as_asked and not self.culprits() and self.outputs_match()

    def track_of(self, frames: Frames) -> Track | None:
        """Return the track of a run of a graph, if any of it has been compared."""
        return self._tracks.get(innermost(frames))

    def findings_in(self, frames: Frames) -> Mapping[str, Finding]:
        """Return the findings on one run of a graph, by value."""
        return self._by_frame.get(innermost(frames), {})

    def findings_of(self, step: Step) -> list[Finding]:
        found = self.findings_in(step.frames)
        return [found[name] for name in step.node.outputs if name in found]

    def differing_outputs(self) -> list[str]:
        names = self.top.differing | self.unexposed.differing
        names |= {weight.name for weight in self.weights(self.top)}  # An output can be a weight.
        return [name for name in self.top.graph.outputs if name in names]

    def outputs_match(self) -> bool:
        """Whether the outputs were compared, and agree.

        A dump may lack some of them, but two models must have each other's.
        """
        if self.top.graph.outputs and not self.other.compared_outputs(self.top.graph):
            return False
        lacking = (
            unpaired_outputs(self.top) if self.other.has_every_output else lookalikes(self.top)
        )
        return not (self.unfinished() or self.unexposed.fail or self.differing_outputs() or lacking)

    def unfinished(self) -> dict[str, Journal]:
        """Return the runs that failed or are paused, as "actual" and "expected"."""
        runs = self.criteria.oriented(self.journal, self.other.journal)
        named = zip(("actual", "expected"), runs, strict=True)
        return {side: run for side, run in named if run and (run.error or not run.ended)}

    def _track(self, frames: Frames) -> Track | None:
        """Return the track of a run of a graph, or None if they did not run that body."""
        if (frame := innermost(frames)) not in self._tracks:
            assert frame
            around, track = self._track(frames[:-1]), None
            if around and (call := self._their_call(frame, around)):
                ours = dict(self.journal.values_in(frame))
                outer = None if frame.node.function else around
                other = around.other.inside(frame.graph, ours, call)
                track = Track(frame.graph, frames, ours, other, outer)
                around.followed.add(frame.node)
                upstream = around.lineage_of(frame.node)
                if frame.node in around.blamed_inside:
                    upstream = upstream._replace(faulty=True, blamed=True)
                self._take_givens(track, upstream)
            self._tracks[frame] = track
        return self._tracks[frame]

    def _calls(self, node: Node, track: Track) -> tuple[Sequence[Frame], Sequence[Frame]] | None:
        """Return our runs of a node's bodies and theirs, if both sides recorded such runs."""
        ours = self.journal.calls_of(node, innermost(track.frames))
        theirs = None if ours is None else track.other.calls_of(node, ours)
        if theirs is ours and not track.differing.isdisjoint(node.inputs):
            return None  # Saved values do not say which branch they are from.
        return None if ours is None or theirs is None else (ours, theirs)

    def _their_call(self, frame: Frame, around: Track) -> Frame | None:
        """Return their run of the same body, if they made one. Frames are asked for in order."""
        if not (calls := self._calls(frame.node, around)):
            return None
        (ours, theirs), (track, start) = calls, self._latest_calls.get(frame.node, (around, 0))
        number = ours.index(frame, start if track is around else 0)
        self._latest_calls[frame.node] = around, number
        is_made = number < len(theirs) and _role(frame) == _role(theirs[number])
        return theirs[number] if is_made else None

    def _divergence(self, node: Node, track: Track) -> str:
        """Say how a finished node's branch or trip count differs from theirs, or return ""."""
        if not (calls := self._calls(node, track)):
            return ""
        actual, expected = ([*map(_role, side)] for side in self.criteria.oriented(*calls))
        if actual == expected:
            return ""
        if node.is_if:
            return f"It takes {actual[0]} where the expected run takes {expected[0]}."
        trips = count(len(actual), "iteration")
        return (
            f"Its trip count differs: it runs {trips} where the expected run has {len(expected):,}."
        )

    @np.errstate(all="ignore")
    def _take_givens(self, track: Track, upstream: Lineage) -> None:
        """Our weights stay ours, so that one that differs blames the node that reads it."""
        for name in dict.fromkeys((*track.graph.inputs, *track.graph.weights)):
            if (ours := track.ours.get(name)) is None:
                continue
            if name not in track.other:
                track.lineages[name] = Lineage(precision_of(ours.dtype) if is_tensor(ours) else 0)
                continue
            both = self._both(track, name, track.our(name))
            ours, theirs = both.ours, both.theirs
            dtypes = flat(ours).dtype, flat(theirs).dtype
            call = None if track.frames else self.criteria.call
            if call and (earlier := call.carried.get(name)):
                precision = max(earlier.precision, self.test.arithmetic.precision)
                tolerance = self.criteria.tolerances.at(
                    precision, dtypes, many_nodes=not earlier.faulty
                )
                track.adopt(
                    name, both, self.criteria.measure(name, ours, theirs, tolerance), earlier
                )
                track.differing.discard(name)  # It is no input of the user's that differs.
                continue
            if not track.frames and self.test.input_differs(name, ours, theirs):
                track.differing.add(name)
            precision = max(upstream.precision, self.test.arithmetic.precision)
            tolerance = self.criteria.tolerances.at(precision, dtypes)
            total = self.criteria.measure(name, ours, theirs, tolerance)
            differs = total.off > 0 and not track.frames
            track.adopt(name, both, total, upstream._replace(faulty=upstream.faulty or differs))

    def _judge_step(self, step: Step, track: Track) -> None:
        node, (own, outputs) = step.node, values_of(step)
        if track.frames:
            track.ours.update(outputs)
            for name in outputs:
                for value in self.journal.replacement(name, track.frames[-1]):
                    track.ours[name] = value
        own |= {name: track.our(name) for name in node.reads if name not in own}
        lineage, shadows = track.lineage_of(node), track.shadows(node)
        reads = own | shadows
        if (
            not lineage.random
            and self._drew(node, track.frames, reads)
            and track.other.may_draw(node)
        ):
            lineage = lineage._replace(random=True)

        @cache
        def recomputed() -> tuple[Mapping[str, Value] | None, Mapping[str, Local]]:
            # On equal operands our own step will do, unless it may not have come from them.
            if lineage.lost or not (shadows or fuses_exposed(self.journal)):
                return None if lineage.lost else outputs, {}
            return self.test.recompute(step, track, own, reads, lineage)

        def again(name: str, both: Abridged | None = None) -> tuple[Value, Local | None]:
            """Return what the node makes of their values. It runs once, and only if asked."""
            if self._was_replaced(track, node, name):
                return both.ours if both else track.our(name), None
            if (passed := self._passed_out(track, node, name)) is not None:
                return both.like_theirs(passed) if both else passed, None
            results, borne_out = recomputed()
            result = results and results[name]
            return both.like_theirs(to_host(result)) if both else result, borne_out.get(name)

        for name, ours in outputs.items():
            is_final = track.graph.producers[name] is node  # A dump has a reused name's last value.
            if self._was_replaced(track, node, name):
                ours = track.our(name)
            track.shadow.pop(name, None)
            if is_final and name in track.other:
                both = self._both(track, name, ours)
                pair = Pair(
                    self.test,
                    self.criteria,
                    track,
                    node,
                    name,
                    both.ours,
                    both.theirs,
                    reads,
                    lineage,
                    recompute=partial(again, name, both),
                    divergence=self._divergence(node, track),
                    has_one_kernel=self._has_one_kernel(step, track, name),
                )
                self._judge_value(pair, both)
                continue
            track.stand_in(name, ours, again(name)[0], reads, lineage)
            if is_final:
                self._add(finding_of(node, name, track, UNOBSERVED, _not_held))
        for name in track.graph.expiring[node]:
            track.shadow.pop(name, None)

    def _both(self, track: Track, name: str, ours: Value) -> Abridged:
        if are_equal_on_gpu(ours, track.other.held(name)):
            return Abridged(ours, ours)
        theirs = track.other.value(name, ours := to_host(ours))
        if name in track.graph.producers and name not in track.outputs:
            theirs = with_our_sentinels(theirs, ours)
        return self._abridger.abridged(ours, theirs) if track.frames else Abridged(ours, theirs)

    def _passed_out(self, track: Track, node: Node, name: str) -> Value:
        """Return what a node makes of their values, if its bodies have shown that step by step."""
        if node not in track.followed or self._divergence(node, track):
            return None
        calls = self.journal.calls_of(node, innermost(track.frames))
        inside = self._tracks.get(calls[-1]) if calls else None
        if not inside or (inner := passed_out(node, inside.graph).get(name)) is None:
            return None
        if not node.is_loop:
            is_lost = inside.lineages.get(inner, Lineage()).lost
            return None if is_lost else inside.given(inner)
        twin, is_shown = track.other.twin(node), inner in inside.other and name in track.other
        gathers_alike = twin and not differing_attributes(node, twin)
        return track.given(name) if is_shown and gathers_alike else None

    def _drew(self, node: Node, frames: Frames, reads: Mapping[str, Value]) -> bool:
        """Whether a node drew random numbers in this run. A branch that was not taken drew none."""
        if (calls := self.journal.calls_of(node, innermost(frames))) is None:
            return draws(node, reads)
        steps = (
            self.journal.step_of(inner, (*frames, call))
            for call in (calls if draws(node) else ())
            for inner in call.graph.nodes
        )
        return any(self._drew(step.node, step.frames, step.inputs) for step in steps if step)

    def _was_replaced(self, track: Track, node: Node, name: str) -> bool:
        replaced = self.journal.replacement(name, innermost(track.frames))
        return bool(replaced) and track.graph.producers[name] is node

    def _judge_value(self, pair: Pair, both: Abridged) -> None:
        track, node, name, found = pair.track, pair.node, pair.name, classify(pair)
        is_vague = found.reason is Reason.OWN_ERROR and pair.lineage.in_region and not track.frames
        if is_vague and self.unexposed.reproduces(name, pair.theirs):
            found = found._replace(reason=Reason.OPTIMISED)
        verdict, words = found.reason.verdict, explain(pair, found, self.journal, self.weights)
        reproduce = partial(
            reproduction, self.run.engine, self.criteria, track, name, pair.overall, found, words
        )
        finding = finding_of(node, name, track, found, words, reproduce)
        self._add(finding)
        if is_tensor(pair.ours) and is_tensor(stored := track.other.held(name)):
            if stored.dtype != pair.ours.dtype:
                self.retyped.append(name)
            if is_rebatched(stored, pair.theirs):
                self.rebatched.append(name)
        judged = self.findings_in(track.frames)
        if pair.divergence and name == next(n for n in node.outputs if n in judged):
            self.divergences.append(finding)

        upstream = pair.lineage
        if verdict in ("culprit", "random") or node in track.blamed_inside:
            upstream = upstream._replace(faulty=True, blamed=True)
        if verdict == "culprit":
            for depth, frame in enumerate(track.frames):
                if around := self.track_of(track.frames[:depth]):
                    around.blamed_inside.add(frame.node)
        track.adopt(name, both, found.total, upstream)
        if track.lineages[name].nan_ours and not pair.lineage.nan_ours and verdict != "culprit":
            self.nan_births.append(finding)

    def _add(self, finding: Finding) -> None:
        if self.criteria.call:
            finding = replace(finding, call=self.criteria.call.number)
        found = self._by_frame.setdefault(innermost(finding.frames), {})
        if not (old := found.get(finding.value)):
            self.findings.append(finding)
        elif finding.optimization and old.verdict != "culprit":
            number = next(n for n in reversed(range(len(self.findings))) if self.findings[n] is old)
            self.findings[number] = finding
        else:
            return  # After Ctrl-C, a step is judged again.
        found[finding.value] = finding

    def _has_one_kernel(self, step: Step, track: Track, name: str) -> bool:
        twin = track.other.producer(name)
        if not (theirs := twin and track.other.step_of(twin)):
            return False
        # A node that we hand to ONNX Runtime runs on "cpu", with the very kernel of "ort:cpu".
        kernels = {(each.kernel, each.device.removeprefix("ort:")) for each in (step, theirs)}
        return len(kernels) == 1 and self._compares_kernels

    @cached_property
    def _precisions_differ(self) -> bool:
        # NumPy takes None for float64, so the dtypes cannot be compared as they are.
        sides = self.journal, self.other.journal
        return len({str(side.options.precision) for side in sides if side}) > 1

    @cached_property
    def _compares_kernels(self) -> bool:
        """On one device, runs that differ in anything are compared to see what that changes."""
        ours, theirs, top = self.journal, self.other.journal, self.top
        if not theirs or self._precisions_differ or not top.other.alignment.same_graph:
            return False
        mine, other = ours.options, theirs.options
        return mine.device != other.device or not (
            (mine.device_details, mine.new_ops, mine.seed, mine.node_by_node)
            != (other.device_details, other.new_ops, other.seed, other.node_by_node)
            or ours.edits
            or theirs.edits
            or any(top.lineages[name].error for name in top.graph.inputs if name in top.lineages)
            or self.weights(top)
            or [n.operator for n in ours.graph.walk()] != [n.operator for n in theirs.graph.walk()]
            or any(map(differing_attributes, ours.graph.walk(), theirs.graph.walk()))
        )


def _not_held() -> str:
    return UNOBSERVED.reason.sentence


def _role(frame: Frame) -> str:
    return next(role for role, body in frame.node.bodies.items() if body is frame.graph)
