"""Linear models."""

from __future__ import annotations

from collections.abc import Sequence

from onnxscope.ops.lookup import one_of
from onnxscope.ops.ml.scores import both_classes, top_class, transformed
from onnxscope.ops.ml.tables import as_rows, shaped
from onnxscope.ops.registry import ML, Floats, Ints, op
from onnxscope.values import FLOAT32, Array, ArrayModule


@op("LinearRegressor", domain=ML, host=True)
def linear_regressor(
    xp: ArrayModule,
    x: Array,
    *,
    targets: int,
    post_transform: str,
    coefficients: Floats = (),
    intercepts: Floats = (),
) -> Array:
    return transformed(linear_scores(x, targets, coefficients, intercepts), post_transform)


@op("LinearClassifier", domain=ML, host=True)
def linear_classifier(
    xp: ArrayModule,
    x: Array,
    *,
    coefficients: Floats,
    post_transform: str,
    multi_class: int,  # It only records how the model was trained.
    intercepts: Floats = (),
    classlabels_ints: Ints = (),
    classlabels_strings: Sequence[str] = (),
) -> tuple[Array, Array]:
    labels = one_of(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    if len(labels) == 2 and len(coefficients) == as_rows(x).shape[1]:
        score = linear_scores(x, 1, coefficients, intercepts)
        winners = (score[:, 0] > 0).astype(int)
        return labels[winners], both_classes(score, post_transform, is_probability=True)
    scores = linear_scores(x, len(labels), coefficients, intercepts)
    return labels[top_class(scores)], transformed(scores, post_transform)


def linear_scores(x: Array, count: int, coefficients: Floats, intercepts: Floats) -> Array:
    """Return `count` scores for each row."""
    rows = as_rows(x)
    scores = rows @ shaped(coefficients, (count, rows.shape[1]), "coefficients").T
    if intercepts:
        scores += shaped(intercepts, (count,), "intercepts")
    return scores.astype(FLOAT32)
