"""Choose what stays in float32: first for range, and then for rounding."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from functools import partial
from typing import NamedTuple, TypeVar

from onnxscope.dataflow import Wire
from onnxscope.model.draft import Draft
from onnxscope.model.passing import passes_values
from onnxscope.model.program import Node, Program
from onnxscope.repairing.bench import Bench
from onnxscope.repairing.half.layout import Layout
from onnxscope.repairing.half.masks import carrying
from onnxscope.repairing.half.opsets import with_bfloat16
from onnxscope.repairing.half.ranges import Ranges, Survey, surveyed
from onnxscope.repairing.half.rounding import ranked
from onnxscope.repairing.half.writing import Types, Writer
from onnxscope.runtime.options import prepare
from onnxscope.runtime.run import Run
from onnxscope.text import bytes_text
from onnxscope.values import BFLOAT16, DType

_Item = TypeVar("_Item")
ROUNDS = "for rounding"
BETWEEN = "for passing values from one kept node to another"
SHARES = "for sharing a mask or a sequence with a kept node"
_SMALL = 256  # Elements of a constant that is not worth a Cast.
_OF_THE_GOAL, _FOR_WEIGHTS = 0.85, 0.6  # The rest is for other inputs, and for the nodes.


class Choice(NamedTuple):
    """The ids of the nodes that compute in float32, and the numbers of the values given in it."""

    nodes: frozenset[int]
    values: frozenset[int]


class Halving:
    """The editor for a half type. A kept node can read a weight that is stored in that type."""

    def __init__(
        self, original: Draft, program: Program, dtype: DType, keep_io_types: bool
    ) -> None:
        self.title, self._keep_io_types = f"in {dtype.name}", keep_io_types
        self._program = self._base = program
        self._notes: list[str] = []
        if dtype == BFLOAT16:
            raised, self._notes = with_bfloat16(original, program)
            original, self._base = raised, program if raised is original else raised.program()
        self._layout = layout = Layout(self._base.graph, dtype)
        self._writer = Writer(original, layout)
        given = (w for wires in layout.flow.given.values() for w in wires.values())
        values = dict.fromkeys((*layout.constants, *given, *layout.outputs))
        self._numbers = {wire: number for number, wire in enumerate(values)}
        self._reasons: dict[Choice, Mapping[Node, str]] = {}

    def survey(self, run: Run) -> tuple[Survey, list[str]]:
        """Return the sizes of a run's values, and the weights that its inputs override."""
        if self._base is not self._program:
            run = Run.start(prepare(self._base), run.journal.feeds, timed=False).finish()
        overridden = [name for name in run.journal.feeds if name in self._base.graph.weights]
        return surveyed(run.journal, self._layout), overridden

    def draft(self, choice: Choice) -> Draft:
        layout = self._layout
        kept = {node for node in layout.flow.operands if node.id in choice.nodes}
        given = {wire for wire, number in self._numbers.items() if number in choice.values}
        wide = self._wide(kept, given)
        outputs = wide | (set(layout.outputs) if self._keep_io_types else set())
        return self._writer.draft(Types(kept, wide, outputs))

    def kept(self, choice: Choice) -> dict[Node, str]:
        originals = {node.outputs: node for node in self._program.graph.walk()}
        reasons = self._reasons[choice].items()
        if self._base is not self._program:
            return {originals[n.outputs]: why for n, why in reasons if n.outputs in originals}
        return dict(reasons)

    def notes(self, choice: Choice) -> list[str]:
        sizes = {wire: constant.nbytes for wire, constant in self._layout.constants.items()}
        wide = sum(size for wire, size in sizes.items() if self._numbers[wire] in choice.values)
        if self._reasons[choice].keys() >= self._layout.halved.keys() and wide == sum(
            sizes.values()
        ):
            return ["Nothing is left in half precision, so this file gains nothing.", *self._notes]
        share = f"{bytes_text(wide)} of {bytes_text(sum(sizes.values()))}"
        return [f"Weights that stay in float32: {share}."] * bool(sizes) + self._notes

    def search(self, bench: Bench) -> Choice:
        layout = self._layout
        ranges = Ranges(layout, [sizes for sizes, _ in bench.surveys])
        overridden = {
            layout.flow.given[layout.graph][n] for _, names in bench.surveys for n in names
        }
        choose = partial(self._choice, ranges, self._groups(ranges), overridden)
        first = choose((), ())
        if bench.error(first) <= bench.goal.error or bench.trials[first].size > bench.goal.size:
            return first
        worst = max(bench.samples, key=lambda number: bench.trials[first].error([number]))
        nodes = [n for n in layout.halved if n.id not in first.nodes and not layout.only_moves(n)]
        weights = [wire for wire in layout.constants if self._numbers[wire] not in first.values]

        def probe(choices: Iterable[Choice]) -> list[float]:
            return [errors[0] for errors in bench.errors([*choices], [worst])]

        def order(
            items: Sequence[_Item],
            keeping: Callable[[Collection[_Item]], Choice],
            cost: Callable[[_Item], float],
            share: float,
        ) -> list[_Item]:
            def alone(parts: Sequence[Sequence[_Item]]) -> list[float]:
                return probe(keeping({*items}.difference(part)) for part in parts)

            return ranked(items, cost, alone, share * bench.goal.error)

        wide: Sequence[Wire] = ()
        if bench.error(choose(nodes, ())) > _FOR_WEIGHTS * bench.goal.error:
            by_gain = order(
                weights, partial(choose, nodes), lambda w: layout.constants[w].size, _FOR_WEIGHTS
            )
            wide = by_gain[
                : bench.least(len(by_gain), lambda n: choose(nodes, by_gain[:n]), _FOR_WEIGHTS)
            ]
        needed = order(nodes, lambda kept: choose(kept, wide), lambda _: 1, _OF_THE_GOAL)
        least = bench.least(len(needed), lambda n: choose(needed[:n], wide), _OF_THE_GOAL)
        return choose(needed[:least], wide)

    def _choice(
        self,
        ranges: Ranges,
        groups: Sequence[Set[Wire]],
        overridden: Set[Wire],
        nodes: Iterable[Node],
        weights: Iterable[Wire],
    ) -> Choice:
        """Return what stays in float32 if some nodes and weights do, beside what has to."""
        layout, weights = self._layout, [*weights]
        readers = (node for wire in weights for node in layout.data_readers(wire))
        reasons = dict.fromkeys((*nodes, *readers), ROUNDS) | ranges.kept() | layout.fixed
        given = {*weights, *ranges.unfit, *overridden}
        ends = layout.floats & {*layout.inputs, *layout.outputs} if self._keep_io_types else set()
        given |= ends.intersection(layout.inputs)
        while True:
            known = len(reasons)
            for group in groups:
                members = self._members(group)
                if not (
                    reasons.keys().isdisjoint(members)
                    and ends.isdisjoint(group & layout.containers)
                ):
                    reasons = dict.fromkeys(members, SHARES) | reasons
                    given |= group
            reasons |= dict.fromkeys(self._between(reasons, ends), BETWEEN)
            if len(reasons) == known:
                break
        for wire, constant in layout.constants.items():
            if constant.size <= _SMALL and self._is_read_wide(wire, reasons.keys()):
                given.add(wire)
        for wire in layout.inputs:
            if self._is_read_wide(wire, reasons.keys()):
                given.add(wire)
        values = (self._numbers[wire] for wire in given if wire in self._numbers)
        choice = Choice(frozenset(node.id for node in reasons), frozenset(values))
        computing = (n for n in reasons if not (passes_values(n) or n.operator == "Constant"))
        self._reasons.setdefault(choice, {node: reasons[node] for node in computing})
        return choice

    def _is_read_wide(self, wire: Wire, kept: Set[Node]) -> bool:
        layout = self._layout
        return any(
            node in kept or (node, place) in layout.wide_operands
            for node in layout.data_readers(wire)
            for place, operand in enumerate(layout.flow.operands[node])
            if operand is wire
        )

    def _groups(self, ranges: Ranges) -> list[set[Wire]]:
        """Return the values that have one type together: a mask's way, and a sequence's.

        A mask is made smaller to fit a half type, which large scores in float32 would overcome.
        """
        layout = self._layout
        masks = carrying(layout, (wire for wire, size in ranges.sizes.items() if size.mask))
        groups: list[tuple[set[Wire], set[Node]]] = []
        for wire in masks | layout.containers:
            wires, members = {wire}, self._members([wire])
            for group in [group for group in groups if not members.isdisjoint(group[1])]:
                groups.remove(group)
                wires, members = wires | group[0], members | group[1]
            groups.append((wires, members))
        return [wires for wires, _ in groups]

    def _members(self, wires: Iterable[Wire]) -> set[Node]:
        """Return the nodes that make or read values, with the bodies that map a sequence."""
        layout, found = self._layout, set[Node]()
        for wire in wires:
            related = (wire, *layout.sources.get(wire, ()))
            nodes = (
                n for each in related for n in (each.producer, *layout.data_readers(each)) if n
            )
            for node in nodes:
                found.update(node.walk() if node.operator == "SequenceMap" else [node])
        return {node for node in found if layout.values_of(node) and node.operator != "Constant"}

    def _between(self, kept: Collection[Node], ends: Set[Wire]) -> list[Node]:
        """Return the nodes that only move a float32 value on to where it is float32 again."""
        layout, flow = self._layout, self._layout.flow
        fed: list[Node] = []
        carried = {wire for wire in layout.inputs if wire in ends}
        for node in flow.operands:
            is_fed = layout.only_moves(node) and not carried.isdisjoint(flow.operands[node])
            if node in kept or is_fed:
                carried |= layout.floats.intersection(flow.results[node])
                fed += [node] * (node not in kept)
        found: set[Node] = set()
        for node in reversed(fed):
            readers = {n for wire in flow.results[node] for n in layout.data_readers(wire)}
            is_needed = any(reader in kept or reader in found for reader in readers)
            if is_needed or not ends.isdisjoint(flow.results[node]):
                found.add(node)
        return [*found]

    def _wide(self, kept: Set[Node], given: Set[Wire]) -> set[Wire]:
        """Return the values that are made or stored in float32."""
        layout, flow = self._layout, self._layout.flow
        wide = {wire for wire in given if wire.producer is None or wire in layout.constants}
        for node, results in flow.results.items():
            if passes_values(node):
                if node in kept and (
                    node in layout.fixed or not layout.containers.isdisjoint(layout.values_of(node))
                ):
                    bodies = node.bodies.values()
                    wide.update(results, (flow.given[b][n] for b in bodies for n in b.inputs))
            elif node.operator != "Constant":
                halved = () if node in kept else layout.halved.get(node, ())
                wide.update(wire for wire in results if wire not in halved)
                wide.update(flow.given[b][n] for b in node.bodies.values() for n in b.inputs)
        wide &= layout.floats
        while (
            new := {w for w, sources in layout.sources.items() if not wide.isdisjoint(sources)}
            - wide
        ):
            wide |= new
        return wide
