"""Choose which units to put back: those that remove the most error for their bytes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from onnxscope.model.draft import Draft
from onnxscope.model.program import Node, Program
from onnxscope.repairing.bench import Bench
from onnxscope.repairing.opsets import at_opset
from onnxscope.repairing.quantized.codes import with_floats
from onnxscope.repairing.quantized.pairing import Pairs, paired
from onnxscope.repairing.quantized.splicing import spliced
from onnxscope.repairing.quantized.units import Cut
from onnxscope.runtime.options import prepare
from onnxscope.runtime.run import Run
from onnxscope.text import bytes_text, count

RESTORED = "for the error of quantization"
_OF_THE_GOAL = 0.9  # The rest is for other inputs.
_PROBED = 2  # Samples. Each costs one run for each unit.
_LEAST_COST = 1024  # Bytes. A unit without weights is still slower in float32.


class Choice(NamedTuple):
    """The numbers of the units that are put back, and the pairs that define those."""

    pairs: Pairs
    units: frozenset[int]


class Restoring:
    """The editor for a quantized copy."""

    def __init__(self, original: Draft, program: Program, candidate: Draft) -> None:
        self.title = "from its quantized copy"
        self._candidate = with_floats(candidate)
        self._theirs = self._candidate.program()
        self._original, self._program, self.base = original, program, program
        self._notes: list[str] = []
        opset = self._theirs.opsets.get("", 0)
        if program.opsets.get("", opset) != opset:
            self._original, self._notes = at_opset(original, program, opset, "the candidate")
            self.base = self._original.program()
        self._cut = cache(lambda pairs: Cut(self.base.graph, self._theirs.graph, pairs))
        self._pairs: Pairs | None = None
        self.ranking: list[int] | None = None
        """The numbers of the units, the best to put back first. The first search measures it."""

    def survey(self, run: Run) -> Pairs:
        """Return the values that both models share. One sample is enough to tell."""
        if self._pairs is None:
            if self.base is not self._program:
                run = Run.start(prepare(self.base), run.journal.feeds, timed=False).finish()
            self._pairs = paired(run, self._theirs)
        return self._pairs

    def draft(self, choice: Choice) -> Draft:
        cut = self._cut(choice.pairs)
        return spliced(self._original, self._candidate, cut, self._nodes(choice))

    def kept(self, choice: Choice) -> dict[Node, str]:
        nodes = {each for node in self._nodes(choice) for each in node.walk()}
        if self.base is not self._program:
            outputs = {node.outputs for node in nodes}
            nodes = {node for node in self._program.graph.walk() if node.outputs in outputs}
        return {node: RESTORED for node in nodes if node.operator != "Constant"}

    def notes(self, choice: Choice) -> list[str]:
        if not choice.units:
            return ["The candidate is unchanged."]
        total = len(self._cut(choice.pairs).units)
        if len(choice.units) == total:
            return ["Everything is put back, so this file gains nothing.", *self._notes]
        size = bytes_text(self.draft(choice._replace(units=frozenset())).size)
        share = f"{len(choice.units):,} of {count(total, 'quantized part')}"
        return [f"Put back: {share} of the candidate, which has {size}.", *self._notes]

    def search(self, bench: Bench) -> Choice:
        unchanged = Choice(bench.surveys[0], frozenset())
        if bench.error(unchanged) <= bench.goal.error:
            return unchanged
        if self.ranking is None:
            self.ranking = self._ranked(bench, unchanged)
        order = self._fitting(bench, self.ranking)

        def first(number: int) -> Choice:
            return self._choice(unchanged.pairs, order[:number])

        # Errors can cancel, so the little that fits a size limit may make it worse.
        return min(unchanged, first(bench.least(len(order), first, _OF_THE_GOAL)), key=bench.error)

    def _ranked(self, bench: Bench, unchanged: Choice) -> list[int]:
        """Order the units by the squared error that each causes alone, for each byte it costs.

        Restoring one alone would tell less: its gain is lost in the noise of all the others.
        """
        pairs, trial = unchanged.pairs, bench.trials[unchanged]
        units = frozenset(range(len(self._cut(pairs).units)))
        worst = sorted(bench.samples, key=lambda number: -trial.error([number]))[:_PROBED]
        errors = bench.errors([Choice(pairs, units - {unit}) for unit in sorted(units)], worst)

        def gain(unit: int) -> float:
            cost = bench.size(Choice(pairs, frozenset([unit]))) - trial.size
            return sum(error * error for error in errors[unit]) / max(cost, _LEAST_COST)

        return sorted(units, key=gain, reverse=True)

    def _fitting(self, bench: Bench, order: Sequence[int]) -> list[int]:
        """Leave out each unit that is too large to follow those before it."""
        pairs, fitting = bench.surveys[0], list[int]()
        if bench.size(self._choice(pairs, order)) <= bench.goal.size:
            return [*order]
        for unit in order:
            if bench.size(self._choice(pairs, [*fitting, unit])) <= bench.goal.size:
                fitting.append(unit)
        return fitting

    def _choice(self, pairs: Pairs, numbers: Iterable[int]) -> Choice:
        """Return the choice of these units, without those that would change nothing."""
        units = self._cut(pairs).units
        chosen = {number: units[number] for number in numbers}
        nodes = {node for unit in chosen.values() for node in unit.nodes}
        useful = (n for n, u in chosen.items() if not u.is_interior or u.neighbours & nodes)
        return Choice(pairs, frozenset(useful))

    def _nodes(self, choice: Choice) -> set[Node]:
        units = self._cut(choice.pairs).units
        return {node for number in choice.units for node in units[number].nodes}
