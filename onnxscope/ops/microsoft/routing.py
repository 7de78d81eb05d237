"""How a mixture of experts chooses the experts of each token, and the share of each."""

from __future__ import annotations

from typing import NamedTuple

from onnxscope.ops.activation import softmax
from onnxscope.ops.checks import check_shape
from onnxscope.ops.sort import top_k
from onnxscope.values import Array, ArrayModule

_MARGIN = 0.02  # Twice the jitter that Phi-3.5-MoE was trained with, which ONNX Runtime assumes.


class Routes(NamedTuple):
    """Both are [tokens, k]."""

    experts: Array
    shares: Array


def route(
    xp: ArrayModule,
    logits: Array,
    given_shares: Array,
    *,
    k: int,
    normalize: int,
    use_sparse_mixer: int,
) -> Routes:
    """Choose by the logits. The shares are their softmax, unless they are given."""
    count = logits.shape[1]
    if not 1 <= k <= count:
        raise ValueError(f"k must be from 1 to the {count} experts, but is {k}")
    # Of equal logits the last wins, as on ONNX Runtime's CPU provider.
    best, from_the_back = top_k(xp, logits[:, ::-1], k, axis=1)
    experts = count - 1 - from_the_back
    if use_sparse_mixer:
        if k != 2 or given_shares is not None:
            raise ValueError("use_sparse_mixer needs k=2, and takes no router_weights")
        return Routes(experts, _sparse_mixer(xp, logits, best, experts))
    if given_shares is None:
        given_shares = softmax(xp, logits, axis=1)
    check_shape(given_shares, "router_weights", *logits.shape)
    shares = xp.take_along_axis(given_shares, experts, 1)
    if normalize:
        total = shares.sum(axis=1, keepdims=True)
        shares = xp.where(total == 0, 0, shares / total)
    return Routes(experts, shares)


def _sparse_mixer(xp: ArrayModule, logits: Array, best: Array, experts: Array) -> Array:
    """Each choice takes its softmax among the logits that are close to it, and not yet chosen."""
    logits, best = logits[:, None, :], best[:, :, None]
    is_rival = ~(best - logits > _MARGIN * xp.maximum(xp.abs(logits), best))
    is_rival[:, 1] &= xp.arange(logits.shape[2]) != experts[:, :1]
    return 1 / xp.where(is_rival, xp.exp(logits - best), 0).sum(axis=2)
