"""Convolutions for any number of spatial axes, as matrix products with the unfolded input."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnxscope.ops.blocks import blocks
from onnxscope.ops.checks import check_fits
from onnxscope.ops.linear import repeats_one_row
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.spatial.interpolate import Pixels, linear_taps
from onnxscope.ops.spatial.window import (
    Axis,
    canvas,
    padded,
    transposed_axes,
    unpadded,
    window_axes,
    windows,
)
from onnxscope.ops.terms.query import Part, Query, whole
from onnxscope.ops.terms.sums import Factors, products, terms
from onnxscope.values import Array, ArrayModule

_COLUMN_BUDGET = 1 << 18  # Elements of unfolded input held at once: few enough to stay in cache.
_MIN_COLUMNS = 1024  # With fewer, BLAS spends its time repacking the weights.
_GEOMETRY = ("auto_pad", "pads", "strides", "dilations")


def _conv_terms(query: Query) -> list[Part]:
    """Every weight of the filter counts, since NaN times the padding is NaN too."""
    (image, channel, *steps), (filters, depth, *kernel) = query.index, query.shape(1)
    axes = window_axes(query.shape()[2:], kernel, *map(query.setting, _GEOMETRY))
    taps, elements = zip(*map(Axis.seen_at, axes, steps), strict=True)
    first = channel // (filters // query.setting("group")) * depth
    order = np.arange(depth * math.prod(kernel)).reshape(depth, *kernel)
    inside = order[:, *(slice(span.start, span.stop) for span in taps)]
    seen = Factors(0, (image, range(first, first + depth), *elements), inside)
    weights = Factors(1, (channel, *whole(order.shape)))
    return [*products(query, seen, weights), *_bias_terms(query)]


def _transposed_terms(query: Query) -> list[Part]:
    (image, channel, *places), (channels, filters, *kernel) = query.index, query.shape(1)
    settings = map(query.setting, (*_GEOMETRY, "output_padding", "output_shape"))
    axes = transposed_axes(query.shape()[2:], kernel, *settings)
    taps, steps = zip(*map(Axis.seeing, axes, places), strict=True)
    (group, own), depth = divmod(channel, filters), channels // query.setting("group")
    read = range(group * depth, (group + 1) * depth)
    factors = Factors(0, (image, read, *steps)), Factors(1, (read, own, *taps))
    return [*products(query, *factors), *_bias_terms(query)]


def _bias_terms(query: Query) -> list[Part]:
    return [terms(query, 2, query.index[1:2])] if query.has(2) else []


@op("Conv", traits=["bilinear", "product"], terms=_conv_terms)
def conv(
    xp: ArrayModule,
    x: Array,
    weights: Array,
    bias: Array = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints | None = None,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    kernel = _checked_kernel(x, weights, group, kernel_shape)
    axes = window_axes(x.shape[2:], kernel, auto_pad, pads, strides, dilations)
    seen = windows(xp, padded(xp, _grouped(x, group), axes, 0), axes)

    def unfold(images: slice, groups: slice, *steps: slice) -> Array:
        return seen[images, groups, ..., *steps]

    return _biased(_apply_filters(xp, x, weights, group, axes, unfold), bias)


@op("DeformConv", traits=["product"])
def deform_conv(
    xp: ArrayModule,
    x: Array,
    weights: Array,
    offset: Array,
    bias: Array = None,
    mask: Array = None,
    *,
    group: int,
    offset_group: int,
    dilations: Ints | None = None,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    kernel = _checked_kernel(x, weights, group, kernel_shape)
    axes = window_axes(x.shape[2:], kernel, "NOTSET", pads, strides, dilations)
    if offset_group < 1 or x.shape[1] % offset_group:
        raise ValueError(f"{x.shape[1]} channels do not form {offset_group} offset groups")
    rank, steps = len(axes), [axis.steps for axis in axes]
    for role, operand, each in (("offset", offset, rank), ("mask", mask, 1)):
        needed = (len(x), offset_group * math.prod(kernel) * each, *steps)
        if operand is not None and operand.shape != needed:
            raise ValueError(f"the {role} has shape {operand.shape}, not {needed}")

    # Channels that share both their group and their offsets are sampled together, as one image.
    parts = math.lcm(group, offset_group)
    pixels = Pixels(xp, x.reshape((len(x) * parts, x.shape[1] // parts, *x.shape[2:])))
    layout = (len(x), offset_group, *kernel)
    shifts = xp.moveaxis(offset.reshape((*layout, rank, *steps)), rank + 2, 0)
    undeformed = [_tap_positions(xp, axes, i, x) for i in range(rank)]

    def unfold(images: slice, groups: slice, *at: slice) -> Array:
        part = xp.arange(groups.start * parts // group, groups.stop * parts // group)
        chosen = (images, part // (parts // offset_group), ..., *at)
        image = xp.arange(images.start, images.stop)[:, None] * parts + part
        taps = [linear_taps(xp, shifts[i][chosen] + undeformed[i][..., *at]) for i in range(rank)]
        seen = pixels.interpolate(image.reshape((*image.shape, *[1] * (2 * rank))), taps)
        if mask is not None:
            seen *= mask.reshape((*layout, *steps))[chosen][..., None]
        return xp.moveaxis(seen, -1, 2)

    return _biased(_apply_filters(xp, x, weights, group, axes, unfold), bias)


@op("ConvTranspose", traits=["bilinear", "product"], terms=_transposed_terms)
def conv_transpose(
    xp: ArrayModule,
    x: Array,
    weights: Array,
    bias: Array = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints | None = None,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    # Version 1 says both that SAME_UPPER puts an odd pad at the end and that it puts it at the
    # start. Version 11 keeps the former, and ONNX Runtime reads both versions that way.
    kernel = _checked_kernel(x, weights, group, kernel_shape, transposed=True)
    axes = transposed_axes(
        x.shape[2:], kernel, auto_pad, pads, strides, dilations, output_padding, output_shape
    )
    depth, filters = len(weights) // group, weights.shape[1]
    rows = filters * math.prod(kernel)
    matrices = weights.reshape((group, depth, rows)).swapaxes(1, 2)
    product = xp.multiply if depth == 1 else xp.matmul  # NumPy's outer products bypass BLAS.
    y = canvas(xp, (len(x), group * filters), axes, 0, x.dtype)
    targets, x = windows(xp, _grouped(y, group), axes), _grouped(x, group)
    for images, groups, *steps in blocks(xp, (len(x), group, *x.shape[3:]), _columns(rows)):
        target = targets[images, groups, ..., *steps]
        columns = _as_matrices(xp, x[images, groups, :, *steps], len(axes))
        _fold(target, product(matrices[groups], columns).reshape(target.shape), kernel)
    return _biased(xp.ascontiguousarray(unpadded(y, axes)), bias)


@op("Col2Im", numbers=["image_shape", "block_shape"])
def columns_to_image(
    xp: ArrayModule,
    columns: Array,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    axes = window_axes(image_shape, block_shape, "NOTSET", pads, strides, dilations)
    taps, count = math.prod(block_shape), math.prod(axis.steps for axis in axes)
    if columns.ndim != 3 or columns.shape[1] % taps or columns.shape[2] != count:
        raise ValueError(f"the input has shape {columns.shape}, not (N, C * {taps}, {count})")
    is_text = columns.dtype.kind == "O"
    if is_text and any(np.unique(a.positions()).size < a.kernel * a.steps for a in axes):
        raise ValueError("blocks of strings overlap, and strings cannot be summed")
    leading = (len(columns), columns.shape[1] // taps)
    y = canvas(xp, leading, axes, "" if is_text else 0, columns.dtype)
    target = windows(xp, y, axes)
    _fold(target, columns.reshape(target.shape), block_shape)
    return unpadded(y, axes)


def _apply_filters(
    xp: ArrayModule,
    x: Array,
    weights: Array,
    group: int,
    axes: Sequence[Axis],
    unfold: Callable[..., Array],
) -> Array:
    """`unfold` returns [images, groups, channels, *kernel, *steps] for slices of the output."""
    filters, inner = len(weights) // group, math.prod(weights.shape[1:])
    matrices, steps = weights.reshape((group, filters, inner)), [axis.steps for axis in axes]
    check_fits((len(x), len(weights), *steps), x.dtype)
    if group == 1 and repeats_one_row(matrices[0]):
        return np.repeat(_apply_filters(xp, x, weights[:1], group, axes, unfold), filters, axis=1)
    y = xp.empty((len(x), len(weights), *steps), x.dtype)
    for images, groups, *at in blocks(xp, (len(x), group, *steps), _columns(inner)):
        target = _grouped(y, group)[images, groups, :, *at]
        count = math.prod(target.shape[3:])
        columns = _packed(xp, unfold(images, groups, *at))
        columns = columns.reshape((*target.shape[:2], inner, count))
        # A block's steps are contiguous, so this reshape is a view.
        xp.matmul(matrices[groups], columns, out=target.reshape((*target.shape[:3], count)))
    return y


def _packed(xp: ArrayModule, x: Array) -> Array:
    """NumPy copies short rows twice as fast if it takes each for one element."""
    if xp is np and not x.flags.c_contiguous and x.strides[-1] == x.itemsize:
        return np.ascontiguousarray(x.view(f"V{x.itemsize * x.shape[-1]}")).view(x.dtype)
    return xp.ascontiguousarray(x)


def _as_matrices(xp: ArrayModule, x: Array, rank: int) -> Array:
    return xp.ascontiguousarray(x).reshape((*x.shape[:-rank], math.prod(x.shape[-rank:])))


def _fold(target: Array, columns: Array, kernel: Ints) -> None:
    """Add to a view of windows. They overlap, but what a single tap sees does not."""
    for tap in np.ndindex(*kernel):
        at = (..., *tap, *[slice(None)] * len(kernel))
        seen = target[at]
        seen += columns[at]


def _tap_positions(xp: ArrayModule, axes: Sequence[Axis], index: int, like: Array) -> Array:
    """Return where each tap is along one axis, as [*kernel, *steps]."""
    shape = (*(axis.kernel for axis in axes), *(axis.steps for axis in axes))
    own = [size if i % len(axes) == index else 1 for i, size in enumerate(shape)]
    return xp.broadcast_to(xp.asarray(axes[index].positions().reshape(own), like.dtype), shape)


def _columns(height: int) -> int:
    return max(_COLUMN_BUDGET // max(height, 1), _MIN_COLUMNS)


def _grouped(x: Array, group: int) -> Array:
    return x.reshape((len(x), group, x.shape[1] // group, *x.shape[2:]))


def _biased(y: Array, bias: Array) -> Array:
    """Add the bias in place."""
    if bias is not None:
        if bias.shape != y.shape[1:2]:
            raise ValueError(f"the bias has shape {bias.shape}, not {y.shape[1:2]}")
        y += bias.reshape((len(bias), *[1] * (y.ndim - 2)))
    return y


def _checked_kernel(
    x: Array, weights: Array, group: int, kernel_shape: Ints | None, *, transposed: bool = False
) -> Ints:
    if x.ndim < 3 or x.ndim != weights.ndim:
        raise ValueError(f"the input has rank {x.ndim} and the weights have rank {weights.ndim}")
    if group < 1 or len(weights) % group:
        raise ValueError(f"weights of shape {weights.shape} do not form {group} groups")
    channels = len(weights) if transposed else weights.shape[1] * group
    if x.shape[1] != channels:
        raise ValueError(f"the input has {x.shape[1]} channels; the weights need {channels}")
    kernel = list(weights.shape[2:])
    if kernel_shape and list(kernel_shape) != kernel:
        raise ValueError(f"kernel_shape is {kernel_shape}, but the weights have {kernel}")
    return kernel
