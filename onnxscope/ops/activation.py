"""Activation functions. At an infinite input, each gives its limit there."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscope.ops.blocks import blocks
from onnxscope.ops.checks import check_broadcasts_to, check_one_shape, checked_axis
from onnxscope.ops.registry import op
from onnxscope.ops.terms.functions import elementwise, softmax_terms
from onnxscope.values import Array, ArrayModule, HostArray, compute_type

# erf(x) = tanh(x * P(x²)) on [-4, 4]: a minimax fit, highest power first, good to 2e-7 in float32.
_ERF_POLYNOMIAL = (
    5.68933726e-09,
    2.21600227e-08,
    -4.75465382e-06,
    8.44618983e-05,
    -0.000614625167,
    -0.000195433479,
    0.102769897,
    1.12837925,
)
_ERF_SERIES_TERMS = 110  # Enough for float64 at x = 6, beyond which erf rounds to 1.
_BLOCK = 1 << 16  # Elements. Many passes over so few stay in the cache.
_SHORT_SUM = 2048  # Terms. BLAS does not add pairwise, so longer sums would lose accuracy.


def _in_blocks(kernel: Callable[..., Array], above: int = 16 * _BLOCK) -> Callable[..., Array]:
    """Make all passes over one block before the next, at sizes that repay copying the result."""

    @functools.wraps(kernel)
    def blocked(xp: ArrayModule, x: Array, **attributes: Any) -> Array:
        if xp is not np or x.size <= above or x.dtype.kind != "f":
            return kernel(xp, x, **attributes)
        y = np.empty(x.shape, x.dtype)
        for part in blocks(np, x.shape, _BLOCK):
            y[part] = kernel(np, x[part], **attributes)
        return y

    return blocked


@op("Erf", traits=["absolute_error", "approximated", "saturates"], terms=elementwise)
@functools.partial(_in_blocks, above=_BLOCK)  # It makes many more passes than the others.
def erf(xp: ArrayModule, x: Array) -> Array:
    if x.dtype != xp.float32:
        return _erf_by_series(xp, x.astype(xp.float64))
    x = xp.clip(x, -4.0, 4.0)
    square = x * x
    polynomial = square * _ERF_POLYNOMIAL[0]
    for coefficient in _ERF_POLYNOMIAL[1:-1]:
        polynomial += coefficient
        polynomial *= square
    polynomial += _ERF_POLYNOMIAL[-1]
    polynomial *= x
    return xp.tanh(polynomial)


def _erf_by_series(xp: ArrayModule, x: Array) -> Array:
    """Sum the series in which no term cancels another: 2/√π · exp(-x²) · Σ 2ⁿ x²ⁿ⁺¹ / (2n+1)!!."""
    near = xp.clip(x, -6.0, 6.0)
    square = near * near
    total = xp.ones_like(near)
    for n in range(_ERF_SERIES_TERMS, 0, -1):
        total = 1 + total * square * (2 / (2 * n + 1))
    result = 2 / math.sqrt(math.pi) * xp.exp(-square) * near * total
    return xp.where(xp.abs(x) >= 6, xp.sign(x), xp.clip(result, -1.0, 1.0))


@op("Gelu", traits=["absolute_error", "approximated"], terms=elementwise)
@_in_blocks
def gelu(xp: ArrayModule, x: Array, *, approximate: str) -> Array:
    if approximate == "none":
        return _gated(xp, x, 0.5 + 0.5 * erf(xp, x * math.sqrt(0.5)))
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u), in which nothing cancels.
        return _gated(xp, x, sigmoid(xp, math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)))
    raise ValueError(f"approximate must be none or tanh, not {approximate!r}")


@op("Swish", traits=["absolute_error", "approximated"], terms=elementwise)
@_in_blocks
def swish(xp: ArrayModule, x: Array, *, alpha: float) -> Array:
    return _gated(xp, x, sigmoid(xp, x if alpha == 1 else alpha * x))


@op("HardSwish", terms=elementwise)
@_in_blocks
def hard_swish(xp: ArrayModule, x: Array) -> Array:
    return _gated(xp, x, hard_sigmoid(xp, x, alpha=1 / 6, beta=0.5))


@op("Mish", traits=["absolute_error", "approximated"], terms=elementwise)
@_in_blocks
def mish(xp: ArrayModule, x: Array) -> Array:
    return _gated(xp, x, xp.tanh(softplus(xp, x)))


def _gated(xp: ArrayModule, x: Array, gate: Array) -> Array:
    """Multiply, but let a closed gate stop infinity too."""
    return xp.where(gate == 0, gate, x * gate)


@op("GeGLU", traits=["absolute_error"], terms=elementwise)
def geglu(xp: ArrayModule, a: Array, b: Array, *, approximate: str) -> Array:
    check_one_shape(a, b)
    return gelu(xp, a, approximate=approximate) * b


@op("SwiGLU", traits=["absolute_error"], terms=elementwise)
def swiglu(xp: ArrayModule, a: Array, b: Array, *, alpha: float) -> Array:
    check_one_shape(a, b)
    return swish(xp, a, alpha=alpha) * b


@op("Relu", traits=["never_rounds", "saturates"], terms=elementwise)
def relu(xp: ArrayModule, x: Array) -> Array:
    if xp is not np or x.size < _BLOCK // 16:
        return xp.maximum(x, 0)
    y = np.full_like(x, 0)  # NumPy vectorises the maximum of two arrays, but not with a number.
    return np.maximum(x, y, out=y)


@op("LeakyRelu", traits=["rounds_once"], terms=elementwise)
def leaky_relu(xp: ArrayModule, x: Array, *, alpha: float) -> Array:
    if 0 < alpha <= 1:  # `where` takes 20 times as long over mixed signs.
        return xp.maximum(x, x * alpha)
    return xp.where(x < 0, x * alpha, x)


@op("ThresholdedRelu", traits=["discontinuous", "never_rounds", "saturates"], terms=elementwise)
def thresholded_relu(xp: ArrayModule, x: Array, *, alpha: float) -> Array:
    return xp.where(x > alpha, x, 0)


@op(
    "PRelu",
    since=7,
    traits=["rounds_once"],
    terms=lambda query: elementwise(query) if query.node.opset >= 7 else None,
)
def prelu(xp: ArrayModule, x: Array, slope: Array) -> Array:
    check_broadcasts_to(slope, x.shape, "the slope")
    return xp.where(x < 0, x * slope, x)


@op("PRelu")
def prelu_by_channel(xp: ArrayModule, x: Array, slope: Array) -> Array:
    """Before opset 7, a vector holds one slope for each channel."""
    if slope.size == 1:
        slope = slope.reshape(())
    elif slope.shape == x.shape[1:2]:
        slope = slope.reshape(slope.shape + (1,) * (x.ndim - 2))
    return prelu(xp, x, slope)


@op("Elu", traits=["absolute_error", "approximated", "saturates"], terms=elementwise)
def elu(xp: ArrayModule, x: Array, *, alpha: float) -> Array:
    return xp.where(x < 0, alpha * xp.expm1(x), x)


@op("Celu", traits=["absolute_error", "approximated", "saturates"], terms=elementwise)
def celu(xp: ArrayModule, x: Array, *, alpha: float) -> Array:
    return xp.where(x < 0, alpha * xp.expm1(x / alpha), x)


@op("Selu", traits=["absolute_error", "approximated", "saturates"], terms=elementwise)
def selu(xp: ArrayModule, x: Array, *, alpha: float, gamma: float) -> Array:
    return gamma * elu(xp, x, alpha=alpha)


@op("Shrink", traits=["discontinuous", "rounds_once"], terms=elementwise)
def shrink(xp: ArrayModule, x: Array, *, bias: float, lambd: float) -> Array:
    return xp.where(x < -lambd, _plus(xp, x, bias), xp.where(x > lambd, _plus(xp, x, -bias), 0))


def _plus(xp: ArrayModule, x: Array, offset: float) -> Array:
    """For integers, round the sum towards zero without passing through a float."""
    if x.dtype.kind == "f":
        return x + offset
    floor = math.floor(offset)
    return x.astype(xp.int64) + floor + ((x < -offset) & (floor != offset))


@op("Sigmoid", traits=["absolute_error", "approximated", "saturates"], terms=elementwise)
@_in_blocks
def sigmoid(xp: ArrayModule, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))


@op("HardSigmoid", traits=["saturates"], terms=elementwise)
def hard_sigmoid(xp: ArrayModule, x: Array, *, alpha: float, beta: float) -> Array:
    return xp.clip(alpha * x + beta, 0.0, 1.0)


@op("Softplus", traits=["absolute_error", "approximated", "saturates"], terms=elementwise)
@_in_blocks
def softplus(xp: ArrayModule, x: Array) -> Array:
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))


@op("Softsign", traits=["approximated"], terms=elementwise)
def softsign(xp: ArrayModule, x: Array) -> Array:
    return xp.where(xp.isinf(x), xp.sign(x), x / (1 + xp.abs(x)))


@op("Softmax", since=13, exact=True, traits=["approximated"], terms=softmax_terms)
def softmax_as_typed(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    """In float16, the exponentials and their sum are rounded too, as the function body has it.

    That costs less than one more step of error, and ONNX's cases are met only so.
    """
    wide = x.astype(compute_type(x.dtype), copy=False)
    if x.dtype != xp.float16:
        return softmax(xp, wide, axis=axis)
    exponentials = xp.exp(_below_maximum(wide, axis)).astype(x.dtype).astype(wide.dtype)
    total = _total(xp, exponentials, axis)
    rounded = total.astype(x.dtype)
    return exponentials / xp.where(xp.isinf(rounded), total, rounded)


def softmax(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    if xp is np and x.size > _BLOCK and checked_axis(axis, x.ndim) == x.ndim - 1:
        return _softmax_in_blocks(x.reshape((-1, x.shape[-1]))).reshape(x.shape)
    exponentials = xp.exp(_below_maximum(x, axis))
    exponentials /= _total(xp, exponentials, axis)
    return exponentials


def _softmax_in_blocks(x: HostArray) -> HostArray:
    """Along rows, NumPy's `argmax` and `vecdot` are faster than its `max` and `sum`."""
    y, width = np.empty(x.shape, x.dtype), x.shape[1]
    ones = np.ones(width, x.dtype) if width <= _SHORT_SUM else None
    for (rows,) in blocks(np, x.shape[:1], _BLOCK // width):
        block = x[rows]
        top = block[np.arange(len(block)), block.argmax(axis=1)]
        block = np.subtract(block, top[:, None], out=y[rows])
        np.exp(block, out=block)
        block /= (block.sum(axis=1) if ones is None else np.vecdot(block, ones))[:, None]
    return y


@op("LogSoftmax", since=13, traits=["absolute_error"], terms=softmax_terms)
def log_softmax(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    shifted = _below_maximum(x, axis)
    # Leaving the maximum's 1 out of the sum keeps log-probabilities near 0 accurate.
    is_top = shifted == 0
    others = _total(xp, xp.where(is_top, 0, xp.exp(shifted)), axis)
    return shifted - xp.log1p(others + (is_top.sum(axis=axis, keepdims=True) - 1).astype(x.dtype))


@op("Hardmax", since=13, traits=["discontinuous", "never_rounds"])
def hardmax(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    axis = checked_axis(axis, x.ndim)
    if not x.size:
        return x
    positions = xp.arange(x.shape[axis]).reshape((-1,) + (1,) * (x.ndim - axis - 1))
    return (positions == xp.expand_dims(x.argmax(axis=axis), axis)).astype(x.dtype)


@op("Softmax")
def softmax_of_rows(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    return softmax(xp, _as_rows(x, axis), axis=-1).reshape(x.shape)


@op("LogSoftmax")
def log_softmax_of_rows(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    return log_softmax(xp, _as_rows(x, axis), axis=-1).reshape(x.shape)


@op("Hardmax")
def hardmax_of_rows(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    return hardmax(xp, _as_rows(x, axis), axis=-1).reshape(x.shape)


def _below_maximum(x: Array, axis: int) -> Array:
    axis = checked_axis(axis, x.ndim)
    return x - x.max(axis=axis, keepdims=True) if x.size else x


def _total(xp: ArrayModule, x: Array, axis: int) -> Array:
    """NumPy adds pairwise only along the contiguous axis. Along another, float32 would drift."""
    is_pairwise = x.strides[axis] == x.itemsize
    total = x.sum(axis=axis, keepdims=True, dtype=x.dtype if is_pairwise else xp.float64)
    return total.astype(x.dtype, copy=False)


def _as_rows(x: Array, axis: int) -> Array:
    """Before opset 13, everything from `axis` on is normalised together."""
    axis = checked_axis(axis, x.ndim)
    return x.reshape((*x.shape[:axis], math.prod(x.shape[axis:])))
