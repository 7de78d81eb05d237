"""Judge each element of a result by what rounding could have done to it."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from onnxscope.comparison.recompute import outputs_of
from onnxscope.comparison.rounding.trials import Trials, least_size, magnitudes
from onnxscope.comparison.track import Lineage
from onnxscope.difference.arithmetic import HALF, NO_FLOAT, SINGLE, format_of
from onnxscope.difference.bounds import (
    Bounds,
    bounds_of,
    is_unordered,
    jumps,
    rounds,
    stored_error,
)
from onnxscope.difference.gaps import Gaps
from onnxscope.difference.magnitude import MASK_BELOW, norm
from onnxscope.difference.metrics import Difference, flat, is_comparable
from onnxscope.ops.registry import has_trait
from onnxscope.values import HostArray, Value

Excuse: TypeAlias = Literal["", "chaos", "order"]

_FEWEST_TRIALS, _QUIET_TRIALS, _MOST_TRIALS = 3, 10, 24
_LEFT, _FEW = 0.65, 16  # At most this share of a sound value's elements is left by each trial.
_BEYOND_DOUBT, _GROSS = 2, 30  # Times the allowance: where it is known, and where it is sampled.
_CHAOTIC, _CHAOS_MARGIN = 0.1, 4
_ONE_FACTOR, _SIGNIFICANT = 0.95, 8  # A share of the difference; standard errors.
_SIGMAS = 1.7  # Times its operands' bound: over six deviations of the rounding in a long sum.
_LEAK = 1 / 16  # Winograd's and FFT convolutions spread their rounding over a tile.
_OF_NEIGHBOURS = 64  # Units. A product's own spread is over three times that.
_FLUSHED = 16  # Least normal numbers. GPUs flush what is below one, and Exp gives up near there.


class Local(NamedTuple):
    """What is left of a difference when the node has the same inputs on both sides."""

    difference: Difference
    tolerance: float
    excuse: Excuse = ""
    """Why it is sound, if not because each element is within its allowance."""
    is_exact: bool = False
    """Whether the node had nothing to round."""
    is_tipped: bool = False
    """Whether a disturbed run crossed a threshold."""


class Allowance:
    """How far each element of one value may lie from what its region gives without rounding."""

    def __init__(self, trials: Trials, name: str, lineage: Lineage) -> None:
        self._trials, self._name, self._lineage = trials, name, lineage
        track, formats = trials.track, trials.arithmetic.formats
        self._node = node = track.graph.producers[name]
        self._ours = ours = track.our(name)
        self._theirs = max(lineage.narrowed, track.narrowed(name))
        self._held = held = trials.format_at(node, self._theirs)
        self._operands = [track.held(name) if name else None for name in node.inputs]
        self._jumps = lineage.jumps or jumps(node, self._operands, ours)
        is_fused = "activation" in node.attributes
        self._is_compound = lineage.in_region or bool(node.bodies) or is_fused
        self._is_uniform = held == format_of(ours) == format_of(track.other.held(name))
        is_rounded = (
            lineage.rounds
            or rounds(node, (*map(track.held, node.reads), ours))
            or (format_of(ours) is not NO_FLOAT and not self._is_uniform)
            or (formats["weights"].unit > 0 and lineage.in_region)
        )
        # A runtime can show an operand in half precision, and compare it unrounded.
        self.is_exact = not (is_rounded or (self._jumps and held.is_half))
        """Whether nothing is rounded on the way from the values that both sides hold."""
        self._bounds = Bounds()
        self.tolerance = 0.0
        """The allowance of an element that depends on nothing larger than itself, for its size."""
        if is_rounded and format_of(ours) is not NO_FLOAT:
            self._bounds = bounds_of(node, self._operands, ours, held, trials.arithmetic)
            self.tolerance = stored_error(held) + self._bounds.result

    def judge(self, again: Value, theirs: Value, where: HostArray | None) -> Local:
        """Compare their value with ours from the same inputs, in the elements `where` picks."""
        if not is_comparable(again, theirs):
            misshapen = Difference(math.inf, 1, 1, relative_l2=math.nan)
            if self._jumps and self._may_change_shape(again):
                return Local(misshapen._replace(off=0), self.tolerance, "chaos", is_tipped=True)
            return Local(misshapen, self.tolerance)
        # Whatever their inputs were, an element that equals our run's is right.
        accepted = None if self._trials.track.is_mirror else self._ours
        gaps = Gaps(again, theirs, where, accepted, masks_alike=self._held.is_half)
        if not gaps.largest or gaps.largest == math.inf or self.is_exact:
            found = gaps.beyond(self.tolerance, self._floor(gaps) if gaps.largest else 0.0)
            return Local(found, self.tolerance, is_exact=self.is_exact)
        if is_unordered(self._node):
            axis = self._node.attributes.get("axis", -1)
            if not Gaps(np.sort(again, axis), np.sort(theirs, axis)).beyond(self.tolerance, 0).off:
                return Local(Difference(size=again.size), self.tolerance, "order")
        found, excuse = self._with_spread(gaps)
        if not found.off and (scaled := self._scaled(gaps)):
            return scaled
        is_tipped = self._name in self._trials.tipped
        found = found._replace(off=0) if excuse else found
        return Local(found, self.tolerance, excuse, is_tipped=is_tipped)

    def _scaled(self, gaps: Gaps) -> Local | None:
        """Sums in half are noisy enough to hide a factor in each element, but not in all."""
        if not (self._trials.arithmetic.formats["sums"].unit and has_trait(self._node, "bilinear")):
            return None
        ours, tolerance = gaps.sides[0], 3 * stored_error(self._held)
        # Small terms of one sign can get lost in a large sum, and that is a factor too.
        cancels = 0.1 < (ours < 0).mean() < 0.9
        if self._is_compound or not cancels or abs(gain := gaps.gain()) < tolerance:
            return None
        if abs(gain) * norm(ours) < _SIGNIFICANT * gaps.norm / math.sqrt(ours.size):
            return None
        return Local(gaps.beyond(tolerance, 0)._replace(error=abs(gain)), tolerance)

    def _with_spread(self, gaps: Gaps) -> tuple[Difference, Excuse]:
        """Add what the operands' and inner nodes' errors do, in more trials while that may help."""
        floor = self._floor(gaps)
        if (least := self._least_spread(gaps)) is not None:
            found = gaps.beyond(self.tolerance, floor, least)
            if not found.off:
                return found, ""
        known = self._of_a_product()
        spread: Any = known
        found = gaps.beyond(self.tolerance, floor, spread)
        if found.off and (terms := self._trials.track.other.hidden_terms(self._name)) is not None:
            hidden = terms * stored_error(self._held)
            spread = hidden if known is None else known + hidden
            found = gaps.beyond(self.tolerance, floor, spread)
        if not found.off or (known is not None and gaps.excess > _BEYOND_DOUBT):
            return found, ""
        steady = self._trials.result(self._name, 0, self._theirs)
        if steady is None or flat(steady).shape != gaps.shape:
            return found, ""
        spread = 0 if spread is None else spread
        excuse: Excuse = ""
        for count in range(1, _MOST_TRIALS + 1):
            is_loud = self._is_bent and count > _QUIET_TRIALS
            result = self._trials.result(self._name, -count if is_loud else count, self._theirs)
            if not is_comparable(result, steady):
                continue
            moved = Gaps(result, steady)
            spread = np.maximum(spread, self._reach(moved, gaps, is_loud=is_loud))
            if not (found := gaps.beyond(self.tolerance, floor, spread)).off:
                break
            if not is_loud and self._scatters(moved) and _is_as_far(gaps, moved):
                excuse = "chaos"
                if moved.norm < _CHAOS_MARGIN**2 * gaps.norm:  # Their run has scattered too.
                    break
            if self._is_hopeless(gaps, found, count):
                break
        return found, excuse if found.off else ""

    @property
    def _is_bent(self) -> bool:
        """Whether it is continuous, but its errors may pass a Relu or the like."""
        return self._is_compound and self.tolerance > 0 and not self._jumps

    def _reach(self, moved: Gaps, gaps: Gaps, *, is_loud: bool) -> HostArray:
        """Return how far one trial shows that each element can move."""
        reach, steady = moved.finite(), moved.sides[1]
        if is_loud:  # What Relu has cut off comes back in few trials, and others have long tails.
            is_cut_off = (steady == 0) | (steady == steady.min()) | (steady == steady.max())
            reach = np.where(is_cut_off, reach, reach / 2)
        if self._is_bent:  # Where no digit is left, a trial only hints at the range.
            return np.where(reach > np.abs(steady), 2 * reach, reach)
        if not self.tolerance and steady.dtype.kind == "f":  # Floor gives no fractions.
            return np.where((steady % 1 != 0) | (gaps.sides[1] % 1 == 0), reach, 0)
        return reach

    def _scatters(self, moved: Gaps) -> bool:
        """Whether errors no longer add up, so that no two runs are off in the same elements."""
        if not self._is_compound:
            return False
        if self._name in self._trials.tipped:
            return True
        if not (self.tolerance and moved.relative_l2 > _CHAOTIC):
            return False
        return bool((moved.each > _CHAOTIC * np.abs(moved.sides[1])).mean() > 0.5)

    def _may_change_shape(self, again: Value) -> bool:
        """Whether rounding decides a size, as it can in NonZero or in a predicted duration."""
        numbers = range(1, _QUIET_TRIALS)
        results = (self._trials.result(self._name, number, self._theirs) for number in numbers)
        return any(result is not None and not is_comparable(result, again) for result in results)

    def _is_hopeless(self, gaps: Gaps, found: Difference, trials: int) -> bool:
        """Each trial excuses a good share of a sound value's elements, and soon most of them."""
        if trials < _FEWEST_TRIALS:
            return False
        is_gross = found.off > found.size / 2 and (gaps.excess > _GROSS or not self.tolerance)
        return found.off > found.size * _LEFT**trials + _FEW or (is_gross and not self._jumps)

    def _floor(self, gaps: Gaps) -> float:
        """Return the error that any element may have, however small it is."""
        held = self._held
        if self.is_exact or not self.tolerance:
            return 0.0 if held.is_half else held.least_normal
        least = held.least_normal
        # A tensor that underflows as a whole is a fault. A lost epsilon is none, or shows later.
        if held is HALF and not (self._is_uniform or has_trait(self._node, "constant")):
            least = max(least_size(side, held) for side in gaps.sides)
        flushed = _FLUSHED * min(held, SINGLE).least_normal
        return self._bounds.floor + flushed + least * stored_error(held)

    def _least_spread(self, gaps: Gaps) -> HostArray | None:
        """Return a low estimate for a float32 region that ends in a product, which spares trials.

        An element's terms are of its row and its column, and so are not much smaller than both.
        """
        track, node, again = self._trials.track, self._node, gaps.sides[0]
        inner = [name for name in node.reads if name not in track.other and node.op_type == "Add"]
        makers = [node, *filter(None, map(track.graph.producers.get, inner))]
        if not (self._lineage.in_region and self._held is SINGLE and again.ndim > 1):
            return None
        if not any(has_trait(each, "bilinear") for each in makers):
            return None
        sizes = np.abs(again)
        if not sizes.max() < -MASK_BELOW:
            return None
        rows, columns = (sizes.mean(axis, keepdims=True) for axis in (-1, -2))
        factor = _OF_NEIGHBOURS * SINGLE.unit
        return np.asarray(np.minimum(rows * factor, columns * factor, out=sizes))

    def _of_a_product(self) -> HostArray | None:
        """Return a product's spread without trials: it is the root of the squares' product."""
        node, trials, held = self._node, self._trials, self._held
        factors = (node.attributes.get(name, 1) for name in ("alpha", "beta"))
        lineage = self._lineage
        # A region that only moves its operands, as by transposing a weight, adds no error.
        adds_error = lineage.in_region and (lineage.rounds or lineage.jumps or held is not SINGLE)
        if adds_error or not has_trait(node, "bilinear") or {*factors} != {1}:
            return None
        if trials.arithmetic.formats["activations"].unit or not self.tolerance:
            return None
        sizes = {name: magnitudes(trials.track.given(name), held) for name in node.reads}
        squares = {name: np.square(size, out=size) for name, size in sizes.items()}
        if not (made := outputs_of(trials.engine, node, squares)):
            return None
        spread: HostArray = np.asarray(np.sqrt(made[self._name]))
        if not spread.max(initial=0) < math.inf:
            return None
        if "Conv" in node.op_type:
            spread += _LEAK * spread.mean()
        spread *= _SIGMAS * self._bounds.operands
        return spread


def _is_as_far(gaps: Gaps, moved: Gaps) -> bool:
    """Whether a disturbed run lies about as far off as theirs, as a whole."""
    if gaps.each.size > _FEW and abs(gaps.gain()) * norm(gaps.sides[0]) > _ONE_FACTOR * gaps.norm:
        return False
    if moved.relative_l2 > _CHAOTIC:  # The largest elements of such a run can be anything.
        return (
            bool(np.median(gaps.each) < _CHAOS_MARGIN * np.median(moved.each))
            or gaps.norm < _CHAOS_MARGIN * moved.norm
        )
    return gaps.norm < _CHAOS_MARGIN * moved.norm and gaps.largest < _CHAOS_MARGIN * moved.largest
