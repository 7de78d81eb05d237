"""Judge how alike two tensors are from their shapes and a few of their elements."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from onnxscope.values import (
    MASK_SIZED,
    NARROW_FLOATS,
    HostArray,
    Value,
    is_float,
    is_numeric,
    is_tensor,
)

RELATED = 0.7
"""Half the distance between unrelated tensors."""

QUANTIZATION_ERROR = 0.2
"""What a weight may be off by in four bits."""

SAMPLE_SIZE = 256
# Attention masks add -1e4, -1e9 or the type's lowest value, which would swamp any distance.
_MASK_BELOW, _MASK_FACTOR = -9e3, 100
_ROUNDING, _NARROW_ROUNDING = 1e-5, 1e-2


def fit(ours: HostArray | None, theirs: HostArray | None) -> bool:
    """Whether at most a batch dimension of 1 sets the shapes apart. A missing tensor fits any."""
    if ours is None or theirs is None:
        return True
    return ours.shape in (theirs.shape, (1, *theirs.shape)) or theirs.shape == (1, *ours.shape)


def is_rebatched(ours: Value, theirs: Value) -> bool:
    """Whether both are tensors, and one has a batch dimension of 1 that the other lacks."""
    return is_tensor(ours) and is_tensor(theirs) and ours.ndim != theirs.ndim and fit(ours, theirs)


@np.errstate(all="ignore")
def sample(tensor: HostArray) -> HostArray:
    """Return the same few elements of any tensor of this size, with zero for masks and NaN."""
    picked = tensor.flat[_positions(tensor.size)].astype(np.float64)
    ordinary = picked[(picked > _MASK_BELOW) & (picked < MASK_SIZED)]
    if ordinary.size == picked.size:
        return picked
    typical = math.sqrt(ordinary @ ordinary / max(ordinary.size, 1))
    return np.where(np.abs(picked) <= _MASK_FACTOR * typical, picked, 0)


def is_sampled(tensor: Value) -> bool:
    return is_tensor(tensor) and tensor.size > 0 and is_numeric(tensor.dtype)


def distance(ours: HostArray | None, theirs: HostArray | None) -> float:
    """Return the gap relative to the spread: 0 if equal, about 1.4 if unrelated, NaN if unknown.

    The spread is taken about the mean, or unrelated tensors with one large mean would look alike.
    """
    if not fit(ours, theirs):
        return math.inf
    if ours is None or theirs is None or not (is_sampled(ours) and is_sampled(theirs)):
        return math.nan
    a, b = sample(ours), sample(theirs)
    spread = math.sqrt((a.var() + b.var()) / 2)
    return math.sqrt(np.square(a - b).mean()) / spread if spread else math.nan


def agree(ours: HostArray | None, theirs: HostArray | None, tolerance: float = 0.0) -> bool:
    """Whether two tensors differ by no more than `tolerance`, or than their types' rounding."""
    if ours is None or theirs is None or not fit(ours, theirs):
        return False
    if not (is_float(ours.dtype) and is_float(theirs.dtype) and ours.size):
        return bool(np.array_equal(ours.reshape(-1), theirs.reshape(-1)))
    return deviation(ours, theirs) <= max(tolerance, rounding_of(ours, theirs))


def deviation(ours: Value, theirs: Value) -> float:
    """Return the gap relative to the size of theirs, or infinity if they cannot be compared."""
    if not (
        all(is_tensor(side) and is_sampled(side) for side in (ours, theirs)) and fit(ours, theirs)
    ):
        return math.inf
    a, b = sample(ours), sample(theirs)
    gap, size = float(np.abs(a - b).sum()), float(np.abs(b).sum())
    return gap / size if size else math.inf if gap else 0.0


def rounding_of(*tensors: HostArray) -> float:
    """Return the deviation that rounding in the types of these tensors accounts for."""
    return _NARROW_ROUNDING if any(t.dtype in NARROW_FLOATS for t in tensors) else _ROUNDING


@lru_cache(maxsize=1024)
def _positions(size: int) -> HostArray:
    if size <= SAMPLE_SIZE:
        return np.arange(size)
    # Evenly spaced positions could all fall in one channel.
    return np.sort(np.random.default_rng(0).choice(size, SAMPLE_SIZE, replace=False))
