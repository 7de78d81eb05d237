"""Scaled dot-product attention, which every attention operator comes down to."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from onnxscope.ops.activation import softmax
from onnxscope.ops.attention.heads import group_size
from onnxscope.ops.checks import check_broadcasts_to, check_fits, check_shape
from onnxscope.ops.registry import Ints
from onnxscope.values import Array, ArrayModule, DType, compute_type

_SCORE_BUDGET = 1 << 24  # Scores held at once. All of a long prompt's would take gigabytes.


class Stage(IntEnum):
    """What the scores pass through, numbered as qk_matmul_output_mode is."""

    PRODUCT = 0
    CAPPED = 1
    MASKED = 2
    WEIGHTS = 3


@dataclass(frozen=True, kw_only=True)
class Mask:
    """Which keys each query sees. `starts` and `lengths` hold one number, or one a batch entry."""

    bias: Array = None
    """Added to the scores."""
    starts: Ints = (0,)
    """Where the first query stands among the keys."""
    behind: int | None = None
    ahead: int | None = None
    """How far a query sees from where it stands. Causal attention sees 0 ahead."""
    lengths: Ints | None = None
    """How many keys are not padding."""

    def apply(self, xp: ArrayModule, scores: Array, rows: slice) -> tuple[Array, Array]:
        """Return the masked scores of some queries, and which of those see no key, if any may."""
        keys = xp.arange(scores.shape[-1])
        bias = self._bias(xp, rows, keys, scores.dtype)
        if bias is not None:
            scores = scores + bias
        seen = None if bias is None else bias != -math.inf
        if self.lengths is not None:  # Padding is replaced, not added to: it may hold NaN.
            real = keys < _by_entry(xp, self.lengths)
            scores = xp.where(real, scores, -math.inf)
            seen = real if seen is None else seen & real
        return scores, None if seen is None else ~seen.any(axis=-1, keepdims=True)

    def _bias(self, xp: ArrayModule, rows: slice, keys: Array, dtype: DType) -> Array:
        bias = self.bias
        if bias is not None and bias.ndim > 1 and bias.shape[-2] != 1:
            bias = bias[..., rows, :]
        if self.behind is None and self.ahead is None:
            return bias
        places = _by_entry(xp, self.starts) + xp.arange(rows.start, rows.stop)[:, None]
        if self.lengths is not None:  # A query that is itself padding stands at the last real key.
            places = xp.minimum(places, _by_entry(xp, self.lengths) - 1)
        ahead = keys - places
        too_early = self.behind is not None and ahead < -self.behind
        too_late = self.ahead is not None and ahead > self.ahead
        window = additive(xp, ~(too_early | too_late), dtype)
        return window if bias is None else bias + window


def additive(xp: ArrayModule, seen: Array, dtype: DType, penalty: float = -math.inf) -> Array:
    """Turn a boolean mask into one that is added to the scores."""
    return xp.where(seen, xp.zeros((), dtype), xp.full((), penalty, dtype))


def attend(
    xp: ArrayModule,
    query: Array,
    key: Array,
    value: Array,
    mask: Mask,
    *,
    scale: float | None = None,
    softcap: float = 0,
    sinks: Array = None,
    precision: DType | None = None,
    keep: Stage | None = None,
) -> tuple[Array, Array]:
    """Return each query's mix of the values, and the scores at the stage to `keep`, if any.

    Operands are laid out as in `heads`, and several query heads may share one key head. `sinks`
    gives each head one more score, which takes weight but has no value. `precision` is softmax's.
    """
    batch, heads, queries, size = query.shape
    check_shape(key, "the key", batch, None, None, size)
    check_shape(value, "the value", *key.shape[:3], None)
    shape = (batch, heads, queries, key.shape[2])
    if mask.bias is not None:
        check_broadcasts_to(mask.bias, shape, "the mask")
    if keep is not None:
        check_fits(shape, query.dtype)
    if scale is None:
        scale = 1 / math.sqrt(size or 1)

    def stages(rows: slice) -> Iterator[Array]:
        yield (scores := _grouped_product(xp, query[:, :, rows] * scale, key.swapaxes(2, 3)))
        yield (scores := softcap * xp.tanh(scores / softcap) if softcap else scores)
        scores, blind = mask.apply(xp, scores, rows)
        yield scores
        weights = _weights(xp, scores, sinks, precision)
        yield xp.where(blind, 0, weights) if blind is not None and blind.any() else weights

    y = xp.empty((*shape[:3], value.shape[3]), xp.result_type(query, value))
    kept = None if keep is None else xp.empty(shape, query.dtype)
    step = max(_SCORE_BUDGET // max(batch * heads * key.shape[2], 1), 1)
    for start in range(0, queries, step):
        rows = slice(start, min(start + step, queries))
        for stage, scores in enumerate(stages(rows)):
            if kept is not None and stage == keep:
                kept[:, :, rows] = scores
        y[:, :, rows] = _grouped_product(xp, scores, value)
    return y, kept


def _grouped_product(xp: ArrayModule, a: Array, b: Array) -> Array:
    """Stack the rows of the heads of `a` that share a head of `b`, so that `b` is not repeated."""
    batch, heads, rows, inner = a.shape
    stacked = a.reshape((batch, b.shape[1], group_size(heads, b.shape[1]) * rows, inner))
    return xp.matmul(stacked, b).reshape((batch, heads, rows, b.shape[3]))


def _weights(xp: ArrayModule, scores: Array, sinks: Array, precision: DType | None) -> Array:
    if sinks is not None:
        column = xp.broadcast_to(sinks[:, None, None], (*scores.shape[:3], 1))
        return _weights(xp, xp.concatenate((column, scores), axis=3), None, precision)[..., 1:]
    if precision is None or precision == scores.dtype:
        return softmax(xp, scores, axis=-1)
    rounded = scores.astype(precision).astype(compute_type(precision), copy=False)
    return softmax(xp, rounded, axis=-1).astype(precision, copy=False).astype(scores.dtype)


def _by_entry(xp: ArrayModule, numbers: Ints) -> Array:
    return xp.asarray(numbers, xp.int64).reshape((len(numbers), 1, 1, 1))
