"""Read the two ways in which attributes lay out a forest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.ops.lookup import positions_in
from onnxscope.ops.ml.forest import MEMBER, MODES, Forest, Members, Nodes, Votes
from onnxscope.ops.ml.tables import check_range
from onnxscope.ops.registry import Floats, Ints
from onnxscope.values import Array

_NAMED_MODES = np.array([*list(MODES)[:MEMBER], "LEAF"], object)


def forest_by_ids(
    *,
    nodes: tuple[Ints, Ints, Ints, Ints, Ints],
    modes: Sequence[str],
    thresholds: Floats,
    missing_is_true: Ints,
    votes: tuple[Ints, Ints, Ints],
    weights: Floats,
) -> Forest:
    """Read the layout of TreeEnsembleClassifier and TreeEnsembleRegressor, which lists leaves too.

    `nodes` holds the tree, node, feature, true and false ids, and `votes` the tree, node and
    target ids.
    """
    missing_is_true = missing_is_true or [0] * len(modes)
    _check_parallel("node", *nodes, modes, thresholds, missing_is_true)
    _check_parallel("vote", *votes, weights)
    trees, ids, features, true_ids, false_ids = np.array(nodes, np.int64)
    vote_trees, vote_ids, targets = np.array(votes, np.int64)
    codes = positions_in(_NAMED_MODES, np.array(modes, object))
    if (codes < 0).any():
        raise ValueError(f"unknown node mode {modes[codes.argmin()]!r} in nodes_modes")

    directory = _Directory(trees, ids)
    branches = np.flatnonzero(_NAMED_MODES[codes] != "LEAF")
    links = ~np.arange(len(ids))
    links[branches] = np.arange(len(branches))
    children = directory.find(trees[branches], np.stack([true_ids, false_ids])[:, branches])
    tests = codes, features, _floats(thresholds), np.array(missing_is_true, bool)
    return Forest(
        links[_roots(trees, children)],
        Nodes(*(column[branches] for column in tests), *links[children]),
        Votes(directory.find(vote_trees, vote_ids), targets, _floats(weights)),
    )


def forest_by_positions(
    *,
    roots: Ints,
    modes: Array,
    features: Ints,
    thresholds: Array,
    missing_is_true: Ints,
    branches: tuple[tuple[Ints, Ints], tuple[Ints, Ints]],
    members: Array | None,
    targets: Ints,
    weights: Array,
) -> Forest:
    """Read the layout of TreeEnsemble.

    `branches` holds, for true and then for false, where each node leads and whether to a leaf.
    """
    missing_is_true = missing_is_true or [0] * len(modes)
    _check_parallel("node", modes, features, thresholds, missing_is_true, *sum(branches, ()))
    _check_parallel("leaf", targets, weights)
    positions, to_leaf = np.array(branches, np.int64).swapaxes(0, 1)
    root_links = np.array(roots, np.int64)
    check_range(modes, len(MODES), "nodes_modes")
    check_range(np.append(root_links, positions[to_leaf == 0]), len(modes), "node")
    check_range(positions[to_leaf != 0], len(targets), "leaf")
    links = np.where(to_leaf, ~positions, positions)
    return Forest(
        root_links,
        Nodes(modes, np.array(features), thresholds, np.array(missing_is_true, bool), *links),
        Votes(np.arange(len(targets)), np.array(targets), _floats(weights)),
        _members(np.flatnonzero(modes == MEMBER), members),
    )


class _Directory:
    """Finds nodes by their tree's id and their own."""

    def __init__(self, trees: Array, ids: Array) -> None:
        self._keys = trees + 1j * ids  # Complex numbers sort and compare as pairs.
        if (repeated := np.flatnonzero(self.find(trees, ids) != np.arange(len(ids)))).size:
            raise ValueError(f"tree {trees[repeated[0]]} has node {ids[repeated[0]]} twice")

    def find(self, trees: Array, ids: Array) -> Array:
        wanted = trees + 1j * ids
        positions = positions_in(self._keys, wanted)
        if (absent := wanted[positions < 0]).size:
            raise ValueError(f"tree {absent[0].real:.0f} has no node {absent[0].imag:.0f}")
        return positions


def _roots(trees: Array, children: Array) -> Array:
    """Return each tree's first node that has no parent. Pruning can leave others behind."""
    is_child = np.zeros(len(trees), bool)
    is_child[children] = True
    parentless_first = np.argsort(is_child, kind="stable")
    return parentless_first[np.unique(trees[parentless_first], return_index=True)[1]]


def _members(nodes: Array, delimited: Array | None) -> Members | None:
    if not nodes.size:
        return None
    values = _floats(() if delimited is None else delimited)
    ends = np.isnan(values)
    sets = ends.sum() + (values.size > 0 and not ends[-1])
    if sets != len(nodes):
        raise ValueError(f"membership_values has {sets} sets, but {len(nodes)} nodes need one")
    return Members(nodes[np.cumsum(ends)[~ends]], values[~ends])


def _check_parallel(role: str, *columns: Any) -> None:
    if len(lengths := sorted(set(map(len, columns)))) > 1:
        raise ValueError(f"its {role} attributes differ in length: {lengths[0]} and {lengths[-1]}")


def _floats(values: Floats) -> Array:
    return np.asarray(values, np.float64)
