"""The product with weights that are quantised in blocks, as language models store them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnxscope.ops.blocks import blocks
from onnxscope.ops.checks import check_shape
from onnxscope.ops.linear import matmul
from onnxscope.ops.memo import NO_MEMO, Memo
from onnxscope.ops.microsoft.operands import with_bias
from onnxscope.ops.registry import MICROSOFT, op
from onnxscope.values import Array, ArrayModule, DType, HostArray

BITS = (2, 4, 8)
_WEIGHT_BUDGET = 1 << 20  # Weights held as floats at once. A vocabulary's would take gigabytes.


@op("MatMulNBits", domain=MICROSOFT, typed_like=(0,), traits=["product"])
def matmul_nbits(
    xp: ArrayModule,
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array = None,
    g_idx: Array = None,
    bias: Array = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # The least accuracy allowed, which full precision always meets.
    weight_prepacked: int = 0,
    memo: Memo = NO_MEMO,
) -> Array:
    if bits not in BITS:
        raise NotImplementedError(f"onnxscope unpacks weights of 2, 4 or 8 bits, not {bits}")
    if weight_prepacked:
        raise NotImplementedError("onnxscope cannot unpack weights that were prepacked for CUDA")
    if block_size < 16 or block_size.bit_count() != 1:
        raise ValueError(f"block_size must be a power of 2 from 16 on, but is {block_size}")
    check_shape(a, "A", *a.shape[:-1], K)
    y = xp.zeros((*a.shape[:-1], N), a.dtype)
    if b.size == 0:  # It stands for a projection that is left out.
        return with_bias(y, bias)

    stored = b, scales, zero_points, g_idx, K, N, block_size, bits, a.dtype
    kept = memo.recall(_all_dequantized, *stored, size=N * K * a.dtype.itemsize)
    start = 0
    for weights in kept or _dequantized(xp, *stored):
        y[..., start : start + len(weights)] = matmul(xp, a, weights.T)
        start += len(weights)
    return with_bias(y, bias)


def _dequantized(
    xp: ArrayModule,
    b: Array,
    scales: Array,
    zero_points: Array,
    groups: Array,
    inputs: int,
    outputs: int,
    block_size: int,
    bits: int,
    dtype: DType,
) -> Iterator[Array]:
    """Yield the weights as floats, some rows at a time. Each output has one row."""
    row_blocks = -(-inputs // block_size)
    b = _by_output(b, "B", outputs, row_blocks * block_size * bits // 8)
    scales = _by_output(scales, "scales", outputs, row_blocks)
    # The usual zero point is subtracted from the bytes, which is quicker and as exact.
    is_usual = zero_points is None and groups is None
    zero_points = None if is_usual else _zero_points(xp, zero_points, scales, bits)
    if groups is not None:
        groups = _checked_groups(groups, inputs, row_blocks)
    for (rows,) in blocks(xp, (outputs,), _WEIGHT_BUDGET // inputs):
        codes = unpacked(xp, b[rows], bits)
        if is_usual:
            codes -= 1 << (bits - 1)
        weights = (codes.view(xp.int8) if is_usual else codes).astype(dtype)
        if groups is None:
            by_block = weights.reshape((len(weights), row_blocks, block_size))
            if not is_usual:
                by_block -= zero_points[rows, :, None]
            by_block *= scales[rows, :, None]
        else:
            weights = (weights[:, :inputs] - zero_points[rows, groups]) * scales[rows, groups]
        yield weights[:, :inputs]


def _all_dequantized(*stored: Any) -> tuple[HostArray, ...]:
    """They stay in their parts, since BLAS may round a row by its place in one."""
    return tuple(_dequantized(np, *stored))


def _by_output(operand: Array, role: str, outputs: int, width: int) -> Array:
    """Return one row for each output. Older exporters store these operands flat."""
    if operand.size != outputs * width or (operand.ndim > 1 and len(operand) != outputs):
        raise ValueError(f"{role} of shape {operand.shape} does not hold {outputs} rows of {width}")
    return operand.reshape((outputs, width))


def _zero_points(xp: ArrayModule, given: Array, scales: Array, bits: int) -> Array:
    outputs, blocks = scales.shape
    if given is None:
        return xp.full_like(scales, 1 << (bits - 1))
    if given.dtype != xp.uint8:
        return _by_output(given, "zero_points", outputs, blocks)
    packed = _by_output(given, "zero_points", outputs, -(-blocks * bits // 8))
    return unpacked(xp, packed, bits)[:, :blocks].astype(scales.dtype)


def _checked_groups(groups: Array, inputs: int, blocks: int) -> Array:
    """Return the block of each input. The padding of the last block may be listed too."""
    groups = groups[:inputs]
    check_shape(groups, "g_idx", inputs)
    if bool(((groups < 0) | (groups >= blocks)).any()):
        raise IndexError(f"g_idx is out of range for {blocks} blocks")
    return groups


def unpacked(xp: ArrayModule, packed: Array, bits: int) -> Array:
    """Give each number in the rows of bytes a byte of its own. The low bits come first."""
    if packed.dtype != xp.uint8:
        raise TypeError(f"packed weights must be uint8, but are {packed.dtype}")
    # Each byte grows into a little-endian word, in which its numbers move apart.
    count = 8 // bits
    words = packed.astype(f"<u{count}", order="C")
    for places in (count // 2, count // 4):
        if places:
            words |= words << places * (8 - bits)
    words &= int.from_bytes(bytes([(1 << bits) - 1] * count))
    return words.view(xp.uint8)
