"""Pair the values of two graphs that differ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product

from onnxscope.comparison.alignment.content import clear_pairs, form_of, sketches
from onnxscope.comparison.alignment.detours import pair_detours
from onnxscope.comparison.alignment.growth import Growth
from onnxscope.comparison.alignment.members import counterparts
from onnxscope.comparison.alignment.namesakes import Namesakes
from onnxscope.comparison.alignment.outline import Outline
from onnxscope.comparison.alignment.pairs import Match, Means, WeightPair
from onnxscope.comparison.alignment.samples import agree, fit
from onnxscope.comparison.alignment.side import QUANTIZE, Side, may_be_codes
from onnxscope.comparison.alignment.weight_pairs import equal_weights, paired_weights
from onnxscope.values import HostArray, is_float


def align_graphs(
    ours: Side, theirs: Side, given: Mapping[str, Match]
) -> tuple[dict[str, Match], list[WeightPair]]:
    """Anchor pairs by each kind of evidence in turn, the surest first, and grow from them."""
    quantized = any(n.op_type == QUANTIZE for side in (ours, theirs) for n in side.graph.nodes)
    growth = Growth(Outline(ours, quantized), Outline(theirs, quantized))
    ends = _interface(ours, theirs)
    _anchor(growth, {**given, **{n: match for n, match in ends.items() if n not in given}})

    names = Namesakes(growth)
    names.anchor_agreed()
    _anchor(growth, _by_position(ours, theirs, ours.graph.outputs, theirs.graph.outputs, ends))
    equal = equal_weights(growth)
    _anchor_readers(growth, equal)
    renumbered = names.anchor_trusted()
    _anchor_content(growth)
    growth.grow(past_changes=True)
    if not quantized:
        pair_detours(growth)

    matches = _static_namesakes(ours, theirs) | _member_matches(growth) | ends
    return matches, paired_weights(growth, equal, trust_names=not renumbered)


def _anchor(growth: Growth, matches: Mapping[str, Match]) -> None:
    ours, theirs = growth.ours.family, growth.theirs.family
    for name, match in matches.items():
        if name in ours and match.name in theirs:
            growth.offer(ours[name], theirs[match.name])
    growth.grow()


def _interface(ours: Side, theirs: Side) -> dict[str, Match]:
    """Pair inputs and outputs by name, and the other inputs by equal content, then by position."""
    a, b = ours.graph, theirs.graph
    shared = [name for name in a.required_inputs if name in b.required_inputs]
    shared += [name for name in a.captures if name in b.captures]
    shared += [name for name in a.outputs if name in b.outputs and name not in a.weights]
    matches = {n: Match(n, "name") for n in shared if not _code_and_float(ours, theirs, n, n)}
    left = [name for name in b.required_inputs if name not in shared]
    for name in a.required_inputs:
        equal = [other for other in left if agree(ours.tensor(name), theirs.tensor(other))]
        if name not in shared and len(equal) == 1:
            matches[name] = Match(equal[0], "structure")
            left.remove(equal[0])
    return matches | _by_position(ours, theirs, a.required_inputs, b.required_inputs, matches)


def _by_position(
    ours: Side, theirs: Side, mine: Sequence[str], others: Sequence[str], known: Mapping[str, Match]
) -> dict[str, Match]:
    used = {match.name for match in known.values()}
    mine, others = [n for n in mine if n not in known], [n for n in others if n not in used]
    if len(mine) != len(others):
        return {}
    return {
        name: Match(other, "structure")
        for name, other in zip(mine, others, strict=True)
        if fit(ours.tensor(name), theirs.tensor(other))
        and {ours.holds_floats(name), theirs.holds_floats(other)} != {True, False}
    }


def _code_and_float(ours: Side, theirs: Side, name: str, other: str) -> bool:
    a, b = ours.tensor(name), theirs.tensor(other)
    if a is None or b is None:
        return False
    return (may_be_codes(a) and is_float(b.dtype)) or (may_be_codes(b) and is_float(a.dtype))


def _anchor_readers(growth: Growth, equal: Mapping[str, str]) -> None:
    """Pair the only readers of equal weights, which holds however far a fault has spread."""
    ours, theirs = growth.ours, growth.theirs
    mine = {growth.our_weights.behind(name): ops for name, ops in ours.readers.items() if ops}
    others = {growth.their_weights.behind(name): ops for name, ops in theirs.readers.items() if ops}
    for weight, other_weight in equal.items():
        match mine.get(weight), others.get(other_weight):
            case [a], [b] if growth.alike(a, b) and growth.fit(a.result, b.result):
                growth.offer_results(a, b)
    growth.grow()


def _anchor_content(growth: Growth) -> None:
    def tensors(outline: Outline) -> dict[str, HostArray]:
        return {f: tensor for f in outline.families if (tensor := outline.tensor(f)) is not None}

    ours, theirs = tensors(growth.ours), tensors(growth.theirs)
    forms = {form_of(tensor) for family, tensor in theirs.items() if family not in growth.taken}
    forms &= {form_of(tensor) for family, tensor in ours.items() if family not in growth.partners}
    for found in clear_pairs(sketches(ours, forms), sketches(theirs, forms)):
        if growth.partners.keys().isdisjoint(found.ours) and growth.taken.isdisjoint(found.theirs):
            links = (link for link in product(found.ours, found.theirs) if growth.fit(*link))
            if link := next(links, None):
                growth.offer(*link, "content")
    growth.grow()


def _member_matches(growth: Growth) -> dict[str, Match]:
    ours, theirs, matches = growth.ours, growth.theirs, {}
    for family, other in growth.partners.items():
        rounded = any(m.code for m in (*ours.families[family], *theirs.families[other]))
        for member, partner in counterparts(ours, theirs, family, other):
            means: Means = "quantization" if rounded else growth.means[family]
            if not _code_and_float(ours.side, theirs.side, member.name, partner.name):
                same = member.name == partner.name
                matches[member.name] = Match(partner.name, "name" if same else means)
    return matches


def _static_namesakes(ours: Side, theirs: Side) -> dict[str, Match]:
    """Pair what both compute from weights alone, unless that merely restates a weight."""
    mine, others = (side.static - side.converted - side.constants.keys() for side in (ours, theirs))
    equal = (name for name in mine & others if agree(ours.tensor(name), theirs.tensor(name)))
    return {name: Match(name, "name") for name in equal}
