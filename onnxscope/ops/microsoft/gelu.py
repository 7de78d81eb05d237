"""The variants of Gelu."""

from __future__ import annotations

from onnxscope.ops.activation import gelu, swish
from onnxscope.ops.linear import matmul
from onnxscope.ops.microsoft.operands import with_bias
from onnxscope.ops.registry import MICROSOFT, op
from onnxscope.ops.terms.functions import elementwise
from onnxscope.values import Array, ArrayModule


@op(
    "Gelu",
    domain=MICROSOFT,
    typed_like=(0,),
    traits=["absolute_error", "approximated"],
    terms=elementwise,
)
def plain_gelu(xp: ArrayModule, x: Array) -> Array:
    return gelu(xp, x, approximate="none")


@op(
    "FastGelu",
    domain=MICROSOFT,
    typed_like=(0,),
    traits=["absolute_error", "approximated"],
    terms=elementwise,
)
def fast_gelu(xp: ArrayModule, x: Array, bias: Array = None) -> Array:
    return gelu(xp, with_bias(x, bias), approximate="tanh")


@op("GemmFastGelu", domain=MICROSOFT, typed_like=(0,), traits=["absolute_error", "product"])
def gemm_fast_gelu(xp: ArrayModule, x: Array, weights: Array, bias: Array = None) -> Array:
    return fast_gelu(xp, matmul(xp, x, weights), bias)


@op("BiasGelu", domain=MICROSOFT, typed_like=(0,), traits=["absolute_error"], terms=elementwise)
def bias_gelu(xp: ArrayModule, x: Array, bias: Array) -> Array:
    return plain_gelu(xp, with_bias(x, bias))


@op(
    "QuickGelu",
    domain=MICROSOFT,
    typed_like=(0,),
    traits=["absolute_error", "approximated"],
    terms=elementwise,
)
def quick_gelu(xp: ArrayModule, x: Array, *, alpha: float = 1.702) -> Array:
    return swish(xp, x, alpha=alpha)


@op("BiasSplitGelu", domain=MICROSOFT, typed_like=(0,), traits=["absolute_error"])
def bias_split_gelu(xp: ArrayModule, x: Array, bias: Array) -> Array:
    x = with_bias(x, bias)
    half, odd = divmod(x.shape[-1], 2)
    if odd:
        raise ValueError(f"a last axis of size {x.shape[-1]} cannot be halved")
    return x[..., :half] * plain_gelu(xp, x[..., half:])
