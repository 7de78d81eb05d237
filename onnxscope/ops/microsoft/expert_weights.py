"""The stored forms of the weights in a mixture of experts. One expert's are decoded at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from onnxscope.ops.cast import convert
from onnxscope.ops.checks import check_choice, check_shape
from onnxscope.ops.microsoft.operands import require
from onnxscope.ops.quantize.packing import unpack
from onnxscope.values import FLOAT32, Array, ArrayModule, compute_type, is_float

Matrices: TypeAlias = Callable[[int], Array]
"""From an expert to its weights: floats, with a row for each output."""

_FP4_VALUES = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(FLOAT32)
_FP4_BLOCKS = {"fp4": 32, "nvfp4": 16}


class Stored(NamedTuple):
    """The operands that make up one of the layers fc1, fc2 and fc3, for all experts."""

    name: str
    weights: Array
    bias: Array
    scales: Array = None
    zero_points: Array = None
    global_scale: Array = None
    bits: int = 8
    """Of each weight. An element of `weights` holds 8."""


class Sizes(NamedTuple):
    experts: int
    outputs: int
    inputs: int


class Quantization(NamedTuple):
    """QMoE's attributes on how its weights are stored."""

    quant_type: str
    block_size: int
    weights_prepacked: int


def decoder(
    xp: ArrayModule, layer: Stored, sizes: Sizes, quantization: Quantization | None
) -> Matrices:
    """Check a layer's operands, and return what decodes its weights."""
    if quantization is None:
        weights = _by_output(layer, sizes)
        return lambda expert: as_computed(xp, weights[expert])
    quant_type, block_size, prepacked = quantization
    if block_size < 0:
        raise ValueError(f"block_size must not be negative, but is {block_size}")
    if quant_type == "int":
        return _integers(xp, layer, sizes, block_size)
    if layer.zero_points is not None:
        raise ValueError(f"quant_type {quant_type} takes no {layer.name}_zero_points")
    if quant_type == "fp8":
        return _float8(xp, layer, sizes, block_size)
    check_choice("block_size", block_size, (0, _FP4_BLOCKS[quant_type]))
    return _float4(xp, layer, sizes, _FP4_BLOCKS[quant_type], is_by_output=prepacked == 1)


def as_computed(xp: ArrayModule, x: Array) -> Array:
    return None if x is None else convert(xp, x, compute_type(x.dtype))


def _integers(xp: ArrayModule, layer: Stored, sizes: Sizes, block_size: int) -> Matrices:
    """Without blocks, each row has one scale, and the zero points are packed along the rows."""
    name, bits, (experts, outputs, inputs) = layer.name, layer.bits, sizes
    weights, block = _by_output(layer, sizes), block_size or inputs
    grid = (outputs, -(-inputs // block_size)) if block_size else (outputs,)
    scales = _operand(layer.scales, f"{name}_scales", experts, *grid)
    if layer.zero_points is not None:
        row = -(-grid[-1] * bits // 8)
        check_shape(layer.zero_points, f"{name}_zero_points", experts, *grid[:-1], row)

    def decode(expert: int) -> Array:
        matrix = unpack(xp, weights[expert], inputs, axis=-1, bits=bits).astype(FLOAT32)
        if layer.zero_points is None:
            matrix -= 1 << (bits - 1)
        else:
            zero_points = unpack(xp, layer.zero_points[expert], grid[-1], axis=-1, bits=bits)
            matrix -= _spread(xp, zero_points, block, inputs)
        return matrix * _spread(xp, scales[expert], block, inputs)

    return decode


def _float8(xp: ArrayModule, layer: Stored, sizes: Sizes, block: int) -> Matrices:
    """Square blocks share a scale, or else all the weights of an expert do."""
    name, weights, (experts, outputs, inputs) = layer.name, layer.weights, sizes
    if not is_float(weights.dtype):
        raise TypeError(f"quant_type fp8 needs weights of float8, not {weights.dtype.name}")
    check_shape(weights, f"{name}_experts_weights", *sizes)
    if not block:
        overall = _operand(layer.global_scale, f"{name}_global_scale", experts)
        return lambda expert: as_computed(xp, weights[expert]) * overall[expert]
    grid = -(-outputs // block), -(-inputs // block)
    scales = _operand(layer.scales, f"{name}_scales", experts, *grid)

    def decode(expert: int) -> Array:
        by_row = scales[expert][xp.arange(outputs) // block]
        return as_computed(xp, weights[expert]) * _spread(xp, by_row, block, inputs)

    return decode


def _float4(
    xp: ArrayModule, layer: Stored, sizes: Sizes, block: int, *, is_by_output: bool
) -> Matrices:
    """Unless it is prepacked, a matrix is stored transposed, and packed along its outputs."""
    name, (experts, outputs, inputs) = layer.name, sizes
    weights, values = _by_output(layer, sizes), xp.asarray(_FP4_VALUES)
    scales = _operand(layer.scales, f"{name}_scales", experts, outputs, -(-inputs // block))
    overall = _operand(layer.global_scale, f"{name}_global_scale", experts)

    def decode(expert: int) -> Array:
        codes = unpack(xp, weights[expert], inputs, axis=-1, bits=4)
        matrix = values[codes if is_by_output else codes.reshape((inputs, outputs)).T]
        return matrix * _spread(xp, scales[expert], block, inputs) * overall[expert]

    return decode


def _by_output(layer: Stored, sizes: Sizes) -> Array:
    """Older exporters declare the transposed shape over the same bytes."""
    (experts, outputs, inputs), shape = sizes, layer.weights.shape
    wanted = (experts, outputs, -(-inputs * layer.bits // 8))
    if shape != (experts, inputs, outputs * layer.bits / 8):
        check_shape(layer.weights, f"{layer.name}_experts_weights", *wanted)
    return layer.weights.reshape(wanted)


def _operand(operand: Array, role: str, *shape: int) -> Array:
    require(**{role: operand})
    check_shape(operand, role, *shape)
    return operand


def _spread(xp: ArrayModule, by_block: Array, block: int, inputs: int) -> Array:
    """Return for each weight the number of its block. A vector has one for each row."""
    numbers = convert(xp, by_block, FLOAT32)
    return numbers[:, None] if numbers.ndim == 1 else numbers.repeat(block, axis=1)[:, :inputs]
