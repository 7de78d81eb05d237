"""Find the folds between two models, where later nodes undo what earlier ones do otherwise."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from onnxscope.comparison.alignment.content import MARGIN
from onnxscope.comparison.alignment.folds.evidence import (
    CLEARLY,
    NOISE,
    departure,
    differ,
    earlier_partner,
    is_movable,
    is_rescaled,
    scaled_by,
    unpair_before,
)
from onnxscope.comparison.alignment.folds.replay import Replay, Trial
from onnxscope.comparison.alignment.pairs import Alignment, Match, WeightPair
from onnxscope.comparison.alignment.samples import (
    agree,
    deviation,
    rounding_of,
)
from onnxscope.comparison.alignment.side import Side
from onnxscope.values import HostArray, is_float


class TwoModels:
    """Finds where their nodes rescale a value, and undo that later."""

    def __init__(self, replay: Replay, theirs: Side, alignment: Alignment) -> None:
        self._replay, self._ours, self._theirs = replay, replay.side, theirs
        self._same_graph, self._weights = alignment.same_graph, alignment.weights
        self._sharing = defaultdict[str, list[str]](list)
        for name, match in alignment.matches.items():
            self._sharing[match.name].append(name)
        self._taken = set(self._sharing)
        self.differing = {
            pair.name
            for pair in alignment.weights
            if not pair.quantized and not _stored_alike(self._ours, theirs, pair)
        }
        """Our weights that are not theirs, apart from rounding."""
        if self._same_graph and len(self.differing) < 2:
            self.differing = set()  # With the same nodes, only a second weight can undo the first.

    def unfold(self) -> set[str]:
        """Unpair the values that are within folds, and return them."""
        unfolded: set[str] = set()
        for name in reversed([*self._candidates()]):
            if start := departure(self._replay, name):
                unfolded |= self._unfold(name, *start)
        return unfolded

    def _candidates(self) -> Iterator[str]:
        """Yield the values at which a fold may start: a weight differs, or the gap jumps."""
        if self._same_graph and not self.differing:
            return
        ours, replay = self._ours, self._replay
        settled = {pair.name for pair in self._weights} - self.differing
        floats = {name for name, value in ours.constants.items() if is_float(value.dtype)}
        # A quantizer's scale has no partner, and is no sign of a fold.
        scales = {
            n for node in ours.graph.nodes if "Linear" in node.op_type for n in node.inputs[1:]
        }
        suspect = self.differing if self._same_graph else floats - settled - scales
        reached, gaps = set(suspect), dict[str, float]()
        for name, node in ours.graph.producers.items():
            before = max((gaps.get(read, 0.0) for read in node.reads), default=0.0)
            is_reached = not reached.isdisjoint(node.reads)
            if name not in replay.matches:
                gaps[name] = before
                if is_reached:
                    reached.add(name)
                continue
            if not self._same_graph and (theirs := replay.theirs(name)) is not None:
                gaps[name] = deviation(ours.tensor(name), theirs)
            if is_reached or gaps.get(name, 0.0) > MARGIN * before:
                yield name

    def _unfold(self, start: str, made: HostArray, theirs: HostArray) -> set[str]:
        """Follow a rescaled value to where they undo that, and unpair what lies between."""
        replay, found = self._replay, {}
        if later := self._later_partner(start, made):
            return self._settle({start: later}, {start})
        trial = Trial(replay, start, made, theirs)
        for name in trial:
            whole, theirs_here = trial.with_ours[name], replay.theirs(name)
            if theirs_here is None:
                if earlier := earlier_partner(replay, trial, name):
                    found[name] = earlier
                else:
                    trial.follow(name)
                continue
            gap, local = (deviation(v, theirs_here) for v in (whole, trial.with_theirs[name]))
            # In one graph, two faults that nearly cancel stay two faults.
            rounding = rounding_of(theirs_here, np.asarray(self._ours.tensor(name)))
            is_near = gap <= rounding or not self._same_graph
            if is_near and local > max(MARGIN * gap, NOISE):
                found[name] = replay.matches[name]
            elif is_movable(replay, name) and differ(whole, theirs_here):
                is_passed_on = gap > MARGIN * local
                if later := self._later_partner(name, whole):
                    found[name] = later
                elif is_passed_on or is_rescaled(whole, theirs_here):
                    trial.with_theirs[name] = replay.as_operand(name, theirs_here)
                    trial.follow(name, anew=not is_passed_on)
                    continue
            trial.drop(name)
        return self._settle(found, trial.with_ours.keys())

    def _later_partner(self, name: str, made: HostArray) -> Match | None:
        """Return the value of theirs that ours is, if they scale its partner once more."""
        other = self._replay.matches[name].name
        gap = deviation(made, self._theirs.tensor(other))
        while len(readers := self._theirs.data_readers(other)) == 1:
            other = readers[0].outputs[0]
            if other in self._taken or not scaled_by(self._theirs, readers[0]):
                return None
            if CLEARLY * deviation(made, self._theirs.tensor(other)) < gap:
                return Match(other, "content")
        return None

    def _settle(self, ends: Mapping[str, Match], passed: Iterable[str]) -> set[str]:
        matches = self._replay.matches
        self._taken.update(match.name for match in ends.values())
        moved = {matches[n].name: new for n, new in ends.items() if n in matches}
        inside = unpair_before(self._replay, ends, set(passed))
        # Rounded copies of a value share its partner, and go with it.
        for old, new in moved.items():
            for name in self._sharing[old] if old != new.name else ():
                if name in matches and matches[name].name == old:
                    matches[name] = matches[name]._replace(name=new.name)
        return inside


def _stored_alike(ours: Side, theirs: Side, pair: WeightPair) -> bool:
    """Look at the files first, since asking for our values can cost a run."""
    a, b = ours.constants[pair.name], theirs.constants[pair.their_name]
    return agree(a, b) or (a.shape != b.shape and agree(*pair.arrays()))
