"""Find out whether rounding alone can account for a difference, by disturbing the last bits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Literal, TypeAlias

import numpy as np

from onnxscope.comparison.recompute import Region, outputs_of, recomputed
from onnxscope.difference.magnitude import typical_size
from onnxscope.difference.metrics import Difference, measure
from onnxscope.difference.tolerance import Tolerance
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.runtime.engine import Engine
from onnxscope.values import HostArray, Value, compute_type, is_float, is_tensor, limits_of

Excuse: TypeAlias = Literal["amplified", "discontinuous"] | None

_NUDGE = 4  # In units of the last place. Two orders of one sum differ by about this much.
_TRIALS = 4  # In pairs: the second of each reverses the first.
_MARGIN = 10  # A few trials through many nodes only sample the noise.
_HOPELESS = 100  # After one pair, a difference this far above the noise is tried no further.

# Parts of the names of operators that add up many terms. Cancellation can leave little of such a
# sum but the order of the additions.
_SUMMING = (
    *("Attention", "Average", "Conv", "DFT", "Det", "Einsum", "GRU", "Gemm", "LSTM", "Linear"),
    *("MatMul", "Mean", "Normalization", "RNN", "STFT", "SVM", "Sum"),
)
# IEEE 754 fixes the result of Add, Mul, Div and Sqrt, but each runtime has its own of these.
_APPROXIMATED = (
    *("Acos", "Asin", "Atan", "Cos", "Elu", "Erf", "Exp", "Gelu", "GridSample", "Log", "Mish"),
    *("Pow", "Resize", "Sigmoid", "Sin", "Softmax", "Softplus", "Swish", "Tan"),
)


def sums(node: Node) -> bool:
    return bool(node.bodies) or any(part in node.op_type for part in _SUMMING)


def rounds_its_own_way(node: Node) -> bool:
    """Whether two sound runtimes may differ in the last bits of its result."""
    return sums(node) or (node.op_type != "Expand" and node.op_type.startswith(_APPROXIMATED))


def quantizes(node: Node) -> bool:
    return node.op_type.endswith("QuantizeLinear") or node.op_type.startswith(("QLinear", "QGemm"))


def jumps(node: Node, reads: Mapping[str, Value], result: Value) -> bool:
    """Whether the smallest change to a float that it reads can change this result by a step."""
    if not any(is_tensor(value) and is_float(value.dtype) for value in reads.values()):
        return False
    if has_trait(node, "discontinuous") or node.op_type.startswith(("QLinear", "QuantizeLinear")):
        return True
    # An index, a code or a label that is chosen by floats, as by MaxPool, Cast or a classifier.
    is_whole = is_tensor(result) and not is_float(result.dtype)
    return is_whole and not has_trait(node, "reads_shape") and not node.bodies


def excuse(
    engine: Engine, region: Region, theirs: Value, local: Difference, tolerance: Tolerance
) -> Excuse:
    """Return the verdict on a sound region that gives another result than `theirs`, or None."""
    if not is_tensor(theirs) or not np.isfinite(local.error):
        return None
    if len(region.nodes) > 1 and any(map(rounds_its_own_way, region.nodes)):
        return _through_many(engine, region, local, tolerance)
    node = region.nodes[-1]
    reads = recomputed(engine, region.nodes[:-1], region.given, node.reads)
    if reads is None or (steady := outputs_of(engine, node, reads)) is None:
        return None
    if jumps(node, reads, theirs):
        trials = (steady, *_one_operand_at_a_time(engine, node, reads))
        results = [trial[region.value] for trial in trials]
        return "discontinuous" if _each_element_seen(theirs, results, tolerance) else None
    if sums(node):
        for trial in range(_TRIALS):
            random = np.random.default_rng(trial)
            moved = outputs_of(engine, node, {n: _nudged(v, random) for n, v in reads.items()})
            noise = moved and measure(moved[region.value], steady[region.value], tolerance)
            if noise and local.max_abs_error < noise.max_abs_error:
                return "amplified"
    return None


def _through_many(
    engine: Engine, region: Region, local: Difference, tolerance: Tolerance
) -> Excuse:
    """Disturb each result that runtimes round differently, and see how far the last one moves."""
    steady = _Trial(engine, region)
    noise = 0.0
    for number in range(_TRIALS):
        if steady.result is None or (number == 2 and local.error > _HOPELESS * _MARGIN * noise):
            break
        trial = _Trial(engine, region, number)
        moved = measure(trial.result, steady.result, tolerance)
        noise = max(noise, moved.error if np.isfinite(moved.error) else 0)
        if local.error < _MARGIN * moved.error and local.relative_l2 < _MARGIN * moved.relative_l2:
            return "amplified" if trial.jumps == steady.jumps else "discontinuous"
    return None


class _Trial:
    """One run of a region: undisturbed, or else disturbed in the way that `number` picks."""

    def __init__(self, engine: Engine, region: Region, number: int | None = None) -> None:
        self._random = None if number is None else np.random.default_rng(number // 2)
        self._sign = -1 if number and number % 2 else 1
        self.jumps: list[int] = []
        """A hash of each result of a discontinuous node."""
        self.result = region.result(engine, self._tamper)

    def _tamper(self, node: Node, reads: Mapping[str, Value], result: Value) -> Value:
        if not is_tensor(result):
            return result
        if jumps(node, reads, result):
            self.jumps.append(hash(result.tobytes()))
        elif self._random and is_float(result.dtype) and rounds_its_own_way(node):
            wide = result.astype(compute_type(result.dtype), copy=False)
            eps = max(_NUDGE * np.finfo(wide.dtype).eps, float(limits_of(result.dtype).eps))
            # The error of a sum goes by the size of its terms, however small the sum itself is.
            size = np.abs(wide) + typical_size(wide) * sums(node)
            change = _signs(self._random, wide) * size * (self._sign * eps)
            return np.where(_is_exact(wide), wide, wide + change).astype(result.dtype)
        return result


def _one_operand_at_a_time(
    engine: Engine, node: Node, reads: Mapping[str, Value]
) -> Iterator[dict[str, Value]]:
    """Nudged together, a value and its scale could cancel."""
    for name, value in reads.items():
        if is_tensor(value) and is_float(value.dtype):
            for sign in (1, -1):
                nudged = _nudged(value, np.random.default_rng(0), sign)
                changed = {**reads, name: np.where(_is_exact(value), value, nudged)}
                if results := outputs_of(engine, node, changed):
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
