"""Activation functions."""

from __future__ import annotations

import math

from onnxscope.ops.checks import check_broadcasts_to, checked_axis
from onnxscope.ops.registry import op
from onnxscope.values import Array, ArrayModule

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


@op("Erf")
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


@op("Gelu")
def gelu(xp: ArrayModule, x: Array, *, approximate: str) -> Array:
    if approximate == "tanh":
        return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(xp, x * math.sqrt(0.5)))


@op("Relu")
def relu(xp: ArrayModule, x: Array) -> Array:
    return xp.maximum(x, 0)


@op("LeakyRelu")
def leaky_relu(xp: ArrayModule, x: Array, *, alpha: float) -> Array:
    return xp.where(x < 0, x * alpha, x)


@op("PRelu", since=7)
def prelu(xp: ArrayModule, x: Array, slope: Array) -> Array:
    check_broadcasts_to(slope, x.shape, "the slope")
    return xp.where(x < 0, x * slope, x)


@op("Elu")
def elu(xp: ArrayModule, x: Array, *, alpha: float) -> Array:
    return xp.where(x < 0, alpha * xp.expm1(x), x)


@op("Sigmoid")
def sigmoid(xp: ArrayModule, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))


@op("HardSigmoid")
def hard_sigmoid(xp: ArrayModule, x: Array, *, alpha: float, beta: float) -> Array:
    return xp.clip(alpha * x + beta, 0.0, 1.0)


@op("HardSwish")
def hard_swish(xp: ArrayModule, x: Array) -> Array:
    return x * hard_sigmoid(xp, x, alpha=1 / 6, beta=0.5)


@op("Softplus")
def softplus(xp: ArrayModule, x: Array) -> Array:
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))


@op("Softmax", since=13)
def softmax(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    exponentials = xp.exp(_below_maximum(x, axis))
    exponentials /= exponentials.sum(axis=axis, keepdims=True)
    return exponentials


@op("LogSoftmax", since=13)
def log_softmax(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    shifted = _below_maximum(x, axis)
    # Leaving the maximum's 1 out of the sum keeps log-probabilities near 0 accurate.
    is_top = shifted == 0
    others = xp.where(is_top, 0, xp.exp(shifted)).sum(axis=axis, keepdims=True)
    return shifted - xp.log1p(others + (is_top.sum(axis=axis, keepdims=True) - 1).astype(x.dtype))


@op("Softmax")
def softmax_of_rows(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    return softmax(xp, _as_rows(x, axis), axis=-1).reshape(x.shape)


@op("LogSoftmax")
def log_softmax_of_rows(xp: ArrayModule, x: Array, *, axis: int) -> Array:
    return log_softmax(xp, _as_rows(x, axis), axis=-1).reshape(x.shape)


def _below_maximum(x: Array, axis: int) -> Array:
    return x - x.max(axis=checked_axis(axis, x.ndim), keepdims=True) if x.size else x


def _as_rows(x: Array, axis: int) -> Array:
    """Before opset 13, everything from `axis` on is normalised together."""
    axis = checked_axis(axis, x.ndim)
    return x.reshape((*x.shape[:axis], math.prod(x.shape[axis:])))
