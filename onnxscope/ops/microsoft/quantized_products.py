"""Gemm and Conv of 8-bit codes, in the forms that ONNX Runtime adds to ONNX's."""

from __future__ import annotations

from onnxscope.ops.checks import check_broadcasts_to, check_shape, checked_scalar
from onnxscope.ops.microsoft.operands import channels_to_back, channels_to_front, require
from onnxscope.ops.quantize.products import by_column, matmul_integer, qlinear_conv, requantized
from onnxscope.ops.registry import MICROSOFT, Ints, op
from onnxscope.values import Array, ArrayModule


@op("QGemm", domain=MICROSOFT, typed_like=(None,))
def qgemm(
    xp: ArrayModule,
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    c: Array = None,
    y_scale: Array = None,
    y_zero_point: Array = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    """Without `y_scale` and `y_zero_point`, the result is in floats."""
    check_shape(a, "A", None, None)
    check_shape(b, "B", None, None)
    a, b = a.T if transA else a, b.T if transB else b
    total = matmul_integer(xp, a, b, checked_scalar(a_zero_point, "a_zero_point"), b_zero_point)
    if c is not None:
        check_broadcasts_to(c, total.shape, "C")
        total += c
    scale = alpha * checked_scalar(a_scale, "a_scale") * by_column(b_scale, b, "b_scale")
    if y_scale is None and y_zero_point is None:
        return total.astype(scale.dtype) * scale
    require(y_scale=y_scale, y_zero_point=y_zero_point)
    return requantized(xp, total, scale, y_scale, y_zero_point)


@op("QLinearConv", domain=MICROSOFT, typed_like=(7,))
def qlinear_conv_in_either_layout(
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
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    """The weights are laid out as in ONNX, whatever the image's layout."""
    y = qlinear_conv(
        xp,
        channels_to_front(xp, x, channels_last),
        x_scale,
        x_zero_point,
        weights,
        w_scale,
        w_zero_point,
        y_scale,
        y_zero_point,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return channels_to_back(xp, y, channels_last)
