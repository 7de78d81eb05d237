"""Normalisation layers, as they run at inference."""

from __future__ import annotations

from onnxscope.ops.checks import check_broadcasts_to, checked_axis
from onnxscope.ops.reduce import reduce_mean
from onnxscope.ops.registry import op
from onnxscope.values import Array, ArrayModule, Value


@op("LayerNormalization")
def layer_normalization(
    xp: ArrayModule,
    x: Array,
    scale: Array,
    bias: Array = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> tuple[Array, Array, Array]:
    axes = tuple(range(checked_axis(axis, x.ndim), x.ndim))
    y, mean, inverse_deviation = _standardize(xp, x, axes, epsilon)
    check_broadcasts_to(scale, x.shape, "the scale")
    y *= scale
    if bias is not None:
        check_broadcasts_to(bias, x.shape, "the bias")
        y += bias
    return y, mean.astype(xp.float32), inverse_deviation.astype(xp.float32)


@op("InstanceNormalization")
def instance_normalization(
    xp: ArrayModule, x: Array, scale: Array, bias: Array, *, epsilon: float
) -> Array:
    y, _, _ = _standardize(xp, x, tuple(range(2, x.ndim)), epsilon)
    return y * _per_channel(scale, x) + _per_channel(bias, x)


@op("BatchNormalization", since=7)
def batch_normalization(
    xp: ArrayModule,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    momentum: float,
    output_count: int,
    spatial: int = 1,
    training_mode: int = 0,
) -> Array:
    if training_mode or output_count > 1 or not spatial:
        raise NotImplementedError("onnxscope runs BatchNormalization only for spatial inference")
    gain = scale / xp.sqrt(variance + epsilon)
    return (x - _per_channel(mean, x)) * _per_channel(gain, x) + _per_channel(bias, x)


@op("Dropout", since=7, numbers=["ratio", "training_mode"], exact=True)
def dropout(
    xp: ArrayModule,
    x: Array,
    ratio: Value = None,
    training_mode: Value = None,
    *,
    seed: int = 0,
) -> tuple[Array, Array]:
    if training_mode and ratio != 0:
        raise NotImplementedError("onnxscope runs Dropout only for inference")
    return x, xp.broadcast_to(xp.ones((), bool), x.shape)


def _standardize(
    xp: ArrayModule, x: Array, axes: tuple[int, ...], epsilon: float
) -> tuple[Array, Array, Array]:
    mean = reduce_mean(xp, x, axes)
    centred = x - mean
    inverse_deviation = 1 / xp.sqrt(reduce_mean(xp, centred * centred, axes) + epsilon)
    centred *= inverse_deviation
    return centred, mean, inverse_deviation


def _per_channel(vector: Array, x: Array) -> Array:
    channels = x.shape[1] if x.ndim > 1 else 1
    if vector.shape != (channels,):
        raise ValueError(f"a parameter of shape {vector.shape} does not fit {channels} channels")
    return vector.reshape((channels, *[1] * (x.ndim - 2)))
