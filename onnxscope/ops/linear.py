"""Matrix products."""

from __future__ import annotations

import math

from onnxscope.ops.checks import check_broadcasts_to
from onnxscope.ops.registry import op
from onnxscope.values import Array, ArrayModule


@op("MatMul")
def matmul(xp: ArrayModule, a: Array, b: Array) -> Array:
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("a matrix product needs operands of rank 1 or more")
    inner = b.shape[-2 if b.ndim > 1 else 0]
    if a.shape[-1] != inner:
        raise ValueError(f"the inner dimensions differ: {a.shape[-1]} and {inner}")
    if a.ndim > 2 and b.ndim == 2:  # One large product is faster than a batch of small ones.
        rows = a.reshape((math.prod(a.shape[:-1]), inner))
        return xp.matmul(rows, b).reshape((*a.shape[:-1], b.shape[1]))
    return xp.matmul(a, b)


@op("Gemm", since=7)
def gemm(
    xp: ArrayModule,
    a: Array,
    b: Array,
    c: Array = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Array:
    if b.ndim != 2:
        raise ValueError(f"B must be a matrix, but has rank {b.ndim}")
    y = matmul(xp, a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b)
    if alpha != 1:
        y = y * alpha
    if c is None or beta == 0:
        return y
    check_broadcasts_to(c, y.shape, "C")
    return y + (c if beta == 1 else c * beta)
