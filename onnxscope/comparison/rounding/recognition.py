"""Recognise the arithmetic that each side really used, and whether anything asks for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnxscope.comparison.reference import RecordedRun
from onnxscope.comparison.rounding.specimens import Specimen, sample
from onnxscope.comparison.track import Track
from onnxscope.difference.arithmetic import (
    ALLOWED,
    BRAIN,
    ECONOMIES,
    INT8,
    TF32,
    Arithmetic,
    Economy,
    format_named,
    format_of,
)
from onnxscope.difference.bounds import INT8_LEVEL, accuracy_level
from onnxscope.model.program import Graph, Node
from onnxscope.ops.registry import has_trait
from onnxscope.runtime.run import Run
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Values
from onnxscope.values import numpy_type, to_host

_QUORUM = 1 / 3  # Devices keep their full precision for some nodes, such as small products.
_ACCURACY_LEVELS = {
    2: Economy("products", TF32),
    3: Economy("products", BRAIN),
    INT8_LEVEL: Economy("activations", INT8),
}


class Recognised(NamedTuple):
    """An economy that one side was seen to use."""

    economy: Economy
    is_ours: bool
    is_asked_for: bool
    """Whether the model, that run's options or `allow=` accepts it."""
    is_unexposed: bool = False
    """Whether it takes a run in which no inner value is exposed."""


class Recognition:
    """What is known of the two sides' arithmetic. It looks only once a value is off."""

    def __init__(self, run: Run, top: Track, allow: str | None) -> None:
        self._run, self._top, self._allow = run, top, allow
        self.arithmetic = Arithmetic(int8_in="all products")
        if allow != "int8":
            some_ask = INT8_LEVEL in map(accuracy_level, top.graph.walk())
            self.arithmetic = Arithmetic(
                int8_in="those that ask" if some_ask else "blocked products"
            )
        self.found: list[Recognised] = []
        self._asked: dict[bool, set[Economy]] = {}
        """For each side that has been surveyed, by whether it is ours."""

    def learns(self, track: Track, name: str | None = None) -> bool:
        """Look for coarser arithmetic, since a value is off. Return whether more was found.

        A half type that a device says it computes in counts at once, since it may use that for
        any node. An economy that is asked for counts as soon as this value shows it. Any other
        must be general, which one survey of the whole run decides.
        """
        known = len(self.found)
        for side in self._sides(track):
            is_ours, specimens = side.is_mirror, []
            if surveys := is_ours not in self._asked:
                self._asked[is_ours], specimens = self._asked_of(is_ours), self._survey(side)
            asked, ours = self._asked[is_ours], self._run.journal.options
            stated = (ours if is_ours else self._top.other).device_details.get(
                "inference_precision"
            )
            if name and name in side.other and (surveys or asked):
                specimens.append(Specimen(self._run.engine.plain, side, name))
            for economy in ECONOMIES:
                if economy in self.arithmetic.economies:
                    continue
                if (economy.scope, economy.format.name) == ("values", stated):
                    is_used = True
                elif economy in asked and economy.scope != "sums":  # Those leave no mark.
                    is_used = any(
                        s.shows(economy, self.arithmetic) or s.could_be(economy, self.arithmetic)
                        for s in specimens
                    )
                else:
                    is_used = surveys and _is_general(economy, self.arithmetic, specimens)
                if is_used:
                    # Whatever accepts a half type accepts sums in it.
                    is_asked_for = economy in asked or economy.scope == "sums"
                    self.found.append(Recognised(economy, is_ours, is_asked_for))
                    self.arithmetic = self.arithmetic.with_economy(economy)
        return len(self.found) > known

    def economy_at(self, track: Track, name: str) -> Economy | None:
        """Return the economy that one value shows, beyond the arithmetic of the rest."""
        specimens = [Specimen(self._run.engine.plain, side, name) for side in self._sides(track)]
        shown = (e for e in ECONOMIES for s in specimens if s.shows(e, self.arithmetic))
        return next(shown, None)

    def economy_like(self, track: Track, name: str) -> Economy | None:
        """Return the economy that would explain a long region's error, if it were allowed."""
        specimens = [Specimen(self._run.engine.plain, side, name) for side in self._sides(track)]
        return next(
            (e for e in ECONOMIES for s in specimens if s.could_be(e, self.arithmetic)), None
        )

    def _sides(self, track: Track) -> Iterator[Track]:
        """Yield a track for each side that other kernels than our plain ones may have computed."""
        yield track
        engine = self._run.engine
        if not track.is_mirror and (engine.plain is not engine or engine.options.recorded_on):
            yield track.mirror

    def _survey(self, side: Track) -> list[Specimen]:
        """Return a sample of one side's whole run, and of the body that the track is in."""
        other = self._top.other
        if isinstance(other, RecordedRun) and not side.is_mirror:
            other = replace(other, values=Values(_ahead(other.run).values, to_host))
        whole = Track(self._top.graph, (), _ahead(self._run).values, other)
        tracks = [whole.mirror if side.is_mirror else whole, *([side] if side.frames else [])]
        return [each for track in tracks for each in sample(self._run.engine.plain, track)]

    def _asked_of(self, is_ours: bool) -> set[Economy]:
        """Return the economies that `allow=`, a run's options or its model ask for."""
        other = self._top.other
        journal, formats = self._run.journal if is_ours else other.journal, {*ALLOWED[self._allow]}
        if journal:
            formats |= ALLOWED.get(journal.options.device_details.get("allow"), set())
            formats.add(format_named(journal.options.precision))
        graph = (journal or self._run.journal).graph
        levels = map(accuracy_level, graph.walk())
        asked = {*map(_ACCURACY_LEVELS.get, levels)}
        if journal and not (is_ours or other.alignment.same_graph):
            asked.update(_of_a_converted_model(graph))
        return {each for each in ECONOMIES if each in asked or each.format in formats}


def _of_a_converted_model(graph: Graph) -> Iterator[Economy]:
    """Yield what its types come to, where we see only its float32 values."""
    for tensor in graph.tensors():
        yield Economy("weights", format_of(tensor))
    for node in graph.walk():
        if node.operator == "Cast" and isinstance(code := node.attributes.get("to"), int):
            yield Economy("values", format_named(numpy_type(code)))


def _is_general(economy: Economy, arithmetic: Arithmetic, specimens: Sequence[Specimen]) -> bool:
    """Whether enough nodes show an economy. One that alone does so, among others, has a fault."""
    votes: dict[bool | None, set[frozenset[Node]]] = {True: set(), False: set(), None: set()}
    for each in specimens:
        votes[each.shows(economy, arithmetic)].add(frozenset(each.nodes_for(economy, arithmetic)))
    do, could = frozenset().union(*votes[True]), frozenset().union(*votes[True], *votes[False])
    if len(do) < 2:
        return economy.leaves_a_mark and do == could and any(has_trait(n, "product") for n in do)
    # Mere noise proves less, and one value can bear a mark by chance.
    is_sure = economy.leaves_a_mark and len(votes[True]) > 1
    return len(do) >= (_QUORUM if is_sure else 1 - _QUORUM) * len(could)


def _ahead(run: Run) -> Journal:
    """Return a run's journal or, if it is paused, that of a second one which has gone further.

    That goes on by as many steps as the model has nodes, since a loop may never end.
    """
    journal = run.journal
    if journal.ended or run.sealed:
        return journal
    again = run.again()
    again.advance(len(journal.stops) + sum(1 for _ in journal.graph.walk()))
    return again.journal
