"""Follow each NaN and infinity of a run from where it is born to where it ends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from onnxscope.model.passing import passed_in, passed_out, passes_values
from onnxscope.model.program import Graph, Node
from onnxscope.ops.registry import has_trait
from onnxscope.trace import causes
from onnxscope.trace.extents import (
    INFINITIES,
    MINUS,
    NAN,
    PLUS,
    Extent,
    as_array,
    kinds_in,
    locate,
    parts_of,
)
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frames, Step, innermost, operands_of, results_of
from onnxscope.values import Array, Value

FATES = ("output", "swallowed", "pending", "harmless")
"""From worst to best."""
BIRTHS = ("nan", "overflow")
"""What `births_at` can find."""


def born(made: Set[str], sources: Set[str]) -> set[str]:
    """Return "nan" and "inf" where a value holds that kind and none of its sources does.

    This is the one rule of birth. An infinity that only changes its sign is not new.
    """
    is_new = {
        NAN: NAN in made and NAN not in sources,
        "inf": bool(made & INFINITIES) and not sources & INFINITIES,
    }
    return {kind for kind, holds in is_new.items() if holds}


def births_at(journal: Journal, step: Step) -> list[str]:
    """Return which of "nan" and "overflow" begin at a step. It reads only that step's values.

    No step makes an input or a weight, so a NaN in one begins at each node that passes it on. An
    infinity that the model's author wrote, such as a mask, is no overflow. One that comes of
    rounding an operand to the run's precision is.
    """
    node, made = step.node, kinds_in(results_of(step))
    is_rounded = journal.options.precision is not None
    if not (made or is_rounded):
        return []
    computed, given = _sources(journal, step)
    sources = computed | given
    overflows = is_rounded and any(
        operand is not sources.get(name, operand) and _overflowed(operand, sources[name])
        for name, operand in zip(node.inputs, operands_of(step), strict=True)
    )
    if not made:
        return ["overflow"] if overflows else []
    calls = journal.calls_of(node, innermost(step.frames)) or ()
    inside = kinds_in(journal.values_in(f).get(name) for f in calls for name in f.graph.outputs)
    read, stored = kinds_in(computed.values()), kinds_in(given.values())
    written = kinds_in(map(_numbers, node.attributes.values()))
    begins = {
        "nan": NAN in born(made, read | (inside - stored)),
        "overflow": overflows or "inf" in born(made, read | inside | stored | written),
    }
    return [kind for kind in BIRTHS if begins[kind]]


def _sources(journal: Journal, step: Step) -> tuple[dict[str, Value], dict[str, Value]]:
    """Return what a step read, before any rounding: computed values, then inputs and weights."""
    seen = journal.values_at(journal.position_of(step.node, step.frames) or 0, step.frames)
    computed, given = {}, {}
    for name in filter(seen.__contains__, step.node.reads):
        frames, _ = journal.versions(name, step.frames)
        weights = frames[-1].graph.weights if frames else journal.graph.weights
        original = weights.get(name) if frames else journal.feeds.get(name, weights.get(name))
        if original is None:
            computed[name] = seen[name]
        else:
            given[name] = seen[name] if any(e.name == name for e in journal.edits) else original
    return computed, given


def _overflowed(rounded: Value, original: Value) -> bool:
    kinds = kinds_in([rounded])
    return bool(kinds) and "inf" in born(kinds, kinds_in([original]))


def _numbers(attribute: object) -> Value:
    if isinstance(attribute, list):
        return np.array([item for item in attribute if isinstance(item, float)])
    return np.array(attribute) if isinstance(attribute, float) else attribute


@dataclass(eq=False)
class Birth:
    """A value that holds NaN or infinity without having got it from another.

    `count`, `index`, `cause` and `frames` describe the first of the `times` that it happened.
    """

    node: Node | None
    value: str
    kind: str
    count: int
    index: tuple[int, ...]
    cause: str
    frames: Frames
    times: int = 1
    fate: str = "harmless"
    ends_at: Node | None = None
    outputs: tuple[str, ...] = ()

    @property
    def harmful(self) -> bool:
        return self.fate != "harmless" and not (self.fate == "pending" and is_mask(self))


_Lineage: TypeAlias = dict[str, set[Birth]]
"""For each kind of element that a tensor holds, the births that it may come from."""
_Cause: TypeAlias = Callable[[Array, tuple[int, ...], str], str]


class Births:
    """Finds every birth of a run, and its fate.

    Tensors are told apart by identity, since bodies and sequences hand them on as they are.
    """

    def __init__(self, journal: Journal, extent: Callable[[Value], Extent]) -> None:
        self._journal = journal
        self._extent = extent
        self._births: dict[tuple[Graph, str, str], Birth] = {}
        self._lineages: dict[int, _Lineage] = {}

    def follow(self) -> list[Birth]:
        graph = self._journal.graph
        for name in (*graph.inputs, *graph.weights):
            self._latest(name, ())
        for step in self._journal.steps:
            if self._journal.counts(step.frames) and self._tainted(
                (*operands_of(step), *results_of(step))
            ):
                self._follow_step(step)
        for name in graph.outputs:
            for birth in _all(self._latest(name, ())):
                birth.fate, birth.ends_at = "output", None
                birth.outputs = tuple(dict.fromkeys((*birth.outputs, name)))
        if self._journal.error or not self._journal.ended:
            self._mark_pending()
        return list(self._births.values())

    def _tainted(self, values: Iterable[Value]) -> list[Value]:
        return [part for value in values for part in parts_of(value) if self._extent(part).kinds]

    def _follow_step(self, step: Step) -> None:
        node, frames = step.node, step.frames
        read = zip(node.inputs, operands_of(step), strict=True)
        given = [self._lineage(value, name, frames, node) for name, value in read]
        calls = self._journal.calls_of(node, innermost(frames)) or []
        if node.bodies and not passes_values(node):
            given += self._outputs_of_bodies(node, frames)
        sources = _merged(given)
        held = set(sources)

        def cause(result: Array, index: tuple[int, ...], kind: str) -> str:
            return causes.cause_of(node, operands_of(step), held, result, index, kind)

        made: list[_Lineage] = []
        for name, value in zip(node.outputs, results_of(step), strict=False):
            for part in self._tainted([value]) if name else ():
                if id(part) not in self._lineages:
                    inner = [(passed_out(node, f.graph).get(name), f) for f in calls]
                    rows = [self._latest(own, (*frames, f)) for own, f in inner if own]
                    parents = _merged(rows) if rows else sources
                    self._inherit(part, parents, node, name, frames, cause)
                made.append(self._lineages[id(part)])
        if not passes_values(node):
            self._mark_ends(node, given, made)

    def _outputs_of_bodies(self, node: Node, frames: Frames) -> list[_Lineage]:
        calls = self._journal.calls.get((innermost(frames), node), [])
        return [self._latest(name, (*frames, f)) for f in calls for name in f.graph.outputs]

    def _inherit(
        self,
        part: Value,
        parents: _Lineage,
        node: Node | None,
        name: str,
        frames: Frames,
        cause: _Cause,
    ) -> None:
        kinds = self._extent(part).kinds
        lineage = self._lineages[id(part)] = {kind: set(parents.get(kind, ())) for kind in kinds}
        infinite = parents.get(PLUS, set()) | parents.get(MINUS, set())
        new = born(kinds, {kind for kind, births in parents.items() if births})
        origins = {self._born(part, "inf", node, name, frames, cause)} if "inf" in new else infinite
        for sign in kinds & INFINITIES:
            lineage[sign] = lineage[sign] or set(origins)  # It may have changed its sign.
        if NAN in new:
            # A mask is not to blame for a row in which everything is masked.
            masks = {b for b in infinite if is_mask(b)} if node and causes.takes_masks(node) else ()
            birth = self._born(part, NAN, node, name, frames, cause)
            lineage[NAN] = {birth} | infinite.difference(masks)

    def _born(
        self, part: Value, kind: str, node: Node | None, name: str, frames: Frames, cause: _Cause
    ) -> Birth:
        key = (self._graph(frames), name, kind)
        if birth := self._births.get(key):
            birth.times += 1
            return birth
        count, index = locate(array := as_array(part), kind)
        birth = Birth(node, name, kind, count, index, cause(array, index, kind), frames)
        return self._births.setdefault(key, birth)

    def _mark_ends(self, node: Node, given: Sequence[_Lineage], made: list[_Lineage]) -> None:
        survivors = _all(_merged(made))
        with_nan = [lineage[NAN] for lineage in made if NAN in lineage]
        for position, lineage in enumerate(given):
            for kind, births in lineage.items():
                fate = "harmless" if causes.drops_rightly(node, position, kind) else "swallowed"
                if fate == "swallowed" and with_nan:  # It is lost among NaN from elsewhere.
                    for parents in with_nan:
                        parents |= births
                elif not has_trait(node, "reads_shape"):
                    for birth in births - survivors:
                        if birth.fate == "harmless":
                            birth.fate, birth.ends_at = fate, node

    def _mark_pending(self) -> None:
        """Mark what the nodes that did not run would have read."""
        stops = self._journal.stops
        open_frames = stops[-1].frames if stops else ()
        ran = {(innermost(step.frames), step.node) for step in self._journal.steps}
        lineages = []
        for frames in (open_frames[:depth] for depth in range(len(open_frames) + 1)):
            for node in self._graph(frames).nodes:
                if (innermost(frames), node) not in ran:
                    lineages += [self._latest(name, frames) for name in node.reads]
                    lineages += self._outputs_of_bodies(node, frames)
        for birth in _all(_merged(lineages)):
            if birth.fate == "harmless":
                birth.fate, birth.ends_at = "pending", None

    def _latest(self, name: str, frames: Frames) -> _Lineage:
        owner, versions = self._journal.versions(name, frames)
        if len(owner) < len(frames) and name in self._graph(frames).value_names:
            return {}  # It has not been computed yet, and an outer graph has a namesake.
        return self._lineage(versions[-1], name, frames) if versions else {}

    def _lineage(
        self, value: Value, name: str, frames: Frames, reader: Node | None = None
    ) -> _Lineage:
        parts = self._tainted([value])
        for part in parts:
            if id(part) not in self._lineages:
                self._trace_back(part, name, frames, reader)
        return _merged(self._lineages[id(part)] for part in parts)

    def _trace_back(self, part: Value, name: str, seen_from: Frames, reader: Node | None) -> None:
        """Explain a tensor that no step made."""
        frames, versions = self._journal.versions(name, seen_from)
        graph, feeds = self._graph(frames), {} if frames else self._journal.feeds
        own = [i for i, value in enumerate(versions) if any(p is part for p in parts_of(value))]
        node, parents, original, role = None, {}, None, "the replacement"
        if not own:
            parents = self._latest(name, frames)
            self._inherit(part, parents, reader, name, seen_from, _overflow_on_reading)
            return
        if name in feeds and own[0] == (name in graph.weights):
            original, role = feeds[name], "the input"
        elif own[0] == 0 and name in graph.weights:
            original, role = graph.weights[name], "the weight"
        elif own[0] == 0 and frames:
            node, role = frames[-1].node, "its body's input"
            outer = passed_in(node, graph).get(name)
            names = [outer] if outer else filter(None, node.inputs)
            parents = _merged(self._latest(outer, frames[:-1]) for outer in names)

        def cause(stored: Array, index: tuple[int, ...], kind: str) -> str:
            return causes.cause_in_given(original, stored, index, role)

        self._inherit(part, parents, node, name, frames, cause)

    def _graph(self, frames: Frames) -> Graph:
        return frames[-1].graph if frames else self._journal.graph


def _overflow_on_reading(rounded: Array, index: tuple[int, ...], kind: str) -> str:
    return f"{causes.overflow(rounded)}, on reading it"


def is_mask(birth: Birth) -> bool:
    """Whether it is an infinity that the model's author wrote."""
    return birth.kind == "inf" and birth.cause.endswith(causes.AS_GIVEN)


def _merged(lineages: Iterable[_Lineage]) -> _Lineage:
    merged: _Lineage = defaultdict(set)
    for lineage in lineages:
        for kind, births in lineage.items():
            merged[kind] |= births
    return merged


def _all(lineage: _Lineage) -> set[Birth]:
    return set().union(*lineage.values())
