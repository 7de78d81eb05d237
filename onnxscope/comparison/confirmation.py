"""Put a culprit to the test by substitution: run on from the other side's value."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import takewhile

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.finding import Finding
from onnxscope.comparison.recompute import fitted, recomputed
from onnxscope.comparison.rounding.trials import Trials
from onnxscope.comparison.track import Track
from onnxscope.difference.arithmetic import NO_FLOAT, Arithmetic
from onnxscope.difference.gaps import Gaps
from onnxscope.difference.magnitude import norm
from onnxscope.difference.metrics import flat, is_comparable
from onnxscope.model.passing import passed_out, passes_values
from onnxscope.runtime.run import Run
from onnxscope.trace.steps import Frame, Frames, Values, innermost
from onnxscope.values import HostArray, Value, is_float, is_tensor

_LEAST_PART, _FAR_SMALLER = 4, 30  # In elements; in RMS, against the whole output's.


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
    track, names = place_to_try(blame, finding)
    ours = {name: blame.top.our(name) for name in blame.top.graph.outputs if name in blame.other}
    harm = Harm(blame, {name: blame.other.value(name, value) for name, value in ours.items()})
    whole = harm.size(ours)

    right = {name: track.other.value(name, track.our(name)) for name in names}
    left = harm.size(run_on(blame.run, track.frames, right, ours))
    caused = math.nan
    if blame.other.run:
        caused = _share(harm.size(with_own_error(blame, finding)), whole) if whole else 0.0
    return Confirmation(finding, 1 - _share(left, whole), caused)


def place_to_try(blame: Blame, finding: Finding) -> tuple[Track, list[str]]:
    """A fault in a loop is tried where it comes out: at the outputs of the outermost such node."""
    frames = tuple(takewhile(_runs_once, finding.frames))
    track = blame.track_of(frames)
    assert track
    names = (
        [finding.value] if frames == finding.frames else finding.frames[len(frames)].node.outputs
    )
    return track, [name for name in names if name in track.other]


def with_own_error(blame: Blame, finding: Finding) -> dict[str, Value] | None:
    """Return the other run's outputs, by our names, when it gets our result at one place only."""
    other, (track, names) = blame.other, place_to_try(blame, finding)
    assert other.run
    wrong = {}
    for name in names:
        result = own_result(blame, track, name)
        theirs = track.other.alignment.matches[name].name
        wrong[theirs] = track.other.laid_out(name, result) if is_tensor(result) else result
    outputs = {n: other.alignment.matches[n].name for n in blame.top.graph.outputs if n in other}
    spoiled = run_on(other.run, track.other.frames, wrong, [*outputs.values()])
    return spoiled and in_our_terms(blame, spoiled)


def in_our_terms(blame: Blame, theirs: Mapping[str, Value]) -> dict[str, Value]:
    """Return outputs of the other model by our names, and in our layout."""
    top, alignment = blame.top, blame.other.alignment
    names = (
        (name, alignment.matches[name].name) for name in top.graph.outputs if name in top.other
    )
    return {
        name: alignment.layouts.arranged(name, top.our(name), theirs[other])
        for name, other in names
    }


class Harm:
    """Measures how far outputs lie from the right ones.

    Floats count by their relative L2 error, and others by the share that is off. Where an output
    has a part that is far smaller than the rest, as scores are beside boxes, each counts in full.
    """

    def __init__(self, blame: Blame, right: Mapping[str, Value]) -> None:
        self._right, self._mask = right, blame.criteria.mask
        self._weights = {}
        for name, value in right.items():
            if is_float(flat(value).dtype):
                sides = (ours := blame.top.our(name)), blame.other.value(name, ours)
                self._weights[name] = _weights(value, sides, self._kept(name))

    def size(self, outputs: Mapping[str, Value] | None) -> float:
        errors = self.errors(outputs)
        return math.inf if errors is None else norm(errors)

    def errors(self, outputs: Mapping[str, Value] | None) -> HostArray | None:
        """Return a vector whose length is the harm, or None if that is infinite."""
        if outputs is None:
            return None
        parts = [np.empty(0, np.float32)]
        for name, right in self._right.items():
            value = outputs[name]
            if not is_comparable(value, right):
                return None
            gaps = Gaps(value, right, self._kept(name), masks_alike=True)
            if name not in self._weights:
                is_off = gaps.each > 0
                weight = np.float32(math.sqrt(is_off.sum()) / max(is_off.size, 1))
                parts.append(is_off.ravel() * weight)
            elif gaps.largest == math.inf:
                return None
            else:
                signed = np.copysign(gaps.each, np.subtract(*gaps.sides))
                parts.append((signed * self._weights[name]).ravel())
        return np.concatenate(parts)

    def _kept(self, name: str) -> HostArray | None:
        return self._mask.kept(name, self._right[name])


def _weights(right: Value, sides: Sequence[Value], kept: HostArray | None) -> HostArray:
    """Return for each element one over the norm of the part that it is in.

    The parts are found in the larger of both sides, since a fault may have wiped one out.
    """

    def squared(value: Value) -> HostArray:
        values = flat(value).astype(float)
        return np.square(
            np.where(np.isfinite(values) & (True if kept is None else kept), values, 0)
        )

    own = squared(right)
    squares = reduce(
        np.maximum, (squared(side) for side in sides if is_comparable(side, right)), own
    )
    small = np.zeros((), bool)
    for axis, size in enumerate(squares.shape):
        if size and squares.size >= size * _LEAST_PART:
            others = tuple(each for each in range(squares.ndim) if each != axis)
            is_small = squares.mean(others, keepdims=True) * _FAR_SMALLER**2 < squares.mean()
            if is_small.mean() > small.mean() and (squares * is_small).any():
                small = is_small
    norms = (math.sqrt(part.sum()) or 1.0 for part in (squares * small, own * ~small))
    return np.asarray(1 / np.where(small, *norms), np.float32)


def _runs_once(frame: Frame) -> bool:
    return passes_values(frame.node) and not frame.node.is_loop


def own_result(blame: Blame, track: Track, name: str, shared: Trials | None = None) -> Value:
    """Return what our nodes make of their inputs, in our type.

    Values in execution order can pass `shared`, so that the nodes that they share run once.
    """
    trials = shared or Trials(blame.run.engine, track, Arithmetic())
    again, ours = trials.result(name, 0, NO_FLOAT), track.our(name)
    is_replaced = blame.journal.replacement(name, innermost(track.frames))
    if again is None or is_replaced or not is_tensor(ours):
        return ours
    return again.astype(ours.dtype)


def run_on(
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


def _share(part: float, whole: float) -> float:
    return 1.0 if part == whole else float(np.float64(part) / whole)
