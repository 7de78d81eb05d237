"""Operators that order elements. NaN is larger than any number, and equal to any other NaN."""

from __future__ import annotations

import math

import numpy as np

from onnxscope.ops.axes import only_number
from onnxscope.ops.checks import checked_axis
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.terms.moves import choice
from onnxscope.ops.terms.query import Part, Query, number_at
from onnxscope.ops.terms.sums import along_axis
from onnxscope.values import Array, ArrayModule


def _top_terms(query: Query) -> list[Part]:
    indices = query.results[1] if len(query.results) > 1 else None
    winner = None if indices is None else number_at(indices, query.index)
    return choice(query, [(0, along_axis(query))], winner)


@op("TopK", numbers=["k"], traits=["discontinuous", "never_rounds", "saturates"], terms=_top_terms)
def top_k(
    xp: ArrayModule, x: Array, k: Ints | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    """Without `sorted` any order is right, so the results are sorted then too."""
    axis, count = checked_axis(axis, x.ndim), only_number(k, "k")
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but axis {axis} has size {x.shape[axis]}")
    rows = x.swapaxes(axis, -1)
    keys = _sort_keys(xp, rows)
    keys = ~keys if largest else keys  # Negating would overflow.
    # Selecting first pays only on the host: CuPy partitions by sorting.
    if xp is np and 0 < count < x.shape[axis] // 2:
        chosen = _smallest(keys, count)
        order = np.take_along_axis(keys, chosen, -1).argsort(kind="stable")
        indices = np.take_along_axis(chosen, order, -1)
    else:
        indices = xp.argsort(keys, kind="stable")[..., :count].copy()
    values = xp.take_along_axis(rows, indices, -1)
    return values.swapaxes(axis, -1), indices.swapaxes(axis, -1)


def _smallest(keys: Array, count: int) -> Array:
    """Return where each row's smallest keys are, from left to right. Ties go to the left."""
    bound = np.partition(keys, count - 1)[..., count - 1, None]
    chosen = keys <= bound
    if np.count_nonzero(chosen) > bound.size * count:
        below, tied = keys < bound, keys == bound
        chosen = below | tied & (tied.cumsum(-1) <= count - below.sum(-1, keepdims=True))
    return (np.flatnonzero(chosen) % keys.shape[-1]).reshape((*keys.shape[:-1], count))


@op("Unique", traits=["discontinuous", "never_rounds"])
def unique(
    xp: ArrayModule, x: Array, *, axis: int | None = None, sorted: int
) -> tuple[Array, Array, Array, Array]:
    if axis is None:
        x, axis = x.ravel(), 0
    axis = checked_axis(axis, x.ndim)
    items = xp.moveaxis(x, axis, 0)
    keys = _sort_keys(xp, items)
    keys = keys.reshape((len(items), math.prod(keys.shape[1:])))
    order = xp.lexsort(keys.T[::-1]) if keys.size else xp.arange(len(keys))
    keys = keys[order]
    is_first = xp.ones(len(keys), bool)
    is_first[1:] = (keys[1:] != keys[:-1]).any(axis=1)
    firsts = order[is_first]
    counts = xp.diff(xp.flatnonzero(is_first), append=len(keys))
    inverse = xp.empty_like(order)
    inverse[order] = xp.cumsum(is_first) - 1
    if not sorted:
        appearance = xp.argsort(firsts)
        firsts, counts = firsts[appearance], counts[appearance]
        inverse = xp.argsort(appearance)[inverse]
    return xp.take(x, firsts, axis=axis), firsts, inverse, counts


def _sort_keys(xp: ArrayModule, x: Array) -> Array:
    """Return integers in the order of the values, which every device sorts and compares alike.

    A complex number gives two, along a new last axis.
    """
    if x.dtype.kind == "O":
        return np.unique(x.ravel(), return_inverse=True)[1].reshape(x.shape)
    if x.dtype.kind == "c":
        return _sort_keys(xp, xp.stack([x.real, x.imag], axis=-1))
    if x.dtype.kind != "f":
        return x
    # The bits of a float are its sign and a magnitude that grows with its own.
    bits = xp.ascontiguousarray(x).view(f"i{x.itemsize}")
    highest = np.iinfo(bits.dtype).max
    signs = bits >> (8 * x.itemsize - 1)  # 0, or -1 to negate below. Both zeros become 0.
    keys = ((bits & highest) ^ signs) - signs
    keys[xp.isnan(x)] = highest
    return keys
