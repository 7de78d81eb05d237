"""Choose what stays in float32: first for range, and then for rounding."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from onnxscope.dataflow import Wire
from onnxscope.model.draft import Draft
from onnxscope.model.passing import passes_values
from onnxscope.model.program import Node, Program
from onnxscope.repairing.bench import Bench
from onnxscope.repairing.half.keeping import Keeping, wide_values
from onnxscope.repairing.half.layout import Layout
from onnxscope.repairing.half.ranges import Ranges, Survey, surveyed
from onnxscope.repairing.half.rounding import ranked
from onnxscope.repairing.half.writing import Types, Writer
from onnxscope.repairing.opsets import originals_of, with_bfloat16
from onnxscope.runtime.options import prepare
from onnxscope.runtime.run import Run
from onnxscope.text import bytes_text, listing
from onnxscope.values import BFLOAT16, DType

_Item = TypeVar("_Item")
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
        self.title = f"in {dtype.name}"
        self._program = self.base = program
        self._has_defaults = original.proto.ir_version > 3  # Until then, all weights were inputs.
        self._notes: list[str] = []
        if dtype == BFLOAT16:
            raised, self._notes = with_bfloat16(original, program)
            original, self.base = raised, program if raised is original else raised.program()
        self._layout = layout = Layout(self.base.graph, dtype)
        self._originals = originals_of(self.base.graph, program.graph)
        self._writer = Writer(original, layout)
        given = (w for wires in layout.flow.given.values() for w in wires.values())
        values = dict.fromkeys((*layout.constants, *given, *layout.outputs))
        self._numbers = {wire: number for number, wire in enumerate(values)}
        ends = layout.floats & {*layout.inputs, *layout.outputs}
        self._ends = ends if keep_io_types else set()
        self._reasons: dict[Choice, Mapping[Node, str]] = {}

    def survey(self, run: Run) -> tuple[Survey, list[str]]:
        """Return the sizes of a run's values, and the weights that its inputs override."""
        if self.base is not self._program:
            run = Run.start(prepare(self.base), run.journal.feeds, timed=False).finish()
        overridden = [name for name in run.journal.feeds if name in self.base.graph.weights]
        return surveyed(run.journal, self._layout), overridden

    def draft(self, choice: Choice) -> Draft:
        layout = self._layout
        kept = {node for node in layout.flow.operands if node.id in choice.nodes}
        given = {wire for wire, number in self._numbers.items() if number in choice.values}
        wide = wide_values(layout, kept, given)
        return self._writer.draft(Types(kept, wide, wide | self._ends))

    def kept(self, choice: Choice) -> dict[Node, str]:
        reasons, originals = self._reasons[choice].items(), self._originals
        return {originals[node]: why for node, why in reasons if node in originals}

    def notes(self, choice: Choice) -> list[str]:
        layout, graph = self._layout, self._layout.graph
        halved = {w for w in layout.constants if self._numbers[w] not in choice.values}
        if not halved and self._reasons[choice].keys() >= layout.halved.keys():
            return ["Nothing is left in half precision, so this file gains nothing.", *self._notes]
        notes = [*self._notes]
        if total := sum(constant.nbytes for constant in layout.constants.values()):
            wide = total - sum(layout.constants[wire].nbytes for wire in halved)
            share = f"{bytes_text(wide)} of {bytes_text(total)}"
            notes.insert(0, f"Weights that stay in float32: {share}.")
        defaults = [name for name in graph.inputs if layout.flow.given[graph][name] in halved]
        if defaults and self._has_defaults:
            notes.append(
                "Weights that are also inputs become half, unless a sample gives them: "
                f"{listing(defaults)}."
            )
        return notes

    def search(self, bench: Bench) -> Choice:
        layout = self._layout
        ranges = Ranges(layout, (sizes for sizes, _ in bench.surveys))
        # Which inputs are given is part of the interface, and so no sample is held back from it.
        names = {name for baseline in bench.baselines for name in baseline.survey[1]}
        overridden = layout.floats & {layout.flow.given[layout.graph][name] for name in names}
        choose = partial(self._choice, Keeping(layout, ranges, self._ends | overridden))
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

    def _choice(self, keeping: Keeping, nodes: Iterable[Node], weights: Iterable[Wire]) -> Choice:
        """Return what stays in float32 if some nodes and weights do, and remember why."""
        reasons, given = keeping.complete(nodes, weights)
        values = (self._numbers[wire] for wire in given if wire in self._numbers)
        choice = Choice(frozenset(node.id for node in reasons), frozenset(values))
        computing = (n for n in reasons if not (passes_values(n) or n.operator == "Constant"))
        self._reasons.setdefault(choice, {node: reasons[node] for node in computing})
        return choice
