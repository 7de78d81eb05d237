"""Choose how to pair two sides: as one graph, as two graphs, or as a graph and a dump."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from onnxscope.comparison.alignment.dump import align_dump
from onnxscope.comparison.alignment.given import given_matches
from onnxscope.comparison.alignment.isomorphism import renaming
from onnxscope.comparison.alignment.pairs import Alignment, Match, WeightPair
from onnxscope.comparison.alignment.side import Side
from onnxscope.comparison.alignment.structure import align_graphs
from onnxscope.comparison.alignment.weights import Weights, weight_pair
from onnxscope.model.program import Graph
from onnxscope.values import Value


def align(
    graph: Graph,
    our_values: Callable[[], Mapping[str, Value]],
    theirs: Mapping[str, Value],
    their_graph: Graph | None,
    names: Mapping[str, str] | None,
) -> Alignment:
    """Pair the top-level values of `graph` with `theirs`. The result is empty if none lines up.

    `our_values` is called at most once, and not if names or equal wiring settle everything.
    """
    ours = Side(graph, our_values)
    given = given_matches(names, ours, theirs)
    renamed = None
    if their_graph is None:
        matches, weights = align_dump(ours, theirs, given)
        used = {pair.their_name for pair in weights}
    else:
        other = Side(their_graph, lambda: theirs)
        renamed = (
            {n: n for n in graph.value_names} if graph is their_graph else renaming(ours, other)
        )
        if renamed is None:
            matches, weights = align_graphs(ours, other, given)
            used = {*other.constants, *other.converted}
        else:
            matches, weights = _align_twins(ours, other, renamed)
            used = set(their_graph.weights)
        matches, weights = _overruled(ours, other, matches, weights, given)
    order = (*graph.required_inputs, *graph.producers)
    known = graph.value_names if graph is their_graph else theirs  # Such a run may still grow.
    matches = {n: matches[n] for n in order if n in matches and matches[n].name in known}
    used.update(match.name for match in matches.values())
    return Alignment(matches, weights, [n for n in theirs if n not in used], renamed is not None)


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
