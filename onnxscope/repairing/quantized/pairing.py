"""Find the values that the original and the candidate share, from one run of each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from onnxscope.comparison.alignment import Evaluate, align
from onnxscope.comparison.alignment.side import DEQUANTIZE, QUANTIZE, Side
from onnxscope.comparison.reference import evaluated
from onnxscope.errors import InputError
from onnxscope.model.program import Graph, Node, Program
from onnxscope.runtime.options import prepare
from onnxscope.runtime.run import Run
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame, Values
from onnxscope.values import Value, is_tensor, to_host


class Pairs(NamedTuple):
    """The values that two graphs share. It holds only names, so it can travel to the workers."""

    values: tuple[tuple[str, str], ...]
    """The original's name and the candidate's, in running order."""
    bodies: tuple[tuple[str, str, Pairs], ...]
    """For each body that both have: an output of the original's node, and its attribute."""


class _Side(NamedTuple):
    """One run of one graph. A body that was never entered has only the values around it."""

    graph: Graph
    values: Mapping[str, Value]
    journal: Journal
    frame: Frame | None = None

    def inside(self, node: Node, attribute: str) -> _Side:
        body, outer = node.bodies[attribute], self.graph.weights
        calls = self.journal.calls_of(node, self.frame) or ()
        frame = next((call for call in calls if call.graph is body), None)
        own = self.journal.values_in(frame) if frame else {}
        around = {name: self.values[name] for name in body.captures if name in self.values}
        # Alignment knows a weight by its graph, and takes any other capture for data.
        weights = {name: outer[name] for name in body.captures if name in outer}
        captures = tuple(name for name in body.captures if name not in weights)
        graph = replace(body, weights={**weights, **body.weights}, captures=captures)
        unknown = dict.fromkeys(body.producers)  # Names and wiring can still pair those.
        return _Side(graph, {**unknown, **around, **own}, self.journal, frame)


def paired(original: Run, candidate: Program) -> Pairs:
    """Run the candidate on the inputs of the original's run, and pair their values."""
    feeds, keep = original.journal.feeds, _telling(candidate.graph)
    journal = Run.start(prepare(candidate), feeds, keep=keep, timed=False).finish().journal
    if journal.error:
        raise InputError(f"{candidate.name} fails where the original runs. {journal.error}")
    ours, theirs = (_Side(j.graph, j.values, j) for j in (original.journal, journal))
    return _paired(ours, theirs, partial(evaluated, original.engine))


def _telling(graph: Graph) -> set[str]:
    """Return the values that pairing needs. A QDQ model has each of them twice, weights too."""
    side, spare = Side(graph, dict), set[str]()
    for node in (node for node in graph.nodes if node.op_type == DEQUANTIZE):
        quantizer = graph.producers.get(node.inputs[0])
        if node.outputs[0] in side.static:
            spare.add(node.outputs[0])
        elif quantizer and quantizer.op_type == QUANTIZE:
            spare.add(quantizer.inputs[0])
    return {name for each in graph.graphs() for name in each.producers} - spare


def _paired(ours: _Side, theirs: _Side, evaluate: Evaluate) -> Pairs:
    mine, others = Values(ours.values, to_host), Values(theirs.values, to_host)
    matches = align(ours.graph, lambda: mine, others, theirs.graph, None, evaluate).matches
    values = {
        name: match.name
        for name, match in matches.items()
        if _are_interchangeable(mine.get(name), others.get(match.name))
    }

    def bodies() -> Iterator[tuple[str, str, Pairs]]:
        firsts = {ours.graph.producers.get(name): name for name in reversed(values)}
        for node, name in firsts.items():
            twin = theirs.graph.producers.get(values[name])
            if node and twin and node.operator == twin.operator and not node.function:
                for key in sorted(node.bodies.keys() & twin.bodies.keys()):
                    inner = ours.inside(node, key), theirs.inside(twin, key)
                    yield name, key, _paired(*inner, evaluate)

    return Pairs(tuple(values.items()), tuple(bodies()))


def _are_interchangeable(ours: Value, theirs: Value) -> bool:
    """Alignment also pairs a value with itself in another layout or type."""
    if is_tensor(ours) and is_tensor(theirs):
        return (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    return True
