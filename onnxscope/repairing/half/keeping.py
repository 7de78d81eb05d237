"""Complete a choice: what else has to stay in float32 if some nodes and weights do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set

from onnxscope.dataflow import Wire
from onnxscope.model.passing import passes_values
from onnxscope.model.program import Node
from onnxscope.repairing.half.layout import Layout, reached
from onnxscope.repairing.half.masks import carrying
from onnxscope.repairing.half.ranges import Ranges

ROUNDS = "for rounding"
BETWEEN = "for passing values from one kept node to another"
SHARES = "for sharing a mask or a sequence with a kept node"
_SMALL = 256  # Elements of a constant that is not worth a Cast.


class Keeping:
    """The rules that tie one value's type to another's. Each use takes linear time."""

    def __init__(self, layout: Layout, ranges: Ranges, ends: Set[Wire]) -> None:
        """`ends` are the model's inputs and outputs that have to stay float32."""
        self._layout, self._ends = layout, ends
        self._forced, self._unfit = ranges.kept() | layout.fixed, ranges.unfit
        masks = carrying(layout, (wire for wire, size in ranges.sizes.items() if size.mask))
        self._ties: dict[Node | Wire, list[Node | Wire]] = defaultdict(list)
        """From a mask or a sequence to its nodes, and back. What it links has one type.

        A mask is made smaller to fit a half type, which large scores in float32 would overcome.
        """
        for wire in masks | layout.containers:
            for node in self._users(wire):
                self._ties[wire].append(node)
                self._ties[node].append(wire)
        self._movers = {n for n in layout.halved if layout.only_moves(n)}

    def complete(
        self, nodes: Iterable[Node], weights: Iterable[Wire]
    ) -> tuple[dict[Node, str], set[Wire]]:
        """Return the nodes that compute in float32, each with why, and the values given in it."""
        layout, given = self._layout, {*weights}
        readers = (node for wire in given for node in layout.data_readers(wire))
        reasons = dict.fromkeys((*nodes, *readers), ROUNDS) | self._forced
        while True:
            starts: list[Node | Wire] = [*reasons, *(self._ends & layout.containers)]
            for each in reached(starts, lambda each: self._ties.get(each, ())):
                if isinstance(each, Wire):
                    given.add(each)
                else:
                    reasons.setdefault(each, SHARES)
            if not (between := self._between(reasons.keys())):
                break
            reasons |= dict.fromkeys(between, BETWEEN)
        small = (wire for wire, constant in layout.constants.items() if constant.size <= _SMALL)
        given.update(w for w in (*small, *layout.inputs) if self._is_read_wide(w, reasons.keys()))
        return reasons, {*given, *self._unfit, *self._ends}

    def _users(self, wire: Wire) -> Iterator[Node]:
        """Yield the nodes that make or read a value, with the bodies that map a sequence."""
        layout = self._layout
        for each in (wire, *layout.sources.get(wire, ())):
            for node in filter(None, (each.producer, *layout.data_readers(each))):
                for user in node.walk() if node.operator == "SequenceMap" else [node]:
                    if layout.values_of(user) and user.operator != "Constant" and not user.function:
                        yield user

    def _between(self, kept: Set[Node]) -> list[Node]:
        """Return the other nodes that only move a float32 value to where it is float32 again."""
        layout, flow, movers = self._layout, self._layout.flow, self._movers

        def onward(wire: Wire) -> list[Wire]:
            readers = movers.intersection(layout.readers[wire])
            moved = (w for node in readers for w in layout.halved[node])
            return [*moved, *layout.targets.get(wire, ())]

        def back(wire: Wire) -> list[Wire]:
            moved = flow.operands[wire.producer] if wire.producer in movers else ()
            return [*layout.floats.intersection(moved), *layout.sources.get(wire, ())]

        wide = [node for node in kept if not passes_values(node) or node in layout.fixed]
        made = layout.floats.intersection(w for node in wide for w in flow.results[node])
        read = layout.floats.intersection(w for node in wide for w in flow.operands[node])
        fed = reached([*made, *layout.doubles, *(self._ends & {*layout.inputs})], onward)
        needed = reached([*read, *(self._ends & {*layout.outputs})], back)
        return [
            node
            for node in movers - kept
            if not (fed.isdisjoint(flow.operands[node]) or needed.isdisjoint(flow.results[node]))
        ]

    def _is_read_wide(self, wire: Wire, kept: Set[Node]) -> bool:
        layout = self._layout
        return any(
            node in kept or (node, place) in layout.wide_operands
            for node in layout.data_readers(wire)
            for place, operand in enumerate(layout.flow.operands[node])
            if operand is wire
        )


def wide_values(layout: Layout, kept: Set[Node], given: Set[Wire]) -> set[Wire]:
    """Return all the values that are made or stored in float32."""
    flow = layout.flow
    wide = {wire for wire in given if wire.producer is None or wire in layout.constants}
    for node, results in flow.results.items():
        if node.function or node.operator == "Constant":
            continue  # A call's values are those of its function's nodes.
        arguments = [flow.given[b][name] for b in node.bodies.values() for name in b.inputs]
        if not passes_values(node):
            halved = () if node in kept else layout.halved.get(node, ())
            wide.update(arguments, (wire for wire in results if wire not in halved))
        elif node in kept and (
            node in layout.fixed or not layout.containers.isdisjoint(layout.values_of(node))
        ):
            wide.update(arguments, results)
    return reached(wide & layout.floats, lambda wire: layout.targets.get(wire, ()))
