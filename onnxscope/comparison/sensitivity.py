"""Find out whether rounding alone can account for a difference, by disturbing the last bits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Literal, TypeAlias

import numpy as np

from onnxscope.comparison import natures
from onnxscope.comparison.recompute import Recomputer
from onnxscope.comparison.track import Region
from onnxscope.difference.magnitude import typical_size
from onnxscope.difference.metrics import Difference, measure
from onnxscope.difference.tolerance import Tolerance
from onnxscope.model.program import Node
from onnxscope.values import HostArray, Value, compute_type, is_float, is_tensor, limits_of

Excuse: TypeAlias = Literal["amplified", "discontinuous"] | None

_NUDGE = 4  # In units of the last place. Two orders of one sum differ by about this much.
_TRIALS = 4  # In pairs: the second of each reverses the first.
_MARGIN = 10  # A few trials through many nodes only sample the noise.
_HOPELESS = 100  # After one pair, a difference this far above the noise is tried no further.


def excuse(
    recomputer: Recomputer, region: Region, theirs: Value, local: Difference, tolerance: Tolerance
) -> Excuse:
    """Return the verdict on a sound region that gives another result than `theirs`, or None."""
    if not is_tensor(theirs) or not np.isfinite(local.error):
        return None
    if len(region.nodes) > 1 and any(map(natures.rounds_its_own_way, region.nodes)):
        return _through_many(recomputer, region, local, tolerance)
    node = region.nodes[-1]
    reads = recomputer.run(region.nodes[:-1], region.given, node.reads)
    if reads is None or (steady := recomputer.outputs(node, reads)) is None:
        return None
    if natures.jumps(node, reads, theirs):
        trials = (steady, *_one_operand_at_a_time(recomputer, node, reads))
        results = [trial[region.value] for trial in trials]
        return "discontinuous" if _each_element_seen(theirs, results, tolerance) else None
    if natures.sums(node):
        for trial in range(_TRIALS):
            random = np.random.default_rng(trial)
            moved = recomputer.outputs(node, {n: _nudged(v, random) for n, v in reads.items()})
            noise = moved and measure(moved[region.value], steady[region.value], tolerance)
            if noise and local.max_abs_error < noise.max_abs_error:
                return "amplified"
    return None


def _through_many(
    recomputer: Recomputer, region: Region, local: Difference, tolerance: Tolerance
) -> Excuse:
    """Disturb each result that runtimes round differently, and see how far the last one moves."""
    steady = _Trial(recomputer, region)
    noise = 0.0
    for number in range(_TRIALS):
        if steady.result is None or (number == 2 and local.error > _HOPELESS * _MARGIN * noise):
            break
        trial = _Trial(recomputer, region, number)
        moved = measure(trial.result, steady.result, tolerance)
        noise = max(noise, moved.error if np.isfinite(moved.error) else 0)
        if local.error < _MARGIN * moved.error and local.relative_l2 < _MARGIN * moved.relative_l2:
            return "amplified" if trial.jumps == steady.jumps else "discontinuous"
    return None


class _Trial:
    """One run of a region: undisturbed, or else disturbed in the way that `number` picks."""

    def __init__(self, recomputer: Recomputer, region: Region, number: int | None = None) -> None:
        self._random = None if number is None else np.random.default_rng(number // 2)
        self._sign = -1 if number and number % 2 else 1
        self.jumps: list[int] = []
        """A hash of each result that moves in steps."""
        made = recomputer.run(region.nodes, region.given, [region.value], self._tamper)
        self.result = made and made[region.value]

    def _tamper(self, node: Node, reads: Mapping[str, Value], result: Value) -> Value:
        if not is_tensor(result):
            return result
        if natures.jumps(node, reads, result):
            self.jumps.append(hash(result.tobytes()))
        elif self._random and is_float(result.dtype) and natures.rounds_its_own_way(node):
            wide = result.astype(compute_type(result.dtype), copy=False)
            eps = max(_NUDGE * np.finfo(wide.dtype).eps, float(limits_of(result.dtype).eps))
            # The error of a sum goes by the size of its terms, however small the sum itself is.
            size = np.abs(wide) + typical_size(wide) * natures.sums(node)
            change = _signs(self._random, wide) * size * (self._sign * eps)
            return np.where(_is_exact(wide), wide, wide + change).astype(result.dtype)
        return result


def _one_operand_at_a_time(
    recomputer: Recomputer, node: Node, reads: Mapping[str, Value]
) -> Iterator[dict[str, Value]]:
    """Nudged together, a value and its scale could cancel."""
    for name, value in reads.items():
        if is_tensor(value) and is_float(value.dtype):
            for sign in (1, -1):
                nudged = _nudged(value, np.random.default_rng(0), sign)
                changed = {**reads, name: np.where(_is_exact(value), value, nudged)}
                if results := recomputer.outputs(node, changed):
                    yield results


def _each_element_seen(theirs: HostArray, results: list[Value], tolerance: Tolerance) -> bool:
    seen = np.zeros(theirs.shape, bool)
    for result in results:
        if result.shape == theirs.shape:
            seen |= result == theirs
            if is_float(theirs.dtype):
                seen |= np.abs(result - theirs) <= tolerance.rtol * np.abs(theirs)
    return bool(seen.all())


def _nudged(value: Value, random: np.random.Generator, sign: int = 1) -> Value:
    if not is_tensor(value) or not is_float(value.dtype):
        return value
    wide = value.astype(compute_type(value.dtype), copy=False)
    step = sign * _NUDGE * np.finfo(wide.dtype).eps
    return np.asarray(wide * (1 + _signs(random, wide) * step), wide.dtype)


def _signs(random: np.random.Generator, like: HostArray) -> HostArray:
    return np.asarray(random.integers(0, 2, like.shape, np.int8) * 2 - 1, like.dtype)


def _is_exact(value: HostArray) -> HostArray:
    """Whole numbers and halves are counts, masks and true ties: no rounding made them."""
    doubled = value.astype(compute_type(value.dtype), copy=False) * 2
    return np.asarray(doubled == np.rint(doubled))
