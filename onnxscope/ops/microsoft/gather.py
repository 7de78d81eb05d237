"""Gathering from a table that is quantised in blocks, as language models store their embeddings."""

from __future__ import annotations

from onnxscope.ops.checks import check_choice, check_shape, checked_axis
from onnxscope.ops.quantize.linear import dequantize_linear
from onnxscope.ops.quantize.packing import unpack
from onnxscope.ops.registry import MICROSOFT, op
from onnxscope.values import Array, ArrayModule, bits_of, is_float


@op(
    "GatherBlockQuantized",
    domain=MICROSOFT,
    typed_like=(2,),
    exact=True,
    traits=["rounds_once", "selects"],
)
def gather_block_quantized(
    xp: ArrayModule,
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    """Only what is gathered is unpacked. An index out of range gives zeros, as the schema says."""
    axis, blocked = checked_axis(gather_axis, data.ndim), checked_axis(quantize_axis, data.ndim)
    _check_types(data, indices, zero_points)
    shape, is_bytes = list(data.shape), data.dtype == xp.uint8
    if is_bytes:
        check_choice("bits", bits, (2, 4, 8))
        if bits < 8 and axis in (blocked, data.ndim - 1):
            raise ValueError("gather_axis of packed data cannot be quantize_axis, or the last axis")
        shape[-1] *= 8 // bits
    if block_size == 0 and is_float(data.dtype):
        block_size = max(shape[blocked], 1)
    elif block_size < 16 or block_size.bit_count() != 1:
        raise ValueError(f"block_size must be a power of 2 from 16 on, but is {block_size}")
    grid = [*shape[:blocked], -(-shape[blocked] // block_size), *shape[blocked + 1 :]]
    scales = _checked_scales(xp, scales, grid, blocked, may_broadcast=is_float(data.dtype))
    if zero_points is not None:
        row = -(-grid[-1] * bits // 8) if is_bytes else grid[-1]
        check_shape(zero_points, "zero_points", *grid[:-1], row)

    result_shape = (*shape[:axis], *indices.shape, *shape[axis + 1 :])
    if not shape[axis]:
        return xp.zeros(result_shape, scales.dtype)
    rows = indices.ravel().astype(xp.int64)
    is_inside = (rows >= -shape[axis]) & (rows < shape[axis])
    rows = xp.where(is_inside, rows % shape[axis], 0)
    blocks, before = rows // block_size if axis == blocked else rows, (slice(None),) * axis

    def gathered(table: Array, at: Array, width: int) -> Array:
        taken = table[*before, at]
        return unpack(xp, taken, width, axis=-1, bits=bits) if is_bytes and bits < 8 else taken

    scales = scales[*before, blocks]
    if zero_points is not None:
        zero_points = gathered(zero_points, blocks, grid[-1])
    elif is_bytes:
        zero_points = xp.full(scales.shape, 1 << (bits - 1), xp.uint8)
    codes, span = gathered(data, rows, shape[-1]), 1 if axis == blocked else block_size
    y = dequantize_linear(xp, codes, scales, zero_points, axis=blocked, block_size=span)
    is_inside = is_inside.reshape((len(rows), *[1] * (data.ndim - 1 - axis)))
    return xp.where(is_inside, y, xp.zeros((), y.dtype)).reshape(result_shape)


def _check_types(data: Array, indices: Array, zero_points: Array) -> None:
    if bits_of(data.dtype) > 8 or data.dtype.kind in "biO":
        raise TypeError(f"data must be uint8, int4, uint4, float8 or float4, not {data.dtype.name}")
    if indices.dtype.kind != "i":
        raise TypeError(f"the indices must be int32 or int64, not {indices.dtype.name}")
    if zero_points is not None and (is_float(data.dtype) or zero_points.dtype != data.dtype):
        raise TypeError(f"data of {data.dtype.name} takes no zero_points of {zero_points.dtype}")


def _checked_scales(
    xp: ArrayModule, scales: Array, grid: list[int], blocked: int, *, may_broadcast: bool
) -> Array:
    """Return one scale for each block. Floats may share theirs along the other axes."""
    shared = {i for i, size in enumerate(scales.shape) if size == 1 and may_broadcast} - {blocked}
    check_shape(scales, "scales", *(1 if i in shared else size for i, size in enumerate(grid)))
    return xp.broadcast_to(scales, grid)
