"""Pair the weights of two graphs that differ."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping

from onnxscope.comparison.alignment.content import Sketch, clear_pairs, sketch
from onnxscope.comparison.alignment.matcher import Matcher, linkings
from onnxscope.comparison.alignment.outline import Outline
from onnxscope.comparison.alignment.pairs import WeightPair
from onnxscope.comparison.alignment.samples import agree
from onnxscope.comparison.alignment.weights import Weights, weight_pair


def equal_weights(matcher: Matcher) -> dict[str, str]:
    """Pair the weights that their content alone identifies."""

    def sketches(outline: Outline, weights: Weights) -> dict[str, Sketch]:
        found = {name: sketch(weights[name].upright) for name in outline.side.constants}
        return {name: value for name, value in found.items() if value}

    theirs = sketches(matcher.theirs, matcher.their_weights)
    found = clear_pairs(sketches(matcher.ours, matcher.our_weights), theirs)
    return {pair.ours[0]: pair.theirs[0] for pair in found if len(pair.ours + pair.theirs) == 2}


def paired_weights(
    matcher: Matcher, equal: Mapping[str, str], trust_names: bool
) -> list[WeightPair]:
    """Pair weights by their place in paired operations, then by name, then by content."""
    ours, theirs = matcher.our_weights, matcher.their_weights
    pairs: dict[str, WeightPair] = {}
    for name, other in (
        *_operands(matcher),
        *_by_shared_name(matcher, trust_names),
        *equal.items(),
    ):
        folded = _is_folded(matcher.ours, matcher.partners, name)
        if name in pairs or folded or _is_folded(matcher.theirs, matcher.taken, other):
            continue
        if pair := weight_pair(ours[name], theirs[other]):
            pairs[name] = pair
    return [pairs[name] for name in matcher.ours.side.constants if name in pairs]


def _operands(matcher: Matcher) -> Iterator[tuple[str, str]]:
    ours, theirs = matcher.our_weights, matcher.their_weights
    for family, partner in matcher.partners.items():
        mine, other = matcher.ours.producers.get(family), matcher.theirs.producers.get(partner)
        if mine and other and mine.kind == other.kind and matcher.read_the_same(mine, other):
            for links in matcher.alike(mine, other) or linkings(mine, other):
                for a, b in links:
                    name, their_name = ours.behind(a), theirs.behind(b)
                    # Integers are shapes and axes, which have several spellings.
                    if name and their_name and ours[name].floats and theirs[their_name].floats:
                        yield name, their_name


def _by_shared_name(matcher: Matcher, trusted: bool) -> Iterator[tuple[str, str]]:
    ours, theirs = matcher.our_weights, matcher.their_weights
    for alias, name in ours.aliases.items():
        other = theirs.aliases.get(alias)
        if other is None or ours[name].floats != theirs[other].floats:
            continue
        believed = trusted and ours[name].floats
        if believed or agree(ours[name].upright(), theirs[other].upright()):
            yield name, other


def _is_folded(outline: Outline, paired: Container[str], weight: str) -> bool:
    """Whether the other side has merged the weight with the normalisation that follows it."""
    results = (outline.family[reader.result] for reader in outline.readers[weight])
    return any(r not in paired and "BatchNormalization" in outline.uses(r) for r in results)
