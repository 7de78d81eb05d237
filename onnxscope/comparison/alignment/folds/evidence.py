"""What shows that a difference comes of a fold, between two models and in a dump."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from onnxscope.comparison.alignment.content import MARGIN
from onnxscope.comparison.alignment.folds.replay import Replay, Trial
from onnxscope.comparison.alignment.pairs import Match
from onnxscope.comparison.alignment.samples import (
    deviation,
    fit,
)
from onnxscope.comparison.alignment.side import Side
from onnxscope.model.program import Node
from onnxscope.values import HostArray, Value, holds_floats

NOISE = 1e-6
"""Smaller deviations are all rounding."""
CLEARLY = MARGIN**2
"""How many times nearer a value has to be to take over another's partner."""

_SCALINGS = ("Add", "BatchNormalization", "Div", "Mul", "Sub")


def departure(replay: Replay, name: str) -> tuple[HostArray, HostArray] | None:
    """Return what our nodes make of a value and what they have, if that is ours rescaled."""
    theirs = replay.theirs(name)
    if theirs is None or not (
        is_movable(replay, name) and differ(replay.side.tensor(name), theirs)
    ):
        return None
    made = replay.made(name)
    return (made, theirs) if differ(made, theirs) and is_rescaled(made, theirs) else None


def spoils(replay: Replay, name: str, theirs: HostArray) -> bool | None:
    """Whether their tensor, in the place of an unpaired value, leads away from their next values.

    It is None if no such value follows.
    """
    trial, verdict = Trial(replay, name, replay.given(name), theirs), None
    for later in trial:
        if (goal := replay.theirs(later)) is None:
            trial.follow(later)
            continue
        gap, other = (deviation(v[later], goal) for v in (trial.with_ours, trial.with_theirs))
        if other > max(MARGIN * gap, NOISE):
            return True
        trial.drop(later)
        verdict = False
    return verdict


def earlier_partner(replay: Replay, trial: Trial, name: str) -> Match | None:
    """Return the partner of a value before some scalings, if it is really their result."""
    side, source = replay.side, name
    while source not in replay.matches or source == name:
        source = scaled_by(side, side.graph.producers[source])
        if source not in trial.with_ours:
            return None
    found = is_rather(replay.theirs(source), trial.with_ours[name], trial.with_ours[source])
    return replay.matches[source] if found and replay.is_laid_out_as_ours(source) else None


def unpair_before(replay: Replay, ends: Mapping[str, Match | None], passed: Set[str]) -> set[str]:
    """Pair the ends of a fold, and unpair and return the passed values that lead to them."""
    producers, inside = replay.side.graph.producers, set()
    waiting = [read for end in ends for read in producers[end].reads]
    while waiting:
        if (name := waiting.pop()) in passed and name not in inside:
            inside.add(name)
            waiting += producers[name].reads
    for name in inside:
        replay.matches.pop(name, None)
    for name, match in ends.items():
        if match and match != replay.matches.get(name):
            replay.matches[name] = match._replace(by="content")
            inside.add(name)
    replay.forget((*passed, *ends))
    return inside


def scaled_by(side: Side, node: Node) -> str:
    """Return the value that a node scales or shifts by constants, or ""."""
    if node.op_type not in _SCALINGS:
        return ""
    data = [name for name in node.inputs if name and name not in side.fixed]
    return data[0] if len(data) == 1 else ""


def is_movable(replay: Replay, name: str) -> bool:
    """Outputs and the user's pairs hold whatever a fold does."""
    return name not in replay.side.outputs and replay.matches[name].by != "names"


def differ(ours: Value, theirs: Value) -> bool:
    """Whether two float tensors of one shape differ by more than the last bits."""
    if not all(map(holds_floats, (ours, theirs))):
        return False
    return fit(ours, theirs) and deviation(ours, theirs) > NOISE


def is_rather(theirs: Value, scaled: Value, unscaled: Value) -> bool:
    """Whether their tensor is clearly the scaled version of ours."""
    gap = deviation(unscaled, theirs)
    return differ(unscaled, theirs) and CLEARLY * deviation(scaled, theirs) < gap


def is_rescaled(ours: HostArray, theirs: HostArray) -> bool:
    """Whether theirs is ours with a scale and a shift for each channel, or in another order."""
    a, b = ours.astype(np.float64), theirs.astype(np.float64).reshape(ours.shape)
    gap = np.linalg.norm(a - b)
    for channels in range(a.ndim):
        others = tuple(axis for axis in range(a.ndim) if axis != channels)
        x, y = (side - side.mean(others, keepdims=True) for side in (a, b))
        slope = (x * y).sum(others, keepdims=True) / (x * x).sum(others, keepdims=True)
        if MARGIN * np.linalg.norm(y - np.nan_to_num(slope) * x) < gap:
            return True
    return bool(MARGIN * np.linalg.norm(np.sort(a, None) - np.sort(b, None)) < gap / CLEARLY)
