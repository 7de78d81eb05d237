"""Attention and MultiHeadAttention: the forms that BERT, GPT-2 and Whisper are fused into."""

from __future__ import annotations

from onnxscope.ops.attention.core import Mask, Stage, additive, attend
from onnxscope.ops.attention.heads import after_past, merge_heads, split_heads
from onnxscope.ops.attention.rotary import rotate
from onnxscope.ops.checks import check_shape
from onnxscope.ops.linear import matmul
from onnxscope.ops.microsoft.operands import require, split_qkv, with_bias
from onnxscope.ops.registry import MICROSOFT, Ints, op
from onnxscope.values import Array, ArrayModule

_MASK_FILTER_VALUE = -10000.0
_ROTARY_BASE = 10000.0


@op("Attention", domain=MICROSOFT, typed_like=(0, 0), traits=["product"])
def attention(
    xp: ArrayModule,
    x: Array,
    weights: Array,
    bias: Array = None,
    mask_index: Array = None,
    past: Array = None,
    attention_bias: Array = None,
    past_sequence_length: Array = None,
    *,
    num_heads: int,
    output_count: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints | None = None,
    rotary_embedding_dim: int = 0,
    scale: float = 0,
    unidirectional: int = 0,
) -> tuple[Array, Array]:
    query, key, value = _project(xp, x, weights, bias, qkv_hidden_sizes, num_heads)
    past_key, past_value, start = None, None, 0
    if past is not None:
        check_shape(past, "the past", 2, None, None, None, None)
        start = past.shape[3]
        if past_present_share_buffer:
            start = _used_length(past_sequence_length, start - x.shape[1])
        past_key, past_value = past[:, :, :, :start]
    if do_rotary:
        query, key = (_rotate_from(xp, t, start, rotary_embedding_dim) for t in (query, key))
    key, value = after_past(xp, key, value, past_key, past_value)
    if mask_index is not None and mask_index.shape in ((1, 1), (len(x), 1)):
        mask_index = None  # It would shift all of a query's scores alike.
    mask = _mask(
        xp, query, key, mask_index, mask_filter_value, attention_bias, start, unidirectional
    )
    y, _ = attend(xp, query, key, value, mask, scale=scale or None)
    if output_count == 1:
        return merge_heads(y), None
    check_shape(value, "a value that is cached with its key", *key.shape)
    present = xp.stack((key, value))
    if past is not None and past_present_share_buffer:
        present = xp.concatenate((present, past[:, :, :, key.shape[2] :]), axis=3)
    return merge_heads(y), present


@op("MultiHeadAttention", domain=MICROSOFT, typed_like=(0, 0, 0, 0), traits=["product"])
def multi_head_attention(
    xp: ArrayModule,
    query: Array,
    key: Array = None,
    value: Array = None,
    bias: Array = None,
    key_padding_mask: Array = None,
    attention_bias: Array = None,
    past_key: Array = None,
    past_value: Array = None,
    *,
    num_heads: int,
    output_count: int,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    scale: float = 0,
    unidirectional: int = 0,
) -> tuple[Array, Array, Array, Array]:
    cached = key is not None and key.ndim == 4
    query, key, value = _unpack(query, key, value, num_heads)
    if bias is not None:
        widths = [num_heads * operand.shape[3] for operand in (query, key, value)]
        check_shape(bias, "the bias", sum(widths))
        query_bias, key_bias, value_bias = split_qkv(bias[None, None], widths, [num_heads] * 3)
        query = query + query_bias
        if not cached:  # What an earlier step cached had its bias added then.
            key, value = key + key_bias, value + value_bias
    key, value = after_past(xp, key, value, past_key, past_value)
    start = 0 if past_key is None else past_key.shape[2]
    mask = _mask(
        xp, query, key, key_padding_mask, mask_filter_value, attention_bias, start, unidirectional
    )
    keep = Stage.MASKED if output_count > 3 else None
    y, scores = attend(xp, query, key, value, mask, scale=scale or None, keep=keep)
    return merge_heads(y), key, value, scores


def _project(
    xp: ArrayModule, x: Array, weights: Array, bias: Array, widths: Ints | None, heads: int
) -> list[Array]:
    check_shape(weights, "the weights", None, None)
    qkv = with_bias(matmul(xp, x, weights), bias)
    return split_qkv(qkv, widths or [weights.shape[1] // 3] * 3, [heads] * 3)


def _unpack(query: Array, key: Array, value: Array, heads: int) -> tuple[Array, Array, Array]:
    """Return the three operands by head, from any of the layouts that they may come in."""
    if key is None and value is None:
        check_shape(query, "packed QKV", None, None, heads, 3, None)
        query, key, value = query.transpose((3, 0, 2, 1, 4))
        return query, key, value
    require(key=key)
    if value is None:
        check_shape(key, "packed KV", None, None, heads, 2, None)
        key, value = key.transpose((3, 0, 2, 1, 4))
    elif key.ndim == 4:
        check_shape(key, "the key", None, heads, None, None)
    else:
        key, value = split_heads(key, heads, "the key"), split_heads(value, heads, "the value")
    return split_heads(query, heads, "the query"), key, value


def _used_length(past_sequence_length: Array, room: int) -> int:
    require(past_sequence_length=past_sequence_length)
    if not 0 <= (length := int(past_sequence_length.item())) <= room:
        raise ValueError(f"past_sequence_length is {length}, but the buffer allows 0 to {room}")
    return length


def _rotate_from(xp: ArrayModule, x: Array, start: int, width: int) -> Array:
    """Rotate as GPT-NeoX does, with the first token at position `start`."""
    width = width or x.shape[3]
    frequencies = _ROTARY_BASE ** (-xp.arange(0, width, 2) / width)
    angles = xp.arange(start, start + x.shape[2])[None, :, None] * frequencies
    cos, sin = xp.cos(angles).astype(x.dtype), xp.sin(angles).astype(x.dtype)
    return rotate(xp, x, cos, sin, width, interleaved=0)


def _mask(
    xp: ArrayModule,
    query: Array,
    key: Array,
    mask_index: Array,
    penalty: float,
    attention_bias: Array,
    start: int,
    unidirectional: int,
) -> Mask:
    """Every penalty is finite, so a query for which all keys are masked still mixes values."""
    batch, _, queries, _ = query.shape
    keys = key.shape[2]
    bias = None
    if mask_index is not None:
        bias = additive(xp, _unmasked(xp, mask_index, batch, queries, keys), query.dtype, penalty)
    if unidirectional:  # In ONNX Runtime the last query sees all keys, however many there are.
        rows = xp.arange(queries)[:, None]
        future = (xp.arange(keys) > start + rows) & (rows < queries - 1)
        lowest = xp.full((), xp.finfo(query.dtype).min, query.dtype)
        bias = xp.where(future, lowest, xp.zeros_like(lowest) if bias is None else bias)
    if attention_bias is not None:
        check_shape(attention_bias, "attention_bias", None, None, queries, keys)
        bias = attention_bias if bias is None else bias + attention_bias
    return Mask(bias=bias)


def _unmasked(xp: ArrayModule, mask: Array, batch: int, queries: int, keys: int) -> Array:
    """Return which keys each query sees, shaped to broadcast against the scores."""
    positions = xp.arange(keys)
    if mask.shape in ((batch,), (3 * batch + 2,)):  # Lengths, then offsets that repeat them.
        return positions < mask[:batch, None, None, None]
    if mask.shape == (2 * batch,):
        ends, starts = mask.reshape((2, batch, 1, 1, 1))
        return (starts <= positions) & (positions < ends)
    if mask.shape == (batch, keys):
        return mask[:, None, None] > 0
    if mask.shape == (batch, queries, keys):
        return mask[:, None] > 0
    if mask.ndim == 4 and mask.shape[:2] == (batch, 1) and mask.shape[2] == mask.shape[3] >= keys:
        return mask[:, :, keys - queries : keys, :keys] > 0
    raise ValueError(
        f"a mask of shape {mask.shape} does not fit {batch} sequences "
        f"of {queries} queries and {keys} keys"
    )
