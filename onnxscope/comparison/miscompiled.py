"""What the two sides' unexposed runs add to a comparison."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from onnxscope.comparison.classify import Classification, Reason
from onnxscope.comparison.criteria import Criteria
from onnxscope.comparison.explain import evidence
from onnxscope.comparison.export import Reproduction, tight_enough
from onnxscope.comparison.finding import Finding, finding_of
from onnxscope.comparison.rounding.recognition import Recognised
from onnxscope.comparison.track import Track
from onnxscope.difference.arithmetic import ALLOWED, ECONOMIES
from onnxscope.difference.bounds import quantizes
from onnxscope.difference.metrics import UNKNOWN, Difference, flat, is_comparable, measure
from onnxscope.difference.tolerance import Tolerance
from onnxscope.model.program import Node
from onnxscope.runtime.parts import cut_out, frames_of, graph_of, outputs_among
from onnxscope.runtime.run import Run
from onnxscope.text import count, printable
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Step
from onnxscope.trace.unexposed import Miscompilation, Unexposed
from onnxscope.values import Value, to_host

_LISTED = 9


class UnexposedRuns:
    """Turns what a runtime does only when unexposed into findings on our nodes.

    `examine` fills in a journal's `unexposed`. That takes sessions, so it waits until needed.
    """

    def __init__(
        self, run: Run, top: Track, criteria: Criteria, examine: Callable[[Run], None] | None
    ) -> None:
        self._run, self._top, self._criteria, self._examine = run, top, criteria, examine

    def findings_at(self, step: Step) -> Iterator[Finding]:
        """Yield a culprit for each miscompilation that ends at one of our steps."""
        for name in step.node.outputs if self._faults else ():
            if (fault := self._faults.get((step.node, name))) and fault.counts:
                yield fault.finding(step, name, self._top)

    def reproduces(self, name: str, theirs: Value) -> bool:
        """Whether their output is what our runtime gives when it miscompiles the model."""
        found = next((side.found for side in self._sides if side.is_ours), None)
        if not (
            found and found.miscompilations and name in found.differing and name in found.outputs
        ):
            return False
        shipped = to_host(found.outputs[name])
        tolerance = self._criteria.tolerances.at(0, (flat(shipped).dtype, flat(theirs).dtype))
        return not self._criteria.measure(name, shipped, theirs, tolerance).off

    def sides(self, finding: Finding) -> tuple[Value, Value] | None:
        """Return a culprit's actual and expected value: one of them is the optimised run's."""
        fault = self._faults.get((finding.node, finding.value)) if finding.optimization else None
        if not fault or fault.miscompilation.failure:
            return None
        optimised, exposed = fault.sides(fault.miscompilation.value)
        is_actual = fault.side.is_ours == self._criteria.ours_is_actual
        return (optimised, exposed) if is_actual else (exposed, optimised)

    @cached_property
    def economies(self) -> list[Recognised]:
        allowed = ALLOWED[self._criteria.tolerances.allow]
        return [
            Recognised(economy, side.is_ours, economy.format in allowed, is_unexposed=True)
            for side in self._sides
            for economy in ECONOMIES
            if (economy.scope, economy.format.name) in side.found.economies
        ]

    @cached_property
    def differing(self) -> set[str]:
        """Our names of the outputs that an unexposed run gets otherwise than its trace."""
        return {
            self._our_name(side, name) or name for side in self._sides for name in side.differing
        }

    @property
    def error(self) -> float:
        """The largest error of an unexposed run's output, against its trace."""
        errors = (
            measure(to_host(result), to_host(side.run.journal.values[name]), Tolerance(0)).error
            for side in self._sides
            for name, result in side.found.outputs.items()
        )
        return math.inf if self.fail else max(errors, default=0.0)

    @property
    def fail(self) -> bool:
        """Whether a side's runtime cannot run its model as users would have it."""
        return any(side.found.failure for side in self._sides)

    @cached_property
    def _sides(self) -> list[_Side]:
        if not self._examine:
            return []
        sides, other = [], self._top.other
        for run, is_ours in ((self._run, True), (other.run, False)):
            if run and (is_ours or run.journal is not self._run.journal):
                self._examine(run)
                if found := run.journal.unexposed:
                    sides.append(_Side(run, found, is_ours, self._criteria))
        return sides

    @cached_property
    def _faults(self) -> dict[tuple[Node, str], _Fault]:
        """By our node and value. If both sides have a fault, ours is the one to tell."""
        faults = {}
        for side in reversed(self._sides):
            for each in side.found.miscompilations:
                if not each.saturates and (place := self._place(side, each)):
                    node, name, region = place
                    faults[node, name] = _Fault(side, each, region)
        return faults

    def _place(self, side: _Side, fault: Miscompilation) -> tuple[Node, str, list[Node]] | None:
        """Return our node, value and region for a fault: the first that it reaches, if theirs."""
        if side.is_ours:
            return fault.node, fault.value, [*fault.nodes]
        ours, theirs = self._top.graph, side.run.journal.graph
        if self._top.other.alignment.same_graph:
            twins = dict(zip(theirs.walk(), ours.walk(), strict=False))
            node = twins[fault.node]
            name = node.outputs[fault.node.outputs.index(fault.value)]
            return node, name, [twins[each] for each in fault.nodes]
        reached = {fault.value}
        for node in theirs.nodes:
            if fault.node in node.walk() or not reached.isdisjoint(node.reads):
                reached.update(node.outputs)
                for name in (self._our_name(side, each) or "" for each in node.outputs):
                    if name in ours.producers:
                        return ours.producers[name], name, self._top.suspects(name)
        return None

    def _our_name(self, side: _Side, name: str) -> str | None:
        return name if side.is_ours else self._our_names.get(name)

    @cached_property
    def _our_names(self) -> dict[str, str]:
        return {match.name: name for name, match in self._top.other.alignment.matches.items()}


@dataclass(frozen=True)
class _Side:
    """One side's unexposed run, with what the user has asked of this comparison."""

    run: Run
    found: Unexposed
    is_ours: bool
    criteria: Criteria

    @property
    def differing(self) -> list[str]:
        found, values = self.found, self.run.journal.values
        verdicts = dict.fromkeys(found.differing, True)
        for name in found.outputs.keys() & values.keys():  # A paused run has yet to get there.
            verdicts[name] = self.counts(name, found.outputs[name], values[name], name in verdicts)
        return [name for name, differs in verdicts.items() if differs]

    def counts(self, name: str, result: Value, exposed: Value, by_default: bool) -> bool:
        """Whether a difference counts under the user's own tolerance or mask, if there is one."""
        tolerances, exposed = self.criteria.tolerances, to_host(exposed)
        where = self.criteria.mask.kept(name, exposed)
        if not (tolerances.are_given or (by_default and where is not None)):
            return by_default
        tolerance = tolerances.at(0, (flat(result).dtype, flat(exposed).dtype))
        return measure(to_host(result), exposed, tolerance, where).off > 0


@dataclass(frozen=True)
class _Fault:
    """A miscompilation on one side, and its `region` in our model."""

    side: _Side
    miscompilation: Miscompilation
    region: list[Node]

    def finding(self, step: Step, name: str, top: Track) -> Finding:
        fault, difference = self.miscompilation, self._difference
        found = Classification(Reason.OWN_ERROR, difference, difference, fault.tolerance)
        return replace(
            finding_of(step.node, name, top, found, self._explanation, self._reproduction),
            frames=step.frames,
            optimization=fault.optimization,
            _find_region=partial(list, self.region),
        )

    @property
    def counts(self) -> bool:
        fault = self.miscompilation
        if fault.failure:
            return True
        return self.side.counts(fault.value, *self.sides(fault.value), by_default=True)

    @cached_property
    def _run(self) -> Journal:
        """The side's journal, with the values of the region."""
        run, last = self.side.run, self.miscompilation.nodes[-1]
        journal = run.journal
        has_run = journal.positions_of(last) and journal.step_of(last, frames_of(journal, last))
        return journal if has_run and journal.keep is None else run.again().finish().journal

    def sides(self, name: str) -> tuple[Value, Value]:
        """Return what the runtime gives when it may optimise, and what it gives when not."""
        fault, journal = self.miscompilation, self._run
        exposed = journal.values_at(len(journal.stops), frames_of(journal, fault.node))[name]
        return to_host(fault.results.get(name)), to_host(exposed)

    @cached_property
    def _difference(self) -> Difference:
        fault = self.miscompilation
        if fault.failure:
            return UNKNOWN._replace(error=math.inf, off=1, size=1)
        sides = self.sides(fault.value)
        found = measure(*sides, Tolerance(fault.tolerance))
        at = fault.worst_index if is_comparable(*sides) else None
        return found._replace(off=max(found.off, 1), worst_index=at)

    def _explanation(self) -> str:
        fault, side = self.miscompilation, self.side
        how, device = fault.optimization, side.run.journal.options.device
        nodes = _listed(fault.nodes)
        when = f"From the level {how.level!r} on" if how.workaround else "With no value exposed"
        if how.operators and how.operators != tuple(node.operator for node in fault.nodes):
            sentences = [f"{when}, {device} turns {nodes} into {', '.join(how.operators)}."]
        else:
            sentences = [f"{when}, {device} goes wrong on {nodes}."]
        if fault.failure:
            sentences.append(f"It fails: {fault.failure}.")
        else:
            sentences.append(evidence(*self.sides(fault.value), self._difference))
        if how.cause:
            sentences.append(how.cause)
        if how.optimizers:
            sentences.append(f"Disabling {' and '.join(how.optimizers)} avoids it.")
        return printable(" ".join(sentences))

    def _reproduction(self) -> Reproduction:
        fault, journal = self.miscompilation, self._run
        outputs = outputs_among(graph_of(journal, fault.node), fault.nodes)
        graph, inputs = cut_out(journal, fault.nodes, outputs)
        result, exposed = map(flat, self.sides(fault.value))
        usual = self.side.criteria.tolerances.at(0, (exposed.dtype, exposed.dtype)).rtol
        rtol, atol = tight_enough(result, exposed, usual, self._difference.worst_index)
        return Reproduction(
            nodes=graph.nodes,
            weights=graph.weights,
            inputs=inputs,
            expected={name: self.sides(name)[1] for name in outputs},
            actual={name: to_host(value) for name, value in fault.results.items()},
            rtol=rtol,
            atol=atol,
            explanation=" ".join([self._explanation(), fault.optimization.workaround]),
            types=graph.types,
            opsets=journal.program.opsets,
        )


def _listed(nodes: Sequence[Node]) -> str:
    """Name some nodes, and only count those that quantize around them."""
    named = ([node for node in nodes if not quantizes(node)] or nodes)[:_LISTED]
    others = len(nodes) - len(named)
    return ", ".join(map(str, named)) + (f" and {count(others, 'other node')}" if others else "")
