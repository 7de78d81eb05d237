"""The other side of a comparison, as `why` needs it to follow a difference."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.finding import suspects_of
from onnxscope.comparison.recompute import as_operand, recomputed
from onnxscope.comparison.track import Track
from onnxscope.difference.metrics import measure
from onnxscope.difference.tolerance import Tolerance
from onnxscope.errors import InputError
from onnxscope.ops.terms.query import Index, differ, layout_of, read, real
from onnxscope.storage import Storage
from onnxscope.trace.steps import Frames, owner_of
from onnxscope.values import Value, describe, is_tensor
from onnxscope.why.element import Element
from onnxscope.why.tracer import Tracer

ASK_THE_TRACE = " To see where our number comes from, ask the trace."


def why_different(
    blame: Blame, name: str, index: Any, frames: Frames, *, sealed: bool = False
) -> Element:
    """Return an element whose terms make it differ. Without an `index`, it is the worst."""
    side = _Theirs(blame, sealed)
    tracer = Tracer(blame.journal, side, sealed=sealed)
    element = tracer.ask(name, index, frames)
    track = blame.track_of(element.frames)
    if not track:
        raise _refusal(f"The other side has no such run of the body that {name!r} is in.")
    ours, finding = track.our(name), blame.findings_in(element.frames).get(name)
    if name in track.other and not _is_alike(ours, theirs := track.other.value(name, ours)):
        raise _refusal(
            f"{name!r} is {describe(ours)} in the trace and {describe(theirs)} on the other side, "
            "so their elements do not pair up."
        )
    theirs = side.value(name, element.frames, ours)
    if name not in track.other and theirs is ours and element.node and element.node.reads:
        raise _refusal(f"The other side does not hold {name!r}, and nothing before it differs.")
    is_miscompiled = name in blame.unexposed.differing or (finding and finding.optimization)
    if (
        is_miscompiled or (blame.unexposed.fail and name in track.outputs)
    ) and name not in track.differing:
        raise _refusal(f"{name!r} differs only when no value is exposed, so no terms show that.")
    if index is not None or not is_tensor(ours):
        return element
    if finding and finding.total_error > 0:
        return tracer.ask(name, finding.total_index, frames)
    return tracer.ask(name, measure(ours, theirs, Tolerance(0, 0)).max_abs_index, frames)


def _refusal(reason: str) -> InputError:
    return InputError(reason + ASK_THE_TRACE)


class _Theirs:
    """Their values by our names. One that they lack is recomputed from those that they hold."""

    def __init__(self, blame: Blame, sealed: bool) -> None:
        self._blame, self._sealed = blame, sealed
        self.ours_is_actual = blame.criteria.ours_is_actual
        self._known: dict[Track, dict[str, Value]] = {}
        self._storage = Storage()

    def follows(self, frames: Frames) -> bool:
        return self._blame.track_of(frames) is not None

    def value(self, name: str, frames: Frames, ours: Value) -> Value:
        if not name or not (track := self._blame.track_of(owner_of(name, frames))):
            return ours
        known = self._known.setdefault(track, {})
        if name in track.other:
            theirs = as_operand(track.other.value(name, ours), ours)
        elif name in known:
            theirs = known[name]
        elif (weight := self._weight(track, name)) is not None:
            theirs = known[name] = weight
        else:
            known |= self._stand_ins(track, name)
            theirs = known.get(name, ours)
        return theirs if _is_alike(ours, theirs) else ours

    def is_culprit(self, name: str, frames: Frames, index: Index) -> bool:
        finding, track = self._blame.findings_in(frames).get(name), self._blame.track_of(frames)
        if not (finding and track) or finding.verdict != "culprit":
            return False
        ours = track.our(name)
        gap = _gap(ours, self.value(name, frames, ours), index)
        if not gap or self._sealed:
            return bool(gap)
        # What our nodes make of each side's operands is what the element inherits.
        nodes, engine = track.region(name).nodes, self._blame.run.engine.plain
        made = [recomputed(engine, nodes, given, [name]) for given in (track.our, track.given)]
        results = [each[name] for each in made if each and _is_alike(ours, each[name])]
        inherited = _gap(results[0], results[1], index) if len(results) == 2 else 0
        if not np.isfinite(gap):
            return bool(np.isfinite(inherited))
        return not abs(gap - inherited) < abs(inherited)

    def remark(self, name: str, frames: Frames) -> str:
        finding = self._blame.findings_in(frames).get(name)
        if not finding:
            return ""
        if finding.verdict == "unobserved":
            return "The other side does not hold it, so its number is recomputed."
        if finding.verdict == "culprit" and len(finding.region) > 1:
            return f"The fault is in {suspects_of(finding)}."
        if finding.verdict == "match":
            return "The node is sound: this much is rounding."
        return finding.explanation

    def _weight(self, track: Track, name: str) -> Value:
        """Return their weight, if it differs and ours is not one that they quantize."""
        if all(weight.name != name for weight in self._blame.weights(track)):
            return None
        pair = next(pair for pair in track.other.alignment.weights if pair.name == name)
        ours, theirs = pair.arrays()
        return theirs if ours.dtype.kind == track.our(name).dtype.kind else None

    def _stand_ins(self, track: Track, name: str) -> dict[str, Value]:
        """Recompute the region behind a value at once, since a path goes on through it."""
        lineage = track.lineages.get(name)
        if self._sealed or name not in track.graph.producers or not (lineage and lineage.error):
            return {}
        known = self._known[track]
        nodes = track.region(name, known).nodes
        values: dict[str, Value] = {}

        def given(read: str) -> Value:
            return (
                values[read] if read in values else self.value(read, track.frames, track.our(read))
            )

        for node in nodes:
            made = recomputed(
                self._blame.run.engine.plain, [node], given, [*filter(None, node.outputs)]
            )
            for each in (each for each in node.outputs if each and each not in track.other):
                value = made[each] if made else track.our(each)
                values[each] = (
                    self._storage.copy(value, f"the value {each!r}") if is_tensor(value) else value
                )
        return values


def _is_alike(ours: Value, theirs: Value) -> bool:
    are_texts = {getattr(value, "dtype", None) == np.dtype(object) for value in (ours, theirs)}
    return ours is theirs or (layout_of(ours) == layout_of(theirs) and len(are_texts) == 1)


def _gap(ours: Value, theirs: Value, index: Index) -> float:
    a, b = read(ours, index), read(theirs, index)
    return float((real(a) - real(b)).item() or 1) if differ(a, b).any() else 0.0


def blame_behind(tracer: Tracer) -> Blame | None:
    """Return the comparison whose difference a tracer follows, if it follows one."""
    return tracer.other._blame if isinstance(tracer.other, _Theirs) else None
