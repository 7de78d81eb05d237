"""Find the nodes that a runtime gets wrong only when it is free to optimise them.

A survey first says roughly where they are: from the values of the optimised graph, if the runtime
hands that over, or else of a run with a few cuts exposed. Such a region is then cut out, and shrunk
for as long as it goes wrong. So whatever is reported has been seen to happen, in a small model.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from onnxscope.comparison.unexposed.diagnosis import (
    is_in_int8,
    optimization_of,
    saturates,
    with_one_workaround,
)
from onnxscope.comparison.unexposed.probe import Dump, Probe, Symptom
from onnxscope.comparison.unexposed.reduction import fewest_nodes, repeats_of
from onnxscope.difference.arithmetic import BRAIN, HALF, INT8, Economy
from onnxscope.model.program import Graph, Node
from onnxscope.ops.random import draws
from onnxscope.runtime.overrides import ifs_around
from onnxscope.runtime.parts import frames_of, graph_of, is_constant, outputs_among
from onnxscope.runtime.run import Run
from onnxscope.runtime.sessions.runtime import Runtime
from onnxscope.trace.journal import Edit, Stop
from onnxscope.trace.steps import Frames, innermost
from onnxscope.trace.unexposed import Miscompilation
from onnxscope.values import describe

_CUTS, _FEWEST_BETWEEN = 32, 8  # Of a survey; nodes.
_REGIONS = 4  # So many are narrowed, apart from their repeats in other layers.


class Search:
    """Looks into a finished run, of which the unexposed probe `whole` is wrong or has failed."""

    def __init__(self, run: Run, runtime: Runtime, whole: Probe) -> None:
        self._run, self._runtime, self._whole = run, runtime, whole
        self._symptom = Symptom(whole.failure, run.journal.options.device_details.get("allow"))
        self._with_outputs: Dump = whole
        self.economies: list[Economy] = []
        """Those that it has met and that nothing asks for. It allows them from then on."""

    def miscompilations(self) -> Sequence[Miscompilation]:
        """Return what is wrong. A sweep meets the same faults again, so those are tried first."""
        whole, known = self._whole, self._run.engine.miscompilations
        if (found := self._again(known)) and self._are_all(found):
            return found
        survey = self._survey(whole)
        if not whole.failure:
            stated = self._run.journal.options.device_details.get("inference_precision")
            if stated in (HALF.name, BRAIN.name):  # It may use that only where nothing is exposed.
                self._allow([e for e in self._symptom.economies(whole) if e.format.name == stated])
            self._allow(self._symptom.economies(survey))
        allowed = self._symptom.allow
        found = self._located(whole, survey)
        if self._symptom.allow != allowed:
            found = self._located(whole, survey)
        faults = with_one_workaround(whole, self._symptom, self._runtime, found)
        new = (fault for fault in faults if not _holds_any(fault.nodes, known))
        known += [replace(fault, results={}) for fault in new]
        return faults

    def differing_outputs(self) -> list[str]:
        return self._with_outputs.judged(self._symptom.allow).differing_outputs()

    def _allow(self, economies: Sequence[Economy]) -> None:
        self.economies += economies
        if economies:
            coarsest = max(economy.format for economy in self.economies)
            self._symptom = replace(self._symptom, allow=coarsest.name.lower())

    def _are_all(self, faults: Sequence[Miscompilation]) -> bool:
        """Whether the model is sound once the values inside these faults are exposed."""
        inner = (name for fault in faults for node in fault.nodes for name in node.outputs)
        return self._symptom.is_absent(Probe(self._whole.run, inner))

    def _survey(self, whole: Probe) -> Dump:
        """Return a probe's results with some inner values, of a run that is still optimised."""
        run, ours, culprits = whole.run, whole.run.journal.values, self._symptom.culprits
        if values := whole.optimised_values():
            names = values.keys() & run.journal.graph.producers.keys()
            kept = {n: values[n] for n in names if describe(values[n]) == describe(ours[n])}
            survey = Dump(run, {**kept, **whole.values})
            if whole is self._whole:
                self._with_outputs = survey
            return survey
        for cuts in () if whole.failure else filter(None, (_cuts(run, 0), _cuts(run, 0.5))):
            probe = Probe(run, cuts)  # A cut can go through the very fusion.
            if not probe.failure and (culprits(probe) or not culprits(whole)):
                return probe
        return whole

    def _located(self, whole: Probe, survey: Dump) -> list[Miscompilation]:
        """Return what is wrong in a probe of one graph."""
        graph, found = whole.run.journal.graph, list[Miscompilation]()
        regions = [] if survey is whole else [f.region for f in self._symptom.culprits(survey)]
        unexplained = (region for region in regions if not _holds_any(region, found))
        for region in islice(unexplained, _REGIONS):
            new = self._narrowed(region) or self._narrowed(_ancestors(graph, region[-1]))
            if new and not _holds_any(new[0].nodes, found):
                found += new
                found += self._repeats(new[0], found) if len(regions) > 1 else []
        is_cleared = not regions and survey is self._with_outputs is not whole
        if found or is_cleared or not self._symptom.shows(whole):
            return found
        rest = [node for node in graph.nodes if not is_constant(node)]
        while new := self._narrowed(rest):
            found += new
            rest = [node for node in rest if not _holds_any([node], new)]
            if len(found) >= _REGIONS or not (rest and len(new[0].nodes) > 1 and self._tried(rest)):
                break
        return found

    def _tried(self, nodes: Iterable[Node], runtime: Runtime | None = None) -> Probe | None:
        """Return a probe of some nodes, if it has the fault."""
        suspects = [node for node in nodes if not is_constant(node)]
        probe = Probe.of_nodes(self._run, suspects, runtime=runtime)
        return probe if self._symptom.shows(probe) else None

    def _narrowed(self, suspects: Sequence[Node]) -> list[Miscompilation]:
        runtime, probe = self._smallest(suspects)
        if not probe:
            return []
        nodes = [node for node in probe.run.journal.graph.nodes if not is_constant(node)]
        if inner := [*self._in_branches(nodes)]:
            return inner
        if is_in_int8(probe):
            self._allow([Economy("activations", INT8)])
            return []
        if not (seen := self._seen(probe, nodes)):
            return []
        if saturates(probe, self._symptom):
            return [replace(seen, saturates=True)]
        how = optimization_of(probe, self._symptom, self._runtime, runtime.levels[-1])
        return [replace(seen, optimization=how)]

    def _smallest(self, suspects: Sequence[Node]) -> tuple[Runtime, Probe | None]:
        """Shrink a region, without slipping into another fault that only a part of it has.

        So it stays at the lowest level where it is wrong, and no other fusion may appear.
        """
        runtime, levels, fusions = self._runtime, self._runtime.levels, None
        if len(levels) > 1:
            if not (region := self._tried(suspects)):
                return runtime, None
            for lower in map(runtime.restricted, levels[:-1]):
                if probe := self._tried(suspects, lower):
                    runtime, region = lower, probe
                    break
            fusions = _fusions(region)
        verdicts: dict[frozenset[Node], bool] = {}
        latest: Probe | None = None  # Each that has the fault is smaller than those before it.

        def show(nodes: Sequence[Node]) -> bool:
            nonlocal latest
            if (key := frozenset(nodes)) not in verdicts:
                probe = self._tried(nodes, runtime)
                verdicts[key] = bool(probe and (fusions is None or _fusions(probe) <= fusions))
                latest = probe if verdicts[key] else latest
            return verdicts[key]

        fewest_nodes([node for node in suspects if not is_constant(node)], show)
        return runtime, latest

    def _in_branches(self, nodes: Sequence[Node]) -> Iterator[Miscompilation]:
        journal = self._run.journal
        for node in (node for node in nodes if node.is_if):
            frames = frames_of(journal, node)
            for call in journal.calls_of(node, innermost(frames)) or ():
                suspects = suspects_in(self._run, self._runtime, (*frames, call))
                if suspects and (branch := self._tried(suspects)):
                    yield from self._located(branch, self._survey(branch))

    def _repeats(
        self, fault: Miscompilation, found: Sequence[Miscompilation]
    ) -> list[Miscompilation]:
        journal = self._run.journal
        suspects = {*suspects_in(self._run, self._runtime, frames_of(journal, fault.node))}
        alike = repeats_of(graph_of(journal, fault.node), fault.nodes)
        new = (nodes for nodes in alike if suspects >= {*nodes} and not _holds_any(nodes, found))
        return self._again([replace(fault, nodes=(*n,), value=n[-1].outputs[0]) for n in new])

    def _again(self, faults: Sequence[Miscompilation]) -> list[Miscompilation]:
        """Return those of some faults that show on this run's values, in one session a graph."""
        journal, by_graph = self._run.journal, dict[Graph, list[Miscompilation]]()
        for fault in faults:
            if journal.positions_of(fault.node):
                by_graph.setdefault(graph_of(journal, fault.node), []).append(fault)
        found = []
        for graph, alike in by_graph.items():
            outputs = [name for each in alike for name in outputs_among(graph, each.nodes)]
            probe = Probe.of_nodes(self._run, {n for each in alike for n in each.nodes}, outputs)
            for fault in alike if self._symptom.shows(probe) else ():
                if seen := self._seen(probe, fault.nodes):
                    how, is_arithmetic = fault.optimization, fault.saturates
                    found.append(replace(seen, optimization=how, saturates=is_arithmetic))
        return found

    def _seen(self, probe: Probe, nodes: Sequence[Node]) -> Miscompilation | None:
        """Return what went wrong in some of a probe's nodes."""
        graph = graph_of(self._run.journal, nodes[0])
        nodes = (*sorted(nodes, key=graph.order.__getitem__),)
        outputs = outputs_among(graph, nodes)
        if probe.failure:
            return Miscompilation(nodes, outputs[-1], failure=probe.failure)
        unequal = (f for f in probe.judged(self._symptom.allow).findings if f.max_abs_error > 0)
        findings = self._symptom.culprits(probe) or unequal  # Coarse arithmetic has no culprit.
        if not (wrong := next((each for each in findings if each.value in outputs), None)):
            return None
        results = {name: probe.values[name] for name in outputs}
        return Miscompilation(nodes, wrong.value, results, "", wrong.worst_index, wrong.tolerance)


def suspects_in(run: Run, runtime: Runtime, frames: Frames) -> list[Node]:
    """Return the nodes of a graph that would give the run's values again, on a sound runtime."""
    journal = run.journal
    others = set(ifs_around(journal.graph, journal.edits))
    for step in journal.steps:  # Those that another device or the user's own kernel has computed.
        if step.kernel != runtime.kernel and not step.node.bodies and journal.counts(step.frames):
            others.update((step.node, *(frame.node for frame in step.frames)))
    for edit in journal.edits:
        others.update(_disturbed_by(edit, journal.stops))

    def repeats(node: Node) -> bool:
        if node in others or is_constant(node) or not (step := journal.step_of(node, frames)):
            return False
        return not draws(node, None if journal.keep else step.inputs)

    return [*filter(repeats, (frames[-1] if frames else journal).graph.nodes)]


def _disturbed_by(edit: Edit, stops: Sequence[Stop]) -> Iterator[Node]:
    """Yield the nodes whose results no longer follow from the values that the others have read."""
    yield from (stop.node for stop in stops if edit.name in stop.node.outputs)
    if edit.position is not None:
        before, after = stops[: edit.position], stops[edit.position :]
        yield from (frame.node for stop in after[:1] for frame in stop.frames)
        if any(edit.name in stop.node.reads for stop in after):
            yield from (stop.node for stop in before if edit.name in stop.node.reads)


def _fusions(probe: Probe) -> set[str]:
    """Return the operators that an optimiser has brought into a probe's model."""
    made = optimised.graph.nodes if (optimised := probe.optimised()) else ()
    return {node.operator for node in made} - {n.operator for n in probe.run.journal.graph.nodes}


def _holds_any(nodes: Sequence[Node], faults: Sequence[Miscompilation]) -> bool:
    within = {inner for node in nodes for inner in node.walk()}
    return any(fault.node in within for fault in faults)


def _ancestors(graph: Graph, last: Node) -> list[Node]:
    needed, found = set(last.reads), [last]
    for node in reversed(graph.nodes[: graph.order[last]]):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.reads)
            found.append(node)
    return found[::-1]


def _cuts(run: Run, shift: float) -> list[str]:
    """Return the values that are live at some evenly spaced places, apart from constant ones."""
    graph = run.journal.graph
    wires = run.engine.dataflow.wires[graph]
    nodes = [node for node in graph.nodes if any(n and wires[n].varies for n in node.outputs)]
    stride = max(len(nodes) // _CUTS, _FEWEST_BETWEEN)
    if len(nodes) < 2 * stride:
        return []
    segments = {node: int(place / stride + shift) for place, node in enumerate(nodes)}
    made_in = {name: segments[node] for node in nodes for name in node.outputs}
    reads = ((name, segments[node]) for node in nodes for name in node.reads if name in made_in)
    return [*dict.fromkeys(name for name, segment in reads if made_in[name] != segment)]
