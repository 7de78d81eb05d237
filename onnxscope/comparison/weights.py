"""The weights that two models do not share."""

from __future__ import annotations

from dataclasses import dataclass

from onnxscope.comparison.alignment import Alignment
from onnxscope.difference.metrics import measure
from onnxscope.difference.tolerance import Tolerances


@dataclass(frozen=True, slots=True)
class WeightDifference:
    """A weight that is beyond the tolerance. A quantized one is dequantized first."""

    name: str
    other_name: str
    error: float
    """The worst element's, relative to its own magnitude plus the weight's RMS."""
    relative_l2: float
    sqnr: float


def differing_weights(
    alignment: Alignment, tolerances: Tolerances, *, ours_is_actual: bool
) -> list[WeightDifference]:
    """Those with the most noise for their signal come first, and before them any that is unfit."""
    found = []
    for pair in alignment.weights:
        ours, theirs = pair.arrays()
        sides = (ours, theirs) if ours_is_actual else (theirs, ours)
        difference = measure(*sides, tolerances.at(0, (ours.dtype, theirs.dtype)))
        if difference.off:
            figures = difference.error, difference.relative_l2, difference.sqnr
            found.append(WeightDifference(pair.name, pair.their_name, *figures))
    return sorted(found, key=lambda w: (w.error < float("inf"), -w.relative_l2))
