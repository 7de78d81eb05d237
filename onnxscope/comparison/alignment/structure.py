"""Pair the values of two graphs that differ."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from onnxscope.comparison.alignment.content import (
    clear_pairs,
    clear_pairs_in_layouts,
    form_of,
    sketches,
)
from onnxscope.comparison.alignment.layouts import (
    AS_OURS,
    CHANNELS,
    LAYOUTS,
    Layouts,
    agree_somehow,
    fit_somehow,
    readings,
)
from onnxscope.comparison.alignment.matcher import Matcher, SharedNames
from onnxscope.comparison.alignment.outline import Member, Outline
from onnxscope.comparison.alignment.pairs import Match, Means, WeightPair
from onnxscope.comparison.alignment.samples import agree
from onnxscope.comparison.alignment.side import QUANTIZE, Side, may_be_codes
from onnxscope.comparison.alignment.weight_pairs import equal_weights, paired_weights
from onnxscope.values import HostArray, is_float


def align_graphs(
    ours: Side, theirs: Side, given: Mapping[str, Match], layouts: Layouts
) -> tuple[dict[str, Match], list[WeightPair]]:
    """Anchor pairs by each kind of evidence in turn, the surest first, and grow from them."""
    quantized = any(n.op_type == QUANTIZE for side in (ours, theirs) for n in side.graph.nodes)
    matcher = Matcher(Outline(ours, quantized), Outline(theirs, quantized))
    ends = _interface(ours, theirs)
    _anchor(matcher, {**given, **{n: match for n, match in ends.items() if n not in given}})

    names = SharedNames(matcher)
    names.anchor_agreed()
    _anchor(matcher, _by_position(ours, theirs, ours.graph.outputs, theirs.graph.outputs, ends))
    equal = equal_weights(matcher)
    _anchor_readers(matcher, equal)
    renumbered = names.anchor_trusted()
    _anchor_content(matcher)
    matcher.grow(past_changes=True)
    _anchor_other_layouts(matcher)
    if not quantized:
        _pair_detours(matcher)

    matches = _static_by_name(ours, theirs) | _member_matches(matcher) | ends
    _lay_out(ours, theirs, matches, given, layouts)
    return matches, paired_weights(matcher, equal, trust_names=not renumbered)


def _anchor(matcher: Matcher, matches: Mapping[str, Match]) -> None:
    ours, theirs = matcher.ours.family, matcher.theirs.family
    for name, match in matches.items():
        if name in ours and match.name in theirs:
            matcher.offer(ours[name], theirs[match.name])
    matcher.grow()


def _interface(ours: Side, theirs: Side) -> dict[str, Match]:
    """Pair inputs and outputs by name, and the other inputs by equal content, then by position."""
    a, b = ours.graph, theirs.graph
    shared = [name for name in a.required_inputs if name in b.required_inputs]
    shared += [name for name in a.captures if name in b.captures]
    shared += [name for name in a.outputs if name in theirs.outputs and name not in a.weights]
    matches = {n: Match(n, "name") for n in shared if not _code_and_float(ours, theirs, n, n)}
    left = [name for name in b.required_inputs if name not in shared]
    for name in a.required_inputs:
        equal = [other for other in left if agree_somehow(ours.tensor(name), theirs.tensor(other))]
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
        if fit_somehow(ours.tensor(name), theirs.tensor(other))
        and {ours.holds_floats(name), theirs.holds_floats(other)} != {True, False}
    }


def _code_and_float(ours: Side, theirs: Side, name: str, other: str) -> bool:
    a, b = ours.tensor(name), theirs.tensor(other)
    if a is None or b is None:
        return False
    return (may_be_codes(a) and is_float(b.dtype)) or (may_be_codes(b) and is_float(a.dtype))


def _anchor_readers(matcher: Matcher, equal: Mapping[str, str]) -> None:
    """Pair the only readers of equal weights, which holds however far a fault has spread."""
    ours, theirs = matcher.ours, matcher.theirs
    mine = {matcher.our_weights.behind(name): ops for name, ops in ours.readers.items() if ops}
    others = {
        matcher.their_weights.behind(name): ops for name, ops in theirs.readers.items() if ops
    }
    for weight, other_weight in equal.items():
        match mine.get(weight), others.get(other_weight):
            case [a], [b] if matcher.alike(a, b) and matcher.fit(a.result, b.result):
                matcher.offer_results(a, b)
    matcher.grow()


def _anchor_content(matcher: Matcher) -> None:
    ours, theirs = _tensors(matcher.ours), _tensors(matcher.theirs)
    forms = {form_of(tensor) for family, tensor in theirs.items() if family not in matcher.taken}
    forms &= {form_of(tensor) for family, tensor in ours.items() if family not in matcher.partners}
    for found in clear_pairs(sketches(ours, forms), sketches(theirs, forms)):
        if matcher.partners.keys().isdisjoint(found.ours) and matcher.taken.isdisjoint(
            found.theirs
        ):
            links = (link for link in product(found.ours, found.theirs) if matcher.fit(*link))
            if link := next(links, None):
                matcher.offer(*link, "content")
    matcher.grow()


def _anchor_other_layouts(matcher: Matcher) -> None:
    ours = _tensors(matcher.ours)
    theirs = {f: tensor for f, tensor in _tensors(matcher.theirs).items() if f not in matcher.taken}
    for found, layout in clear_pairs_in_layouts(ours, theirs):
        # A mere Reshape of a value is a step that one model takes, and the other does not need.
        if layout in CHANNELS and matcher.partners.keys().isdisjoint(found.ours):
            matcher.offer(found.ours[0], found.theirs[0], "content")
    matcher.grow(past_changes=True)


def _tensors(outline: Outline) -> dict[str, HostArray]:
    return {f: tensor for f in outline.families if (tensor := outline.tensor(f)) is not None}


def _lay_out(
    ours: Side,
    theirs: Side,
    matches: Mapping[str, Match],
    given: Mapping[str, Match],
    layouts: Layouts,
) -> None:
    """Choose layouts. Between two models another shape is often the fault, so they need a cause."""
    graph, matches = ours.graph, {**matches, **given}
    found = ((n, ours.tensor(n), theirs.tensor(match.name)) for n, match in matches.items())
    pairs = {name: (a, b) for name, a, b in found if a is not None and b is not None}
    for name in filter(pairs.__contains__, graph.required_inputs):
        layouts.choose(name, *pairs[name], LAYOUTS)
    # Callers see the outputs, so those may only follow the inputs.
    of_inputs, outputs = {AS_OURS, *layouts.seen}, pairs.keys() & graph.outputs
    if any(of_inputs.isdisjoint(readings(pairs[n][0].shape, pairs[n][1])) for n in outputs):
        return
    for name, node in graph.producers.items():
        if name in pairs:
            twin = theirs.graph.producers.get(matches[name].name)
            data = [read for read in node.reads if read not in ours.fixed]
            # The same operator on the same operands has to give the same shape.
            is_bound = (
                twin
                and twin.operator == node.operator
                and all(
                    layouts.chosen.get(read) == AS_OURS and matches[read].name in twin.reads
                    for read in data
                )
            )
            allowed = of_inputs if name in outputs else () if is_bound else LAYOUTS
            layouts.choose(name, *pairs[name], allowed)


def _member_matches(matcher: Matcher) -> dict[str, Match]:
    ours, theirs, matches = matcher.ours, matcher.theirs, {}
    for family, other in matcher.partners.items():
        rounded = any(m.code for m in (*ours.families[family], *theirs.families[other]))
        for member, partner in _counterparts(ours, theirs, family, other):
            means: Means = "quantization" if rounded else matcher.means[family]
            if not _code_and_float(ours.side, theirs.side, member.name, partner.name):
                same = member.name == partner.name
                matches[member.name] = Match(partner.name, "name" if same else means)
    return matches


def _static_by_name(ours: Side, theirs: Side) -> dict[str, Match]:
    """Pair what both compute from weights alone, unless that merely restates a weight."""
    mine, others = (side.static - side.converted - side.constants.keys() for side in (ours, theirs))
    equal = (name for name in mine & others if agree(ours.tensor(name), theirs.tensor(name)))
    return {name: Match(name, "name") for name in equal}


def _counterparts(
    ours: Outline, theirs: Outline, family: str, other: str
) -> Iterator[tuple[Member, Member]]:
    """Yield each of our members with the one of theirs that is closest to it in meaning."""
    mine, others = ours.comparable(family), theirs.comparable(other)
    activates = any(m.activated for m in (*ours.families[family], *theirs.families[other]))
    rounds = any(member.roundings for member in mine)

    def preference(member: Member, candidate: Member) -> tuple[int, ...]:
        a, b = ours.side.graph, theirs.side.graph
        return (
            member.name in a.inputs and candidate.name in b.inputs,
            member.name in ours.side.outputs and candidate.name in theirs.side.outputs,
            # A float value pairs with what their later nodes really read: the rounded one.
            -abs(member.roundings - candidate.roundings) if rounds else candidate.roundings,
            member.name == candidate.name,
            member.steps == candidate.steps,
            len(others) > 1
            and agree(ours.side.tensor(member.name), theirs.side.tensor(candidate.name)),
        )

    for member in mine:
        stage = activates and _past_activation(ours, family, member)
        fitting = [m for m in others if stage == (activates and _past_activation(theirs, other, m))]
        if fitting:
            yield member, max(fitting, key=lambda candidate: preference(member, candidate))


def _past_activation(outline: Outline, family: str, member: Member) -> bool:
    """Where the other side has a Relu or Clip and this one has none, something did its work."""
    if any(relative.activated for relative in outline.families[family]):
        return member.activated
    producer = outline.producers.get(family)
    return member.roundings > 0 or bool(producer and "activation" in producer.node.attributes)


def _pair_detours(matcher: Matcher) -> None:
    """Pair what the same readers get on each side, where one side has a node more before them.

    Otherwise each of those readers would be blamed.
    """
    ours, theirs = matcher.ours, matcher.theirs
    for family, other in list(matcher.partners.items()):
        for longer in _one_node_on(ours, family):
            if longer not in matcher.partners:
                _try(matcher, longer, other)
        # Any other reader of theirs still needs the pair as it is.
        if len(theirs.readers[other]) == 1 and family in ours.producers:
            for longer in _one_node_on(theirs, other):
                if longer not in matcher.taken and family not in ours.side.outputs:
                    _try(matcher, family, longer)


def _one_node_on(outline: Outline, family: str) -> Iterator[str]:
    results = (operation.result for operation in outline.readers[family])
    return (result for result in results if result not in outline.side.fixed)


def _try(matcher: Matcher, family: str, other: str) -> None:
    """One reader is too little evidence without the name, and is blamed only once anyway."""
    ours, theirs, partners = matcher.ours, matcher.theirs, matcher.partners
    before = partners.get(family)
    partners[family] = other
    twins = [
        (mine.result, twin.result)
        for mine in ours.readers[family]
        if (twin := theirs.producers.get(partners.get(mine.result, ""))) in theirs.readers[other]
        and twin
        and matcher.alike(mine, twin)
    ]
    if len(twins) >= (1 if family == other else 2) and not all(
        agree(ours.tensor(a), theirs.tensor(b)) for a, b in twins
    ):
        matcher.means[family] = "structure"
        matcher.taken.add(other)
    elif before:
        partners[family] = before
    else:
        del partners[family]
