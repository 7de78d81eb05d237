"""Pair across a node that only one model has, or else each reader of its result is blamed."""

from __future__ import annotations

from collections.abc import Iterator

from onnxscope.comparison.alignment.growth import Growth
from onnxscope.comparison.alignment.outline import Outline
from onnxscope.comparison.alignment.samples import agree


def pair_detours(growth: Growth) -> None:
    """Pair what the same readers get on each side, where one side has a node more before them."""
    ours, theirs = growth.ours, growth.theirs
    for family, other in list(growth.partners.items()):
        for longer in _one_node_on(ours, family):
            if longer not in growth.partners:
                _try(growth, longer, other)
        # Any other reader of theirs still needs the pair as it is.
        if len(theirs.readers[other]) == 1 and family in ours.producers:
            for longer in _one_node_on(theirs, other):
                if longer not in growth.taken and family not in ours.side.graph.outputs:
                    _try(growth, family, longer)


def _one_node_on(outline: Outline, family: str) -> Iterator[str]:
    results = (operation.result for operation in outline.readers[family])
    return (result for result in results if result not in outline.side.fixed)


def _try(growth: Growth, family: str, other: str) -> None:
    """One reader is too little evidence without the name, and is blamed only once anyway."""
    ours, theirs, partners = growth.ours, growth.theirs, growth.partners
    before = partners.get(family)
    partners[family] = other
    twins = [
        (mine.result, twin.result)
        for mine in ours.readers[family]
        if (twin := theirs.producers.get(partners.get(mine.result, ""))) in theirs.readers[other]
        and twin
        and growth.alike(mine, twin)
    ]
    if len(twins) >= (1 if family == other else 2) and not all(
        agree(ours.tensor(a), theirs.tensor(b)) for a, b in twins
    ):
        growth.means[family] = "structure"
        growth.taken.add(other)
    elif before:
        partners[family] = before
    else:
        del partners[family]
