"""Normalisation layers."""

from __future__ import annotations

import math

from onnx import TensorProto

from onnxscope.ops.cast import float_type
from onnxscope.ops.checks import check_broadcasts_to, checked_axis
from onnxscope.ops.random import is_training
from onnxscope.ops.reduce import reduce_mean, reduce_sum
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.terms.functions import elementwise, layer_normalised, normalised, root_normalised
from onnxscope.ops.terms.query import Part, Query
from onnxscope.ops.terms.sums import over_space
from onnxscope.values import Array, ArrayModule, DType, compute_type


@op("LayerNormalization", typed_like=(1, None, None))  # ONNX Runtime had it before ONNX did.
@op("LayerNormalization", since=17, terms=layer_normalised)
def layer_normalization(
    xp: ArrayModule,
    x: Array,
    scale: Array,
    bias: Array = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> tuple[Array, Array, Array]:
    x, stash = _stashed(xp, x, stash_type)
    y, mean, inverse_deviation = _standardize(xp, x, _axes_from(axis, x), epsilon)
    check_broadcasts_to(scale, x.shape, "the scale")
    y *= scale
    if bias is not None:
        check_broadcasts_to(bias, x.shape, "the bias")
        y += bias
    return y, mean.astype(stash), inverse_deviation.astype(stash)


# ONNX Runtime's RMSNormalization.
@op("SimplifiedLayerNormalization", typed_like=(1, None), terms=root_normalised)
def simplified_layer_normalization(
    xp: ArrayModule,
    x: Array,
    scale: Array,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> tuple[Array, Array]:
    x, stash = _stashed(xp, x, stash_type)
    check_broadcasts_to(scale, x.shape, "the scale")
    inverse_root = 1 / xp.sqrt(reduce_mean(xp, x * x, _axes_from(axis, x)) + epsilon)
    return x * inverse_root * scale, inverse_root.astype(stash)


@op("RMSNormalization", terms=root_normalised)
def rms_normalization(
    xp: ArrayModule, x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int
) -> Array:
    y, _ = simplified_layer_normalization(
        xp, x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type
    )
    return y


def _group_terms(query: Query) -> list[Part]:
    """An instance is a group of one channel."""
    (image, channel, *_), channels = query.index, query.shape()[1]
    size = channels // query.setting("num_groups", channels)
    first = channel - channel % size
    group = image, range(first, first + size), *over_space(query)[2:]
    own = (channel if query.shape(1) == (channels,) else channel // size,)
    return normalised(query, group, (1, own), (2, own))


@op("InstanceNormalization", terms=_group_terms)
def instance_normalization(
    xp: ArrayModule, x: Array, scale: Array, bias: Array, *, epsilon: float
) -> Array:
    y, _, _ = _standardize(xp, x, tuple(range(2, x.ndim)), epsilon)
    return _scale_channels(y, scale, bias)


@op("GroupNormalization", since=21, terms=_group_terms)
def group_normalization(
    xp: ArrayModule,
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: int,
) -> Array:
    x, _ = _stashed(xp, x, stash_type)
    y, _, _ = _standardize(xp, _as_groups(x, num_groups), (2,), epsilon)
    return _scale_channels(y.reshape(x.shape), scale, bias)


@op("GroupNormalization")
def group_normalization_scaled_by_group(
    xp: ArrayModule, x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float
) -> Array:
    groups = _as_groups(x, num_groups)
    if scale.shape != (num_groups,) or bias.shape != (num_groups,):
        raise ValueError(f"before opset 21, scale and bias are per group, of shape ({num_groups},)")
    return instance_normalization(xp, groups, scale, bias, epsilon=epsilon).reshape(x.shape)


def _batch_terms(query: Query) -> list[Part] | None:
    if is_training(query.node) or len(query.shape(1)) != 1:
        return None

    def function(x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> Array:
        return (x - mean) * scale / (variance + query.setting("epsilon")) ** 0.5 + bias

    return elementwise(query, [query.index, *[query.index[1:2] or (0,)] * 4], function)


@op("BatchNormalization", terms=_batch_terms)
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
    is_test: int = 0,
    spatial: int = 1,
    training_mode: int | None = None,
) -> tuple[Array, ...]:
    if training_mode is None:  # Before opset 14, asking for the statistics is what selects it.
        training_mode = output_count > 1 and not is_test
    features = x.shape[1:2] or (1,)
    if not spatial and (training_mode or scale.ndim > 1):
        features = x.shape[1:]
    scale, bias, mean, variance = (_aligned(p, features, x) for p in (scale, bias, mean, variance))
    if not training_mode:
        return ((x - mean) * (scale / xp.sqrt(variance + epsilon)) + bias,)
    axes = (0, *range(1 + len(features), x.ndim))
    centred, batch_mean, batch_variance = _moments(xp, x, axes)
    statistics = (
        mean * momentum + batch_mean * (1 - momentum),
        variance * momentum + batch_variance * (1 - momentum),
        batch_mean,
        batch_variance,
    )
    y = centred * (scale / xp.sqrt(batch_variance + epsilon)) + bias
    return y, *(statistic.reshape(features) for statistic in statistics)


@op("MeanVarianceNormalization", since=9)
def mean_variance_normalization(
    xp: ArrayModule, x: Array, *, axes: Ints, epsilon: float = 1e-9
) -> Array:
    chosen = tuple({checked_axis(axis, x.ndim) for axis in axes or range(x.ndim)})
    centred, _, variance = _moments(xp, x, chosen)
    return centred / (xp.sqrt(variance) + epsilon)


@op("MeanVarianceNormalization", typed_like=(0,))  # The experimental form, before opset 9.
def mean_variance_normalization_by_flags(
    xp: ArrayModule, x: Array, *, across_channels: int = 0, normalize_variance: int = 1
) -> Array:
    axes = tuple(axis for axis in range(x.ndim) if axis != 1 or across_channels)
    if normalize_variance:
        return mean_variance_normalization(xp, x, axes=axes)
    return x - reduce_mean(xp, x, axes)


@op("LpNormalization")
def lp_normalization(xp: ArrayModule, x: Array, *, axis: int, p: int) -> Array:
    axes = (checked_axis(axis, x.ndim),)
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    if x.size == 0:
        return x
    # With the largest element at 1, the norm can neither overflow nor underflow.
    largest = xp.abs(x).max(axis=axes, keepdims=True)
    x = x / xp.where((largest > 0) & xp.isfinite(largest), largest, 1)
    norm = reduce_sum(xp, xp.abs(x), axes) if p == 1 else xp.sqrt(reduce_sum(xp, x * x, axes))
    return x / xp.where(norm == 0, 1, norm)


@op("LRN")
def local_response_normalization(
    xp: ArrayModule, x: Array, *, size: int, alpha: float, beta: float, bias: float
) -> Array:
    if size < 1:
        raise ValueError(f"the size must be positive, not {size}")
    channels, squares = _channels(x), x * x
    sums = squares.copy()
    for distance in range(1, min(size // 2 + 1, channels)):
        sums[:, :-distance] += squares[:, distance:]
        if 2 * distance < size:  # A region of even size reaches further up than down.
            sums[:, distance:] += squares[:, :-distance]
    return x / (bias + alpha / size * sums) ** beta


def _stashed(xp: ArrayModule, x: Array, stash_type: int) -> tuple[Array, DType]:
    """Return `x` at least as precise as the stash type, and that type.

    Like ONNX Runtime, this never narrows: the default would cut every float64 model to float32.
    """
    stash = float_type(stash_type, "stash_type")
    return x.astype(xp.promote_types(x.dtype, compute_type(stash)), copy=False), stash


def _axes_from(axis: int, x: Array) -> tuple[int, ...]:
    return tuple(range(checked_axis(axis, x.ndim), x.ndim))


def _moments(xp: ArrayModule, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Return `x` less its mean, the mean and the variance. E[x²] − E[x]² would cancel."""
    mean = reduce_mean(xp, x, axes)
    centred = x - mean
    return centred, mean, reduce_mean(xp, centred * centred, axes)


def _standardize(
    xp: ArrayModule, x: Array, axes: tuple[int, ...], epsilon: float
) -> tuple[Array, Array, Array]:
    centred, mean, variance = _moments(xp, x, axes)
    inverse_deviation = 1 / xp.sqrt(variance + epsilon)
    centred *= inverse_deviation
    return centred, mean, inverse_deviation


def _channels(x: Array) -> int:
    if x.ndim < 2:
        raise ValueError(f"the input needs a batch and a channel axis, but has rank {x.ndim}")
    return int(x.shape[1])


def _as_groups(x: Array, groups: int) -> Array:
    channels = _channels(x)
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels do not divide into {groups} groups")
    return x.reshape((len(x), groups, math.prod(x.shape[1:]) // groups))


def _scale_channels(y: Array, scale: Array, bias: Array) -> Array:
    """Scale and shift `y` in place."""
    features = (_channels(y),)
    y *= _aligned(scale, features, y)
    y += _aligned(bias, features, y)
    return y


def _aligned(parameter: Array, features: tuple[int, ...], x: Array) -> Array:
    """Line a parameter up with the axes of `x` that follow the batch."""
    if parameter.shape != features:
        raise ValueError(f"a parameter has shape {parameter.shape}; the input needs {features}")
    return parameter.reshape(features + (1,) * (x.ndim - 1 - len(features)))
