"""Classify one value that both sides hold, by recomputing its node from the reference's inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from onnxscope.comparison.criteria import Criteria
from onnxscope.comparison.local import LocalTest
from onnxscope.comparison.rounding.allowance import Local
from onnxscope.comparison.track import Lineage, Track
from onnxscope.difference.arithmetic import format_of
from onnxscope.difference.bounds import jumps, never_rounds
from onnxscope.difference.magnitude import underflows
from onnxscope.difference.metrics import UNKNOWN, Difference, flat, is_comparable, measure
from onnxscope.difference.tolerance import Tolerance
from onnxscope.model.program import Node
from onnxscope.ops.registry import Trait, has_trait
from onnxscope.values import HostArray, Value, describe, holds_floats, is_float, is_tensor

Verdict: TypeAlias = Literal[
    "match",
    "culprit",
    "inherited",
    "amplified",
    "discontinuous",
    "random",
    "unobserved",
    "unchecked",
]

# A fault shows in the total error too. Local error alone means that their result did not come
# from their inputs, as after a dump was edited; the edited value is blamed, not its readers.
_SHARE_THAT_SHOWS = 0.5
_GAIN_THAT_AMPLIFIES = 100
_FLAT_TAIL, _LOST_EPSILON = 1e-6, 2.0**-23  # Differences that do not count towards the total.
_CLEAR_LEAD, _LEAST_LEAD = 0.05, 1e-3  # Of a row's deviation, and of its top. Less is a tie.
_ROWS_THAT_MATTER = 0.1
_STRAYS = 1e-3  # Of a tensor's elements.
_DROPPING: tuple[Trait, ...] = ("selects", "saturates", "discontinuous", "reads_shape", "constant")


class Reason(Enum):
    """Why a value gets its verdict, in a sentence. `explain` words those that have none."""

    AGREES = "match", "It agrees within the tolerance."
    ONE_KERNEL = "unchecked", "It agrees, but one kernel on one device computed both sides."
    NOT_HELD = "unobserved", "The other side does not hold this value."
    DRAWN = "random", "It comes of a random draw, which no two runtimes make alike."
    OWN_ERROR = "culprit", ""
    NOT_FINITE = "culprit", "Its inputs differ only by rounding."
    INPUTS_DIFFER = "inherited", "It differs because its inputs already do."
    CULPRIT_INSIDE = "inherited", "It differs because of a culprit in its body."
    OPTIMISED = "inherited", "The other side has what this runtime gives when it optimises."
    NAN_INPUTS = "inherited", "Its inputs already hold NaN or infinity."
    CANNOT_RUN = (
        "inherited",
        "Its inputs already differ, so much that it cannot run on the other side's.",
    )
    MAGNIFIES = "amplified", "The node is sound, but it magnifies a small difference in its inputs."
    BUILDS_UP = "amplified", "Each step in its body is sound, but their rounding builds up."
    SENSITIVE = (
        "amplified",
        "Rounding alone moves the result this much: disturbing the last bits does so too.",
    )
    TIPPED = (
        "discontinuous",
        "The node is sound, but a rounding difference crossed a threshold.",
    )
    ON_AN_EDGE = (
        "discontinuous",
        "A value lies on a threshold, so its last bits decide the result.",
    )
    OTHER_WINNER = "amplified", ""
    ANY_ORDER = "discontinuous", "It holds the same elements, and their order is not specified."
    CONTROL_FLOW = "discontinuous", ""

    def __init__(self, verdict: Verdict, sentence: str) -> None:
        self.verdict, self.sentence = verdict, sentence


@dataclass(eq=False)
class Pair:
    """Our value and theirs, with what is known of the node. Each measurement is made on demand."""

    test: LocalTest
    criteria: Criteria
    track: Track
    node: Node
    name: str
    ours: Value
    theirs: Value
    reads: Mapping[str, Value]
    """Their values of what the node reads."""
    lineage: Lineage
    recompute: Callable[[], tuple[Value, Local | None]]
    """Gives what our node makes of `reads`, or None if it cannot run on them. If another kernel
    stood in for the run's, it also gives how far the two are apart."""
    divergence: str
    """How the node's branch or trip count differs from theirs, if it does."""
    has_one_kernel: bool
    """Whether the kernels are what is being compared, and one of them computed both values."""

    def __post_init__(self) -> None:
        self.where = self.criteria.mask.kept(self.name, self.ours)
        arithmetic = self.test.arithmetic
        self.overall, self.total = self._measure_total()
        self.is_equal = not (self.total.off or self.total.max_abs_error)
        self.local = Local(Difference(), 0.0) if self.is_equal else self._measure_local()
        """What is left when the node gets their inputs, if that can be told."""
        if self.test.arithmetic is not arithmetic:  # A coarser one has come to light.
            self.overall, self.total = self._measure_total()

    @cached_property
    def again(self) -> Value:
        """What our node makes of their inputs."""
        if self.is_equal:
            return self.ours
        return as_stored(self.recompute()[0], self.ours, self.lineage)

    def _measure_total(self) -> tuple[Tolerance, Difference]:
        floor = _FLAT_TAIL if has_trait(self.node, "absolute_error") else 0.0
        dtypes, lineage = (flat(self.ours).dtype, flat(self.theirs).dtype), self.lineage
        precision = max(lineage.precision, self.test.arithmetic.precision)
        if has_trait(self.node, "constant") and (
            np.float16 in dtypes or self.test.recognition.found
        ):
            floor = _LOST_EPSILON
        limit = self.criteria.tolerances.at(precision, dtypes, floor, many_nodes=not lineage.faulty)
        return limit, measure(*self.criteria.oriented(self.ours, self.theirs), limit, self.where)

    def _measure_local(self) -> Local | None:
        if (again := self.again) is None or self.lineage.random:
            return None
        where, is_partial = self.where, self.lineage.nan_theirs and not self._is_a_test()
        if is_partial and (where := self._where_finite()) is None:
            return None
        local = self.test.judge(self.track, self.name, again, self.theirs, self.lineage, where)
        if is_partial and not local.difference.off:
            return None
        if (own := self.recompute()[1]) and not local.difference.off:
            return max(local, own, key=lambda each: each.difference.error)
        return local

    def _is_a_test(self) -> bool:
        """Whether the specification says what it makes of a NaN, as for IsNaN or Less."""
        if self.lineage.in_region or self.node.op_type.startswith("Cast"):
            return False
        return never_rounds(self.node) and is_tensor(self.ours) and self.ours.dtype == bool

    def _where_finite(self) -> HostArray | None:
        """Runtimes differ in what they make of NaN, but not in the elements that it spares."""
        node, again, theirs = self.node, self.again, self.theirs
        if self.lineage.in_region or node.bodies or jumps(node, self.reads.values(), again):
            return None
        if not (holds_floats(again) and holds_floats(theirs) and again.shape == theirs.shape):
            return None
        kept = True if self.where is None else self.where
        return np.asarray(np.isfinite(again) & np.isfinite(theirs) & kept)


class Classification(NamedTuple):
    """The reason for a verdict, with the measurements that it rests on."""

    reason: Reason
    total: Difference
    local: Difference
    """`UNKNOWN` where the node cannot be tried on the other side's values."""
    tolerance: float
    """For the local error of a culprit, and for the total error of any other."""


UNOBSERVED = Classification(Reason.NOT_HELD, UNKNOWN, UNKNOWN, math.nan)


def classify(pair: Pair) -> Classification:
    """Decide a value's verdict. docs/blame.md says what each one means."""
    reason = _fault(pair) or (_why_it_differs(pair) if _differs(pair) else _why_it_agrees(pair))
    total = pair.total._replace(off=0 if reason.verdict == "match" else max(pair.total.off, 1))
    local, tolerance = pair.local.difference if pair.local else UNKNOWN, pair.overall.rtol
    if reason is Reason.OWN_ERROR and pair.local:
        total, tolerance = total._replace(off=max(total.off, local.off)), pair.local.tolerance
    elif reason.verdict == "culprit":
        local = total
    if reason.verdict != "culprit" and pair.divergence:
        reason = Reason.CONTROL_FLOW
    if reason.verdict == "match" and _is_unchecked(pair):
        reason = Reason.ONE_KERNEL
    return Classification(reason, total, local, tolerance)


def rows_with_another_winner(pair: Pair) -> tuple[int, int]:
    """Return in how many rows another element is clearly the largest, and how many there are."""
    ours, theirs = (side.reshape(-1, side.shape[-1]) for side in (pair.ours, pair.theirs))
    rows: Any = np.ones(len(ours), bool)
    if pair.where is not None:
        rows = np.broadcast_to(pair.where, pair.ours.shape).reshape(ours.shape).all(-1)
    changed = rows & (ours.argmax(-1) != theirs.argmax(-1))
    sides = [side[changed].astype(np.float32) for side in (ours, theirs)]
    leads = [
        one.max(-1) - np.take_along_axis(one, other.argmax(-1)[:, None], -1)[:, 0]
        for one, other in (sides, sides[::-1])
    ]
    clear = np.maximum(_CLEAR_LEAD * sides[1].std(-1), _LEAST_LEAD * np.abs(sides[1].max(-1)))
    clear = np.maximum(clear, 2 * pair.overall.floor)
    return int((np.maximum(*leads) > clear).sum()), int(rows.sum())


def _fault(pair: Pair) -> Reason | None:
    """Return why the node is to blame, if it gives another result from the same inputs."""
    node, lineage, total = pair.node, pair.lineage, pair.total
    if lineage.random and total.off and not lineage.in_region:  # A draw can have the wrong shape.
        is_misshapen = pair.again is not None and not is_comparable(pair.again, pair.theirs)
        return Reason.OWN_ERROR if is_misshapen else None
    local = pair.local.difference if pair.local else UNKNOWN
    if not local.off or node in pair.track.blamed_inside:
        return None
    if pair.criteria.tolerances.are_given and not total.off:
        return None
    if not lineage.off:
        return Reason.OWN_ERROR
    if local.error == math.inf:
        return Reason.OWN_ERROR if total.error == math.inf else None
    is_undone = not total.off and total.relative_l2 < local.relative_l2 * _SHARE_THAT_SHOWS
    return None if is_undone else Reason.OWN_ERROR


def _differs(pair: Pair) -> bool:
    """Whether the two runs' values differ, although the node is sound."""
    node, lineage, local = pair.node, pair.lineage, pair.local
    if pair.is_equal or pair.criteria.tolerances.are_given or not local:
        return pair.total.off > 0
    # To put elements beside larger or smaller ones does not change how wrong they are.
    moves_all = never_rounds(node) and not any(has_trait(node, trait) for trait in _DROPPING)
    moves_all = moves_all and not node.domain and is_float(flat(pair.ours).dtype)
    if moves_all and local.is_exact and not local.difference.off and pair.where is None:
        return lineage.off or (pair.total.off > 0 and lineage.in_region) or pair.total.nonfinite > 0
    return (pair.total.off > 0 and not _is_reference_noise(pair)) or bool(local.excuse)


def _is_reference_noise(pair: Pair) -> bool:
    """Whether a few elements stray because the expected side is as coarse as the user allows."""
    total, tolerances = pair.total, pair.criteria.tolerances
    actual, expected = pair.criteria.oriented(pair.ours, pair.track.other.held(pair.name))
    if pair.lineage.faulty or total.nonfinite or format_of(expected) <= format_of(actual):
        return False
    return total.off <= total.size * _STRAYS and total.relative_l2 <= tolerances.allowed


def _why_it_agrees(pair: Pair) -> Reason:
    """An output can be near in every element, and yet choose another token or class."""
    call = pair.criteria.call
    is_output = pair.name in pair.track.outputs and not (call and pair.name in call.passed_on)
    has_rows = holds_floats(pair.ours) and pair.ours.ndim > 0
    if pair.is_equal or pair.criteria.tolerances.are_given or not (is_output and has_rows):
        return Reason.AGREES
    changed, rows = rows_with_another_winner(pair)
    if changed <= rows * _ROWS_THAT_MATTER:
        return Reason.AGREES
    return Reason.INPUTS_DIFFER if pair.lineage.faulty else Reason.OTHER_WINNER


def _why_it_differs(pair: Pair) -> Reason:
    node, lineage, total, local = pair.node, pair.lineage, pair.total, pair.local
    if lineage.random:
        return Reason.DRAWN
    if node in pair.track.blamed_inside:
        return Reason.CULPRIT_INSIDE
    if node in pair.track.followed and not total.nonfinite:
        return Reason.INPUTS_DIFFER if lineage.off or lineage.blamed else Reason.BUILDS_UP
    if local is None:
        return Reason.NAN_INPUTS if lineage.nan_theirs else Reason.CANNOT_RUN
    if local.excuse == "order":
        return Reason.ANY_ORDER
    is_discontinuous = lineage.tipped or jumps(node, pair.reads.values(), pair.ours)
    is_its_own = local.difference.relative_l2 > total.relative_l2 * _SHARE_THAT_SHOWS
    if (is_its_own or local.excuse) and not (local.difference.off or total.nonfinite):
        return Reason.ON_AN_EDGE if is_discontinuous or local.is_tipped else Reason.SENSITIVE
    # From here on, the node gives their result from their inputs.
    if lineage.nan_ours or lineage.nan_theirs:
        return Reason.NAN_INPUTS
    if total.nonfinite and not lineage.faulty:
        return Reason.NOT_FINITE
    if lineage.blamed or not math.isfinite(lineage.error):
        return Reason.INPUTS_DIFFER
    if not lineage.off:
        return Reason.TIPPED if is_discontinuous else Reason.MAGNIFIES
    if not is_discontinuous and math.inf > total.error > _GAIN_THAT_AMPLIFIES * lineage.error:
        return Reason.MAGNIFIES
    return Reason.INPUTS_DIFFER


def _is_unchecked(pair: Pair) -> bool:
    if not pair.has_one_kernel or pair.lineage.in_region:
        return False
    return describe(pair.ours) == describe(pair.theirs)


def as_stored(again: Value, ours: Value, lineage: Lineage) -> Value:
    """Round a recomputed result to our type, unless our side had left that type's range before."""
    if not is_tensor(again) or lineage.nan_ours:
        return again
    if lineage.underflowed and underflows(again, ours.dtype):
        return again
    return again.astype(ours.dtype, copy=False)
