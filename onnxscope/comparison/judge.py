"""Decide the verdict on one value that both sides hold."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.comparison import natures
from onnxscope.comparison.finding import evidence
from onnxscope.comparison.metrics import Difference, flat, measure
from onnxscope.comparison.padding import Padding
from onnxscope.comparison.recompute import Recomputer
from onnxscope.comparison.ruling import Ruling, Verdict
from onnxscope.comparison.sensitivity import excuse
from onnxscope.comparison.tolerance import Tolerance, Tolerances
from onnxscope.comparison.track import Lineage, Track
from onnxscope.model.program import Node
from onnxscope.values import Value, is_float, is_tensor

# A fault shows in the total error too. Local error alone means that their result did not come
# from their inputs, as after a dump was edited; the edited value is blamed, not its readers.
_SHARE_THAT_SHOWS = 0.1
_GAIN_THAT_AMPLIFIES = 100

_MATCH = "It agrees within the tolerance."
_INHERITED = "It differs because its inputs already do."
_INSIDE = "It differs because of a culprit in its body."
_NAN_INPUTS = "Its inputs already hold NaN or infinity."
_UNTRIED = "Its inputs already differ, so much that it cannot run on the other side's."
_RANDOM = "It comes of a random draw, which no two runtimes make alike."
_MAGNIFIED = "The node is sound, but it magnifies a small difference in its inputs."
_TIPPED = "The node is sound, but its result moves in steps, and rounding upstream tipped it."
_EXCUSES = {
    "amplified": "Rounding alone moves the result this much: disturbing the last bits does so too.",
    "discontinuous": "A result that moves in steps lies on an edge: the last bits decide it.",
}


@dataclass(frozen=True)
class Exhibit:
    """One value, and all that is known when its node is judged."""

    track: Track
    node: Node
    name: str
    ours: Value
    theirs: Value
    again: Value
    """What our node makes of their inputs, or None if it cannot run on them."""
    reads: Mapping[str, Value]
    lineage: Lineage


@dataclass(frozen=True)
class Judge:
    """`ours_is_actual` says which side the user called actual."""

    recomputer: Recomputer
    tolerances: Tolerances
    padding: Padding
    ours_is_actual: bool

    def oriented(self, ours: Value, theirs: Value) -> tuple[Value, Value]:
        """Return the actual value, then the expected one."""
        return (ours, theirs) if self.ours_is_actual else (theirs, ours)

    def measure(
        self, name: str, ours: Value, theirs: Value, tolerance: Tolerance, *, finite: bool = False
    ) -> Difference:
        """With `finite`, only the elements count that are so on both sides."""
        where = self.padding.kept(name, ours)
        if finite and ours.shape == theirs.shape:
            where = np.isfinite(ours) & np.isfinite(theirs) & (True if where is None else where)
        return measure(*self.oriented(ours, theirs), tolerance, where)

    def rule(self, exhibit: Exhibit) -> Ruling:
        name, ours, theirs, lineage = exhibit.name, exhibit.ours, exhibit.theirs, exhibit.lineage
        dtypes, op_type = (flat(ours).dtype, flat(theirs).dtype), exhibit.node.op_type
        tolerance = self.tolerances.at(lineage.local_precision, dtypes, op_type)
        again = exhibit.again
        # Once our side has overflowed, a result that is too large for its type is no news.
        if is_tensor(again) and not lineage.nan_ours:
            again = again.astype(ours.dtype, copy=False)
        local = self._local(exhibit, again, tolerance)
        only_rounding = not lineage.faulty and not (local and local.off)
        overall = self.tolerances.at(lineage.precision, dtypes, op_type, many_nodes=only_rounding)
        total = self.measure(name, ours, theirs, overall)

        def ruling(verdict: Verdict, explanation: str) -> Ruling:
            return Ruling(verdict, explanation, total, local, tolerance)

        if not total.off:
            return ruling("match", _MATCH)
        is_random = lineage.random or natures.draws(exhibit.node, exhibit.reads)
        if is_random and (total.worst_index is not None or lineage.in_region):
            return ruling("random", _RANDOM)
        if exhibit.node in exhibit.track.blamed_inside:
            return ruling("inherited", _INSIDE)
        if local is None:
            return ruling("inherited", _NAN_INPUTS if lineage.nan_theirs else _UNTRIED)
        if local.off and total.error >= local.error * _SHARE_THAT_SHOWS:
            if self.tolerances == Tolerances():  # Who sets a tolerance means it.
                region = exhibit.track.region(name)
                if verdict := excuse(self.recomputer, region, theirs, local, tolerance):
                    return self._excused(exhibit, ruling(verdict, _EXCUSES[verdict]))
            return ruling("culprit", evidence(*self.oriented(again, theirs), local))
        if lineage.nan_ours or lineage.nan_theirs:
            return ruling("inherited", _NAN_INPUTS)
        if total.nonfinite and not lineage.faulty:
            why = evidence(*self.oriented(ours, theirs), total)
            return Ruling(
                "culprit", f"{why} Its inputs differ only by rounding.", total, total, tolerance
            )
        return ruling(*_of_a_sound_node(exhibit, total))

    def _local(self, exhibit: Exhibit, again: Value, tolerance: Tolerance) -> Difference | None:
        if again is None:
            return None
        if not exhibit.lineage.nan_theirs:
            return self.measure(exhibit.name, again, exhibit.theirs, tolerance)
        # Runtimes differ in what they make of NaN, but not in the elements that it leaves alone.
        sides = again, exhibit.theirs
        if exhibit.lineage.in_region or natures.jumps(exhibit.node, exhibit.reads, again):
            return None
        if exhibit.node.bodies or not all(
            is_tensor(side) and is_float(side.dtype) for side in sides
        ):
            return None
        local = self.measure(exhibit.name, *sides, tolerance, finite=True)
        return local if local.off and math.isfinite(local.error) else None

    def _excused(self, exhibit: Exhibit, ruling: Ruling) -> Ruling:
        """What rounding explains gets the tolerance for rounding over many nodes."""
        if not exhibit.lineage.in_region or exhibit.lineage.faulty:
            return ruling
        dtypes = exhibit.ours.dtype, exhibit.theirs.dtype
        overall = self.tolerances.at(exhibit.lineage.precision, dtypes, many_nodes=True)
        total = self.measure(exhibit.name, exhibit.ours, exhibit.theirs, overall)
        return (
            ruling
            if total.off
            else replace(ruling, verdict="match", explanation=_MATCH, total=total)
        )


def _of_a_sound_node(exhibit: Exhibit, total: Difference) -> tuple[Verdict, str]:
    """Say why a value differs although its node gives their result from their inputs."""
    lineage = exhibit.lineage
    jumps = lineage.tipped or natures.jumps(exhibit.node, exhibit.reads, exhibit.ours)
    if lineage.blamed or not math.isfinite(lineage.error):
        return "inherited", _INHERITED
    if not lineage.off:
        return ("discontinuous", _TIPPED) if jumps else ("amplified", _MAGNIFIED)
    if not jumps and total.error > _GAIN_THAT_AMPLIFIES * lineage.error:
        return "amplified", _MAGNIFIED
    return "inherited", _INHERITED
