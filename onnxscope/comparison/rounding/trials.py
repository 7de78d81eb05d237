"""Disturbed runs: a region runs again, and each node makes errors of the size of its bounds."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, cached_property, partial

import numpy as np

from onnxscope.comparison.recompute import recomputed
from onnxscope.comparison.track import Track
from onnxscope.difference.arithmetic import (
    HALF,
    INT8,
    NO_FLOAT,
    SINGLE,
    Arithmetic,
    Format,
    format_of,
)
from onnxscope.difference.blockwise import dot
from onnxscope.difference.bounds import (
    bounds_of,
    cancelled_terms,
    int8_steps,
    is_unordered,
    jumps,
    never_rounds,
    quantizes,
    stored_error,
    sums,
)
from onnxscope.difference.magnitude import typical_size
from onnxscope.model.program import Node
from onnxscope.ops.halves import widened
from onnxscope.ops.registry import find_kernel, has_trait
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.interpreter import Compute
from onnxscope.values import MASK_SIZED, NARROW_FLOATS, HostArray, Value, is_tensor

_POOL = 65_521  # Few enough for the cache, and a prime, so that no stride falls in step with it.
_LOUD = 4
_GLANCE = 16
_BY_CHANCE, _ALL_BY_CHANCE = 2.0**-14, 2.0**-4  # A step this fine seldom lands on a whole number.
_UNDERFLOW = 20  # Times a tensor's RMS: if its format's normal range starts above, that is a fault.
_STEP, _INT8_STEPS = 2.5, 4  # Times the largest error of one rounding.
_DROWNED = 1 / 100  # An error in each term of a sum that is this share of another adds nothing.
_SCALES = 2  # Their position among the operands of MatMulNBits.


class Trials:
    """The disturbed runs of one track's regions. Number 0 is undisturbed, and lower ones are loud.

    A value that several regions share is kept, so each trial runs each node once.
    """

    def __init__(self, engine: Engine, track: Track, arithmetic: Arithmetic) -> None:
        self.engine, self.track, self.arithmetic = engine, track, arithmetic
        self.tipped: set[str] = set()
        """The values behind a discontinuous node that gave another result in some trial."""
        self._kept: defaultdict[int, dict[str, Value]] = defaultdict(dict)
        self._unread: defaultdict[int, dict[str, int]] = defaultdict(dict)
        self._steps: dict[Node, int] = {}
        """A hash of what each discontinuous node gives when undisturbed."""

    def result(self, name: str, number: int, theirs: Format) -> Value:
        """Return a value as one trial makes it, or None if a node fails in that trial.

        `theirs` is the format in which the other side may have computed the region.
        """
        track, kept, unread = self.track, self._kept[number], self._unread[number]
        nodes = track.region(name, known=kept).nodes
        reads = Counter(read for node in nodes for read in node.reads)
        inner = (output for node in nodes[:-1] for output in node.outputs)
        shared = [n for n in inner if n not in track.other and self._readers[n] > reads[n]]
        noise = _Noise(self, nodes, number, theirs)

        def given(read: str) -> Value:
            return kept[read] if read in kept else track.given(read)

        if (made := recomputed(self.engine, nodes, given, [name, *shared], noise)) is None:
            return None
        if not number:
            self._steps |= noise.steps
        is_as_steady = noise.steps.items() <= self._steps.items()
        if not is_as_steady or not self.tipped.isdisjoint(kept.keys() & reads):
            self.tipped.update(made)
        for each in shared:
            kept[each], unread[each] = made[each], self._readers[each]
        for each in kept.keys() & reads:
            unread[each] -= reads[each]
            if unread[each] <= 0:
                del kept[each], unread[each]
        return made[name]

    def format_at(self, node: Node, theirs: Format) -> Format:
        """Return the coarsest format in which either side may hold a node's values."""
        track, formats = self.track, self.arithmetic.formats
        names = (*node.reads, *filter(None, node.outputs))
        held = max(format_of(track.held(name)) for name in names)
        if held is NO_FLOAT and not node.bodies:
            return held
        if formats["weights"].unit and self.reads_weights(node):
            held = max(held, formats["weights"])
        return max(held, theirs, formats["values"], SINGLE if held is NO_FLOAT else held)

    def reads_weights(self, node: Node) -> bool:
        flow = self.engine.dataflow
        return any(wire.is_constant for inner in node.walk() for wire in flow.operands[inner])

    @cached_property
    def _readers(self) -> Counter[str]:
        return Counter(read for node in self.track.graph.nodes for read in node.reads)


class _Noise:
    """Stands between the interpreter and the kernels for one trial."""

    def __init__(self, trials: Trials, nodes: Sequence[Node], number: int, theirs: Format) -> None:
        self._trials, self._number, self._last = trials, number, nodes[-1]
        self._formats: dict[Node, Format] = {}
        for node in nodes:  # The types inside a body are not known, but follow those around it.
            self._formats |= dict.fromkeys(node.walk(), trials.format_at(node, theirs))
        self._random = np.random.default_rng([abs(number), nodes[-1].id])
        self._volume = _LOUD if number < 0 else 1
        self.steps: dict[Node, int] = {}
        """A hash of what each discontinuous node has given."""

    def __call__(self, node: Node, operands: Sequence[Value], kernel: Compute) -> Sequence[Value]:
        held = self._formats.get(node, SINGLE)
        if not self._number or held is NO_FLOAT or self._is_shape_arithmetic(node):
            results = kernel(operands)
        elif never_rounds(node):
            results = self._picked(node, operands, kernel, held)
        else:
            results = self._computed(node, operands, kernel, held)
        for result in results:
            if jumps(node, operands, result):
                self.steps[node] = hash((self.steps.get(node), np.asarray(result).tobytes()))
        return results

    def _is_shape_arithmetic(self, node: Node) -> bool:
        """Every runtime gets the same sizes, and a trial with other ones would fail."""
        wires = self._trials.engine.dataflow.operands.get(node, ())
        is_simple = never_rounds(node) or has_trait(node, "rounds_once")
        of_shapes = any(w.from_shapes for w in wires) and not any(w.from_data for w in wires)
        return is_simple and of_shapes and not self._formats[node].is_half

    def _picked(
        self, node: Node, operands: Sequence[Value], kernel: Compute, held: Format
    ) -> Sequence[Value]:
        """An exact node is off only where it chooses by its operands, or shows them in less."""
        results, error, trials = kernel(operands), stored_error(held), self._trials
        if any(jumps(node, operands, result) for result in results):
            results = kernel(self._operands(node, operands, error, held))
            if is_unordered(node):
                axis = node.attributes.get("axis", -1)
                order = self._random.permutation(results[0].shape[axis])
                return [result.take(order, axis) for result in results]
            return results
        converts = node.op_type.startswith("Cast") and held.is_half
        if converts or (trials.arithmetic.formats["weights"].unit and trials.reads_weights(node)):
            return [self._result(result, error, held) for result in results]
        return results

    def _computed(
        self, node: Node, operands: Sequence[Value], kernel: Compute, held: Format
    ) -> Sequence[Value]:
        arithmetic = self._trials.arithmetic
        is_inner, is_whole = node is not self._last, partial(_is_whole, held=held)
        if is_inner and all(map(is_whole, operands)):
            results = kernel(operands)
            if all(map(is_whole, results)):  # Counts and masks are exact, in any order.
                return results
        result = self._trials.track.ours.get(node.outputs[0], operands[0] if operands else None)
        bounds = bounds_of(node, operands, result, held, arithmetic)
        moved = self._operands(node, operands, bounds.operands, held)
        unit = arithmetic.formats["products"].unit
        if unit and has_trait(node, "product") and self._number % 2:
            # Some hardware always rounds down, which adds up from node to node.
            moved[0] = moved[0] * (1 - _STEP * unit)
        for position, step in int8_steps(node, operands, arithmetic).items():
            moved[position] = moved[position] + self._draw(moved[position]) * (step * _INT8_STEPS)
            if node.op_type == "MatMulNBits" and bounds.operands < _DROWNED * INT8.unit:
                moved[_SCALES] = operands[_SCALES]  # So all trials share one dequantized weight.
        if has_trait(node, "interpolates") and format_of(image := moved[0]) is not NO_FLOAT:
            moved[0] = image + self._draw(image) * _slopes(image) * stored_error(SINGLE)
        results = kernel(moved)
        if node.op_type != "QuantizeLinear":  # That one rounds before it quantizes.
            results = [self._less_cancelled(each, node, operands) for each in results]
        if not is_inner or not (bounds.result or bounds.floor):
            return results
        return [self._result(each, bounds.result, held, bounds.floor) for each in results]

    def _operands(
        self, node: Node, operands: Sequence[Value], error: float, held: Format
    ) -> list[Value]:
        kernel = find_kernel(node.domain, node.op_type, node.opset)
        sizes, moved = kernel.sizing if kernel else (), [*operands]
        for position, value in enumerate(operands):
            if position in sizes or not is_tensor(value) or format_of(value) is NO_FLOAT:
                continue
            # What the other side shows as whole, it may have passed on unrounded.
            is_shown = node is self._last and node.inputs[position] in self._trials.track.other
            may_be_rounded = is_shown and held.is_half and value.size > 1
            if sums(node) or may_be_rounded or not _is_whole(value, held):
                moved[position] = self._moved(value, max(error, self._rescaling(node)), held)
                if node.op_type == "QuantizeLinear" and position == 0:
                    moved[0] = self._less_cancelled(moved[0], node, operands)
            if has_trait(node, "discontinuous") or quantizes(node):
                is_true_tie = _are_whole(value, _BY_CHANCE / held.unit)
                moved[position] = np.where(is_true_tie, value, moved[position])
        return moved

    def _rescaling(self, node: Node) -> float:
        """A Softmax that is fused with its quantizer may round 1 / scale to a whole number."""
        track = self._trials.track
        maker = track.graph.producers.get(node.inputs[0]) if quantizes(node) else None
        is_fused = maker and maker.op_type == "Softmax" and node.inputs[0] not in track.other
        return 2 * INT8.unit if is_fused else 0.0

    def _result(self, value: Value, error: float, held: Format, floor: float = 0.0) -> Value:
        if not is_tensor(value) or format_of(value) is NO_FLOAT:
            return value
        if not _is_whole(value, held):
            value = self._moved(value, error, held)
        return value + self._draw(value) * floor if floor else value

    def _less_cancelled(self, value: Value, node: Node, operands: Sequence[Value]) -> Value:
        """Return a value with the rounding that terms which cancel in a node leave behind."""
        if (terms := cancelled_terms(node, operands)) is None:
            return value
        return value + self._draw(value) * terms * stored_error(SINGLE)

    def _moved(self, value: HostArray, error: float, held: Format) -> HostArray:
        """Return a tensor in which each element has moved by up to `error` of itself."""
        elements = (widened(value) if value.dtype in NARROW_FLOATS else value).ravel()
        factors = self._draw(elements[:_POOL]).astype(elements.dtype) * error
        least = least_size(elements, held) if held is HALF else 0.0
        moved = np.empty_like(elements)
        for start in range(0, elements.size, _POOL):
            block, target = elements[start : start + _POOL], moved[start : start + _POOL]
            sizes = block + np.copysign(least, block) if least else block
            np.multiply(sizes, factors[: block.size], out=target)
            if not dot(block, block) < np.inf:
                target[~(np.abs(block) < MASK_SIZED)] = 0  # A mask must not overflow.
            target += block
        return moved.reshape(value.shape)

    def _draw(self, like: HostArray) -> HostArray:
        start = self._random.integers(_POOL)
        factors = _pool()[start : start + min(like.size, _POOL)] * self._volume
        return factors.reshape(like.shape) if like.size <= _POOL else np.resize(factors, like.shape)


def magnitudes(values: HostArray, held: Format) -> HostArray:
    """Return the size by which each element is rounded. Below the normal range, steps are even."""
    size = np.asarray(np.abs(widened(values) if values.dtype in NARROW_FLOATS else values))
    if held is HALF:
        size += least_size(values, held)
    return size


def least_size(values: HostArray, held: Format) -> float:
    """Return where a format's even steps begin, unless the tensor as a whole underflows it."""
    return min(held.least_normal, _UNDERFLOW * typical_size(values))


@cache
def _pool() -> HostArray:
    """Return factors of either sign, twice over. They vary in size, so that no two cancel."""
    random = np.random.default_rng(0)
    factors = random.uniform(0.5, 1, _POOL) * random.choice((-1, 1), _POOL)
    return np.tile(factors.astype(np.float32), 2)


def _are_whole(values: HostArray, limit: float) -> HostArray:
    """Whole numbers and halves are counts, masks and true ties, if small enough to be no chance."""
    doubled, size = values * 2, np.abs(values)
    return np.asarray((doubled == np.rint(doubled)) & ((size < limit) | (size > MASK_SIZED)))


def _is_whole(value: Value, held: Format) -> bool:
    """Whether no rounding made any of a value's floats."""
    if not is_tensor(value) or format_of(value) is NO_FLOAT:
        return True
    parts = value.flat[:_GLANCE], value
    return all(_are_whole(part, _ALL_BY_CHANCE / held.unit).all() for part in parts)


def _slopes(image: HostArray) -> HostArray:
    """Return how much each pixel can change when its coordinates move by a relative 1."""
    slopes = np.zeros_like(image)
    for axis in range(2 if image.ndim > 2 else 0, image.ndim):
        step = np.abs(image - np.roll(image, 1, axis))
        slopes += np.maximum(step, np.roll(step, -1, axis)) * image.shape[axis]
    return slopes
