"""Layer normalisation, fused with the sum that precedes it in a transformer."""

from __future__ import annotations

from functools import partial

from onnx import TensorProto

from onnxscope.ops.attention.rotary import table_rows
from onnxscope.ops.checks import check_broadcasts_to, check_shape
from onnxscope.ops.microsoft.operands import require, with_bias
from onnxscope.ops.normalize import layer_normalization, simplified_layer_normalization
from onnxscope.ops.registry import MICROSOFT, op
from onnxscope.ops.terms.functions import from_axis_on, normalised
from onnxscope.ops.terms.query import Part, Query
from onnxscope.ops.terms.sums import terms
from onnxscope.values import Array, ArrayModule

_EPSILON = 1e-12


def _skip_terms(query: Query, *, is_centred: bool = True) -> list[Part] | None:
    added = [*filter(query.has, (1, 4 if is_centred else 3))]
    if query.output == 3:
        return [terms(query, operand, query.aligned(operand)) for operand in (0, *added)]
    if query.output:
        return None
    own, group = query.index[-1:], from_axis_on(query)
    beta = (3, own) if is_centred else None
    return normalised(query, group, (2, own), beta, is_centred=is_centred, added=added)


@op("SkipLayerNormalization", domain=MICROSOFT, typed_like=(0, None, None, 0), terms=_skip_terms)
def skip_layer_normalization(
    xp: ArrayModule,
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array = None,
    bias: Array = None,
    *,
    epsilon: float = _EPSILON,
) -> tuple[Array, Array, Array, Array]:
    total = _with_skip(x, skip, bias)
    return *_normalize(xp, total, gamma, beta, epsilon), total


@op(
    "SkipSimplifiedLayerNormalization",
    domain=MICROSOFT,
    typed_like=(0, None, None, 0),
    terms=partial(_skip_terms, is_centred=False),
)
def skip_simplified_layer_normalization(
    xp: ArrayModule,
    x: Array,
    skip: Array,
    gamma: Array,
    bias: Array = None,
    *,
    epsilon: float = _EPSILON,
) -> tuple[Array, Array, Array, Array]:
    total = _with_skip(x, skip, bias)
    check_shape(gamma, "gamma", *x.shape[-1:])
    y, inverse_deviation = simplified_layer_normalization(
        xp, total, gamma, axis=-1, epsilon=epsilon, stash_type=TensorProto.FLOAT
    )
    return y, xp.zeros_like(inverse_deviation), inverse_deviation, total


@op("EmbedLayerNormalization", domain=MICROSOFT, typed_like=(2, 0, 2))
def embed_layer_normalization(
    xp: ArrayModule,
    input_ids: Array,
    segment_ids: Array = None,
    word_embedding: Array = None,
    position_embedding: Array = None,
    segment_embedding: Array = None,
    gamma: Array = None,
    beta: Array = None,
    mask: Array = None,
    position_ids: Array = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,  # It serves shape inference alone.
) -> tuple[Array, Array, Array]:
    require(
        word_embedding=word_embedding, position_embedding=position_embedding, gamma=gamma, beta=beta
    )
    check_shape(input_ids, "input_ids", None, None)
    batch, tokens = input_ids.shape

    def embed(role: str, table: Array, ids: Array) -> Array:
        check_shape(table, f"{role}_embedding", None, gamma.size)
        check_shape(ids, f"{role}_ids", 1 if ids.shape[:1] == (1,) else batch, tokens)
        return table_rows(xp, table, ids, role)

    if position_ids is None:
        position_ids = xp.arange(tokens)[None]
    total = embed("word", word_embedding, input_ids)
    total += embed("position", position_embedding, position_ids)
    if segment_ids is not None or segment_embedding is not None:
        require(segment_ids=segment_ids, segment_embedding=segment_embedding)
        total += embed("segment", segment_embedding, segment_ids)
    if mask is None:
        mask = xp.zeros_like(input_ids)
    check_shape(mask, "the mask", batch, tokens)
    return _normalize(xp, total, gamma, beta, epsilon)[0], (mask == 1).sum(axis=1), total


def _with_skip(x: Array, skip: Array, bias: Array) -> Array:
    check_broadcasts_to(skip, x.shape, "skip")
    return with_bias(x + skip, bias)


def _normalize(
    xp: ArrayModule, x: Array, gamma: Array, beta: Array, epsilon: float
) -> tuple[Array, Array, Array]:
    check_shape(gamma, "gamma", *x.shape[-1:])
    if beta is not None:
        check_shape(beta, "beta", *gamma.shape)
    return layer_normalization(
        xp, x, gamma, beta, axis=-1, epsilon=epsilon, stash_type=TensorProto.FLOAT
    )
