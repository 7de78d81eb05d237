"""The largest magnitude of each float value of a run."""

from __future__ import annotations

from collections.abc import Iterable

from onnxscope.model.program import Graph, Node
from onnxscope.ops.registry import has_trait
from onnxscope.trace.extents import Extent, as_array, extent_of, parts_of
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Step, operands_of, results_of
from onnxscope.values import Value

FLOAT16_MAX = 65504.0


class Ranges:
    """Reads each tensor once. It is known by its identity, which the journal keeps alive."""

    def __init__(self, journal: Journal) -> None:
        self.largest: dict[str, float] = {}
        """By name, over all graphs and iterations, and without masks."""
        self.producers: dict[str, Node] = {}
        self._extents: dict[int, Extent] = {}
        self._grown: set[int] = set()
        """The tensors that arithmetic has made as large as a mask."""
        graph = journal.graph
        for name, value in journal.values.items():
            if name not in graph.producers or name in journal.edited:
                self._measure_given(name, value, journal.feeds.get(name, graph.weights.get(name)))
        bodies: set[Graph] = set()
        for calls in journal.calls.values():
            for frame in calls:
                if frame.graph not in bodies:
                    bodies.add(frame.graph)
                    stored = journal.values_in(frame)
                    for name, weight in frame.graph.weights.items():
                        self._measure_given(name, stored.get(name), weight)
        for step in journal.steps:
            if journal.counts(step.frames):
                self._measure_step(step)

    def extent(self, part: Value) -> Extent:
        if (extent := self._extents.get(id(part))) is None:
            extent = self._extents[id(part)] = extent_of(as_array(part))
        return extent

    def _measure_given(self, name: str, stored: Value, original: Value) -> None:
        for part in parts_of(stored):
            extent = self.extent(part)
            is_mask = extent.largest >= FLOAT16_MAX
            self._note(name, extent.unmasked if is_mask else extent.largest)
            if extent.kinds or not extent.largest:  # Rounding may have hidden how far off it is.
                for unrounded in parts_of(original):
                    self._note(name, self.extent(unrounded).unmasked)

    def _measure_step(self, step: Step) -> None:
        node = step.node
        for name, value in zip(node.outputs, results_of(step), strict=False):
            if name and has_trait(node, "constant"):
                self._measure_given(name, value, node.attributes.get("value"))
            elif name:
                for part in parts_of(value):
                    self._note(name, self._without_masks(part, step))
            self.producers.setdefault(name, node)

    def _without_masks(self, part: Value, step: Step) -> float:
        extent = self.extent(part)
        if extent.largest == extent.unmasked:
            return extent.largest
        if id(part) not in self._grown and (step.node.bodies or self._has_mask(operands_of(step))):
            return extent.unmasked
        self._grown.add(id(part))
        return extent.largest

    def _has_mask(self, values: Iterable[Value]) -> bool:
        parts = (part for value in values for part in parts_of(value))
        extents = (self.extent(part) for part in parts if id(part) not in self._grown)
        return any(extent.largest > extent.unmasked for extent in extents)

    def _note(self, name: str, largest: float) -> None:
        if largest > self.largest.get(name, -1):
            self.largest[name] = largest
