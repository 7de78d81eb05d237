"""Tree ensembles. Their hit rates are hints for speed, and have no effect."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from onnxscope.ops.lookup import one_of
from onnxscope.ops.ml.forest import AGGREGATES, Forest
from onnxscope.ops.ml.scores import TRANSFORMS, both_classes, top_class, transformed
from onnxscope.ops.ml.tables import shaped
from onnxscope.ops.ml.tree_layouts import forest_by_ids, forest_by_positions
from onnxscope.ops.registry import ML, Floats, Ints, op
from onnxscope.values import FLOAT32, Array, ArrayModule


@op("TreeEnsemble", domain=ML, since=5, host=True, traits=["discontinuous", "sums_attributes"])
def tree_ensemble(
    xp: ArrayModule,
    x: Array,
    *,
    aggregate_function: int,
    post_transform: int,
    tree_roots: Ints,
    leaf_targetids: Ints,
    leaf_weights: Array,
    nodes_modes: Array,
    nodes_featureids: Ints,
    nodes_splits: Array,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Array = None,
    membership_values: Array = None,
    n_targets: int | None = None,
) -> Array:
    forest = forest_by_positions(
        roots=tree_roots,
        modes=nodes_modes,
        features=nodes_featureids,
        thresholds=nodes_splits,
        missing_is_true=nodes_missing_value_tracks_true,
        branches=((nodes_truenodeids, nodes_trueleafs), (nodes_falsenodeids, nodes_falseleafs)),
        members=membership_values,
        targets=leaf_targetids,
        weights=leaf_weights,
    )
    aggregate = _numbered(AGGREGATES, aggregate_function, "aggregate_function")
    transform = _numbered(TRANSFORMS, post_transform, "post_transform")
    return _regress(forest, x, n_targets, aggregate, (), transform)


@op("TreeEnsembleRegressor", domain=ML, host=True, traits=["discontinuous", "sums_attributes"])
def tree_ensemble_regressor(
    xp: ArrayModule,
    x: Array,
    *,
    aggregate_function: str,
    post_transform: str,
    n_targets: int | None = None,
    base_values: Floats = (),
    base_values_as_tensor: Array = None,
    nodes_treeids: Ints = (),
    nodes_nodeids: Ints = (),
    nodes_featureids: Ints = (),
    nodes_truenodeids: Ints = (),
    nodes_falsenodeids: Ints = (),
    nodes_modes: Sequence[str] = (),
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array = None,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Array = None,
    target_treeids: Ints = (),
    target_nodeids: Ints = (),
    target_ids: Ints = (),
    target_weights: Floats = (),
    target_weights_as_tensor: Array = None,
) -> Array:
    forest = forest_by_ids(
        nodes=(
            nodes_treeids,
            nodes_nodeids,
            nodes_featureids,
            nodes_truenodeids,
            nodes_falsenodeids,
        ),
        modes=nodes_modes,
        thresholds=_either(nodes_values, nodes_values_as_tensor, "nodes_values"),
        missing_is_true=nodes_missing_value_tracks_true,
        votes=(target_treeids, target_nodeids, target_ids),
        weights=_either(target_weights, target_weights_as_tensor, "target_weights"),
    )
    base = _either(base_values, base_values_as_tensor, "base_values")
    return _regress(forest, x, n_targets, aggregate_function, base, post_transform)


@op("TreeEnsembleClassifier", domain=ML, host=True, traits=["discontinuous", "sums_attributes"])
def tree_ensemble_classifier(
    xp: ArrayModule,
    x: Array,
    *,
    post_transform: str,
    classlabels_int64s: Ints = (),
    classlabels_strings: Sequence[str] = (),
    base_values: Floats = (),
    base_values_as_tensor: Array = None,
    nodes_treeids: Ints = (),
    nodes_nodeids: Ints = (),
    nodes_featureids: Ints = (),
    nodes_truenodeids: Ints = (),
    nodes_falsenodeids: Ints = (),
    nodes_modes: Sequence[str] = (),
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array = None,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Array = None,
    class_treeids: Ints = (),
    class_nodeids: Ints = (),
    class_ids: Ints = (),
    class_weights: Floats = (),
    class_weights_as_tensor: Array = None,
) -> tuple[Array, Array]:
    labels = one_of(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings)
    forest = forest_by_ids(
        nodes=(
            nodes_treeids,
            nodes_nodeids,
            nodes_featureids,
            nodes_truenodeids,
            nodes_falsenodeids,
        ),
        modes=nodes_modes,
        thresholds=_either(nodes_values, nodes_values_as_tensor, "nodes_values"),
        missing_is_true=nodes_missing_value_tracks_true,
        votes=(class_treeids, class_nodeids, class_ids),
        weights=_either(class_weights, class_weights_as_tensor, "class_weights"),
    )
    base = _either(base_values, base_values_as_tensor, "base_values")
    winners, scores = _classify(forest, x, len(labels), base, post_transform)
    return labels[winners], scores


def _regress(
    forest: Forest, x: Array, targets: int | None, aggregate: str, base: Floats, transform: str
) -> Array:
    if targets is None:
        targets = int(forest.votes.targets.max(initial=0)) + 1
    scores, _ = forest.scores(x, targets, aggregate)
    if len(base):
        scores += shaped(base, (targets,), "base_values")
    return transformed(scores, transform)


def _classify(
    forest: Forest, x: Array, classes: int, base: Floats, transform: str
) -> tuple[Array, Array]:
    scores, voted = forest.scores(x, classes)
    if classes == 2 and len(base) == 1:
        scores[:, 0] += base[0]
    elif len(base):
        scores += shaped(base, (classes,), "base_values")
    scores = scores.astype(FLOAT32)  # Ten votes of float32(0.05) must tie with one half.

    columns = np.unique(forest.votes.targets)
    if classes != 2 or len(columns) != 1 or len(base) == 2:
        standing = scores if len(base) else np.where(voted, scores, -np.inf)
        return top_class(standing), transformed(scores, transform)

    # Exporters give a binary model one score, for the second class, but file it under the first.
    score, is_probability = scores[:, columns], bool(forest.votes.weights.min() >= 0)
    winners = (score[:, 0] > (0.5 if is_probability else 0)).astype(int)
    if columns[0] == 0:
        return winners, both_classes(score, transform, is_probability=is_probability)
    return winners, transformed(scores, transform)


def _either(listed: Floats, tensor: Array, name: str) -> Array:
    if tensor is not None and listed:
        raise ValueError(f"it has both {name} and {name}_as_tensor")
    return listed if tensor is None else tensor.ravel()


def _numbered(names: Iterable[str], number: int, attribute: str) -> str:
    if (name := dict(enumerate(names)).get(number)) is None:
        raise ValueError(f"unknown {attribute} {number}")
    return name
