"""Each node's errors over any number of samples, in a fixed amount of memory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from onnxscope.errors import InputError
from onnxscope.model.program import Node
from onnxscope.sweeping.worker import Summary
from onnxscope.values import HostArray

BINS_PER_DECADE = 20
# A bin holds what is at most its edge. They are 12% apart, from 1e-10 to 1e4.
EDGES = np.concatenate([[0], np.logspace(-10, 4, 14 * BINS_PER_DECADE + 1), [math.inf]])


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """The errors of one node, one for each sample in which it was compared."""

    max: float
    worst_sample: int | None
    counts: HostArray = field(compare=False)

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    @property
    def median(self) -> float:
        return self.quantile(0.5)

    def quantile(self, share: float) -> float:
        """Return the error that this share of the samples stays within, to about 12%."""
        if not (isinstance(share, Real) and 0 <= share <= 1):
            raise InputError(f"A quantile is a share from 0 to 1, not {share!r}.")
        if not self.count:
            return math.nan
        edge = EDGES[np.searchsorted(self.counts.cumsum(), max(share * self.count, 1))]
        return min(float(edge), self.max)

    def __repr__(self) -> str:
        return f"median {self.median:.2g}, 99% {self.quantile(0.99):.2g}, max {self.max:.2g}"


@dataclass(frozen=True, eq=False, repr=False)
class NodeErrors:
    """In how many samples a node was `blamed`, and how its own and its whole error are spread."""

    node: Node
    blamed: int
    local: Distribution
    total: Distribution

    def __repr__(self) -> str:
        blamed = f"blamed in {self.blamed:,}; " if self.blamed else ""
        return f"{self.node}: {blamed}local error {self.local}"


class Tally:
    def __init__(self, nodes: Mapping[int, Node]) -> None:
        self._nodes = nodes
        self._rows: defaultdict[int, _Row] = defaultdict(_Row)

    def add(self, sample: int, summary: Summary) -> None:
        bins = np.searchsorted(EDGES, summary.errors).tolist()  # NaN lands beyond the last.
        errors = summary.errors.tolist()
        for node_id, its_errors, its_bins in zip(summary.nodes.tolist(), errors, bins, strict=True):
            row = self._rows[node_id]
            for kind, (error, place) in enumerate(zip(its_errors, its_bins, strict=True)):
                if place < len(EDGES):
                    row.counts[kind, place] += 1
                    row.worst[kind] = max(row.worst[kind], (error, -sample))
        for node_id in summary.culprits:
            self._rows[node_id].blamed += 1

    def ranked(self) -> list[NodeErrors]:
        """Those that were blamed most often come first, and then those that err most."""
        rows = sorted(self._rows.items(), key=lambda r: (-r[1].blamed, -r[1].worst[0][0], r[0]))
        return [
            NodeErrors(self._nodes[node_id], row.blamed, row.distribution(0), row.distribution(1))
            for node_id, row in rows
        ]


class _Row:
    """The local errors come first, and then the total ones."""

    def __init__(self) -> None:
        self.blamed = 0
        self.counts = np.zeros((2, len(EDGES)), np.int32)
        self.worst = [(-1.0, 0)] * 2  # With the sample negated, so that of equals the first wins.

    def distribution(self, kind: int) -> Distribution:
        error, negated = self.worst[kind]
        if error < 0:
            return Distribution(math.nan, None, self.counts[kind])
        return Distribution(error, -negated, self.counts[kind])
