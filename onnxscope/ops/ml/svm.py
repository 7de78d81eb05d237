"""Support vector machines, in the layout of LIBSVM."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from onnxscope.ops.activation import sigmoid
from onnxscope.ops.lookup import one_of
from onnxscope.ops.ml.linear import linear_scores
from onnxscope.ops.ml.scores import both_classes, top_class, transformed
from onnxscope.ops.ml.tables import as_rows, row_blocks, shaped
from onnxscope.ops.registry import ML, Floats, Ints, op
from onnxscope.values import FLOAT32, Array, ArrayModule

# LIBSVM's constants. It stops the coupling well short of convergence, so they shape the result.
_LEAST_PROBABILITY = 1e-7
_COUPLING_ROUNDS = 100
_COUPLING_TOLERANCE = 0.005


@op("SVMRegressor", domain=ML, host=True, traits=["sums_attributes"])
def svm_regressor(
    xp: ArrayModule,
    x: Array,
    *,
    kernel_type: str,
    n_supports: int,
    one_class: int,
    post_transform: str,
    coefficients: Floats = (),
    kernel_params: Floats = (0, 0, 0),
    rho: Floats = (),
    support_vectors: Floats = (),
) -> Array:
    rows, offset = as_rows(x), shaped(rho, (1,), "rho")
    if n_supports:
        vectors = shaped(support_vectors, (n_supports, rows.shape[1]), "support_vectors")
        kernel = _kernel(kernel_type, kernel_params, vectors)
        weights = shaped(coefficients, (n_supports, 1), "coefficients")
        y = np.vstack([kernel(block) @ weights for block in row_blocks(rows, n_supports)]) + offset
    else:
        y = linear_scores(rows, 1, coefficients, rho)
    return np.where(y > 0, 1, -1) if one_class else transformed(y, post_transform)


@op("SVMClassifier", domain=ML, host=True, traits=["sums_attributes"])
def svm_classifier(
    xp: ArrayModule,
    x: Array,
    *,
    kernel_type: str,
    post_transform: str,
    classlabels_ints: Ints = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: Floats = (),
    kernel_params: Floats = (0, 0, 0),
    prob_a: Floats = (),
    prob_b: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
) -> tuple[Array, Array]:
    labels = one_of(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)
    rows, classes, total = as_rows(x), len(labels), sum(vectors_per_class)
    if not total:  # One linear model for each class, and one intercept for all.
        scores = linear_scores(rows, classes, coefficients, list(rho[:1]) * classes)
        return labels[top_class(scores)], transformed(scores, post_transform)
    if classes < 2 or len(vectors_per_class) != classes or min(vectors_per_class) < 0:
        raise ValueError(f"vectors_per_class is {vectors_per_class}, for {classes} class labels")

    vectors = shaped(support_vectors, (total, rows.shape[1]), "support_vectors")
    kernel = _kernel(kernel_type, kernel_params, vectors)
    weights = shaped(coefficients, (classes - 1, total), "coefficients")
    blocks = row_blocks(rows, total + classes**2)
    margins = np.vstack([_duels(kernel(block), weights, vectors_per_class) for block in blocks])
    pairs = margins.shape[1:]
    margins += shaped(rho, pairs, "rho")
    winners = labels[_most_wins(margins, classes)]  # Even where the probabilities disagree.

    if prob_a or prob_b:
        platt = margins * shaped(prob_a, pairs, "prob_a") + shaped(prob_b, pairs, "prob_b")
        blocks = row_blocks(sigmoid(np, -platt), classes**2)
        scores = np.vstack([_coupled(block, classes) for block in blocks])
    elif classes == 2:
        is_probability = post_transform != "NONE"
        return winners, both_classes(margins, post_transform, is_probability=is_probability)
    else:
        scores = margins
    return winners, transformed(scores.astype(FLOAT32), post_transform)


def _kernel(kind: str, parameters: Floats, vectors: Array) -> Callable[[Array], Array]:
    """Return the function that gives each row's similarity to each support vector."""
    gamma, coef0, degree = shaped(parameters, (3,), "kernel_params")
    match kind:
        case "LINEAR":
            return lambda rows: rows @ vectors.T
        case "POLY":
            return lambda rows: (gamma * (rows @ vectors.T) + coef0) ** degree
        case "SIGMOID":
            return lambda rows: np.tanh(gamma * (rows @ vectors.T) + coef0)
        case "RBF":
            return lambda rows: np.exp(-gamma * _squared_distances(rows, vectors))
    raise ValueError(f"unknown kernel_type {kind!r}")


def _squared_distances(rows: Array, vectors: Array) -> Array:
    # Expanding the square lets BLAS do the work, and centring keeps its terms from cancelling.
    centre = vectors.mean(axis=0)
    rows, vectors = rows - centre, vectors - centre
    lengths = np.square(rows).sum(axis=1, keepdims=True)
    distances = lengths - 2 * (rows @ vectors.T) + np.square(vectors).sum(axis=1)
    return np.where(np.isinf(lengths), np.inf, np.maximum(distances, 0))


def _duels(similarities: Array, weights: Array, vectors_per_class: Ints) -> Array:
    """Return the margin of class i over class j for each i < j, before the intercept.

    A support vector has one weight for each class but its own.
    """
    spans = itertools.pairwise(np.cumsum([0, *vectors_per_class]))
    shares = np.stack([similarities[:, a:b] @ weights[:, a:b].T for a, b in spans], axis=1)
    i, j = np.triu_indices(len(vectors_per_class), 1)
    return shares[:, i, j - 1] + shares[:, j, i]


def _most_wins(margins: Array, classes: int) -> Array:
    wins = np.zeros((len(margins), classes), np.intp)
    victors = np.where(margins > 0, *np.triu_indices(classes, 1))
    np.add.at(wins, (np.arange(len(margins))[:, None], victors), 1)
    return wins.argmax(axis=1)


def _coupled(pairwise: Array, classes: int) -> Array:
    """Return class probabilities p that fit the pairwise ones r: Wu, Lin and Weng's second method.

    It minimises pᵀQp = Σ (r[j,i] p[i] - r[i,j] p[j])² one coordinate at a time.
    """
    i, j = np.triu_indices(classes, 1)
    r = np.zeros((len(pairwise), classes, classes))
    r[:, i, j] = np.clip(pairwise, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    r[:, j, i] = 1 - r[:, i, j]
    q = np.eye(classes) * np.square(r).sum(axis=1, keepdims=True) - r * r.mT
    p = np.full((len(pairwise), classes), 1 / classes)

    def residuals() -> Array:
        qp = (q @ p[..., None])[..., 0]
        return np.vecdot(p, qp)[:, None] - qp

    for _ in range(_COUPLING_ROUNDS):
        unsettled = np.abs(residuals()).max(axis=1) >= _COUPLING_TOLERANCE / classes
        if not unsettled.any():
            break
        for k in range(classes):
            p[:, k] += np.where(unsettled, residuals()[:, k] / q[:, k, k], 0)
            p /= p.sum(axis=1, keepdims=True)
    return p
