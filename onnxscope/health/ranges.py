"""How large each value of a run gets, and which hold NaN or infinity."""

from __future__ import annotations

import math
from collections.abc import Set

from onnxscope.model.program import Graph, Node
from onnxscope.ops.registry import has_trait
from onnxscope.trace.extents import Extent, as_array, extent_of, parts_of, written_in
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Step, operands_of, results_of
from onnxscope.values import Items, Value, holds_floats, limits_of

FLOAT16_MAX = 65504.0
_NOTHING = Extent(-1.0, -1.0)
"""That of a value without floats."""


class Ranges:
    """The extents of a run's values. Each tensor is read once."""

    def __init__(self, journal: Journal) -> None:
        self.largest: dict[str, float] = {}
        """By name, over all graphs and iterations, and without masks."""
        self.producers: dict[str, Node] = {}
        self._extents: dict[int, tuple[Value, Extent]] = {}  # With the value, to keep its id.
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
        precision = journal.options.precision
        most = math.inf if precision is None else float(limits_of(precision).max)
        extents = (extent for _, extent in self._extents.values())
        self.may_have_births = any(extent.kinds or extent.largest > most for extent in extents)
        """With a `precision`, an operand can overflow as it is read, and no value show it."""

    def extent(self, value: Value) -> Extent:
        """Return that of a value's floats. A sequence that has grown is read only where it has."""
        if known := self._extents.get(id(value)):
            return known[1]
        if holds_floats(value) or isinstance(value, dict):
            extent = extent_of(as_array(value))
        elif isinstance(value, list):
            splice = value.splice if isinstance(value, Items) else None
            has_grown = splice and splice.start == splice.stop and id(splice.base) in self._extents
            items = [splice.base, *splice.added] if splice and has_grown else value
            largest, unmasked, kinds = zip(_NOTHING, *map(self.extent, items), strict=True)
            extent = Extent(max(largest), max(unmasked), frozenset().union(*kinds))
        else:
            return _NOTHING
        if type(value) is not list:  # A plain list is no value of the run, and can change.
            self._extents[id(value)] = value, extent
        return extent

    def kinds(self, value: Value) -> Set[str]:
        """Return which of NaN and the infinities a value holds."""
        return self.extent(value).kinds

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
                self._measure_given(name, value, written_in(node))
            elif name:
                self._note(name, self._without_masks(value, step))
            self.producers.setdefault(name, node)

    def _without_masks(self, value: Value, step: Step) -> float:
        extent = self.extent(value)
        if extent.largest == extent.unmasked:
            return extent.largest
        operands = (self.extent(each) for each in operands_of(step) if id(each) not in self._grown)
        has_mask = step.node.bodies or any(each.largest > each.unmasked for each in operands)
        if has_mask and id(value) not in self._grown:
            return extent.unmasked
        self._grown.add(id(value))
        return extent.largest

    def _note(self, name: str, largest: float) -> None:
        if largest > self.largest.get(name, -1):
            self.largest[name] = largest
