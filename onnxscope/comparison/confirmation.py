"""Put a culprit to the test by substitution: run on from the other side's value."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.finding import Finding
from onnxscope.comparison.recompute import fitted, recomputed
from onnxscope.comparison.track import Track
from onnxscope.difference.tolerance import Tolerance
from onnxscope.model.passing import passed_out, passes_values
from onnxscope.runtime.run import Run
from onnxscope.trace.steps import Frame, Frames, Values, innermost
from onnxscope.values import Value, is_float, is_tensor


@dataclass(frozen=True, slots=True, repr=False)
class Confirmation:
    """What a culprit does to the outputs, in shares of the difference between the two sides'."""

    finding: Finding
    error_removed: float
    """What goes away when the value is put right. So does all error that came through it."""
    error_caused: float
    """What the node's own error brings about in the other run. NaN unless that is a `Trace`."""

    def __repr__(self) -> str:
        effect = f"removes {abs(self.error_removed):.0%} of"
        if self.error_removed <= -0.005:  # Errors can cancel.
            effect = f"adds {-self.error_removed:.0%} to"
        text = f"Putting {self.finding.node} right {effect} the outputs' error."
        if math.isnan(self.error_caused):
            return text
        return f"{text} Its own error alone causes {self.error_caused:.0%}."


@np.errstate(all="ignore")
def confirmed(blame: Blame, finding: Finding) -> Confirmation:
    top, other = blame.top, blame.other
    # A fault in a loop is tried where it comes out: at the outputs of the outermost such node.
    frames = tuple(takewhile(_runs_once, finding.frames))
    track = blame.track_of(frames)
    assert track
    names = (
        [finding.value] if frames == finding.frames else finding.frames[len(frames)].node.outputs
    )
    names = [name for name in names if name in track.other]
    ours = {name: top.our(name) for name in top.graph.outputs if name in other}
    theirs = {name: other.value(name, value) for name, value in ours.items()}
    whole = _distance(blame, ours, theirs)

    right = {name: track.other.value(name, track.our(name)) for name in names}
    left = _distance(blame, _run_on(blame.run, frames, right, ours), theirs)
    caused = math.nan
    if other.run:
        matches, inner = other.alignment.matches, track.other.alignment.matches
        wrong = {inner[name].name: _own_result(blame, track, name) for name in names}
        spoiled = _run_on(other.run, track.other.frames, wrong, [matches[n].name for n in ours])
        reached = spoiled and {name: spoiled[matches[name].name] for name in ours}
        caused = _share(_distance(blame, reached, theirs), whole) if whole else 0.0
    return Confirmation(finding, 1 - _share(left, whole), caused)


def _runs_once(frame: Frame) -> bool:
    return passes_values(frame.node) and not frame.node.is_loop


def _own_result(blame: Blame, track: Track, name: str) -> Value:
    """Return what our nodes make of their inputs, in our type and their shape."""
    again, ours = track.region(name).result(blame.run.engine), track.our(name)
    is_replaced = blame.journal.replacement(name, innermost(track.frames))
    if again is None or is_replaced or not is_tensor(ours):
        return ours
    result, theirs = again.astype(ours.dtype), track.other.stored(name)
    return result.reshape(theirs.shape) if name in blame.rebatched else result


def _run_on(
    run: Run, frames: Frames, substitutes: Mapping[str, Value], outputs: Collection[str]
) -> dict[str, Value] | None:
    """Run what is downstream of the substitutes again: in their body, and then around it."""
    for depth in range(len(frames), 0, -1):
        passed = passed_out(frames[depth - 1].node, frames[depth - 1].graph)
        if (made := _run_downstream(run, frames[:depth], substitutes, passed.values())) is None:
            return None
        substitutes = {outer: made[inner] for outer, inner in passed.items()}
    return _run_downstream(run, (), substitutes, outputs)


def _run_downstream(
    run: Run, frames: Frames, substitutes: Mapping[str, Value], outputs: Collection[str]
) -> dict[str, Value] | None:
    """Run the nodes of one graph that the substitutes reach. A value that was replaced stays."""
    journal, frame = run.journal, innermost(frames)
    values = Values(journal.values_at(len(journal.stops), frames))
    given = {name: fitted(value, values[name]) for name, value in substitutes.items()}
    changed, downstream = set(given), []
    for node in (frame or journal).graph.nodes:
        is_replaced = any(journal.replacement(name, frame) for name in node.outputs)
        if not changed.isdisjoint(node.reads) and not is_replaced:
            changed.update(node.outputs)
            downstream.append(node)
    return recomputed(
        run.engine, downstream, lambda n: given[n] if n in given else values[n], outputs
    )


def _distance(blame: Blame, ours: Mapping[str, Value] | None, theirs: Mapping[str, Value]) -> float:
    """Combine the outputs' relative L2 errors. Of others than floats, the shares that are off."""
    if ours is None:
        return math.inf
    parts = []
    for name, value in ours.items():
        found = blame.criteria.measure(name, value, theirs[name], Tolerance(0))
        if found.nonfinite or (found.off and found.worst_index is None):
            return math.inf
        is_real = is_tensor(value) and is_float(value.dtype)
        parts.append(found.relative_l2 if is_real else found.off / max(found.size, 1))
    return math.hypot(*parts)


def _share(part: float, whole: float) -> float:
    return 1.0 if part == whole else float(np.float64(part) / whole)
