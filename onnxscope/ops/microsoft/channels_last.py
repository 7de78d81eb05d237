"""Convolution, pooling and group normalisation of images that have their channels last."""

from __future__ import annotations

from onnx import TensorProto

from onnxscope.ops.activation import swish
from onnxscope.ops.checks import check_choice, check_shape
from onnxscope.ops.microsoft.operands import channels_to_back, channels_to_front
from onnxscope.ops.normalize import group_normalization
from onnxscope.ops.registry import MICROSOFT, Ints, op
from onnxscope.ops.spatial.conv import conv
from onnxscope.ops.spatial.pool import max_pool
from onnxscope.values import Array, ArrayModule


@op("NhwcConv", domain=MICROSOFT, typed_like=(0,), traits=["bilinear", "product"])
def nhwc_conv(
    xp: ArrayModule,
    x: Array,
    weights: Array,
    bias: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    """The weights have their channels last too: the optimiser writes that, against the schema."""
    y = conv(
        xp,
        channels_to_front(xp, x),
        channels_to_front(xp, weights),
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return channels_to_back(xp, y)


@op("NhwcMaxPool", domain=MICROSOFT, typed_like=(0,), traits=["never_rounds", "saturates"])
def nhwc_max_pool(
    xp: ArrayModule,
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    y = max_pool(
        xp,
        channels_to_front(xp, x),
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        kernel_shape=kernel_shape,
        output_count=1,
        pads=pads,
        strides=strides,
    )
    return channels_to_back(xp, y)


@op("GroupNorm", domain=MICROSOFT, typed_like=(0,), traits=["absolute_error"])
def group_norm(
    xp: ArrayModule,
    x: Array,
    gamma: Array,
    beta: Array,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Array:
    check_choice("activation", activation, (0, 1))
    x = channels_to_front(xp, x, channels_last)
    check_shape(gamma, "gamma", x.shape[1])
    check_shape(beta, "beta", x.shape[1])
    y = group_normalization(
        xp, x, gamma, beta, num_groups=groups, epsilon=epsilon, stash_type=TensorProto.FLOAT
    )
    return channels_to_back(xp, swish(xp, y, alpha=1) if activation else y, channels_last)


@op("SkipGroupNorm", domain=MICROSOFT, typed_like=(0, 0), traits=["absolute_error"])
def skip_group_norm(
    xp: ArrayModule,
    x: Array,
    gamma: Array,
    beta: Array,
    skip: Array,
    bias: Array = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> tuple[Array, Array]:
    batch, channels, *image = channels_to_front(xp, x, channels_last).shape
    pixel = (1,) * len(image)
    by_channel = (*pixel, channels) if channels_last else (channels, *pixel)
    shapes = x.shape, (batch, *by_channel), (batch, channels)
    if skip.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"skip must have shape {wanted}, but has {skip.shape}")
    total = x + (skip if skip.ndim == x.ndim else skip.reshape((batch, *by_channel)))
    if bias is not None:
        check_shape(bias, "the bias", channels)
        total = total + bias.reshape(by_channel)
    y = group_norm(
        xp,
        total,
        gamma,
        beta,
        activation=activation,
        groups=groups,
        channels_last=channels_last,
        epsilon=epsilon,
    )
    return y, total
