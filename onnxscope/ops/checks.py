"""Checks for what NumPy or CuPy would let pass, or report in their own terms."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from onnxscope.device.memory import total_memory
from onnxscope.values import Array, DType, type_text

_MEMORY = total_memory()


def check_fits(shape: Sequence[int], dtype: DType) -> None:
    """Refuse a tensor larger than the memory. Filling it would get the process killed."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) > _MEMORY:
        raise MemoryError(
            f"{type_text(np.dtype(dtype), shape)} cannot be allocated: it takes "
            f"{size / 2**30:,.1f} GiB, and this machine has {_MEMORY / 2**30:,.1f} GiB of memory"
        )


def checked_axis(axis: int, rank: int) -> int:
    """Return the axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def checked_indices(indices: Array, size: int, axis: int) -> Array:
    """Return the indices if they are all in range. CuPy would silently wrap them around."""
    if indices.size:
        ends = [indices.item()] if indices.size == 1 else [indices.min(), indices.max()]
        for index in map(int, ends):
            if not -size <= index < size:
                raise IndexError(f"index {index} is out of range for axis {axis} of size {size}")
    return indices


def check_broadcasts_to(operand: Array, shape: tuple[int, ...], role: str) -> None:
    """Refuse an operand that would enlarge the result, where ONNX broadcasts one way only."""
    is_its_end = operand.shape == shape[len(shape) - operand.ndim :]
    if not is_its_end and np.broadcast_shapes(operand.shape, shape) != shape:
        raise ValueError(f"{role} of shape {operand.shape} does not broadcast to {shape}")


def checked_scalar(operand: Array, role: str) -> Array:
    """Return a 0-d array. Exporters also write a scalar as a vector of one."""
    if operand.size != 1:
        raise ValueError(f"{role} must be a scalar, but has shape {operand.shape}")
    return operand.reshape(())


def check_one_shape(first: Array, *others: Array) -> None:
    for other in others:
        if other.shape != first.shape:
            raise ValueError(
                f"the operands are not broadcast, but have shapes {first.shape} and {other.shape}"
            )


def check_shape(operand: Array, role: str, *sizes: int | None) -> None:
    """Refuse an operand of another shape. None stands for any size."""
    pairs = zip(operand.shape, sizes, strict=False)
    if operand.ndim != len(sizes) or any(wanted not in (size, None) for size, wanted in pairs):
        wanted = ", ".join("any" if size is None else str(size) for size in sizes)
        raise ValueError(f"{role} must have shape ({wanted}), but has {operand.shape}")


def check_choice(attribute: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{attribute} is {value!r}, not one of {', '.join(map(str, choices))}")
