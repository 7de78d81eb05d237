"""ONNX's Attention."""

from __future__ import annotations

import functools
import math

import numpy as np
from onnx import TensorProto

from onnxscope.ops.attention.core import Mask, Stage, additive, attend
from onnxscope.ops.attention.heads import after_past, merge_heads, split_heads
from onnxscope.ops.checks import check_shape
from onnxscope.ops.registry import Ints, op
from onnxscope.values import BFLOAT16, FLOAT32, Array, ArrayModule, DType

_PRECISIONS: dict[int | None, DType | None] = {
    None: None,
    TensorProto.FLOAT16: np.dtype(np.float16),
    TensorProto.BFLOAT16: BFLOAT16,
    TensorProto.FLOAT: FLOAT32,
    TensorProto.DOUBLE: np.dtype(np.float64),
}


@op("Attention", since=24, numbers=["nonpad_kv_seqlen"], traits=["product"])
def attention(
    xp: ArrayModule,
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array = None,
    past_key: Array = None,
    past_value: Array = None,
    nonpad_kv_seqlen: Ints | None = None,
    *,
    is_causal: int,
    qk_matmul_output_mode: int,
    softcap: float,
    output_count: int,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    pad_mask: bool = True,
) -> tuple[Array, Array, Array, Array]:
    if qk_matmul_output_mode not in list(Stage):
        raise ValueError(f"qk_matmul_output_mode must be 0 to 3, but is {qk_matmul_output_mode}")
    if softmax_precision not in _PRECISIONS:
        raise ValueError(f"softmax_precision {softmax_precision} is not a type that softmax takes")
    merged = query.ndim == 3
    query = _with_heads(query, q_num_heads, "Q")
    key, value = _with_heads(key, kv_num_heads, "K"), _with_heads(value, kv_num_heads, "V")
    key, value = after_past(xp, key, value, past_key, past_value)

    starts = [0 if past_key is None else past_key.shape[2]]
    if nonpad_kv_seqlen is not None:
        _check_lengths(nonpad_kv_seqlen, key, past_key)
        starts = [length - query.shape[2] for length in nonpad_kv_seqlen]
    behind, ahead = _reach(left_window_size), _reach(right_window_size)
    mask = Mask(
        bias=_bias(xp, attn_mask, query.dtype, key.shape[2] if pad_mask else 0),
        starts=starts,
        behind=behind,
        ahead=0 if is_causal else ahead,
        lengths=nonpad_kv_seqlen,
    )
    keep = Stage(qk_matmul_output_mode) if output_count > 3 else None
    precision = _PRECISIONS[softmax_precision]
    y, scores = attend(
        xp, query, key, value, mask, scale=scale, softcap=softcap, precision=precision, keep=keep
    )
    return merge_heads(y) if merged else y, key, value, scores


# Before opset 24, a mask with one column is broadcast, not padded.
op("Attention")(functools.update_wrapper(functools.partial(attention, pad_mask=False), attention))


def _with_heads(x: Array, heads: int | None, role: str) -> Array:
    if x.ndim != 3:
        check_shape(x, role, None, heads, None, None)
        return x
    if heads is None:
        raise ValueError("operands of rank 3 need q_num_heads and kv_num_heads")
    return split_heads(x, heads, role)


def _check_lengths(lengths: Ints, key: Array, past_key: Array) -> None:
    if past_key is not None:
        raise ValueError("nonpad_kv_seqlen cannot be combined with past_key and past_value")
    check_shape(np.asarray(lengths), "nonpad_kv_seqlen", len(key))
    if not all(0 <= length <= key.shape[2] for length in lengths):
        raise ValueError(f"nonpad_kv_seqlen {lengths} is out of range for {key.shape[2]} keys")


def _reach(window_size: int) -> int | None:
    if window_size < -1:
        raise ValueError(f"a window size must be -1 or more, but is {window_size}")
    return None if window_size == -1 else window_size


def _bias(xp: ArrayModule, mask: Array, dtype: DType, width: int) -> Array:
    """Return the mask in additive form, hiding whatever it lacks of `width` keys."""
    if mask is None:
        return None
    bias = additive(xp, mask, dtype) if mask.dtype == bool else mask.astype(dtype, copy=False)
    if bias.ndim == 0 or bias.shape[-1] >= width:
        return bias
    hidden = xp.full((*bias.shape[:-1], width - bias.shape[-1]), -math.inf, dtype)
    return xp.concatenate((bias, hidden), axis=-1)
