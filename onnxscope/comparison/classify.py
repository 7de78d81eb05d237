"""Classify one value that both sides hold, by recomputing its node from the reference's inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from onnxscope.comparison.mask import Mask
from onnxscope.comparison.recompute import outputs_of
from onnxscope.comparison.sensitivity import excuse, jumps
from onnxscope.comparison.track import Lineage, Track
from onnxscope.difference.magnitude import underflows
from onnxscope.difference.metrics import UNKNOWN, Difference, flat, measure
from onnxscope.difference.tolerance import Tolerance, Tolerances
from onnxscope.model.program import Node
from onnxscope.runtime.engine import Engine
from onnxscope.values import Value, describe, is_float, is_tensor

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
_Side = TypeVar("_Side")

# A fault shows in the total error too. Local error alone means that their result did not come
# from their inputs, as after a dump was edited; the edited value is blamed, not its readers.
_SHARE_THAT_SHOWS = 0.1
_GAIN_THAT_AMPLIFIES = 100


class Reason(Enum):
    """Why a value gets its verdict, in a sentence. `explain` words those that have none."""

    AGREES = "match", "It agrees within the tolerance."
    AGREES_OVERALL = (
        "match",
        "It agrees but for the rounding that has built up over the nodes before it.",
    )
    ONE_KERNEL = "unchecked", "It agrees, but one kernel on one device computed both sides."
    NOT_HELD = "unobserved", "The other side does not hold this value."
    DRAWN = "random", "It comes of a random draw, which no two runtimes make alike."
    OWN_ERROR = "culprit", ""
    NOT_FINITE = "culprit", "Its inputs differ only by rounding."
    INPUTS_DIFFER = "inherited", "It differs because its inputs already do."
    CULPRIT_INSIDE = "inherited", "It differs because of a culprit in its body."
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
        "The node is sound, but its result moves in steps, and rounding upstream tipped it.",
    )
    ON_AN_EDGE = (
        "discontinuous",
        "A result that moves in steps lies on an edge: the last bits decide it.",
    )
    CONTROL_FLOW = "discontinuous", ""

    def __init__(self, verdict: Verdict, sentence: str) -> None:
        self.verdict, self.sentence = verdict, sentence


@dataclass(frozen=True)
class Criteria:
    """What the user has asked of a comparison."""

    tolerances: Tolerances
    mask: Mask
    ours_is_actual: bool = True
    """Whether the side that is judged is the one that the user called actual."""

    def oriented(self, ours: _Side, theirs: _Side) -> tuple[_Side, _Side]:
        """Return the actual one, then the expected one."""
        return (ours, theirs) if self.ours_is_actual else (theirs, ours)

    def measure(
        self, name: str, ours: Value, theirs: Value, tolerance: Tolerance, *, finite: bool = False
    ) -> Difference:
        """With `finite`, only the elements count that are so on both sides."""
        where = self.mask.kept(name, ours)
        if finite and ours.shape == theirs.shape:
            where = np.isfinite(ours) & np.isfinite(theirs) & (True if where is None else where)
        return measure(*self.oriented(ours, theirs), tolerance, where)


@dataclass(eq=False)
class Pair:
    """Our value and theirs, with what is known of the node. Each measurement is made on demand."""

    engine: Engine
    criteria: Criteria
    track: Track
    node: Node
    name: str
    ours: Value
    theirs: Value
    reads: Mapping[str, Value]
    """Their values of what the node reads."""
    lineage: Lineage
    recompute: Callable[[], Value]
    """Gives what our node makes of `reads`, or None if it cannot run on them."""
    divergence: str
    """How the node's branch or trip count differs from theirs, if it does."""
    has_one_kernel: bool
    """Whether the kernels are what is being compared, and one of them computed both values."""
    compares_precisions: bool
    """Whether both sides are unedited runs of one graph, at different precisions."""

    def __post_init__(self) -> None:
        self.dtypes = flat(self.ours).dtype, flat(self.theirs).dtype
        self.tolerance = self.tolerance_at(self.lineage.local_precision)
        """For the local difference."""
        self.overall = self.tolerance_at(self.lineage.precision)
        """For the total difference."""
        self.total = self.criteria.measure(self.name, self.ours, self.theirs, self.overall)

    def tolerance_at(self, precision: float, *, many_nodes: bool = False) -> Tolerance:
        tolerances = self.criteria.tolerances
        return tolerances.at(precision, self.dtypes, self.node.op_type, many_nodes=many_nodes)

    @cached_property
    def again(self) -> Value:
        return _rounded(self.recompute(), self.ours, self.lineage)

    @cached_property
    def local(self) -> Difference | None:
        """The difference that is left when the node gets their inputs, if that can be told."""
        again, lineage = self.again, self.lineage
        measured = partial(self.criteria.measure, self.name, again, self.theirs, self.tolerance)
        if again is self.ours and self.overall == self.tolerance and not lineage.nan_theirs:
            return self.total
        if again is None:
            return None
        if not lineage.nan_theirs:
            return measured()
        # Runtimes differ in what they make of NaN, but not in the elements that it leaves alone.
        if lineage.in_region or self.node.bodies or jumps(self.node, self.reads, again):
            return None
        if not all(is_tensor(side) and is_float(side.dtype) for side in (again, self.theirs)):
            return None
        local = measured(finite=True)
        return local if local.off and math.isfinite(local.error) else None

    @property
    def is_locally_off(self) -> bool:
        return bool(self.local and self.local.off)

    def local_on_demand(self, reason: Reason) -> Callable[[], Difference]:
        """Return what gives a finding its local difference. It holds no tensor of this pair."""
        if not self.total.off:  # The verdict is settled, so the node is recomputed only on request.
            known = self.engine, self.criteria, self.track, self.name, self.lineage, self.tolerance
            return partial(_local_of_a_match, *known)
        is_total = reason.verdict == "culprit" and not self.is_locally_off
        local = self.total if is_total else self.local or UNKNOWN
        return lambda: local


class Classification(NamedTuple):
    """The reason for a verdict, with the measurements that it rests on."""

    reason: Reason
    total: Difference
    local: Callable[[], Difference]
    """Gives `UNKNOWN` where the node cannot be tried on the other side's values."""
    tolerance: Tolerance


UNOBSERVED = Classification(Reason.NOT_HELD, UNKNOWN, lambda: UNKNOWN, Tolerance(math.nan))


def classify(pair: Pair) -> Classification:
    """Decide a value's verdict. docs/blame.md says what each one means."""
    reason, total = _why_it_differs(pair) if pair.total.off else Reason.AGREES, pair.total
    if reason.verdict in ("amplified", "discontinuous", "inherited") and _is_only_rounding(pair):
        reason, total = Reason.AGREES_OVERALL, total._replace(off=0)
    if reason.verdict != "culprit" and pair.divergence:
        reason = Reason.CONTROL_FLOW
    if reason.verdict == "match" and _is_unchecked(pair):
        reason = Reason.ONE_KERNEL
    return Classification(reason, total, pair.local_on_demand(reason), pair.tolerance)


def _why_it_differs(pair: Pair) -> Reason:
    node, lineage, total, local = pair.node, pair.lineage, pair.total, pair.local
    is_misshapen = local is not None and local.off and local.worst_index is None
    if lineage.random and (lineage.in_region or not is_misshapen):
        return Reason.DRAWN
    if node in pair.track.blamed_inside:
        return Reason.CULPRIT_INSIDE
    # Recomputing a body would repeat only our own rounding.
    if pair.compares_precisions and node in pair.track.followed and not total.nonfinite:
        return Reason.INPUTS_DIFFER if lineage.off or lineage.blamed else Reason.BUILDS_UP
    if local is None:
        return Reason.NAN_INPUTS if lineage.nan_theirs else Reason.CANNOT_RUN
    if local.off and total.error >= local.error * _SHARE_THAT_SHOWS:
        return _excuse(pair, local) or Reason.OWN_ERROR
    # From here on, the node gives their result from their inputs.
    if lineage.nan_ours or lineage.nan_theirs:
        return Reason.NAN_INPUTS
    if total.nonfinite and not lineage.faulty:
        return Reason.NOT_FINITE
    if lineage.blamed or not math.isfinite(lineage.error):
        return Reason.INPUTS_DIFFER
    is_discontinuous = lineage.tipped or jumps(node, pair.reads, pair.ours)
    if not lineage.off:
        return Reason.TIPPED if is_discontinuous else Reason.MAGNIFIES
    if not is_discontinuous and math.inf > total.error > _GAIN_THAT_AMPLIFIES * lineage.error:
        return Reason.MAGNIFIES
    return Reason.INPUTS_DIFFER


def _is_unchecked(pair: Pair) -> bool:
    if not pair.has_one_kernel or pair.lineage.in_region:
        return False
    return describe(pair.ours) == describe(pair.theirs)


def _excuse(pair: Pair, local: Difference) -> Reason | None:
    if pair.criteria.tolerances != Tolerances():  # Who sets a tolerance means it.
        return None
    found = excuse(pair.engine, pair.track.region(pair.name), pair.theirs, local, pair.tolerance)
    return found and (Reason.SENSITIVE if found == "amplified" else Reason.ON_AN_EDGE)


def _is_only_rounding(pair: Pair) -> bool:
    """Whether the total difference is no more than many sound nodes can build up."""
    if pair.lineage.faulty or (pair.is_locally_off and not pair.lineage.in_region):
        return False
    built_up = pair.tolerance_at(pair.lineage.precision, many_nodes=True)
    return pair.total.error <= built_up.rtol > pair.overall.rtol and is_float(pair.dtypes[0])


@np.errstate(all="ignore")
def _local_of_a_match(
    engine: Engine,
    criteria: Criteria,
    track: Track,
    name: str,
    lineage: Lineage,
    tolerance: Tolerance,
) -> Difference:
    region, ours, other = track.region(name), track.our(name), track.other
    theirs, twin = other.value(name, ours), other.producer(name)
    is_mirrored = other.alignment.same_graph and len(region.nodes) == 1
    if (
        engine.uses_runtime
        and is_mirrored
        and twin
        and other.run
        and not other.run.engine.uses_runtime
    ):
        # Each node would cost a session. Their node on our inputs shows the same difference.
        reads = dict(zip(twin.reads, map(track.our, region.nodes[0].reads), strict=True))
        made = outputs_of(other.run.engine, twin, reads)
        theirs = made and _rounded(made[other.alignment.matches[name].name], theirs, lineage)
    else:
        ours = _rounded(region.result(engine), ours, lineage)
    return (
        UNKNOWN
        if ours is None or theirs is None
        else criteria.measure(name, ours, theirs, tolerance)
    )


def _rounded(again: Value, ours: Value, lineage: Lineage) -> Value:
    """Once our side has left its type's range, another result beyond that range is no news."""
    if not is_tensor(again) or lineage.nan_ours:
        return again
    if lineage.underflowed and underflows(again, ours.dtype):
        return again
    return again.astype(ours.dtype, copy=False)
