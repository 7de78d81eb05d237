"""The marks that coarser arithmetic leaves on a value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from onnxscope.comparison.rounding.trials import Trials
from onnxscope.comparison.track import Track
from onnxscope.difference.arithmetic import (
    BRAIN,
    HALF,
    SINGLE,
    Arithmetic,
    Economy,
    Format,
    format_of,
)
from onnxscope.difference.bounds import bounds_of, may_use_int8, never_rounds
from onnxscope.difference.magnitude import MASK_BELOW
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.interpreter import Compute
from onnxscope.values import BFLOAT16, FLOAT32, HostArray, Value, is_tensor, on_its_device

_SAMPLED = 12  # Products, and as many other values.
_ELEMENTS, _GLANCE = 1 << 16, 64
_NOISE, _GROSS = 32 * SINGLE.unit, 0.5  # Relative differences: float32's own, and no rounding's.
_LIKE, _ALIKE = 0.4, 0.95  # Correlations. In a long region, only the weights' share of it is left.
_CHANCE = 4  # Standard deviations of a correlation that chance gives.
_TERMS, _ROWS = 16, 8  # Of a tensor core's step; those of a product that are tried.
_FEWEST = 4  # Elements. Fewer correlate with anything.
_EXACTLY, _BROAD = 1 / 50, 0.1  # Shares of the difference: what is left of it, and its median.
# Shares of a trial's noise, which is four to five times that of real rounding.
_QUIETEST, _EXPLAINED = 1 / 100, 0.3


class Specimen:
    """One value of a run, beside what its region gives on our own kernels."""

    def __init__(self, engine: Engine, track: Track, name: str) -> None:
        self._engine, self._track, self._name = engine, track, name
        self._region = track.region(name)
        self._nodes = [inner for node in self._region.nodes for inner in node.walk()]
        self._theirs = track.other.value(name, track.our(name))

    def nodes_for(self, economy: Economy, arithmetic: Arithmetic) -> set[Node]:
        """Return the nodes that would show an economy, beyond the arithmetic known so far."""
        if self._exact is None:
            return set()
        held, nodes = max(self._held, arithmetic.formats["values"]), self._nodes
        products = {node for node in nodes if has_trait(node, "product")}
        match economy.scope:
            case "sums":
                return products if held is economy.format else set()
            case "activations":
                return {node for node in products if may_use_int8(node, arithmetic)}
            case _ if max(held, arithmetic.formats[economy.scope]).unit >= economy.format.unit:
                return set()
            case "products":
                return products
            case "weights":
                return {node for node in nodes if self._weights(node)}
        if _fits(self._exact, economy.format):
            return set()
        return {node for node in nodes if not never_rounds(node)} or {nodes[-1]}

    def shows(self, economy: Economy, arithmetic: Arithmetic) -> bool | None:
        """Whether the value bears an economy's mark. It is None if it cannot tell.

        A value that is too far off for the economy has a fault, and is no sign either way.
        """
        if not (nodes := self.nodes_for(economy, arithmetic)) or self._exact is None:
            return None
        size, scope = _norm(self._exact) or 1, economy.scope
        if self._gap <= _NOISE * size:
            return False
        if not economy.leaves_a_mark:
            is_long = scope == "sums" and len(nodes) > 1  # There, any fault looks like noise.
            if is_long:
                return None
            return self._is_summed_in_blocks(economy) or self._is_noisy(economy, arithmetic)
        coarsest = arithmetic.with_economy(economy)
        if scope == "values" and len(nodes) == 1:
            coarsest = coarsest.with_economy(Economy("sums", economy.format))
        luck = 1 + _CHANCE**2 / self._places.size  # A few elements give one trial little weight.
        if self._gap > _GROSS * size or self._gap > luck * self._noise(coarsest):
            return None
        if arithmetic.economies and self._gap < _EXPLAINED * self._noise(arithmetic):
            return False
        if scope == "values":
            return _fits(self._picked(self._theirs), economy.format)
        least = _ALIKE if scope == "weights" else max(_LIKE, _CHANCE / self._places.size**0.5)
        return any(self._is_alike(each, min(least, _ALIKE)) for each in self._emulated(economy))

    def could_be(self, economy: Economy, arithmetic: Arithmetic) -> bool:
        """Whether a long region is off as coarse products would leave it, but lacks their mark.

        Few marks survive many layers, or a norm that was folded into the weights on one side only.
        """
        nodes = self.nodes_for(economy, arithmetic)
        return (
            economy.scope == "products" and len(nodes) > 1 and self._is_noisy(economy, arithmetic)
        )

    def _is_summed_in_blocks(self, economy: Economy) -> bool:
        """Whether a MatMul has the very bits of tensor cores that keep their sums in half.

        They round only after each 16 terms, which in a short sum is too little noise to tell by.
        """
        (node, *others), theirs = self._region.nodes, self._theirs
        if economy != Economy("sums", HALF) or others or node.operator != "MatMul":
            return False
        a, b = (self._region.given(name).astype(FLOAT32) for name in node.inputs)
        if min(a.ndim, b.ndim) < 2:
            return False
        a, theirs, sums = a[..., :_ROWS, :], theirs[..., :_ROWS, :], np.float16(0)
        for start in range(0, a.shape[-1], _TERMS):
            terms = slice(start, start + _TERMS)
            sums = (sums + a[..., terms] @ b[..., terms, :]).astype(np.float16)
        return bool(
            (sums != theirs).sum() < _EXACTLY * ((a @ b).astype(np.float16) != theirs).sum()
        )

    def _is_noisy(self, economy: Economy, arithmetic: Arithmetic) -> bool:
        """Whether most elements are off, in no pattern, and by what only this economy explains."""
        noise, theirs = self._without_gain(self._residual), self._picked(self._theirs)
        if np.median(np.abs(noise)) * noise.size**0.5 < _BROAD * self._gap:
            return False
        if economy.format is HALF and _fits(theirs, BRAIN):
            return False
        most = self._noise(arithmetic.with_economy(economy))
        return max(_EXPLAINED * self._noise(arithmetic), _QUIETEST * most) < self._gap < most

    @cached_property
    def _held(self) -> Format:
        names = (self._name, *self._region.nodes[-1].reads)
        return max(format_of(self._theirs), *(format_of(self._track.held(n)) for n in names))

    @cached_property
    def _steady(self) -> Value:
        return self._region.result(self._engine)

    @cached_property
    def _places(self) -> HostArray:
        """Some elements that are finite on both sides, and no masks."""
        size = self._theirs.size
        places = np.random.default_rng(0).permutation(
            np.arange(0, size, max(size // _ELEMENTS, 1) | 1)
        )
        sides = [side.flat[places].astype(FLOAT32) for side in (self._steady, self._theirs)]
        return np.asarray(places[np.isfinite(sum(sides)) & (np.maximum(*sides) > MASK_BELOW)])

    def _picked(self, value: HostArray) -> HostArray:
        return np.asarray(value.flat[self._places].astype(FLOAT32))

    @cached_property
    def _exact(self) -> HostArray | None:
        if not (self._is_shaped(self._steady) and _has_floats(self._steady, self._theirs)):
            return None
        return self._picked(self._steady) if self._places.size else None

    @cached_property
    def _residual(self) -> HostArray:
        return np.asarray(self._picked(self._theirs) - self._exact, float)

    @cached_property
    def _gap(self) -> float:
        return _norm(self._residual)

    def _is_shaped(self, value: Value) -> bool:
        return is_tensor(value) and is_tensor(self._theirs) and value.shape == self._theirs.shape

    def _is_alike(self, picked: HostArray, correlation: float) -> bool:
        """Whether these elements are about as far off as theirs, and in the same direction."""
        errors = picked - self._exact
        if _norm(errors - self._residual) < _EXACTLY * self._gap:
            return True
        ours, theirs = map(self._without_gain, (errors, self._residual))
        is_as_far = self._places.size > _FEWEST and 1 / 2 < _norm(errors) / self._gap < 2
        return is_as_far and abs(float(ours @ theirs)) > correlation * _norm(ours) * _norm(theirs)

    def _without_gain(self, errors: HostArray) -> HostArray:
        """Leave out what one factor explains. Rounding down has one, but so has many a fault."""
        exact = np.asarray(self._exact, float)
        return np.asarray(errors - exact * (errors @ exact / (exact @ exact or 1)))

    def _noise(self, arithmetic: Arithmetic) -> float:
        """Return how far a disturbed run is off in an arithmetic."""
        trials = Trials(self._engine, self._track, arithmetic)
        theirs = self._track.narrowed(self._name)
        if not self._is_shaped(result := trials.result(self._name, 1, theirs)):
            return 0.0
        node = self._region.nodes[-1]
        operands = [self._track.held(name) if name else None for name in node.inputs]
        held = trials.format_at(node, theirs)
        last = held.unit + bounds_of(node, operands, result, held, arithmetic).result / 2
        return _norm(self._picked(result) - self._exact) + last * _norm(self._picked(result))

    def _emulated(self, economy: Economy) -> Iterator[HostArray]:
        """Yield the value as computed with that economy: rounding to the nearest, then down."""
        for truncate in (False, True) if economy.scope == "products" else (False,):
            rounded = partial(economy.format.rounded, truncate=truncate)
            result = self._region.result(self._engine, partial(self._rounding, economy, rounded))
            if self._is_shaped(result):
                yield self._picked(result)

    def _rounding(
        self,
        economy: Economy,
        rounded: Callable[[HostArray], HostArray],
        node: Node,
        operands: Sequence[Value],
        kernel: Compute,
    ) -> Sequence[Value]:
        positions = self._weights(node)
        if economy.scope == "products":
            positions = [0, 1] if has_trait(node, "product") else []
        is_single = [getattr(value, "dtype", None) == FLOAT32 for value in operands]
        return kernel(
            [rounded(v) if i in positions and is_single[i] else v for i, v in enumerate(operands)]
        )

    def _weights(self, node: Node) -> list[int]:
        """Return the positions of a node's constant operands, unless they are known to be exact."""
        wires = self._engine.dataflow.operands.get(node, ())
        named = (
            (i, self._track.held(node.inputs[i])) for i, w in enumerate(wires) if w.is_constant
        )
        return [
            position
            for position, weight in named
            if weight is None
            or (format_of(weight) is SINGLE and not _fits(weight.flat[:_GLANCE], BRAIN))
        ]


def sample(engine: Engine, track: Track) -> list[Specimen]:
    """Return some computed floats from all over a run, half of them products where it has any."""
    kinds: dict[bool, list[str]] = {True: [], False: []}
    for name, node in track.graph.producers.items():
        if name in track.other and is_tensor(ours := track.held(name)) and format_of(ours).unit:
            is_moved = never_rounds(node) and all(read in track.other for read in node.reads)
            if not is_moved and _has_numbers(track.other.held(name)):
                kinds[has_trait(node, "product")].append(name)
    chosen = (n for names in kinds.values() for n in names[:: -(-len(names) // _SAMPLED) or 1])
    return [Specimen(engine, track, name) for name in chosen]


def _has_floats(*values: Value) -> bool:
    return all(is_tensor(value) and value.size and format_of(value).unit for value in values)


@on_its_device
def _has_numbers(value: Value) -> bool:
    """Whether a glance finds a finite float. Behind a NaN, most values have none."""
    if not _has_floats(value):
        return False
    return bool(np.isfinite(value.flat[:: value.size // _GLANCE + 1]).any())


def _fits(values: HostArray, held: Format) -> bool:
    return bool((values.astype(np.float16 if held is HALF else BFLOAT16) == values).all())


def _norm(values: HostArray) -> float:
    return float(np.linalg.norm(values.astype(float)))
