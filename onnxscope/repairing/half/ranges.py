"""Find the nodes whose values do not fit a half type, or might not on other inputs."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from onnxscope.dataflow import Wire
from onnxscope.model.program import Node
from onnxscope.ops.registry import has_trait
from onnxscope.repairing.half.layout import Layout, reached
from onnxscope.repairing.half.masks import is_only_mask, size_of_mask
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import operands_of, results_of
from onnxscope.values import FLOAT32, HostArray, Value, is_tensor, limits_of, to_host

MARGIN = 8
"""How many times larger a value may get on other inputs. T5 needs that much."""
OVERFLOWS = f"for values that overflow, or would at {MARGIN} times their size"
UNDERFLOWS = "for values that underflow"
LIKE_OTHERS = "for the same places in other layers"
COUNTS = "for positions, which longer inputs make too large to be exact"
UNSEEN = "for a branch that no sample takes"
_TWO_MASKS = 2.1
_COARSE = 2.0**-7  # Of the least normal number. A constant below it is left with three bits.
_TABLE = 4096  # Elements. A larger constant is a weight.


class Size(NamedTuple):
    """The largest magnitudes that a value has had."""

    plain: float = 0.0
    mask: float = 0.0


class Survey(NamedTuple):
    """The sizes in one run. There is one for each sample, so it holds arrays."""

    sizes: HostArray
    """A row for each of the layout's `types`: its `Size`, or -1 if the run does not have it."""
    ran: HostArray
    """The ids of the nodes that ran."""


def surveyed(journal: Journal, layout: Layout) -> Survey:
    """Measure each float value of a run. Elements count as a mask only if they come from one."""
    flow, largest = layout.flow, dict[Wire, Size]()
    wires = {node.id: (*flow.operands[node], *flow.results[node]) for node in flow.operands}
    known: dict[int, Size] = {}  # The journal keeps the values, and so their ids.

    def size_of(value: Value, inherited: float | None) -> Size:
        if isinstance(value, list):
            return _largest(size_of(item, inherited) for item in value)
        if id(value) not in known and is_tensor(value) and value.dtype == FLOAT32:
            known[id(value)] = _size(to_host(value), inherited)
        return known.get(id(value), Size())

    for step in journal.steps:
        sizes = [size_of(value, None) for value in operands_of(step)]
        inherited = None if has_trait(step.node, "constant") else _largest(sizes).mask
        sizes += [size_of(value, inherited) for value in results_of(step)]
        for wire, size in zip(wires[step.node.id], sizes, strict=False):
            largest[wire] = _largest([size, largest.get(wire, size)])
    rows = np.array([largest.get(wire, (-1, -1)) for wire in layout.types], np.float32)
    return Survey(rows, np.array([*{step.node.id for step in journal.steps}], np.int32))


def _size(x: HostArray, inherited: float | None = None) -> Size:
    """Measure a tensor. If it was computed, `inherited` is the largest mask among the operands."""
    mask, plain = size_of_mask(x)
    is_mask = mask and (is_only_mask(x) if inherited is None else mask <= _TWO_MASKS * inherited)
    return Size(plain, mask) if is_mask else Size(max(plain, mask))


class Ranges:
    """What some surveys say of a model's values."""

    def __init__(self, layout: Layout, surveys: Iterable[Survey]) -> None:
        self._layout, self._ran = layout, set[int]()
        largest = np.full((len(layout.types), 2), -1, np.float32)
        for survey in surveys:
            np.maximum(largest, survey.sizes, out=largest)
            self._ran.update(survey.ran.tolist())
        rows = zip(layout.types, largest.tolist(), strict=True)
        self.sizes = {w: Size(*row) for w, row in rows if w in layout.floats and row[0] >= 0}
        for wire in layout.constants.keys() - self.sizes.keys():
            self.sizes[wire] = _size(layout.constants[wire])
        limits = limits_of(layout.dtype)
        self._most, self._least = float(limits.max), float(limits.smallest_normal)
        self.unfit: dict[Wire, str] = {}
        """The values that have to be float32, each with the reason."""
        for wire, size in self.sizes.items():
            if reason := self._why_unfit(wire, size):
                self.unfit[wire] = reason
        self.unfit = dict.fromkeys(self._guarded(), UNDERFLOWS) | self.unfit
        self.unfit = dict.fromkeys(self._alike(), LIKE_OTHERS) | self.unfit
        self.unfit = dict.fromkeys(self._counted(), COUNTS) | self.unfit

    def kept(self) -> dict[Node, str]:
        """Return the makers and readers of the unfit values, and the nodes that never ran."""
        layout = self._layout
        kept = {node: UNSEEN for node in layout.halved if node.id not in self._ran}
        for wire, reason in sorted(self.unfit.items(), key=lambda each: each[1] == OVERFLOWS):
            kept |= dict.fromkeys(layout.data_readers(wire), reason)
            if wire.producer and not self._only_picks_weights(wire.producer):
                kept[wire.producer] = reason
        return kept

    def _only_picks_weights(self, node: Node) -> bool:
        """Such a node has what fits, and to keep it would widen all of an embedding's table."""
        floats = self._layout.floats.intersection(self._layout.flow.operands[node])
        fit = floats and all(wire.is_constant and wire not in self.unfit for wire in floats)
        return bool(fit) and has_trait(node, "never_rounds")

    def _why_unfit(self, wire: Wire, size: Size) -> str:
        is_given = wire in self._layout.inputs
        largest = max(size) if is_given else size.plain  # An input's mask cannot be made smaller.
        if largest * (1 if wire.is_constant else MARGIN) > self._most:
            return OVERFLOWS
        least = self._least * (_COARSE if wire.is_constant else 1)
        return UNDERFLOWS if 0 < largest < least and not size.mask else ""

    def _guarded(self) -> Iterator[Wire]:
        """Yield what an epsilon keeps from being 0. On other inputs it can be the epsilon."""
        for wire, reason in self.unfit.items():
            for node in (
                self._layout.readers[wire] if reason == UNDERFLOWS and wire.is_constant else ()
            ):
                if node.operator in ("Add", "Clip", "Max"):
                    yield from self._layout.flow.results[node]

    def _alike(self) -> Iterator[Wire]:
        """Yield the values that have the place of an overflowing one, in any layer."""
        made = [w for w in self.sizes if w.producer and w.from_data and not w.passed]
        large = (wire for wire in made if self.unfit.get(wire) == OVERFLOWS)
        patterns = {pattern for wire in large for pattern in self._patterns(wire)}
        return (wire for wire in made if not patterns.isdisjoint(self._patterns(wire)))

    def _patterns(self, wire: Wire) -> list[Hashable]:
        """Return a value's place by what comes before it, and by what comes after."""
        layout, node = self._layout, wire.producer
        assert node
        operands = layout.flow.operands[node]
        weights = [layout.constants[each].shape for each in operands if each in layout.constants]
        own = re.sub(r"\d+", "", "/".join(node.scope)), node.operator, *weights
        before = [each.producer.operator for each in operands if each.producer and each.varies]
        after = sorted(reader.operator for reader in layout.data_readers(wire))
        return [(own, "before", *before)] * bool(before) + [(own, "after", *after)] * bool(after)

    def _counted(self) -> set[Wire]:
        """Return the floats that come of integers, and become angles or integers again."""
        layout, counted = self._layout, set[Wire]()
        ends: list[Wire] = []
        for node, operands in layout.flow.operands.items():
            floats = [wire for wire in operands if wire in layout.floats]
            results = layout.floats.intersection(layout.flow.results[node])
            types = {layout.types.get(wire) for wire in operands}
            starts = node.operator == "Range" or (node.operator == "Cast" and types <= _INDICES)
            others = [wire for wire in floats if wire not in counted]
            is_plain = all(
                not w.varies and np.size(layout.constants.get(w, 0)) <= _TABLE for w in others
            )
            if starts or (is_plain and len(others) < len(floats)):
                is_end = node.operator in ("Cos", "Sin") or (
                    node.operator == "Cast" and not results
                )
                ends += floats if is_end else ()
                counted |= set() if is_end else results

        def back(wire: Wire) -> set[Wire]:
            operands = layout.flow.operands[wire.producer] if wire.producer else ()
            return layout.floats.intersection(operands)

        return reached(ends, back)


_INDICES = {np.dtype(np.int32), np.dtype(np.int64)}


def _largest(sizes: Iterable[Size]) -> Size:
    return Size(*map(max, zip(Size(), *sizes, Size(), strict=True)))
