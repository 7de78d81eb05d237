"""One logarithmic axis for many distributions of errors, so that their histograms line up."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from onnxscope.sweeping.distribution import BINS_PER_DECADE, EDGES, Distribution
from onnxscope.view.wording import error_text

_MOST_BARS = 40
_DECADES = (len(EDGES) - 3) // BINS_PER_DECADE


class LogAxis:
    """It spans the whole decades that hold any error."""

    def __init__(self, distributions: Iterable[Distribution]) -> None:
        used = np.zeros(len(EDGES), bool)
        for distribution in distributions:
            used |= distribution.counts > 0
        # The first bin holds zero, and the second and the last what is beyond the edges.
        decades = ((np.flatnonzero(used[1:-1]) - 1) // BINS_PER_DECADE).clip(0)
        first, last = (decades.min(), decades.max()) if decades.size else (0, _DECADES - 1)
        self._decades = int(last - first + 1)
        self._low, self._high = 1 + first * BINS_PER_DECADE, 1 + (last + 1) * BINS_PER_DECADE
        widths = (n for n in range(1, BINS_PER_DECADE + 1) if BINS_PER_DECADE % n == 0)
        self._bins_per_bar = next(n for n in widths if self._high - self._low <= n * _MOST_BARS)

    @property
    def ends(self) -> tuple[str, str]:
        return _power_text(EDGES[self._low]), _power_text(EDGES[self._high])

    def histogram(self, errors: Distribution) -> dict[str, Any]:
        """The first bar stands for no error at all, and the last for those beyond any axis."""
        counts = errors.counts
        inner = counts[self._low + 1 : self._high + 1].reshape(-1, self._bins_per_bar).sum(axis=1)
        inner[0] += counts[1]
        bars = np.array([counts[0], *inner, counts[-1]])
        # The square root keeps the tail visible, which is where the bad samples are.
        heights = np.ceil(100 * np.sqrt(bars / max(bars.max(), 1))).astype(int)
        return {"bars": heights.tolist(), "decades": self._decades, "words": _words(errors)}


def _power_text(edge: float) -> str:
    power = round(math.log10(edge))
    return f"{10**power:g}" if -2 <= power <= 2 else f"1e{power}"


def _words(errors: Distribution) -> str:
    if not errors.count:
        return "It was not measured in any sample."
    figures = {"median": errors.median, "99%": errors.quantile(0.99), "max": errors.max}
    spread = ", ".join(f"{name} {error_text(figure)}" for name, figure in figures.items())
    return f"{spread}; exact in {errors.counts[0]:,} of {errors.count:,}"
