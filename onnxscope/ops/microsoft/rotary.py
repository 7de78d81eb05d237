"""The RotaryEmbedding that preceded ONNX's."""

from __future__ import annotations

from onnxscope.ops.attention.heads import merge_heads, split_heads
from onnxscope.ops.attention.rotary import at_positions, rotate
from onnxscope.ops.checks import check_shape
from onnxscope.ops.registry import MICROSOFT, op
from onnxscope.values import Array, ArrayModule


@op("RotaryEmbedding", domain=MICROSOFT, typed_like=(0,))
def rotary_embedding(
    xp: ArrayModule,
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,  # It only lets a sequence be longer than the caches.
    scale: float = 1,  # ONNX Runtime accepts it and never applies it.
) -> Array:
    check_shape(cos_cache, "cos_cache", None, None)
    heads = x
    if x.ndim != 4:
        if rotary_embedding_dim and not num_heads:
            raise ValueError("rotary_embedding_dim needs num_heads")
        check_shape(x, "the input", None, None, None)
        heads = split_heads(x, num_heads or x.shape[2] // (2 * cos_cache.shape[1]), "the input")
    _, _, tokens, size = heads.shape
    if position_ids.shape in ((), (1,)):
        position_ids = position_ids + xp.arange(tokens)[None]
    width = rotary_embedding_dim or size
    caches = (_narrowed(cache, width // 2, size // 2) for cache in (cos_cache, sin_cache))
    cos, sin = (at_positions(xp, cache, position_ids) for cache in caches)
    y = rotate(xp, heads, cos, sin, width, interleaved)
    return y if x.ndim == 4 else merge_heads(y)


def _narrowed(cache: Array, turned: int, pairs: int) -> Array:
    """ONNX Runtime reads a cache as wide as a whole head as if it held just the turned pairs."""
    if cache.shape[1:] != (pairs,) or turned >= pairs:
        return cache
    return cache.ravel()[: len(cache) * turned].reshape((len(cache), turned))
