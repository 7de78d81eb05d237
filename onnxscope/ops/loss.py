"""Loss functions."""

from __future__ import annotations

from onnxscope.ops.activation import log_softmax
from onnxscope.ops.registry import op
from onnxscope.values import Array, ArrayModule


@op("NegativeLogLikelihoodLoss")
def negative_log_likelihood_loss(
    xp: ArrayModule,
    log_probabilities: Array,
    labels: Array,
    weights: Array = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> Array:
    shape = log_probabilities.shape
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"the reduction must be none, sum or mean, not {reduction!r}")
    if len(shape) < 2 or labels.shape != (shape[0], *shape[2:]):
        raise ValueError(f"labels of shape {labels.shape} do not fit an input of shape {shape}")
    classes = shape[1]
    if weights is None:
        weights = xp.ones(classes, log_probabilities.dtype)
    elif weights.shape != (classes,):
        raise ValueError(f"weights of shape {weights.shape} do not fit {classes} classes")

    labels = labels.astype(xp.int64)  # `ignore_index` need not fit in int32.
    counts = xp.ones(labels.shape, bool) if ignore_index is None else labels != ignore_index
    samples = xp.nonzero(counts)
    labels = labels[samples]
    if (outside := labels[(labels < 0) | (labels >= classes)]).size:
        raise IndexError(f"label {int(outside[0])} is out of range for {classes} classes")
    applied = weights[labels]
    losses = -log_probabilities[(samples[0], labels, *samples[1:])] * applied
    if reduction != "none":
        return losses.sum() / applied.sum() if reduction == "mean" else losses.sum()
    spread = xp.zeros(counts.shape, losses.dtype)
    spread[samples] = losses
    return spread


@op("SoftmaxCrossEntropyLoss", traits=["absolute_error"])
def softmax_cross_entropy_loss(
    xp: ArrayModule,
    scores: Array,
    labels: Array,
    weights: Array = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> tuple[Array, Array]:
    log_probabilities = log_softmax(xp, scores, axis=1)
    loss = negative_log_likelihood_loss(
        xp, log_probabilities, labels, weights, reduction=reduction, ignore_index=ignore_index
    )
    return loss, log_probabilities
