"""Cut a long row of boxes where the fewest values cross, as between the blocks of a network."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

from onnxscope.model.program import Node

_REGION_SIZE = 16
_LEEWAY = 6


def cuts(members: Sequence[Sequence[Node]]) -> Iterator[int]:
    """Yield the bounds of the regions, from 0 to the end. Each member is given by its nodes."""
    crossing, at = _crossing(members), 0
    yield at
    while (left := len(members) - at) > _REGION_SIZE + _LEEWAY:
        aim = at + round(left / -(-left // _REGION_SIZE))
        near = range(aim - _LEEWAY, aim + _LEEWAY + 1)
        _, _, at = min((crossing[bound], abs(bound - aim), bound) for bound in near)
        yield at
    yield len(members)


def _crossing(members: Sequence[Sequence[Node]]) -> list[int]:
    """Count, before each member, the values that an earlier one makes and it or a later reads."""
    last_read = {
        name: index for index, nodes in enumerate(members) for node in nodes for name in node.reads
    }
    changes = [0] * (len(members) + 1)
    for index, nodes in enumerate(members):
        for node in nodes:
            for name in node.outputs:
                if (last := last_read.get(name, index)) > index:
                    changes[index + 1] += 1
                    changes[last + 1] -= 1
    return list(accumulate(changes))
