"""Operands that several of these operators take."""

from __future__ import annotations

from itertools import accumulate

from onnxscope.ops.attention.heads import split_heads
from onnxscope.ops.checks import check_shape
from onnxscope.ops.registry import Ints
from onnxscope.text import listing
from onnxscope.values import Array, ArrayModule, Value


def require(**inputs: Value) -> None:
    """Refuse omitted inputs. A signature cannot require those that follow an optional one."""
    if omitted := [name for name, value in inputs.items() if value is None]:
        raise ValueError(f"it lacks the input {listing(omitted)}")


def with_bias(x: Array, bias: Array) -> Array:
    """Add a vector along the last axis, if there is one to add."""
    if bias is None:
        return x
    check_shape(bias, "the bias", *x.shape[-1:])
    return x + bias


def channels_to_front(xp: ArrayModule, x: Array, channels_last: int = 1) -> Array:
    """View an image as ONNX lays it out, if it has its channels last."""
    if x.ndim < 3:
        raise ValueError(f"an image needs a batch, channels and a spatial axis, not rank {x.ndim}")
    return xp.moveaxis(x, -1, 1) if channels_last else x


def channels_to_back(xp: ArrayModule, y: Array, channels_last: int = 1) -> Array:
    return xp.moveaxis(y, 1, -1) if channels_last else y


def split_qkv(packed: Array, widths: Ints, heads: Ints) -> list[Array]:
    """Return by head the query, key and value that lie side by side along the last axis."""
    check_shape(packed, "packed QKV", None, None, sum(widths))
    roles = ("the query", "the key", "the value")
    parts = zip(accumulate(widths), widths, heads, roles, strict=True)
    return [split_heads(packed[..., end - width : end], n, role) for end, width, n, role in parts]
