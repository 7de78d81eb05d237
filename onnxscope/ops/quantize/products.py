"""Matrix products and convolutions of quantized tensors.

BLAS multiplies only floats, but those are exact for as long as every sum is an integer they hold.
"""

from __future__ import annotations

import math

import numpy as np

from onnxscope.ops.checks import check_broadcasts_to, checked_scalar
from onnxscope.ops.linear import matmul
from onnxscope.ops.memo import NO_MEMO, Memo
from onnxscope.ops.quantize.linear import centred, quantized
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.spatial.conv import conv
from onnxscope.ops.terms.query import Part, Query, broadcast, real
from onnxscope.ops.terms.sums import matrix_product
from onnxscope.values import FLOAT32, Array, ArrayModule, is_float

_EXACT_TERMS = 256  # Products of up to 255 * 255 that surely sum to less than float32's 2^24.


def _integer_terms(query: Query) -> list[Part] | None:
    if min(len(query.shape(0)), len(query.shape(1))) < 2:
        return None
    zeros, points = [0.0, 0.0], []
    for operand in filter(query.has, (2, 3)):
        shape = query.shape(operand)
        is_by_row = operand == 2 and len(shape) == 1
        box = broadcast(shape, query.index[:-1] if is_by_row else query.index)
        points.append(point := query.one(operand, box, "chooser"))
        zeros[operand - 2] = real(point.numbers).item()
    parts = matrix_product(query, (zeros[0], zeros[1]))
    return parts and [*parts, *points]


@op("MatMulInteger", terms=_integer_terms)
def matmul_integer(
    xp: ArrayModule,
    a: Array,
    b: Array,
    a_zero_point: Array = None,
    b_zero_point: Array = None,
    *,
    memo: Memo = NO_MEMO,
) -> Array:
    check_bytes(a, b)
    a_zero_point = _by_row(a_zero_point, a, "a_zero_point")
    kept = memo.recall(_centred_columns, b, b_zero_point, size=b.size * FLOAT32.itemsize)
    b_zero_point = by_column(b_zero_point, b, "b_zero_point")
    if isinstance(b_zero_point, np.ndarray) and not b_zero_point.any():  # A GPU would have to wait.
        b_zero_point = None
    # Symmetric weights reach only 128, so twice as many products are exact.
    at_once = _EXACT_TERMS * (2 if b_zero_point is None and b.dtype == np.int8 else 1)

    def product(terms: slice) -> Array:
        rows = (..., terms, slice(None)) if b.ndim > 1 else terms
        right = centred(b[rows], b_zero_point) if kept is None else kept[rows]
        return matmul(xp, centred(a[..., terms], a_zero_point), right).astype(xp.int32)

    inner = _inner_size(a, b)
    total = product(slice(at_once))
    for start in range(at_once, inner, at_once):
        total += product(slice(start, start + at_once))
    return total


def _centred_columns(b: Array, zero_point: Array) -> Array:
    return centred(b, by_column(zero_point, b, "b_zero_point"))


def _inner_size(a: Array, b: Array) -> int:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} have no matrix product")
    return int(a.shape[-1])


@op("QLinearMatMul", exact=True)
def qlinear_matmul(
    xp: ArrayModule,
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    *,
    memo: Memo = NO_MEMO,
) -> Array:
    if is_float(a.dtype) or is_float(b.dtype):
        left = centred(a, _by_row(a_zero_point, a, "a_zero_point"))
        total = matmul(xp, left, memo(_centred_columns, b, b_zero_point))
    else:
        total = matmul_integer(xp, a, b, a_zero_point, b_zero_point, memo=memo)
    a_scale = _by_row(a_scale, a, "a_scale").astype(FLOAT32)
    b_scale = by_column(b_scale, b, "b_scale").astype(FLOAT32)
    # A product with a vector lacks that vector's axis.
    if b.ndim == 1 and a_scale.ndim:
        a_scale = a_scale[..., 0]
    if a.ndim == 1 and b_scale.ndim > 1:
        b_scale = b_scale[..., 0, :]
    return requantized(xp, total, a_scale * b_scale, y_scale, y_zero_point)


@op("ConvInteger")
def conv_integer(
    xp: ArrayModule,
    x: Array,
    weights: Array,
    x_zero_point: Array = None,
    w_zero_point: Array = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints | None = None,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    check_bytes(x, weights)
    if x_zero_point is not None:
        x_zero_point = checked_scalar(x_zero_point, "x_zero_point")
    if w_zero_point is not None:
        w_zero_point = _by_filter(w_zero_point, weights, "w_zero_point")
    wide = xp.float32 if math.prod(weights.shape[1:]) <= _EXACT_TERMS else xp.float64
    total = conv(
        xp,
        centred(x, x_zero_point).astype(wide, copy=False),
        centred(weights, w_zero_point).astype(wide, copy=False),
        auto_pad=auto_pad,
        group=group,
        dilations=dilations,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return total.astype(xp.int64).astype(xp.int32)  # Only from an integer does it wrap around.


@op("QLinearConv")
def qlinear_conv(
    xp: ArrayModule,
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    weights: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints | None = None,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    total = conv_integer(
        xp,
        x,
        weights,
        x_zero_point,
        w_zero_point,
        auto_pad=auto_pad,
        group=group,
        dilations=dilations,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    # The filters' axis comes first in the weights, and second in the result.
    if bias is not None:
        total += _by_filter(bias, weights, "the bias").swapaxes(0, 1)
    w_scale = _by_filter(w_scale, weights, "w_scale").swapaxes(0, 1)
    scale = checked_scalar(x_scale, "x_scale") * w_scale
    return requantized(xp, total, scale, y_scale, y_zero_point)


def requantized(
    xp: ArrayModule, total: Array, scale: Array, y_scale: Array, y_zero_point: Array
) -> Array:
    """Return the codes of an integer sum that counts in units of `scale`.

    The steps and their order are ONNX Runtime's, so that near-ties round as they do there.
    """
    factor = scale / checked_scalar(y_scale, "y_scale").astype(FLOAT32)
    zero_point = checked_scalar(y_zero_point, "y_zero_point")
    return quantized(xp, total.astype(FLOAT32) * factor, zero_point, zero_point.dtype)


def check_bytes(*operands: Array) -> None:
    for operand in operands:
        if operand.dtype.itemsize != 1:
            raise ValueError(f"the operands must be 8-bit integers, not {operand.dtype.name}")


def _by_row(parameter: Array, a: Array, role: str) -> Array:
    if parameter is None:
        return None
    if parameter.size == 1:
        return parameter.reshape(())
    parameter = parameter[:, None] if parameter.ndim == 1 else parameter
    check_broadcasts_to(parameter, (*a.shape[:-1], 1), role)
    return parameter


def by_column(parameter: Array, b: Array, role: str) -> Array:
    if parameter is None:
        return None
    if parameter.size == 1 or b.ndim < 2:
        return checked_scalar(parameter, role)
    check_broadcasts_to(parameter, (*b.shape[:-2], 1, b.shape[-1]), role)
    return parameter


def _by_filter(parameter: Array, weights: Array, role: str) -> Array:
    if parameter.size != 1 and parameter.shape != weights.shape[:1]:
        raise ValueError(f"{role} has shape {parameter.shape}, for weights of {weights.shape}")
    return parameter.reshape((parameter.size,) + (1,) * (weights.ndim - 1))
