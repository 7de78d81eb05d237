"""What the models do to their raw scores: the `post_transform` attribute."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnxscope.ops.activation import sigmoid, softmax
from onnxscope.values import Array

_NEGLIGIBLE = np.float32(1e-7)


def _softmax_zero(scores: Array) -> Array:
    """A score of zero stands for a class that got no vote, and stays zero."""
    return softmax(np, np.where(np.abs(scores) <= _NEGLIGIBLE, -np.inf, scores), axis=1)


def _probit(p: Array) -> Array:
    """Winitzki's approximation, off by up to 0.2 %: what the runtimes mean by PROBIT."""
    a, centred = 0.147, 2 * p.astype(np.float64) - 1
    log = np.log1p(-centred * centred)
    middle = 2 / (math.pi * a) + log / 2
    return np.sign(centred) * np.sqrt(2 * (np.sqrt(middle * middle - log / a) - middle))


# In the order in which TreeEnsemble numbers them.
TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: softmax(np, scores, axis=1),
    "LOGISTIC": lambda scores: sigmoid(np, scores),
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}


def check_transform(transform: str) -> None:
    if transform not in TRANSFORMS:
        raise ValueError(f"unknown post_transform {transform!r}")


def transformed(scores: Array, transform: str) -> Array:
    check_transform(transform)
    return TRANSFORMS[transform](scores)


def both_classes(score: Array, transform: str, *, is_probability: bool) -> Array:
    """Make two columns of a binary classifier's one, which scores the second class.

    The first class gets the complement of a probability, or the opposite of a margin. As in ONNX
    Runtime, the softmaxes do not apply.
    """
    other = 1 - score if is_probability and transform != "LOGISTIC" else -score
    scores = np.hstack([other, score])
    return scores if transform in ("SOFTMAX", "SOFTMAX_ZERO") else transformed(scores, transform)


def top_class(scores: Array) -> Array:
    """Return the first column with each row's highest score. NaN never displaces a leader."""
    return np.where(np.isnan(scores), -np.inf, scores).argmax(axis=1)
