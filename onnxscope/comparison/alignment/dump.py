"""Pair our values with saved ones that come without a graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from onnxscope.comparison.alignment.pairs import Match, WeightPair
from onnxscope.comparison.alignment.quantized_dump import (
    QUANTIZER_NAMES,
    Quantizers,
    through_their_quantizers,
)
from onnxscope.comparison.alignment.samples import fit
from onnxscope.comparison.alignment.search import Search
from onnxscope.comparison.alignment.side import Side
from onnxscope.comparison.alignment.weights import Weight, Weights, original_name, weight_pair
from onnxscope.values import HostArray, Value, is_float, is_tensor


def align_dump(
    ours: Side, theirs: Mapping[str, Value], given: Mapping[str, Match]
) -> tuple[dict[str, Match], list[WeightPair]]:
    """Pair by name, and look at our values only if that leaves something unexplained."""
    tensors = {name: np.asarray(value) for name, value in theirs.items() if is_tensor(value)}
    quantizers = Quantizers(ours, tensors)

    def by_name(usable: Collection[str]) -> tuple[dict[str, Match], list[WeightPair]]:
        matches = {n: Match(n, "name") for n in usable if n in ours.graph.value_names} | dict(given)
        quantizers.drop_mismatched(matches)
        weights = _take_weights(ours, tensors, usable, matches)
        through_their_quantizers(ours, tensors, matches)
        quantizers.share(matches)
        return matches, weights

    claimed = {match.name for match in given.values()}
    usable = [name for name in theirs if name not in claimed]
    matches, weights = by_name(usable)
    foreign = _unused(tensors, matches, weights) - ours.graph.value_names
    # No fault changes the shape of a constant, so such a name must mean something else to them.
    if not foreign and all(fit(ours.constants.get(n), tensors.get(n)) for n in usable):
        return matches, weights

    search = Search(ours, tensors)
    if search.finds_renumbering(matches):
        matches, weights = by_name([name for name in usable if search.bears_out(name)])
    foreign = _unused(tensors, matches, weights)
    search.by_content(foreign, matches)
    if quantizers.inputs:  # These are too like their rounded copies, and will share a partner.
        search.by_content(foreign, matches, leaving_out=quantizers.inputs)
    search.by_scope(foreign, matches)
    quantizers.share(matches)
    return matches, weights


def _unused(
    tensors: Mapping[str, HostArray], matches: Mapping[str, Match], weights: list[WeightPair]
) -> set[str]:
    used = {match.name for match in matches.values()} | {pair.their_name for pair in weights}
    return {name for name in tensors.keys() - used if not QUANTIZER_NAMES.search(name)}


def _take_weights(
    ours: Side, tensors: Mapping[str, HostArray], usable: Collection[str], matches: dict[str, Match]
) -> list[WeightPair]:
    """Move weights out of the matches, and with them their conversions if the models differ."""
    weights, graph = Weights(ours), ours.graph
    links = {name: matches.pop(name).name for name in graph.weights if name in matches}
    if not graph.value_names.issuperset(usable):
        # Integers are shapes and axes, which an optimiser spells in other ways.
        links = {n: other for n, other in links.items() if weights[n].floats or other != n}
        for other in filter(tensors.__contains__, usable):
            name = weights.aliases.get(other) or weights.aliases.get(original_name(other), "")
            if name in graph.weights and is_float(tensors[other].dtype):
                links.setdefault(name, other)
                matches.pop(other, None)

    pairs = []
    for name, other in links.items():
        if (tensor := tensors.get(other)) is not None:
            mine = weights[name] if is_float(tensor.dtype) else weights.as_stored(name)
            saved = Weight(other, tensor.shape, tensor.view, transposed=mine.transposed)
            pairs.append(weight_pair(mine, saved))
    return [pair for pair in pairs if pair]
