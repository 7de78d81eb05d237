"""One run of a graph, followed on both sides: their live values, and what each went through."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxscope.comparison.alignment import Alignment
from onnxscope.comparison.alignment.layouts import Layouts
from onnxscope.comparison.recompute import Region, as_operand
from onnxscope.comparison.reference import Reference
from onnxscope.comparison.sequences import Abridged
from onnxscope.difference.arithmetic import NO_FLOAT, Format, format_of
from onnxscope.difference.bounds import jumps, rounds
from onnxscope.difference.magnitude import underflows
from onnxscope.difference.metrics import Difference, flat
from onnxscope.difference.tolerance import precision_of
from onnxscope.model.program import Graph, Node
from onnxscope.ops.random import draws
from onnxscope.trace.steps import Frame, Frames, Values
from onnxscope.values import Value, has_nan, is_numeric, is_tensor, to_host


class Lineage(NamedTuple):
    """What a value went through, which decides how the nodes that read it are judged."""

    precision: float = 0.0
    """The tolerance of the coarsest float type anywhere upstream."""
    faulty: bool = False
    """More than rounding is at work: an input that differs lies upstream, or else `blamed`."""
    blamed: bool = False
    """A culprit or a random draw lies upstream."""
    # The rest look back only as far as the nearest values that both sides hold.
    narrowed: Format = NO_FLOAT
    """The coarsest format in which they hold a value that is wider on our side."""
    rounds: bool = False
    """A float was computed, or changed its type."""
    jumps: bool = False
    """A node is discontinuous."""
    error: float = 0.0
    off: bool = False
    in_region: bool = False
    nan_ours: bool = False
    nan_theirs: bool = False
    underflowed: bool = False
    """Their value is too small for our type."""
    tipped: bool = False
    """A discontinuous node gave another result on their values."""
    random: bool = False
    lost: bool = False
    """A node could not be recomputed, so their value is unknown."""


_PRISTINE = Lineage()


def merged(parents: Iterable[Lineage]) -> Lineage:
    distinct = set(parents) - {_PRISTINE}
    if len(distinct) < 2:
        return next(iter(distinct), _PRISTINE)
    return Lineage._make(map(max, *distinct))


class _Ourselves(Reference):
    """A run's own inputs and computed values, in the place of the other side's."""

    values: Values

    def __init__(self, graph: Graph, values: Mapping[str, Value]) -> None:
        self.values, self._weights = Values(values, to_host), graph.weights
        self.alignment = Alignment({}, [], [], same_graph=True, layouts=Layouts(()))

    def __contains__(self, name: str) -> bool:
        return name in self.values and name not in self._weights

    def stored(self, name: str) -> Value:
        return self.values[name]

    def held(self, name: str) -> Value:
        return self.values.held(name)

    def value(self, name: str, ours: Value) -> Value:
        return ours

    def inside(self, graph: Graph, ours: Mapping[str, Value], call: Frame) -> Reference:
        return _Ourselves(graph, ours)


class Track:
    """One run of a graph, with the reference's values beside ours.

    `outer` is the track whose values a body can capture.
    """

    def __init__(
        self,
        graph: Graph,
        frames: Frames,
        ours: dict[str, Value],
        other: Reference,
        outer: Track | None = None,
    ) -> None:
        self.graph, self.frames, self.outer = graph, frames, outer
        self.ours, self.other = ours, other
        self.outputs = frozenset(() if frames else graph.outputs)
        """The model's outputs. A body has none."""
        self.shadow: dict[str, Value] = {}
        """Their live values, where those may not be ours."""
        self.lineages: dict[str, Lineage] = {}
        self.differing: set[str] = set()
        """The inputs and computed values that are beyond the tolerance."""
        self.blamed_inside: set[Node] = set()
        """The nodes that have a culprit in a body."""
        self.followed: set[Node] = set()
        """The nodes whose bodies were compared too."""

    def owner(self, name: str) -> Track:
        return self.outer.owner(name) if self.outer and name in self.graph.captures else self

    def our(self, name: str) -> Value:
        return to_host(self.owner(name).ours[name])

    def held(self, name: str) -> Value:
        """Return our value wherever it lies, for its type and shape."""
        return self.owner(name).ours.get(name)

    def narrowed(self, name: str) -> Format:
        """Return the format of their value, if that is coarser than ours."""
        theirs = max(format_of(self.other.held(name)), self.other.resolution)
        return theirs if NO_FLOAT < format_of(self.held(name)) < theirs else NO_FLOAT

    @property
    def is_mirror(self) -> bool:
        return isinstance(self.other, _Ourselves)

    @cached_property
    def mirror(self) -> Track:
        """Our run against its own values, to try its steps on other kernels."""
        outer = self.outer and self.outer.mirror
        return Track(self.graph, self.frames, self.ours, _Ourselves(self.graph, self.ours), outer)

    def lineage_of(self, node: Node) -> Lineage:
        """Return what all that a node reads went through."""
        return merged(self.owner(name).lineages.get(name, _PRISTINE) for name in node.reads)

    def shadows(self, node: Node) -> dict[str, Value]:
        """Return their values for what a node reads, where those may not be ours."""
        tracks = {name: self.owner(name) for name in node.reads}
        return {name: track.shadow[name] for name, track in tracks.items() if name in track.shadow}

    def adopt(self, name: str, both: Abridged, total: Difference, upstream: Lineage) -> None:
        """Go on from their value, which both sides hold."""
        ours, theirs = both.ours, both.theirs
        mine, other = flat(ours), flat(theirs)
        own = precision_of(mine.dtype, other.dtype)
        usable = is_tensor(ours) == is_tensor(theirs) and is_numeric(mine.dtype) == is_numeric(
            other.dtype
        )
        all_measured = total.size == mine.size and mine.dtype == other.dtype
        if usable and (total.off or total.max_abs_error or not all_measured):
            self.shadow[name] = both.operand or as_operand(theirs, ours)
        if total.off:
            self.differing.add(name)
        disagree, narrowed = total.nonfinite > 0, self.narrowed(name)
        self.lineages[name] = Lineage(
            precision=max(upstream.precision, own),
            faulty=upstream.faulty,
            blamed=upstream.blamed,
            narrowed=narrowed,
            rounds=format_of(ours) != format_of(theirs) or narrowed is not NO_FLOAT,
            error=total.error,
            off=total.off > 0,
            nan_ours=(disagree and bool((~np.isfinite(mine) & np.isfinite(other)).any()))
            or (mine.shape != other.shape and has_nan(mine) and not has_nan(other)),
            nan_theirs=((total.may_hold_nan or not all_measured) and has_nan(other))
            or (disagree and bool((np.isinf(other) & (mine != other)).any())),
            underflowed=total.off > 0 and underflows(other, mine.dtype),
            lost=not usable,
        )

    def stand_in(
        self, name: str, ours: Value, again: Value, reads: Mapping[str, Value], lineage: Lineage
    ) -> None:
        """Go on from the recomputed value, since they lack this one."""
        node, tipped = self.graph.producers[name], lineage.tipped
        is_discontinuous = jumps(node, reads.values(), ours)
        if again is not None and again is not ours:
            self.shadow[name] = again
            tipped = tipped or (is_discontinuous and not np.array_equal(again, to_host(ours)))
        own = precision_of(ours.dtype) if is_tensor(ours) else 0.0
        self.lineages[name] = lineage._replace(
            precision=max(lineage.precision, own),
            rounds=lineage.rounds or rounds(node, (*map(self.held, node.reads), ours)),
            jumps=lineage.jumps or is_discontinuous,
            in_region=bool(node.reads),
            tipped=tipped,
            lost=again is None and ours is not None,
        )

    def region(self, name: str, known: Container[str] = ()) -> Region:
        """Return the nodes behind a value, back to those that they hold or that are `known`."""
        producers = self.graph.producers
        found, waiting = {producers[name]}, [producers[name]]
        while waiting:
            for read in waiting.pop().reads:
                node = producers.get(read)
                if node and node not in found and read not in known and read not in self.other:
                    found.add(node)
                    waiting.append(node)
        return Region(name, sorted(found, key=self.graph.order.__getitem__), self.given)

    def suspects(self, name: str) -> list[Node]:
        """Return the nodes of a value's region, but for the constants that they read."""
        *others, last = self.region(name).nodes
        return [*(node for node in others if node.reads or draws(node)), last]

    def given(self, name: str) -> Value:
        """Return their value as an operand for our nodes, or what stands in for it."""
        track, ours = self.owner(name), self.our(name)
        if name in track.other:
            return as_operand(track.other.value(name, ours), ours)
        return track.shadow.get(name, ours)
