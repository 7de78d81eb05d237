"""Decide the verdict on one value that both sides hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxscope.comparison import natures
from onnxscope.comparison.evidence import evidence, own_element
from onnxscope.comparison.padding import Padding
from onnxscope.comparison.recompute import Recomputer
from onnxscope.comparison.ruling import Ruling, Verdict
from onnxscope.comparison.sensitivity import excuse
from onnxscope.comparison.track import Lineage, Track
from onnxscope.difference.magnitude import underflows
from onnxscope.difference.metrics import UNKNOWN, Difference, flat, measure
from onnxscope.difference.tolerance import Tolerance, Tolerances
from onnxscope.model.program import Node
from onnxscope.trace.journal import Setup
from onnxscope.values import Value, is_float, is_tensor

# A fault shows in the total error too. Local error alone means that their result did not come
# from their inputs, as after a dump was edited; the edited value is blamed, not its readers.
_SHARE_THAT_SHOWS = 0.1
_GAIN_THAT_AMPLIFIES = 100

_MATCH = "It agrees within the tolerance."
_MATCH_OVERALL = "It agrees but for the rounding that has built up over the nodes before it."
_INHERITED = "It differs because its inputs already do."
_INSIDE = "It differs because of a culprit in its body."
_NAN_INPUTS = "Its inputs already hold NaN or infinity."
_UNTRIED = "Its inputs already differ, so much that it cannot run on the other side's."
_RANDOM = "It comes of a random draw, which no two runtimes make alike."
_MAGNIFIED = "The node is sound, but it magnifies a small difference in its inputs."
_BUILT_UP = "Each step in its body is sound, but their rounding builds up."
_TIPPED = "The node is sound, but its result moves in steps, and rounding upstream tipped it."
_EXCUSES = {
    "amplified": "Rounding alone moves the result this much: disturbing the last bits does so too.",
    "discontinuous": "A result that moves in steps lies on an edge: the last bits decide it.",
}


class Exhibit(NamedTuple):
    """One value, and all that is known when its node is judged."""

    track: Track
    node: Node
    name: str
    ours: Value
    theirs: Value
    again: Callable[[], Value]
    """Gives what our node makes of their inputs, or None if it cannot run on them."""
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
        overall = self.tolerances.at(lineage.precision, dtypes, op_type)
        total = self.measure(name, ours, theirs, overall)
        if not total.off:  # The verdict is settled, so the node is recomputed only on request.
            later = partial(self._local_later, exhibit.track, name, lineage, tolerance)
            return Ruling("match", _MATCH, total, later, tolerance)

        again = _rounded(exhibit.again(), ours, lineage)
        is_known = again is ours and overall == tolerance and not lineage.nan_theirs
        local = total if is_known else self._local(exhibit, again, tolerance)
        verdict, explanation = self._verdict(exhibit, again, total, local, tolerance)
        only_rounding = (
            verdict in ("amplified", "discontinuous", "inherited") and not lineage.faulty
        )
        if only_rounding and (lineage.in_region or not (local and local.off)):
            built_up = self.tolerances.at(lineage.precision, dtypes, op_type, many_nodes=True)
            if total.error <= built_up.rtol > overall.rtol and is_float(dtypes[0]):
                verdict, explanation, total = "match", _MATCH_OVERALL, total._replace(off=0)
        if verdict == "culprit" and not (local and local.off):
            local = total
        return Ruling(verdict, explanation, total, lambda: local or UNKNOWN, tolerance)

    def _verdict(
        self,
        exhibit: Exhibit,
        again: Value,
        total: Difference,
        local: Difference | None,
        tolerance: Tolerance,
    ) -> tuple[Verdict, str]:
        """Say why a value is beyond the tolerance."""
        lineage, theirs = exhibit.lineage, exhibit.theirs
        is_random = lineage.random or natures.draws(exhibit.node, exhibit.reads)
        misshapen = local is not None and local.off and local.worst_index is None
        if is_random and (lineage.in_region or not misshapen):
            return "random", _RANDOM
        if exhibit.node in exhibit.track.blamed_inside:
            return "inherited", _INSIDE
        if _built_up_inside(exhibit, total, self.recomputer.setup):
            is_inherited = lineage.off or lineage.blamed
            return ("inherited", _INHERITED) if is_inherited else ("amplified", _BUILT_UP)
        if local is None:
            return "inherited", _NAN_INPUTS if lineage.nan_theirs else _UNTRIED
        if local.off and total.error >= local.error * _SHARE_THAT_SHOWS:
            if self.tolerances == Tolerances():  # Who sets a tolerance means it.
                region = exhibit.track.region(exhibit.name)
                if verdict := excuse(self.recomputer, region, theirs, local, tolerance):
                    return verdict, _EXCUSES[verdict]
            return "culprit", self._evidence(exhibit, again, local)
        if lineage.nan_ours or lineage.nan_theirs:
            return "inherited", _NAN_INPUTS
        if total.nonfinite and not lineage.faulty:
            what = evidence(*self.oriented(exhibit.ours, theirs), total)
            return "culprit", f"{what} Its inputs differ only by rounding."
        return _of_a_sound_node(exhibit, total)

    def _evidence(self, exhibit: Exhibit, again: Value, local: Difference) -> str:
        what = evidence(*self.oriented(again, exhibit.theirs), local)
        side = "actual" if self.ours_is_actual else "expected"
        aside = own_element(again, exhibit.ours, local.worst_index, side)
        return f"{what} {aside}" if aside else what

    def _local(self, exhibit: Exhibit, again: Value, tolerance: Tolerance) -> Difference | None:
        if again is None:
            return None
        if not exhibit.lineage.nan_theirs:
            return self.measure(exhibit.name, again, exhibit.theirs, tolerance)
        # Runtimes differ in what they make of NaN, but not in the elements that it leaves alone.
        node, sides = exhibit.node, (again, exhibit.theirs)
        if exhibit.lineage.in_region or node.bodies or natures.jumps(node, exhibit.reads, again):
            return None
        if not all(is_tensor(side) and is_float(side.dtype) for side in sides):
            return None
        local = self.measure(exhibit.name, *sides, tolerance, finite=True)
        return local if local.off and math.isfinite(local.error) else None

    @np.errstate(all="ignore")
    def _local_later(
        self, track: Track, name: str, lineage: Lineage, tolerance: Tolerance
    ) -> Difference:
        region, ours = track.region(name), track.our(name)
        if not (made := self.recomputer.run(region.nodes, region.given, [name])):
            return UNKNOWN
        again, theirs = _rounded(made[name], ours, lineage), track.other.value(name, ours)
        return self.measure(name, again, theirs, tolerance)


def _rounded(again: Value, ours: Value, lineage: Lineage) -> Value:
    """Once our side has left its type's range, another result beyond that range is no news."""
    if not is_tensor(again) or lineage.nan_ours:
        return again
    if lineage.underflowed and underflows(again, ours.dtype):
        return again
    return again.astype(ours.dtype, copy=False)


def _built_up_inside(exhibit: Exhibit, total: Difference, setup: Setup) -> bool:
    """Whether sound steps ran at two precisions. Recomputing repeats only our own rounding."""
    other = exhibit.track.other
    if not other.journal or exhibit.node not in exhibit.track.followed or total.nonfinite:
        return False
    if setup.edits or other.journal.setup.edits or not other.alignment.same_graph:
        return False
    return str(setup.precision) != str(other.journal.setup.precision)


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
