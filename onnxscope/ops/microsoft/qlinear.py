"""Operators from 8-bit codes to 8-bit codes, as ONNX Runtime's quantizer and optimiser write them.

Each stands for a float operator between DequantizeLinear and QuantizeLinear. The schemas leave the
order of the steps open. It is that of ONNX Runtime on x86, so that ties round as they do there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from onnxscope.ops.activation import leaky_relu, sigmoid, softmax, softmax_of_rows
from onnxscope.ops.checks import checked_axis, checked_scalar
from onnxscope.ops.join import concat
from onnxscope.ops.microsoft.operands import channels_to_back, channels_to_front, require
from onnxscope.ops.quantize.linear import centred, quantized
from onnxscope.ops.quantize.products import check_bytes
from onnxscope.ops.registry import MICROSOFT, Ints, op
from onnxscope.ops.spatial.pool import pool_axes
from onnxscope.ops.spatial.window import Axis, padded, windows
from onnxscope.values import Array, ArrayModule, DType


class _Coding:
    """The scale and the zero point of one tensor, as scalars. An omitted zero point is 0."""

    def __init__(
        self, xp: ArrayModule, name: str, dtype: DType, scale: Array, zero_point: Array
    ) -> None:
        require(**{f"{name}_scale": scale})
        if zero_point is None:
            zero_point = xp.zeros((), dtype)
        if zero_point.dtype != dtype:
            raise TypeError(f"{name}_zero_point must be {dtype}, but is {zero_point.dtype}")
        check_bytes(zero_point)
        self._xp = xp
        self.scale = checked_scalar(scale, f"{name}_scale")
        self.zero_point = checked_scalar(zero_point, f"{name}_zero_point")

    def decode(self, codes: Array) -> Array:
        return centred(codes, self.zero_point) * self.scale

    def encode(self, real: Array) -> Array:
        return self.of_steps(real / self.scale)

    def of_steps(self, steps: Array) -> Array:
        """Round, and then add the zero point, as QuantizeLinear does."""
        return quantized(self._xp, steps, self.zero_point, self.zero_point.dtype)

    def nearest(self, codes: Array) -> Array:
        """Round what holds the zero point already. If that is odd, ties go the other way."""
        return quantized(self._xp, codes, None, self.zero_point.dtype)


@op("QLinearAdd", domain=MICROSOFT, typed_like=(0,))
def qlinear_add(
    xp: ArrayModule,
    a: Array,
    a_scale: Array,
    a_zero_point: Array = None,
    b: Array = None,
    b_scale: Array = None,
    b_zero_point: Array = None,
    c_scale: Array = None,
    c_zero_point: Array = None,
) -> Array:
    require(b=b)
    left = _Coding(xp, "a", a.dtype, a_scale, a_zero_point)
    right = _Coding(xp, "b", b.dtype, b_scale, b_zero_point)
    result = _Coding(xp, "c", a.dtype, c_scale, c_zero_point)
    if _is_repeated(a, beside=b):
        a, left, b, right = b, right, a, left
    a_ratio, b_ratio = left.scale / result.scale, right.scale / result.scale
    offset = result.zero_point - _fma(xp, left.zero_point, a_ratio, right.zero_point * b_ratio)
    return result.nearest(_fma(xp, a, a_ratio, _fma(xp, b, b_ratio, offset)))


def _is_repeated(a: Array, *, beside: Array) -> bool:
    """Whether it is broadcast along the result's innermost axis. It is then added first."""
    sizes = zip_longest(a.shape[::-1], beside.shape[::-1], fillvalue=1)
    return next((own == 1 for own, other in sizes if (own, other) != (1, 1)), True)


def _fma(xp: ArrayModule, codes: Array, factor: Array, addend: Array) -> Array:
    """Multiply and add without rounding the product, which float64 holds exactly."""
    return (codes * factor.astype(xp.float64) + addend).astype(factor.dtype)


@op("QLinearMul", domain=MICROSOFT, typed_like=(0,))
def qlinear_mul(
    xp: ArrayModule,
    a: Array,
    a_scale: Array,
    a_zero_point: Array = None,
    b: Array = None,
    b_scale: Array = None,
    b_zero_point: Array = None,
    c_scale: Array = None,
    c_zero_point: Array = None,
) -> Array:
    require(b=b)
    left = _Coding(xp, "a", a.dtype, a_scale, a_zero_point)
    right = _Coding(xp, "b", b.dtype, b_scale, b_zero_point)
    result = _Coding(xp, "c", a.dtype, c_scale, c_zero_point)
    product = centred(a, left.zero_point) * centred(b, right.zero_point)
    return result.nearest(product * (left.scale * right.scale / result.scale) + result.zero_point)


@op("QLinearSigmoid", domain=MICROSOFT, typed_like=(0,))
def qlinear_sigmoid(
    xp: ArrayModule,
    x: Array,
    x_scale: Array,
    x_zero_point: Array = None,
    y_scale: Array = None,
    y_zero_point: Array = None,
) -> Array:
    real = _Coding(xp, "x", x.dtype, x_scale, x_zero_point).decode(x)
    return _Coding(xp, "y", x.dtype, y_scale, y_zero_point).encode(sigmoid(xp, real))


@op("QLinearLeakyRelu", domain=MICROSOFT, typed_like=(0,))
def qlinear_leaky_relu(
    xp: ArrayModule,
    x: Array,
    x_scale: Array,
    x_zero_point: Array = None,
    y_scale: Array = None,
    y_zero_point: Array = None,
    *,
    alpha: float = 0.01,
) -> Array:
    real = leaky_relu(xp, _Coding(xp, "x", x.dtype, x_scale, x_zero_point).decode(x), alpha=alpha)
    return _Coding(xp, "y", x.dtype, y_scale, y_zero_point).encode(real)


@op("QLinearSoftmax", domain=MICROSOFT, typed_like=(0,))
def qlinear_softmax(
    xp: ArrayModule,
    x: Array,
    x_scale: Array,
    x_zero_point: Array = None,
    y_scale: Array = None,
    y_zero_point: Array = None,
    *,
    opset: int,
    axis: int = -1,
) -> Array:
    """A probability of 1 gets a whole number of steps, as in ONNX Runtime."""
    real = _Coding(xp, "x", x.dtype, x_scale, x_zero_point).decode(x)
    result = _Coding(xp, "y", x.dtype, y_scale, y_zero_point)
    shares = (softmax if opset >= 13 else softmax_of_rows)(xp, real, axis=axis)
    return result.of_steps(shares * xp.floor(1 / result.scale))


@op("QLinearConcat", domain=MICROSOFT, typed_like=(1,))
def qlinear_concat(
    xp: ArrayModule, y_scale: Array, y_zero_point: Array, *inputs: Array, axis: int
) -> Array:
    if not inputs or len(inputs) % 3 or any(x is None for x in inputs):
        raise ValueError("it needs a tensor, a scale and a zero point for each of its parts")
    triples = zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    parts = [_Coding(xp, "x", x.dtype, scale, zero).decode(x) for x, scale, zero in triples]
    result = _Coding(xp, "y", inputs[0].dtype, y_scale, y_zero_point)
    return result.encode(concat(xp, *parts, axis=axis))


@op("QLinearWhere", domain=MICROSOFT, typed_like=(1,), traits=["selects"])
def qlinear_where(
    xp: ArrayModule,
    condition: Array,
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    y: Array,
    y_scale: Array,
    y_zero_point: Array,
    z_scale: Array,
    z_zero_point: Array,
) -> Array:
    chosen = _Coding(xp, "x", x.dtype, x_scale, x_zero_point).decode(x)
    other = _Coding(xp, "y", y.dtype, y_scale, y_zero_point).decode(y)
    result = _Coding(xp, "z", x.dtype, z_scale, z_zero_point)
    return result.encode(xp.where(condition, chosen, other))


@op("QLinearReduceMean", domain=MICROSOFT, typed_like=(0,))
def qlinear_reduce_mean(
    xp: ArrayModule,
    data: Array,
    data_scale: Array,
    data_zero_point: Array = None,
    reduced_scale: Array = None,
    reduced_zero_point: Array = None,
    *,
    axes: Ints,
    keepdims: int,
) -> Array:
    source = _Coding(xp, "data", data.dtype, data_scale, data_zero_point)
    result = _Coding(xp, "reduced", data.dtype, reduced_scale, reduced_zero_point)
    chosen = tuple({checked_axis(axis, data.ndim) for axis in axes or range(data.ndim)})
    y = _mean(xp, data, source, result, chosen)
    return y if keepdims else y.squeeze(chosen)


@op("QLinearGlobalAveragePool", domain=MICROSOFT, typed_like=(0,))
def qlinear_global_average_pool(
    xp: ArrayModule,
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    *,
    channels_last: int = 0,
) -> Array:
    source = _Coding(xp, "x", x.dtype, x_scale, x_zero_point)
    result = _Coding(xp, "y", x.dtype, y_scale, y_zero_point)
    y = _mean(xp, channels_to_front(xp, x, channels_last), source, result, (*range(2, x.ndim),))
    return channels_to_back(xp, y, channels_last)


@op("QLinearAveragePool", domain=MICROSOFT, typed_like=(0,))
def qlinear_average_pool(
    xp: ArrayModule,
    x: Array,
    x_scale: Array,
    x_zero_point: Array = None,
    y_scale: Array = None,
    y_zero_point: Array = None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    source = _Coding(xp, "x", x.dtype, x_scale, x_zero_point)
    result = _Coding(xp, "y", x.dtype, y_scale, y_zero_point)
    x = channels_to_front(xp, x, channels_last)
    axes = pool_axes(x.shape[2:], kernel_shape, auto_pad, pads, strides, None, ceil_mode)
    if all(axis.kernel == axis.size and not (axis.before or axis.after) for axis in axes):
        y = _mean(xp, x, source, result, (*range(2, x.ndim),))
    else:
        counts = math.prod(kernel_shape)
        if not count_include_pad:
            counts = xp.maximum(_window_sums(xp, xp.ones(x.shape[2:], xp.float32), axes), 1)
        means = _window_sums(xp, source.decode(x), axes) / counts
        y = result.nearest(means / result.scale + result.zero_point)
    return channels_to_back(xp, y, channels_last)


def _window_sums(xp: ArrayModule, x: Array, axes: Sequence[Axis]) -> Array:
    """Add up each window tap by tap. The mean of a few codes is often a tie, so order matters."""
    seen, steps = windows(xp, padded(xp, x, axes, 0), axes), (slice(None),) * len(axes)
    return sum(seen[..., *tap, *steps] for tap in np.ndindex(*(axis.kernel for axis in axes)))


def _mean(
    xp: ArrayModule, codes: Array, source: _Coding, result: _Coding, axes: tuple[int, ...]
) -> Array:
    count = math.prod(codes.shape[axis] for axis in axes)
    total = codes.sum(axis=axes, dtype=xp.int64, keepdims=True)
    total = total - source.zero_point.astype(xp.int64) * count
    factor = source.scale / (result.scale * max(count, 1))
    return result.of_steps(total.astype(factor.dtype) * factor)
