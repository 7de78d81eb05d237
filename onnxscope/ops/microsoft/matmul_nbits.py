"""The product with weights that are quantised in blocks, as language models store them."""

from __future__ import annotations

from onnxscope.ops.blocks import blocks
from onnxscope.ops.checks import check_shape
from onnxscope.ops.linear import matmul
from onnxscope.ops.microsoft.operands import with_bias
from onnxscope.ops.registry import MICROSOFT, op
from onnxscope.values import Array, ArrayModule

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
) -> Array:
    if bits not in (2, 4, 8):
        raise NotImplementedError(f"onnxscope unpacks weights of 2, 4 or 8 bits, not {bits}")
    if weight_prepacked:
        raise NotImplementedError("onnxscope cannot unpack weights that were prepacked for CUDA")
    if block_size < 16 or block_size.bit_count() != 1:
        raise ValueError(f"block_size must be a power of 2 from 16 on, but is {block_size}")
    check_shape(a, "A", *a.shape[:-1], K)
    y = xp.zeros((*a.shape[:-1], N), a.dtype)
    if b.size == 0:  # It stands for a projection that is left out.
        return with_bias(y, bias)

    row_blocks = -(-K // block_size)
    b = _by_output(b, "B", N, row_blocks * block_size * bits // 8)
    scales = _by_output(scales, "scales", N, row_blocks)
    zero_points = _zero_points(xp, zero_points, scales, bits)
    if g_idx is not None:
        g_idx = _checked_groups(g_idx, K, row_blocks)
    for (rows,) in blocks(xp, (N,), _WEIGHT_BUDGET // K):
        weights = _unpack(xp, b[rows], bits).astype(a.dtype)
        if g_idx is None:
            by_block = weights.reshape((len(weights), row_blocks, block_size))
            by_block -= zero_points[rows, :, None]
            by_block *= scales[rows, :, None]
        else:
            weights = (weights[:, :K] - zero_points[rows, g_idx]) * scales[rows, g_idx]
        y[..., rows] = matmul(xp, a, weights[:, :K].T)
    return with_bias(y, bias)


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
    return _unpack(xp, packed, bits)[:, :blocks].astype(scales.dtype)


def _checked_groups(groups: Array, inputs: int, blocks: int) -> Array:
    """Return the block of each input. The padding of the last block may be listed too."""
    groups = groups[:inputs]
    check_shape(groups, "g_idx", inputs)
    if bool(((groups < 0) | (groups >= blocks)).any()):
        raise IndexError(f"g_idx is out of range for {blocks} blocks")
    return groups


def _unpack(xp: ArrayModule, packed: Array, bits: int) -> Array:
    """Give each number in the rows of bytes a byte of its own. The low bits come first."""
    if packed.dtype != xp.uint8:
        raise TypeError(f"packed weights must be uint8, but are {packed.dtype}")
    fields = [(packed >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
    return xp.stack(fields, axis=-1).reshape((len(packed), -1))
