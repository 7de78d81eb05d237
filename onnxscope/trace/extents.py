"""How large a tensor's elements are, and which are not finite. Only figures leave a GPU."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from onnxscope.model.program import Node
from onnxscope.ops.blocks import blocks
from onnxscope.values import (
    MASK_SIZED,
    Array,
    DType,
    Value,
    at_hand,
    compute_type,
    is_float,
    is_tensor,
    module_of,
    on_its_device,
)

NAN, PLUS, MINUS = "nan", "+inf", "-inf"
INFINITIES = frozenset({PLUS, MINUS})
_MASK_SIZED_IN_FLOAT16 = 64000  # The type's extreme, less any score that was added to it.
_PIECE = 1 << 17  # Elements that stay in the processor's cache between two passes.
_FEW = 16


class Extent(NamedTuple):
    """The range of one tensor's elements."""

    largest: float
    """The largest finite magnitude."""
    unmasked: float
    """The same, without the elements that are as large as a mask."""
    kinds: frozenset[str] = frozenset()
    """Which of NAN, PLUS and MINUS it holds."""


def parts_of(value: Value) -> list[Value]:
    """Return the float tensors and the maps in a value."""
    if is_tensor(value):
        return [value] if is_float(value.dtype) else []
    if isinstance(value, list):
        return [part for item in value for part in parts_of(item)]
    return [value] if isinstance(value, dict) else []


def numbers_in(attribute: object) -> Value:
    """Return an attribute's floats as a tensor."""
    if isinstance(attribute, list):
        return np.array([item for item in attribute if isinstance(item, float)])
    return np.array(attribute) if isinstance(attribute, float) else attribute


def written_in(constant: Node) -> Value:
    """Return the floats of a Constant or ConstantOfShape as the model has them, unrounded."""
    return next(map(numbers_in, constant.attributes.values()), None)


def as_array(part: Value) -> Array:
    if isinstance(part, dict):
        return np.array([v for v in part.values() if isinstance(v, float | np.floating)], float)
    return part


@on_its_device
def extent_of(x: Array) -> Extent:
    if not x.size:
        return Extent(0.0, 0.0)
    mask_sized = _MASK_SIZED_IN_FLOAT16 if x.dtype.type is np.float16 else MASK_SIZED
    if x.itemsize > 1 and (largest := _largest(x)) < mask_sized:
        return Extent(largest, largest)
    largest = unmasked = 0.0
    kinds: set[str] = set()
    for piece in _widened(x):
        sizes = np.abs(piece)
        largest = max(largest, float(np.where(sizes < np.inf, sizes, 0).max()))
        unmasked = max(unmasked, float(np.where(sizes < mask_sized, sizes, 0).max()))
        kinds |= _kinds(piece)
    return Extent(largest, unmasked, frozenset(kinds))


def kinds_in(values: Iterable[Value]) -> set[str]:
    """Return which of NAN, PLUS and MINUS the values hold."""
    return set().union(*(_kinds_of(as_array(part)) for part in parts_of([*values])))


@on_its_device
def _kinds_of(x: Array) -> set[str]:
    x = at_hand(x)
    if x.size and (x.itemsize == 1 or _largest(x) == math.inf):
        return set().union(*map(_kinds, _widened(x)))
    return set()


@on_its_device
def locate(x: Array, kind: str) -> tuple[int, tuple[int, ...]]:
    """Count the elements that are "nan" or "inf", and return the index of the first."""
    count = first = passed = 0
    for piece in _widened(x):
        found = np.isnan(piece) if kind == NAN else np.isinf(piece)
        if not count:
            first = passed + int(found.argmax())
        count, passed = count + int(np.count_nonzero(found)), passed + piece.size
    return count, tuple(map(int, np.unravel_index(first, x.shape)))


def _kinds(x: Array) -> set[str]:
    infinite, positive = np.isinf(x), x > 0
    found = {NAN: np.isnan(x), PLUS: infinite & positive, MINUS: infinite & ~positive}
    return {kind for kind, where in found.items() if where.any()}


def _largest(x: Array) -> float:
    """Return the largest magnitude, or infinity if an element is not finite.

    Floats of one sign order as their bits do, and NumPy is far faster on those than on float16.
    """
    if not isinstance(x, np.ndarray):
        pieces = iter([x])
    elif x.size <= _FEW:
        sizes = list(map(abs, x.ravel().tolist()))
        return math.inf if math.isnan(sum(sizes)) else float(max(sizes))
    else:
        pieces = _pieces(x.T if x.flags.f_contiguous else x)
    signed, unsigned, sign = _bit_types(x.dtype)
    bits = 0
    for piece in pieces:
        bits = max(bits, int(piece.view(signed).max()), int(piece.view(unsigned).max()) - sign)
    largest = float(np.array(bits, unsigned).view(x.dtype))
    return math.inf if math.isnan(largest) else largest


@cache
def _bit_types(dtype: DType) -> tuple[DType, DType, int]:
    size = dtype.itemsize
    return np.dtype(f"i{size}"), np.dtype(f"u{size}"), 1 << (8 * size - 1)


def _pieces(x: Array) -> Iterator[Array]:
    """Yield views that cover a tensor in row-major order."""
    if x.size <= _PIECE:
        return iter([x])
    return (x[cut] for cut in blocks(module_of(x), x.shape, _PIECE))


def _widened(x: Array) -> Iterator[Array]:
    for piece in _pieces(at_hand(x)):
        yield piece.astype(compute_type(x.dtype), copy=False).ravel()
