"""Reading the numbers that say where an operator works: axes, sizes and positions."""

from __future__ import annotations

from typing import Any

from onnxscope.ops.checks import checked_axis
from onnxscope.ops.registry import Ints


def as_tuple(numbers: Ints | int) -> tuple[int, ...]:
    """Exporters sometimes give a scalar where the specification asks for a list."""
    return (numbers,) if isinstance(numbers, int) else tuple(numbers)


def only_number(numbers: Any, role: str) -> Any:
    """Exporters sometimes give a list of one where the specification asks for a scalar."""
    while isinstance(numbers, list):
        if len(numbers) != 1:
            raise ValueError(f"{role} must be one number, not {len(numbers)}")
        (numbers,) = numbers
    return numbers


def distinct_axes(axes: Ints | int, rank: int) -> tuple[int, ...]:
    """Return the axes counted from the front, in the order given."""
    checked = tuple(checked_axis(axis, rank) for axis in as_tuple(axes))
    if len(set(checked)) < len(checked):
        raise ValueError(f"the axes {axes} name an axis twice")
    return checked


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """Return what indexes one axis only. The ellipsis keeps a 0-d result an array."""
    return (*[slice(None)] * axis, index, ...)


def without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]
