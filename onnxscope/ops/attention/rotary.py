"""Rotary position embeddings."""

from __future__ import annotations

from onnxscope.ops.attention.heads import merge_heads, split_heads
from onnxscope.ops.checks import check_shape
from onnxscope.ops.registry import op
from onnxscope.values import Array, ArrayModule


@op("RotaryEmbedding")
def rotary_embedding(
    xp: ArrayModule,
    x: Array,
    cos_cache: Array,
    sin_cache: Array,
    position_ids: Array = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Array:
    heads = x if x.ndim == 4 else split_heads(x, num_heads, "the input")
    cos, sin = (at_positions(xp, cache, position_ids) for cache in (cos_cache, sin_cache))
    y = rotate(xp, heads, cos, sin, rotary_embedding_dim or heads.shape[3], interleaved)
    return y if x.ndim == 4 else merge_heads(y)


def at_positions(xp: ArrayModule, cache: Array, positions: Array) -> Array:
    """Return each token's row of the cache. With no positions, the cache already holds those."""
    if positions is None:
        return cache
    check_shape(positions, "position_ids", None, None)
    check_shape(cache, "a rotary cache", None, None)
    return table_rows(xp, cache, positions, "position")


def table_rows(xp: ArrayModule, table: Array, rows: Array, role: str) -> Array:
    """Look rows up. Unlike an index of Gather, a negative one is an error."""
    for row in (int(rows.min()), int(rows.max())) if rows.size else ():
        if not 0 <= row < len(table):
            raise IndexError(f"{role} {row} is out of range for a table of {len(table)} rows")
    return xp.take(table, rows, axis=0)


def rotate(
    xp: ArrayModule, x: Array, cos: Array, sin: Array, width: int, interleaved: int
) -> Array:
    """Turn the first `width` elements of each head, in pairs: neighbours, or one of each half.

    The angles are (batch, tokens, pairs), and one batch entry may stand for all.
    """
    batch, _, tokens, size = x.shape
    if width % 2 or not 0 <= width <= size:
        raise ValueError(f"{width} elements of a head of {size} cannot be rotated in pairs")
    pairs = width // 2
    check_shape(cos, "the cosines", 1 if cos.shape[:1] == (1,) else batch, tokens, pairs)
    check_shape(sin, "the sines", *cos.shape)
    cos, sin = cos[:, None], sin[:, None]
    real = slice(0, width, 2) if interleaved else slice(pairs)
    imaginary = slice(1, width, 2) if interleaved else slice(pairs, width)
    y = xp.empty_like(x)
    y[..., real] = x[..., real] * cos - x[..., imaginary] * sin
    y[..., imaginary] = x[..., real] * sin + x[..., imaginary] * cos
    y[..., width:] = x[..., width:]
    return y
