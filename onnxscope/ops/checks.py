"""Checks for what NumPy or CuPy would let pass, or report in their own terms."""

from __future__ import annotations

import numpy as np

from onnxscope.values import Array


def checked_axis(axis: int, rank: int) -> int:
    """Return the axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def checked_indices(indices: Array, size: int, axis: int) -> Array:
    """Return the indices if they are all in range. CuPy would silently wrap them around."""
    if indices.size:
        for index in (int(indices.min()), int(indices.max())):
            if not -size <= index < size:
                raise IndexError(f"index {index} is out of range for axis {axis} of size {size}")
    return indices


def check_broadcasts_to(operand: Array, shape: tuple[int, ...], role: str) -> None:
    """Refuse an operand that would enlarge the result, where ONNX broadcasts one way only."""
    if np.broadcast_shapes(operand.shape, shape) != shape:
        raise ValueError(f"{role} of shape {operand.shape} does not broadcast to {shape}")
