"""The layout that attention computes in: (batch, heads, tokens, head size)."""

from __future__ import annotations

from onnxscope.ops.checks import check_shape
from onnxscope.values import Array, ArrayModule


def split_heads(x: Array, heads: int, role: str) -> Array:
    """Take the heads out of the last axis of (batch, tokens, heads * head size)."""
    check_shape(x, role, None, None, None)
    batch, tokens, width = x.shape
    if heads < 1 or width % heads:
        raise ValueError(f"{role} of width {width} cannot be split into {heads} heads")
    return x.reshape((batch, tokens, heads, width // heads)).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    batch, heads, tokens, size = x.shape
    return x.swapaxes(1, 2).reshape((batch, tokens, heads * size))


def group_size(heads: int, shared_heads: int) -> int:
    """Return how many neighbouring heads share each of the fewer ones."""
    if shared_heads < 1 or heads % shared_heads:
        raise ValueError(f"{heads} heads cannot share {shared_heads} heads evenly")
    return heads // shared_heads


def check_past(key: Array, value: Array, past_key: Array, past_value: Array) -> None:
    """Refuse a cache that the new keys and values do not continue. It may be omitted."""
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")
    if past_key is not None:
        batch, heads, _, size = key.shape
        check_shape(past_key, "past_key", batch, heads, None, size)
        check_shape(past_value, "past_value", batch, heads, past_key.shape[2], value.shape[3])


def after_past(
    xp: ArrayModule, key: Array, value: Array, past_key: Array, past_value: Array
) -> tuple[Array, Array]:
    """Return the keys and the values of all tokens so far."""
    check_past(key, value, past_key, past_value)
    if past_key is None:
        return key, value
    return xp.concatenate((past_key, key), axis=2), xp.concatenate((past_value, value), axis=2)
