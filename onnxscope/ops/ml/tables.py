"""Operands as tables of rows, and the flat attribute lists that go with them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onnxscope.ops.registry import Floats
from onnxscope.values import Array

_BLOCK_ELEMENTS = 1 << 20


def as_rows(x: Array) -> Array:
    """A vector is one row."""
    if x.ndim not in (1, 2):
        raise ValueError(f"its input must have rank 1 or 2, not {x.ndim}")
    return np.atleast_2d(x)


def shaped(values: Floats, shape: tuple[int, ...], name: str) -> Array:
    """Return an attribute as float64 in the shape that the other attributes and the input imply."""
    if len(values) != np.prod(shape):
        raise ValueError(f"{name} has length {len(values)}, but must fill the shape {list(shape)}")
    return np.array(values, np.float64).reshape(shape)


def check_range(indices: Array, size: int, role: str) -> None:
    """Unlike in the default domain, no index counts from the end."""
    if (stray := indices[(indices < 0) | (indices >= size)]).size:
        raise IndexError(f"{role} {stray[0]} is out of range, as there are {size}")


def row_blocks(rows: Array, cost: int) -> Iterator[Array]:
    """Yield at least one block, each small enough to hold `cost` temporaries for every row."""
    step = max(1, _BLOCK_ELEMENTS // max(1, cost))
    for start in range(0, max(1, len(rows)), step):
        yield rows[start : start + step]
