"""Decision trees as flat arrays. All rows descend all trees together, a level at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxscope.ops.checks import check_fits
from onnxscope.ops.lookup import positions_in
from onnxscope.ops.ml.tables import as_rows, check_range, row_blocks
from onnxscope.values import FLOAT32, Array

# Whether a test holds for a value below, at and above its threshold, in TreeEnsemble's order.
MODES = {
    "BRANCH_LEQ": (True, True, False),
    "BRANCH_LT": (True, False, False),
    "BRANCH_GTE": (False, True, True),
    "BRANCH_GT": (False, False, True),
    "BRANCH_EQ": (False, True, False),
    "BRANCH_NEQ": (True, False, True),
    "BRANCH_MEMBER": (False, True, False),
}
_BELOW, _AT, _MISSING = 0, 1, 3
_NEQ, MEMBER = list(MODES).index("BRANCH_NEQ"), list(MODES).index("BRANCH_MEMBER")

# How each folds a vote in, and from what. Again in TreeEnsemble's order.
AGGREGATES = {
    "AVERAGE": (np.add, 0.0),
    "SUM": (np.add, 0.0),
    "MIN": (np.minimum, np.inf),
    "MAX": (np.maximum, -np.inf),
}


class Nodes(NamedTuple):
    """Parallel arrays. A link is the position of a node, or the complement ~i of leaf i."""

    modes: Array
    features: Array
    thresholds: Array
    missing_is_true: Array
    true_links: Array
    false_links: Array


class Votes(NamedTuple):
    """Parallel arrays. A leaf may cast any number of votes."""

    leaves: Array
    targets: Array
    weights: Array


class Members(NamedTuple):
    """Parallel arrays: each value that a BRANCH_MEMBER node accepts."""

    nodes: Array
    values: Array

    def contain(self, nodes: Array, values: Array) -> Array:
        stride = len(self.values) + 1  # One more, so that an unknown value's -1 is nobody's code.
        known = self.nodes * stride + positions_in(self.values, self.values)
        return np.isin(nodes * stride + positions_in(self.values, values), known)


class Forest:
    def __init__(
        self, roots: Array, nodes: Nodes, votes: Votes, members: Members | None = None
    ) -> None:
        self._roots, self._nodes, self._members = roots, nodes, members
        self._next = _transitions(nodes)
        _check_acyclic(np.column_stack([nodes.true_links, nodes.false_links]))
        by_leaf = np.argsort(votes.leaves, kind="stable")
        self.votes = Votes(*(column[by_leaf] for column in votes))
        last_leaf = ~min(roots.min(initial=0), self._next.min(initial=0))
        self._vote_counts = np.bincount(votes.leaves, minlength=last_leaf + 1)
        self._first_votes = np.cumsum(self._vote_counts) - self._vote_counts

    def scores(self, x: Array, targets: int, aggregate: str = "SUM") -> tuple[Array, Array]:
        """Return each row's score for each target, and whether any leaf voted for it."""
        rows = as_rows(x if x.dtype.kind == "f" else x.astype(FLOAT32))
        if aggregate not in AGGREGATES:
            raise ValueError(f"unknown aggregate_function {aggregate!r}")
        check_range(self._nodes.features, rows.shape[1], "feature")
        check_range(self.votes.targets, targets, "target")
        check_fits((len(rows), targets), np.dtype(np.float64))
        cost = len(self._roots) * self._vote_counts.max(initial=1)
        blocks = [self._tally(block, targets, aggregate) for block in row_blocks(rows, cost)]
        scores, voted = map(np.vstack, zip(*blocks, strict=True))
        return scores / len(self._roots) if aggregate == "AVERAGE" else scores, voted

    def _tally(self, rows: Array, targets: int, aggregate: str) -> tuple[Array, Array]:
        row_of_walk = np.repeat(np.arange(len(rows)), len(self._roots))
        leaves = self._descend(rows, row_of_walk)
        counts = self._vote_counts[leaves]
        shifts = self._first_votes[leaves] - (np.cumsum(counts) - counts)
        cast = np.repeat(shifts, counts) + np.arange(counts.sum())
        cells = np.repeat(row_of_walk * targets, counts) + self.votes.targets[cast]

        fold, start = AGGREGATES[aggregate]
        shape = len(rows), targets
        scores, voted = np.full(shape, start), np.zeros(shape, bool)
        fold.at(scores.ravel(), cells, self.votes.weights[cast])
        voted.ravel()[cells] = True
        return np.where(voted, scores, 0), voted

    def _descend(self, rows: Array, row_of_walk: Array) -> Array:
        """Return the leaf at which each walk, of one row down one tree, ends."""
        links = np.tile(self._roots, len(rows))
        walking = np.flatnonzero(links >= 0)
        while walking.size:
            at = links[walking]
            values = rows[row_of_walk[walking], self._nodes.features[at]]
            links[walking] = reached = self._next[at, self._outcomes(at, values)]
            walking = walking[reached >= 0]
        return ~links

    def _outcomes(self, at: Array, values: Array) -> Array:
        thresholds = self._nodes.thresholds[at]
        outcomes = np.add(values >= thresholds, values > thresholds, dtype=np.int8)
        if self._members is not None:
            sets = self._nodes.modes[at] == MEMBER
            outcomes[sets] = np.where(self._members.contain(at[sets], values[sets]), _AT, _BELOW)
        outcomes[np.isnan(values)] = _MISSING
        return outcomes


def _transitions(nodes: Nodes) -> Array:
    """Return the link that each node follows for each outcome of comparing with its threshold."""
    holds = np.column_stack([np.array(list(MODES.values()))[nodes.modes], nodes.missing_is_true])
    unordered = np.isnan(nodes.thresholds)  # Every value counts as below these.
    holds[unordered, _BELOW] = nodes.modes[unordered] == _NEQ
    return np.where(holds, nodes.true_links[:, None], nodes.false_links[:, None])


def _check_acyclic(links: Array) -> None:
    """Keep dropping the nodes that no remaining node leads to. Only a cycle can survive that."""
    remaining = np.arange(len(links))
    while remaining.size:
        onward = links[remaining]
        led_to = np.flatnonzero(np.bincount(onward[onward >= 0]))
        if led_to.size == remaining.size:
            raise ValueError("the nodes of a tree form a cycle")
        remaining = led_to
