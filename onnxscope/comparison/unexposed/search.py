"""Find the nodes that a runtime gets wrong only when it is free to optimise them.

A survey first says roughly where they are: from the values of the optimised graph, if the runtime
hands that over, or else of a run with a few cuts exposed. Such a region is then cut out, and shrunk
for as long as it goes wrong. So whatever is reported has been seen to happen, in a small model.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from itertools import islice

from onnxscope.comparison.finding import Finding
from onnxscope.comparison.known import known_difference
from onnxscope.comparison.unexposed.probe import Dump, Probe
from onnxscope.comparison.unexposed.reduction import fewest, fewest_nodes, lookalikes
from onnxscope.comparison.unexposed.saturation import with_7_bit_weights
from onnxscope.model.program import Graph, Node
from onnxscope.ops.random import draws
from onnxscope.runtime.parts import frames_of, graph_of, is_constant, outputs_among
from onnxscope.runtime.run import Run
from onnxscope.runtime.sessions.runtime import Runtime
from onnxscope.runtime.sessions.whole import RefusedError, WholeModel
from onnxscope.trace.steps import Frames, innermost
from onnxscope.trace.unexposed import Miscompilation, Optimization
from onnxscope.values import Value, describe

_CUTS, _FEWEST_BETWEEN = 32, 8  # Of a survey; nodes.
_REGIONS = 4  # So many are narrowed, apart from their repeats in other layers.
_SAME_WORDS = 0.6


class Search:
    """Looks into a finished run whose unexposed twin is wrong, or has ended in a `failure`.

    `allow` is as for `compare`.
    """

    def __init__(self, run: Run, runtime: Runtime, allow: str | None, failure: str = "") -> None:
        self._run, self._runtime, self._allow, self._failure = run, runtime, allow, failure

    def survey(self, whole: Probe) -> Dump:
        """Return a probe's results with some inner values, of a run that is still optimised."""
        run, journal = whole.run, whole.run.journal
        if whole.failure:
            return whole
        if (optimised := whole.optimised()) and (values := _values_of(optimised, whole)):
            names = (name for name in values if name in journal.graph.producers)
            kept = (
                name for name in names if describe(values[name]) == describe(journal.values[name])
            )
            return Dump(run, {**{name: values[name] for name in kept}, **whole.values})
        for cuts in filter(None, (_cuts(run, 0), _cuts(run, 0.5))):
            probe = Probe(run, cuts)  # A cut can go through the very fusion.
            if not probe.failure and (self._culprits(probe) or not self._culprits(whole)):
                return probe
        return whole

    def miscompilations(self, whole: Probe, survey: Dump) -> list[Miscompilation]:
        """Return what is wrong in a probe of one graph."""
        graph, found = whole.run.journal.graph, list[Miscompilation]()
        regions = [] if survey is whole else [each.region for each in self._culprits(survey)]
        unexplained = (region for region in regions if not _holds_any(region, found))
        for region in islice(unexplained, _REGIONS):
            new = self._narrowed(region) or self._narrowed(_ancestors(graph, region[-1]))
            if new and not _holds_any(new[0].nodes, found):
                found += new
                found += self._repeats(new[0], found) if len(regions) > 1 else []
        is_cleared = not (regions or isinstance(survey, Probe))  # With the very outputs in it.
        if not (found or is_cleared) and self.shows(whole):
            found = self._narrowed(graph.nodes)
        return found

    def again(self, known: Sequence[Miscompilation]) -> list[Miscompilation]:
        """Return those of some faults that show on this run's values, in one session a graph."""
        journal, by_graph = self._run.journal, dict[Graph, list[Miscompilation]]()
        for fault in known:
            if journal.positions_of(fault.node):
                by_graph.setdefault(graph_of(journal, fault.node), []).append(fault)
        found = []
        for graph, faults in by_graph.items():
            outputs = [name for each in faults for name in outputs_among(graph, each.nodes)]
            probe = Probe.of_nodes(self._run, {n for each in faults for n in each.nodes}, outputs)
            for fault in faults if self.shows(probe) else ():
                if seen := self._seen(probe, fault.nodes):
                    found.append(
                        replace(seen, optimization=fault.optimization, saturates=fault.saturates)
                    )
        return found

    def with_workaround(self, whole: Probe, faults: list[Miscompilation]) -> list[Miscompilation]:
        """Give all faults the one line of code that puts the whole model right, if there is one."""
        disabled = sorted({name for each in faults for name in each.optimization.optimizers})
        if not disabled:
            return faults
        if not self._cures(whole, disabled):  # There, another optimiser takes over.
            disabled = sorted(fewest(self._runtime.optimizers(), partial(self._cures, whole)))
        if not disabled:
            return faults
        code = self._runtime.restricted(self._runtime.levels[-1], disabled).as_code()
        return [replace(f, optimization=replace(f.optimization, workaround=code)) for f in faults]

    def shows(self, probe: Probe) -> bool:
        """Whether it has the fault. A part of a model may well fail for a reason of its own."""
        if self._failure:
            return SequenceMatcher(None, probe.failure, self._failure).ratio() > _SAME_WORDS
        if probe.failure:
            return False
        economies = probe.judged(self._allow).economies
        is_coarse = any(not (each.is_ours or each.is_asked_for) for each in economies)
        return is_coarse or bool(self._culprits(probe))

    def _culprits(self, dump: Dump) -> list[Finding]:
        """In execution order."""
        return [each for each in dump.judged(self._allow).findings if each.verdict == "culprit"]

    def _tried(self, nodes: Iterable[Node], runtime: Runtime | None = None) -> Probe | None:
        """Return a probe of some nodes, if it has the fault."""
        suspects = [node for node in nodes if not is_constant(node)]
        probe = Probe.of_nodes(self._run, suspects, runtime=runtime)
        return probe if self.shows(probe) else None

    def _narrowed(self, suspects: Sequence[Node]) -> list[Miscompilation]:
        """Shrink a region, without slipping into another fault that only a part of it has.

        So it stays at the lowest level where it is wrong, and no other fusion may appear.
        """
        runtime, levels, fusions = self._runtime, self._runtime.levels, None
        if len(levels) > 1:
            if not (region := self._tried(suspects)):
                return []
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

        nodes = fewest_nodes([node for node in suspects if not is_constant(node)], show)
        if not (nodes and latest):
            return []
        if inner := [*self._in_branches(nodes)]:
            return inner
        if not (seen := self._seen(latest, nodes)):
            return []
        if not seen.failure and (narrow := with_7_bit_weights(latest.run)):
            probe = Probe(narrow)
            if not (probe.failure or self.shows(probe)):
                return [replace(seen, saturates=True)]
        return [replace(seen, optimization=self._diagnosed(latest, runtime.levels[-1]))]

    def _in_branches(self, nodes: Sequence[Node]) -> Iterator[Miscompilation]:
        journal = self._run.journal
        for node in (node for node in nodes if node.is_if):
            frames = frames_of(journal, node)
            for call in journal.calls_of(node, innermost(frames)) or ():
                suspects = suspects_in(self._run, self._runtime, (*frames, call))
                if suspects and (branch := self._tried(suspects)):
                    yield from self.miscompilations(branch, self.survey(branch))

    def _repeats(
        self, fault: Miscompilation, found: Sequence[Miscompilation]
    ) -> list[Miscompilation]:
        journal = self._run.journal
        suspects = {*suspects_in(self._run, self._runtime, frames_of(journal, fault.node))}
        alike = lookalikes(graph_of(journal, fault.node), fault.nodes)
        new = (nodes for nodes in alike if suspects >= {*nodes} and not _holds_any(nodes, found))
        return self.again([replace(fault, nodes=(*n,), value=n[-1].outputs[0]) for n in new])

    def _seen(self, probe: Probe, nodes: Sequence[Node]) -> Miscompilation | None:
        """Return what went wrong in some of a probe's nodes."""
        graph = graph_of(self._run.journal, nodes[0])
        nodes = (*sorted(nodes, key=graph.order.__getitem__),)
        outputs = outputs_among(graph, nodes)
        if probe.failure:
            return Miscompilation(nodes, outputs[-1], failure=probe.failure)
        unequal = (each for each in probe.judged(self._allow).findings if each.max_abs_error > 0)
        findings = self._culprits(probe) or unequal  # Coarse arithmetic has no culprit.
        if not (wrong := next((each for each in findings if each.value in outputs), None)):
            return None
        results = {name: probe.values[name] for name in outputs}
        return Miscompilation(nodes, wrong.value, results, "", wrong.worst_index, wrong.tolerance)

    def _diagnosed(self, probe: Probe, level: str | None) -> Optimization:
        """Find what becomes of a small model that is wrong at a level, and by which optimisers."""
        runtime, levels = self._runtime, self._runtime.levels
        if level == levels[0]:
            return Optimization(level)
        disabled = sorted(fewest(runtime.optimizers(), partial(self._cures, probe)))
        cure = runtime.restricted(levels[-1 if disabled else levels.index(level) - 1], disabled)
        found = Optimization(level, optimizers=(*disabled,), workaround=cure.as_code())
        if not (optimised := probe.optimised()):
            return found
        graph, values = optimised.graph, _values_of(optimised, probe) or {}
        reads = {**graph.weights, **probe.run.journal.feeds, **values}
        cause = next(filter(None, (known_difference(node, reads) for node in graph.nodes)), "")
        return replace(found, operators=(*(node.operator for node in graph.nodes),), cause=cause)

    def _cures(self, probe: Probe, disabled: Sequence[str]) -> bool:
        cured = probe.on(self._runtime.restricted(self._runtime.levels[-1], disabled))
        return not (cured.failure or self.shows(cured))


def suspects_in(run: Run, runtime: Runtime, frames: Frames) -> list[Node]:
    """Return the nodes of a graph that would give the run's values again, on a sound runtime."""
    journal, edited = run.journal, {edit.name for edit in run.journal.edits}
    set_late = {edit.name for edit in journal.edits if edit.position is not None}
    moved = {
        outermost
        for step in journal.steps
        if step.kernel != runtime.kernel and not step.node.bodies and journal.counts(step.frames)
        for outermost in (step.node, *(frame.node for frame in step.frames))
    }

    def repeats(node: Node) -> bool:
        step = journal.step_of(node, frames)
        if not step or is_constant(node) or node in moved or (edited and node.bodies):
            return False
        is_as_computed = edited.isdisjoint(node.outputs) and set_late.isdisjoint(node.reads)
        return is_as_computed and not draws(node, None if journal.keep else step.inputs)

    return [*filter(repeats, (frames[-1] if frames else journal).graph.nodes)]


def _values_of(optimised: WholeModel, probe: Probe) -> dict[str, Value] | None:
    """Return all values of what an optimiser has made of a probe's model, if that runs again."""
    try:
        return optimised.outputs([*optimised.graph.producers], probe.run.journal.feeds)
    except RefusedError:
        return None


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
