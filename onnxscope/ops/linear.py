"""Matrix products and determinants."""

from __future__ import annotations

import math

import numpy as np

from onnxscope.ops.cast import convert
from onnxscope.ops.checks import check_broadcasts_to, check_fits
from onnxscope.ops.registry import op
from onnxscope.ops.terms.sums import matrix_product
from onnxscope.values import Array, ArrayModule, HostArray

_EXACT_INTEGERS = {np.float32: 2**24, np.float64: 2**53}
"""Up to where each type holds every integer."""


@op("MatMul", traits=["bilinear", "product"], terms=matrix_product)
def matmul(xp: ArrayModule, a: Array, b: Array) -> Array:
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("a matrix product needs operands of rank 1 or more")
    inner = b.shape[-2 if b.ndim > 1 else 0]
    if a.shape[-1] != inner:
        raise ValueError(f"the inner dimensions differ: {a.shape[-1]} and {inner}")
    dtype = xp.promote_types(a.dtype, b.dtype)
    if dtype.kind in "iu" and a.size and b.size:
        # BLAS knows only floats. They are exact while no partial sum can outgrow the significand.
        bound = _magnitude(a) * _magnitude(b) * inner
        for carrier, limit in _EXACT_INTEGERS.items():
            if bound <= limit:
                product = matmul(xp, a.astype(carrier), b.astype(carrier))
                return product.astype(xp.int64).astype(dtype, copy=False)  # Overflow wraps.
    if b.ndim == 2 and repeats_one_row(b.T):
        return np.repeat(matmul(xp, a, b[:, :1]), b.shape[1], axis=-1)
    if a.ndim > 2 and b.ndim == 2:  # One large product is faster than a batch of small ones.
        rows = a.reshape((math.prod(a.shape[:-1]), inner))
        return xp.matmul(rows, b).reshape((*a.shape[:-1], b.shape[1]))
    return xp.matmul(a, b)


def repeats_one_row(matrix: Array) -> bool:
    """Whether a host matrix has several rows, all equal, as weights filled with a constant do.

    BLAS rounds a row by its place in a tile, so equal weights would give unequal results. In a
    model without real weights they grow so large that a Softmax then picks a few of them.
    """
    if not isinstance(matrix, np.ndarray) or len(matrix) < 2 or not matrix.size:
        return False
    first, last = matrix[0], matrix[-1]
    return bool(first[0] == last[0] and (first == last).all() and (matrix == first).all())


@op("Gemm", since=29, traits=["bilinear", "product"], terms=matrix_product)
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
    _check_rank(b, 2, "B")
    product = matmul(xp, a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b)
    y = _scaled(product, alpha)
    if c is not None and beta != 0:
        check_broadcasts_to(c, y.shape, "C")
        y = y + _scaled(c, beta)
    return convert(xp, y, product.dtype) if product.dtype.kind in "iu" else y


@op("Gemm")
def gemm_of_matrices(
    xp: ArrayModule,
    a: Array,
    b: Array,
    c: Array = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
) -> Array:
    _check_rank(a, 2, "A")
    y = gemm(xp, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    if not broadcast and beta != 0 and c.shape != y.shape:
        raise ValueError(f"without `broadcast`, C must have shape {y.shape}, not {c.shape}")
    return y


@op("GroupedMatMul", traits=["product"])
def grouped_matmul(
    xp: ArrayModule, x: Array, weights: Array, groups: Array, bias: Array = None, *, transB: int
) -> Array:
    _check_rank(x, 2, "the input")
    _check_rank(weights, 3, "the weights")
    _check_rank(groups, 2, "the group indices")
    if transB:
        weights = weights.swapaxes(1, 2)
    count, _, width = weights.shape
    if len(groups) != len(x):
        raise ValueError(f"the input has {len(x)} rows, but the group indices have {len(groups)}")
    if bias is not None and bias.shape != (count, width):
        raise ValueError(f"the bias must have shape {(count, width)}, not {bias.shape}")
    check_fits((*groups.shape, width), x.dtype)
    y = xp.empty((*groups.shape, width), x.dtype)
    for group in xp.unique(groups).tolist():
        if not 0 <= group < count:
            raise IndexError(f"group {group} is out of range for {count} groups")
        rows, selections = xp.nonzero(groups == group)
        product = matmul(xp, x[rows], weights[group])
        y[rows, selections] = product if bias is None else product + bias[group]
    return y


@op("Det", host=True)
def determinant(xp: ArrayModule, x: HostArray) -> Array:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"a determinant needs square matrices, not shape {x.shape}")
    return np.linalg.det(x)


def _magnitude(integers: Array) -> int:
    return max(int(integers.max()), -int(integers.min()))


def _scaled(x: Array, factor: float) -> Array:
    """A whole factor leaves integers integers, which keeps them exact beyond 2^53."""
    if factor == 1:
        return x
    if x.dtype.kind in "iu" and float(factor).is_integer():
        return x * np.uint64(int(factor) % 2**64).astype(x.dtype)
    return x * factor


def _check_rank(operand: Array, rank: int, role: str) -> None:
    if operand.ndim != rank:
        raise ValueError(f"{role} must have rank {rank}, not {operand.ndim}")
