"""GroupQueryAttention, the attention of most exported language models."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxscope.ops.attention.core import Mask, Stage, attend
from onnxscope.ops.attention.heads import check_past, merge_heads, split_heads
from onnxscope.ops.attention.rotary import at_positions, rotate
from onnxscope.ops.checks import check_fits, check_shape
from onnxscope.ops.microsoft.operands import require, split_qkv
from onnxscope.ops.normalize import rms_normalization
from onnxscope.ops.registry import MICROSOFT, Ints, op
from onnxscope.values import Array, ArrayModule, Value

_STAGES = {0: None, 1: Stage.MASKED, 2: Stage.WEIGHTS}


class _Step(NamedTuple):
    """Where this call's tokens go in each batch entry's cache."""

    starts: Ints
    ends: Ints
    longest: int
    """The longest that any entry may be after it."""
    chunked: bool
    """Whether query_seqlens marks some tokens as padding, which then leave only zeros."""

    def is_real(self, xp: ArrayModule, tokens: int) -> Array:
        """Return, by batch entry, which of this call's tokens are not padding."""
        return xp.arange(tokens) < xp.asarray(np.subtract(self.ends, self.starts))[:, None]


@op(
    "GroupQueryAttention",
    domain=MICROSOFT,
    numbers=["seqlens_k", "total_sequence_length", "query_seqlens"],
    typed_like=(0, 0, 0, 0),
    traits=["product"],
)
def group_query_attention(
    xp: ArrayModule,
    query: Array,
    key: Array = None,
    value: Array = None,
    past_key: Array = None,
    past_value: Array = None,
    seqlens_k: Value = None,
    total_sequence_length: Value = None,
    cos_cache: Array = None,
    sin_cache: Array = None,
    position_ids: Array = None,
    attention_bias: Array = None,
    head_sink: Array = None,
    k_scale: Array = None,
    v_scale: Array = None,
    q_norm_weight: Array = None,
    k_norm_weight: Array = None,
    query_seqlens: Value = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    scale: float = 0,
    softcap: float = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    sliding_window_cache: int = 0,
) -> tuple[Array, Array, Array, Array]:
    if kv_cache_bit_width or {k_quant_type, v_quant_type} != {"NONE"} or sliding_window_cache:
        raise NotImplementedError("onnxscope keeps no quantised or sliding key-value cache")
    if causal not in (0, 1):
        raise ValueError(f"causal must be 0 or 1, but is {causal}")
    if not causal and local_window_size != -1:
        raise ValueError("local_window_size needs causal attention")
    if qk_output not in _STAGES:
        raise ValueError(f"qk_output must be 0, 1 or 2, but is {qk_output}")
    query, key, value = _unpack(query, key, value, num_heads, kv_num_heads)
    check_past(key, value, past_key, past_value)
    step = _step(seqlens_k, total_sequence_length, query_seqlens, query)
    if q_norm_weight is not None or k_norm_weight is not None:
        require(q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
        query = _normalize(xp, query, q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
        key = _normalize(xp, key, k_norm_weight, k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        require(cos_cache=cos_cache, sin_cache=sin_cache)
        positions = _positions(xp, position_ids, step, query.shape[2])
        cos, sin = (at_positions(xp, cache, positions) for cache in (cos_cache, sin_cache))
        query, key = (
            rotate(xp, x, cos, sin, 2 * cos.shape[2], rotary_interleaved) if x.size else x
            for x in (query, key)
        )
    present = _present(xp, past_key, key, step), _present(xp, past_value, value, step)

    mask = Mask(
        bias=None if attention_bias is None else attention_bias[..., : step.longest],
        starts=step.starts,
        behind=local_window_size - 1 if local_window_size >= 0 else None,
        ahead=0 if causal else None,
        lengths=step.ends,
    )
    if head_sink is not None:
        check_shape(head_sink, "head_sink", num_heads)
    elif smooth_softmax == 1:
        head_sink = xp.zeros(num_heads, query.dtype)
    key, value = (cache[:, :, : step.longest] for cache in present)
    y, scores = attend(
        xp,
        query,
        key,
        value,
        mask,
        scale=scale or None,
        softcap=max(softcap, 0),
        sinks=head_sink,
        keep=_STAGES[qk_output],
    )
    if step.chunked:
        y = xp.where(step.is_real(xp, y.shape[2])[:, None, :, None], y, 0)
    if scores is not None:  # ONNX Runtime shows a hidden score as 0.
        scores = xp.where(scores == -xp.inf, 0, scores)
    return merge_heads(y), *present, scores


def _unpack(query: Array, key: Array, value: Array, heads: int, key_heads: int) -> list[Array]:
    if key is None and value is None:
        counts = (heads, key_heads, key_heads)
        size = query.shape[-1] // sum(counts)
        return split_qkv(query, [count * size for count in counts], counts)
    require(key=key, value=value)
    query, key = split_heads(query, heads, "the query"), split_heads(key, key_heads, "the key")
    value = split_heads(value, key_heads, "the value")
    # A layer that shares another's cache brings no keys of its own.
    batch, _, tokens, size = query.shape
    check_shape(key, "the key", batch, key_heads, tokens if key.size else 0, size)
    check_shape(value, "the value", *key.shape)
    return [query, key, value]


def _step(seqlens_k: Value, total_length: Value, query_seqlens: Value, query: Array) -> _Step:
    require(seqlens_k=seqlens_k, total_sequence_length=total_length)
    batch, _, tokens, _ = query.shape
    ends, longest = np.ravel(seqlens_k) + 1, np.asarray(total_length).item()
    check_shape(ends, "seqlens_k", batch)
    if ((ends < 1) | (ends > longest)).any():
        raise ValueError(f"seqlens_k {seqlens_k} is out of range for a total length of {longest}")
    if query_seqlens is not None:
        fresh = np.asarray(query_seqlens)
        check_shape(fresh, "query_seqlens", batch)
    else:  # Only a first prompt may be padded.
        fresh = ends if tokens == longest else np.full(batch, tokens)
    if ((fresh < 0) | (fresh > np.minimum(ends, tokens))).any():
        raise ValueError(f"{fresh.tolist()} new tokens do not fit the lengths {ends.tolist()}")
    return _Step((ends - fresh).tolist(), ends.tolist(), longest, query_seqlens is not None)


def _normalize(xp: ArrayModule, x: Array, weight: Array, epsilon: float) -> Array:
    check_shape(weight, "a norm's weight", x.shape[3])
    return rms_normalization(xp, x, weight, axis=-1, epsilon=epsilon, stash_type=TensorProto.FLOAT)


def _positions(xp: ArrayModule, given: Array, step: _Step, tokens: int) -> Array:
    if given is None:
        given = xp.asarray(step.starts, xp.int64)[:, None] + xp.arange(tokens)
    if step.chunked:  # Padding may stand beyond the caches.
        return xp.where(step.is_real(xp, tokens), given, 0)
    if tokens == step.longest:  # A first prompt counts on from the first position.
        return given.ravel()[:1] + xp.arange(tokens)[None]
    return given


def _present(xp: ArrayModule, past: Array, new: Array, step: _Step) -> Array:
    """Return the cache with each entry's new tokens after its old ones, and zeros after those."""
    batch, heads, tokens, size = new.shape
    held = 0 if past is None else past.shape[2]
    shape = (batch, heads, max(held, step.longest), size)
    check_fits(shape, new.dtype)
    present = xp.zeros(shape, new.dtype)
    for entry, old in enumerate(step.starts if tokens else step.ends):
        if old > held:
            raise ValueError(f"seqlens_k implies {old} past tokens, but the past holds {held}")
        if old:
            present[entry, :, :old] = past[entry, :, :old]
        count = step.ends[entry] - old if step.chunked else tokens
        present[entry, :, old : old + count] = new[entry, :, :count]
    return present
