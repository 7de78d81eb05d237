"""Quantization by a scale and a zero point: for a tensor, along an axis, or in blocks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxscope.ops.cast import E8M0, convert, element_type
from onnxscope.ops.checks import checked_axis
from onnxscope.ops.registry import MICROSOFT, op
from onnxscope.ops.terms.functions import elementwise
from onnxscope.ops.terms.query import Box, Part, Query
from onnxscope.values import (
    FLOAT32,
    Array,
    ArrayModule,
    DType,
    compute_type,
    is_float,
    limits_of,
    only_on_host,
    type_text,
)

_UINT8 = np.dtype(np.uint8)


def _output_only_on_host(attributes: Mapping[str, Any]) -> bool:
    code = attributes.get("output_dtype")
    return bool(code and only_on_host(element_type(code, "output_dtype")))


def _parameter_boxes(query: Query) -> list[Box]:
    """Return the element of each operand that goes into one of the result."""
    index, block = query.index, query.setting("block_size")

    def box(shape: tuple[int, ...]) -> Box:
        if shape in ((), (1,)):
            return (0,) * len(shape)
        axis = checked_axis(query.setting("axis", 1), len(index))
        return (
            (*index[:axis], index[axis] // block, *index[axis + 1 :]) if block else (index[axis],)
        )

    return [index, *(box(query.shape(operand)) for operand in (1, 2) if query.has(operand))]


def _quantize_terms(query: Query) -> list[Part]:
    return elementwise(query, _parameter_boxes(query), lambda x, scale, zero=0: x / scale)


def _dequantize_terms(query: Query) -> list[Part]:
    boxes = _parameter_boxes(query)
    return elementwise(query, boxes, lambda x, scale, zero=0: (x - zero) * scale)


@op(
    "QuantizeLinear",
    since=23,
    exact=True,
    host=_output_only_on_host,
    traits=["rounds_once"],
    terms=_quantize_terms,
)
def quantize_linear(
    xp: ArrayModule,
    x: Array,
    scale: Array,
    zero_point: Array = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
    precision: int,
    saturate: int,
) -> Array:
    dtype = _quantized_type(zero_point, output_dtype)
    division = _division_type(scale, precision)
    scale, zero_point = _spread(xp, scale, zero_point, x.shape, axis, block_size)
    x, scale = (_rounded(xp, operand, division) for operand in (x, scale))
    return quantized(xp, _rounded(xp, x / scale, division), zero_point, dtype, saturate)


@op("QuantizeLinear", host=_output_only_on_host, exact=True)
@op("QuantizeLinear", domain=MICROSOFT, typed_like=(None,), exact=True, traits=["rounds_once"])
def quantize_linear_before_23(
    xp: ArrayModule,
    x: Array,
    scale: Array,
    zero_point: Array = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Array:
    """The precision of the division was open then. ONNX Runtime's is float32."""
    return quantize_linear(
        xp,
        x,
        scale.astype(compute_type(scale.dtype), copy=False),
        zero_point,
        axis=axis,
        block_size=block_size,
        output_dtype=output_dtype,
        precision=0,
        saturate=saturate,
    )


def _quantized_type(zero_point: Array, output_dtype: int) -> DType:
    implied = _UINT8 if zero_point is None else zero_point.dtype
    dtype = element_type(output_dtype, "output_dtype") if output_dtype else implied
    if zero_point is not None and dtype != implied:
        wanted, given = type_text(dtype, None), type_text(implied, None)
        raise ValueError(f"output_dtype is {wanted}, but the zero point is {given}")
    if dtype.itemsize > (1 if is_float(dtype) else 2) or dtype.kind == "b":
        source = "output_dtype" if output_dtype else "the zero point's type"
        raise ValueError(f"{source} {type_text(dtype, None)} is not a quantized type")
    return dtype


def _division_type(scale: Array, precision: int) -> DType:
    if precision:
        return wide_float_type(precision, "precision")
    if not is_float(scale.dtype):  # Neither an integer nor E8M0 could hold a quotient.
        return np.dtype(np.float64)
    return FLOAT32 if scale.dtype == E8M0 else np.dtype(scale.dtype)


def _rounded(xp: ArrayModule, x: Array, dtype: DType) -> Array:
    """Round to a float type, but stay in the type that computes for it."""
    return convert(xp, x, dtype).astype(compute_type(dtype), copy=False)


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(xp: ArrayModule, x: Array) -> tuple[Array, Array, Array]:
    values = x if x.size else xp.zeros(1, x.dtype)
    low, high = xp.minimum(values.min(), 0), xp.maximum(values.max(), 0)
    scale = xp.where(high == low, 1, (high - low) / 255)
    zero_point = quantized(xp, -low / scale, None, _UINT8)
    return quantized(xp, x / scale, zero_point, _UINT8), scale, zero_point


@op("DequantizeLinear", exact=True, traits=["rounds_once"], terms=_dequantize_terms)
@op("DequantizeLinear", domain=MICROSOFT, typed_like=(1,), exact=True, traits=["rounds_once"])
def dequantize_linear(
    xp: ArrayModule,
    x: Array,
    scale: Array,
    zero_point: Array = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    dtype = wide_float_type(output_dtype, "output_dtype") if output_dtype else scale.dtype
    if dtype == E8M0:
        raise ValueError("a scale of float8e8m0 needs an output_dtype")
    scale = scale.astype(compute_type(scale.dtype), copy=False)
    scale, zero_point = _spread(xp, scale, zero_point, x.shape, axis, block_size)
    return convert(xp, centred(x, zero_point) * scale, dtype)


def wide_float_type(code: int, attribute: str) -> DType:
    dtype = element_type(code, attribute)
    if not is_float(dtype) or dtype.itemsize == 1:
        raise ValueError(f"{attribute} must be a float of 16 bits or more, not {dtype.name}")
    return dtype


def centred(x: Array, zero_point: Array) -> Array:
    """Subtract the zero point, if any. The result is float32, and exact up to 16 bits."""
    if zero_point is None:
        return x.astype(FLOAT32)
    if x.dtype.itemsize > 2:
        return (x.astype(np.int64) - zero_point).astype(FLOAT32)
    difference = x.astype(FLOAT32)
    difference -= zero_point.astype(FLOAT32)
    return difference


def quantized(
    xp: ArrayModule, steps: Array, zero_point: Array, dtype: DType, saturate: int = 1
) -> Array:
    """Round `steps`, which count in units of the scale, then add the zero point and saturate."""
    if not is_float(dtype):
        steps = xp.rint(steps)
    if zero_point is not None:
        steps = steps + zero_point.astype(steps.dtype)
    if is_float(dtype):
        return convert(xp, steps, dtype, saturate=saturate)
    limits = limits_of(dtype)
    low, high = float(limits.min), float(limits.max)
    saturated = xp.asarray(xp.clip(steps, low, high))  # With scalars, `fmax` is far slower.
    xp.copyto(saturated, low, where=xp.isnan(steps))  # As in ONNX Runtime.
    return saturated.astype(dtype)


def _spread(
    xp: ArrayModule,
    scale: Array,
    zero_point: Array,
    shape: tuple[int, ...],
    axis: int,
    block_size: int,
) -> tuple[Array, Array]:
    """Return the scale and the zero point such that they broadcast to `shape`."""
    if block_size < 0:
        raise ValueError(f"block_size must not be negative, but is {block_size}")
    if zero_point is None:
        return _spread_one(xp, scale, shape, axis, block_size), None
    if zero_point.shape != scale.shape and not zero_point.size == scale.size == 1:
        raise ValueError(f"the scale has shape {scale.shape}, the zero point {zero_point.shape}")
    scale, zero_point = (_spread_one(xp, p, shape, axis, block_size) for p in (scale, zero_point))
    return scale, zero_point


def _spread_one(
    xp: ArrayModule, parameter: Array, shape: tuple[int, ...], axis: int, block_size: int
) -> Array:
    if parameter.shape in ((), (1,)):
        return parameter.reshape(())
    axis = checked_axis(axis, len(shape))
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    needed = (*before, -(-size // block_size), *after) if block_size else (size,)
    if parameter.shape != needed:
        raise ValueError(f"the scale must have shape {needed}, but has {parameter.shape}")
    if block_size:
        return parameter.take(xp.arange(size) // block_size, axis=axis)
    return parameter.reshape(needed + (1,) * len(after))
