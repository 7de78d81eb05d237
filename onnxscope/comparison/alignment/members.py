"""Pair the members of two families that stand for one value."""

from __future__ import annotations

from collections.abc import Iterator

from onnxscope.comparison.alignment.outline import Member, Outline
from onnxscope.comparison.alignment.samples import agree


def counterparts(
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
            member.name in a.outputs and candidate.name in b.outputs,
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
