"""Pair two sides: as one graph under any names, as two graphs, or as a graph and a dump."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

from onnxscope.comparison.alignment.dump import align_dump
from onnxscope.comparison.alignment.folds import Evaluate, without_folds
from onnxscope.comparison.alignment.given import given_matches
from onnxscope.comparison.alignment.layouts import LAYOUTS, Layouts
from onnxscope.comparison.alignment.pairs import Alignment, Match, WeightPair
from onnxscope.comparison.alignment.side import Side, digest
from onnxscope.comparison.alignment.structure import align_graphs
from onnxscope.comparison.alignment.weights import Weights, weight_pair
from onnxscope.model.program import Graph, Node
from onnxscope.values import Value


def align(
    graph: Graph,
    our_values: Callable[[], Mapping[str, Value]],
    theirs: Mapping[str, Value],
    their_graph: Graph | None,
    names: Mapping[str, str] | None,
    evaluate: Evaluate | None = None,
) -> Alignment:
    """Pair the top-level values of `graph` with `theirs`. The result is empty if none lines up.

    `our_values` is called at most once, and not if names or equal wiring settle everything.
    `evaluate` runs one of our nodes. Without it, what a fold has changed may stay paired.
    """
    ours = Side(graph, our_values)
    given = given_matches(names, ours, theirs)
    transposed = {name for name, node in graph.producers.items() if node.op_type == "Transpose"}
    renamed, other, layouts = None, None, Layouts(() if their_graph else LAYOUTS, transposed)
    if their_graph is None:
        matches, weights = align_dump(ours, theirs, given, layouts)
        used = {pair.their_name for pair in weights}
    else:
        other = Side(their_graph, lambda: theirs)
        renamed = (
            {n: n for n in graph.value_names} if graph is their_graph else renaming(ours, other)
        )
        if renamed is None:
            matches, weights = align_graphs(ours, other, given, layouts)
            used = {*other.constants, *other.converted}
        else:
            matches, weights = _align_twins(ours, other, renamed)
            used = set(their_graph.weights)
        matches, weights = _overruled(ours, other, matches, weights, given)
    order = (*graph.required_inputs, *graph.producers)
    known = graph.value_names if graph is their_graph else theirs  # Such a run may still grow.
    matches = {n: matches[n] for n in order if n in matches and matches[n].name in known}
    alignment = Alignment(matches, weights, [], renamed is not None, layouts)
    used.update(match.name for match in matches.values())
    if evaluate and graph is not their_graph:
        alignment = without_folds(alignment, ours, theirs, other, evaluate)
        used.update(match.name for match in alignment.matches.values())
    return replace(alignment, unmatched=[n for n in theirs if n not in used])


def _align_twins(
    ours: Side, theirs: Side, renamed: Mapping[str, str]
) -> tuple[dict[str, Match], list[WeightPair]]:
    matches = {a: Match(b, "name" if a == b else "structure") for a, b in renamed.items()}
    return matches, _weights(
        ours, theirs, {a: matches[a] for a in ours.graph.weights if a in matches}
    )


def _overruled(
    ours: Side,
    theirs: Side,
    matches: Mapping[str, Match],
    weights: list[WeightPair],
    given: Mapping[str, Match],
) -> tuple[dict[str, Match], list[WeightPair]]:
    """Put the user's pairs in place of any that say otherwise."""
    claimed = {match.name for match in given.values()}
    kept = {n: m for n, m in matches.items() if m.name not in claimed or m.by == "quantization"}
    weights = [w for w in weights if w.name not in given and w.their_name not in claimed]
    return kept | dict(given), weights + _weights(ours, theirs, given)


def _weights(ours: Side, theirs: Side, matches: Mapping[str, Match]) -> list[WeightPair]:
    mine, others = Weights(ours), Weights(theirs)
    pairs = (
        weight_pair(mine[name], others[match.name])
        for name, match in matches.items()
        if name in ours.graph.weights and match.name in theirs.constants
    )
    return [pair for pair in pairs if pair]


def renaming(ours: Side, theirs: Side) -> dict[str, str] | None:
    """Return their name for each of our values, or None if the nodes or the wiring differ."""
    a, b = ours.graph, theirs.graph
    if len(a.nodes) != len(b.nodes):
        return None
    if set(map(_wiring, a.nodes)) == set(map(_wiring, b.nodes)):
        return {
            name: name for name in (*a.inputs, *a.weights, *a.producers) if name in b.value_names
        }
    walk = _Walk(a, b)
    if not walk.completes():
        return None
    # With the operands of an Add exchanged, two like branches would each be taken for the other.
    settings = [(_settings(ours, x), _settings(theirs, y)) for x, y in walk.nodes.items()]
    changed = [(x, y) for x, y in settings if x != y]
    crossed = {x for x, _ in changed} & {y for _, y in changed}
    return None if crossed else walk.names


def _wiring(node: Node) -> Hashable:
    return node.domain, node.op_type, node.inputs, node.outputs


class _Walk:
    """Goes upstream through both graphs in step. Operands have an order, so it never chooses."""

    def __init__(self, ours: Graph, theirs: Graph) -> None:
        self._ours, self._theirs = ours, theirs
        self.names: dict[str, str] = {}
        self.nodes: dict[Node, Node] = {}
        self._taken: set[str] = set()

    def completes(self) -> bool:
        a, b = self._ours, self._theirs
        for mine, others in ((a.required_inputs, b.required_inputs), (a.outputs, b.outputs)):
            if not self._follow(mine, mine if set(mine) == set(others) else others):
                return False
        # Nodes that no output needs can only be told by their order.
        spare = (n for n in reversed(b.nodes) if self._taken.isdisjoint(n.outputs))
        for node in reversed(a.nodes):
            if node not in self.nodes:
                other = next(spare, None)
                if other is None or not self._follow(node.outputs, other.outputs):
                    return False
        return True

    def _follow(self, mine: tuple[str, ...], others: tuple[str, ...]) -> bool:
        pending = [(mine, others)]
        while pending:
            mine, others = pending.pop()
            if len(mine) != len(others):
                return False
            for name, other in zip(mine, others, strict=True):
                if self.names.get(name) == other or name == other == "":
                    continue
                if not self._claim(name, other):
                    return False
                x, y = self._ours.producers.get(name), self._theirs.producers.get(other)
                if x and y and x not in self.nodes:
                    self.nodes[x] = y
                    pending += [(x.outputs, y.outputs), (x.inputs, y.inputs), (x.reads, y.reads)]
        return True

    def _claim(self, name: str, other: str) -> bool:
        free = name not in self.names and other not in self._taken
        self.names[name] = other
        self._taken.add(other)
        return free and _origin(self._ours, name) == _origin(self._theirs, other)


def _origin(graph: Graph, name: str) -> Hashable:
    if node := graph.producers.get(name):
        return node.domain, node.op_type, node.outputs.index(name)
    return bool(name), name in graph.weights


def _settings(side: Side, node: Node) -> Hashable:
    """Return what tells a node from others of its type: its attributes and constant operands."""
    return digest(node, (side.constants[name] for name in node.inputs if name in side.constants))
