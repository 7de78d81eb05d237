"""Compute on a tensor where it lies, in NumPy or in CuPy, so that only results cross the bus."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from onnxscope.values import FLOAT32, Array, ArrayModule, DType, is_added, is_float

GLANCE = 1 << 20
"""The most elements that are read unasked. A step has only some milliseconds for them."""
BLOCK = 1 << 17
"""The elements to work on at a time, so that temporaries stay in the cache."""


@contextmanager
def computing_on(*tensors: Array) -> Iterator[ArrayModule]:
    """Give the array module for these tensors. A GPU that holds one is made the current one."""
    on_gpu = [tensor for tensor in tensors if not isinstance(tensor, np.ndarray | np.generic)]
    with np.errstate(all="ignore"):
        if not on_gpu:
            yield np
            return
        import cupy

        with on_gpu[0].device:
            yield cupy


def is_drawable(tensor: Array) -> bool:
    return bool(tensor.dtype.kind != "O")


def real_type(dtype: DType) -> DType:
    """Return a type that holds each element exactly, and that NumPy, CuPy and browsers all have."""
    if dtype.kind == "c":
        return np.finfo(dtype).dtype
    if is_float(dtype):
        return dtype if dtype == np.float64 else FLOAT32
    if is_added(dtype):
        return np.dtype(np.int8)
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def real(tensor: Array) -> Array:
    """Return the elements in their `real_type`. Of complex numbers, these are the magnitudes."""
    if tensor.dtype.kind == "c":
        return abs(tensor)
    return tensor.astype(real_type(tensor.dtype), copy=False)


def without_repeats(*tensors: Array) -> list[Array]:
    """Cut to one element each axis along which all of the tensors are broadcast."""
    strides = zip(*(tensor.strides for tensor in tensors), strict=True)
    cut = [slice(None if any(of_axis) else 1) for of_axis in strides]
    return [tensor[*cut, ...] for tensor in tensors]
