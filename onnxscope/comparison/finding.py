"""The verdict on one value, and its evidence in words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from onnxscope.comparison.metrics import Difference
from onnxscope.model.program import Node
from onnxscope.text import count, printable
from onnxscope.values import HostArray, describe, is_float

Verdict: TypeAlias = Literal["match", "culprit", "inherited", "amplified"]


@dataclass(frozen=True, slots=True, repr=False)
class Finding:
    """How one value differs between two runs, and whether its node is to blame.

    `total_error` compares the two runs' values. `local_error` is what is left when the node is
    given the same inputs on both sides; it is NaN where that could not be tried. Both are the
    worst element's error relative to its own magnitude plus the tensor's RMS. The other metrics
    describe the total difference.
    """

    node: Node
    value: str
    verdict: Verdict
    local_error: float
    total_error: float
    tolerance: float
    explanation: str
    worst_index: tuple[int, ...] | None
    max_abs_error: float
    relative_l2: float
    cosine: float
    share_off: float

    def __repr__(self) -> str:
        return (
            f"{self.verdict}: {printable(self.value)} from {self.node}, "
            f"local error {self.local_error:.2g}, total error {self.total_error:.2g}"
        )


def evidence(actual: HostArray, expected: HostArray, difference: Difference) -> str:
    """Say how a node's result differs, given the same inputs."""
    at = difference.worst_index
    if at is None:
        return f"It gives {describe(actual)} where {describe(expected)} is expected."
    place = f"at {list(at)} " if at else ""
    example = f"{place}it gives {_element(actual, at)} where {_element(expected, at)} is expected"
    of_all = f"of {count(actual.size, 'element')}"
    if not difference.nonfinite:
        return f"From the same inputs, it is off in {difference.off:,} {of_all}: {example}."
    what = "It disagrees on NaN or infinity"
    for side, other, subject in ((actual, expected, "It"), (expected, actual, "The expected run")):
        if np.isfinite(other[at]):
            overflow = f"overflows {side.dtype}" if side.dtype != other.dtype else "gives infinity"
            what = f"{subject} {'gives NaN' if np.isnan(side[at]) else overflow}"
    return f"{what} in {difference.nonfinite:,} {of_all}: {example}."


def _element(values: HostArray, at: tuple[int, ...]) -> str:
    item = values.item(at)
    return f"{item:.6g}" if is_float(values.dtype) else repr(item)[:60]
