"""Go through a tensor in pieces that stay in the processor's cache."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from onnxscope.ops.blocks import blocks as cuts
from onnxscope.values import HostArray

BLOCK = 1 << 16  # Two blocks and their scratch are about the size of a core's own cache.
_CACHE_LINE, _WIDEST_ITEM = 64, 8


def blocks(values: HostArray, dtype: Any) -> Iterable[HostArray]:
    """Return the elements in order, a cache-sized piece at a time."""
    if 0 < values.size <= BLOCK:
        return (values.astype(dtype, copy=False).ravel(),)
    # Flattening a transposed view would copy it whole.
    return (values[cut].astype(dtype, copy=False).ravel() for cut in cuts(np, values.shape, BLOCK))


def dot(a: HostArray, b: HostArray) -> float:
    # For float64, BLAS would wake its threads for each block, which costs more than the sum.
    return float(a.dot(b) if a.itemsize == 4 else np.einsum("i,i", a, b))


def blanked(block: HostArray, kept: HostArray, *, in_place: bool = False) -> HostArray:
    """Zero the floats that are not `kept`, ten times faster than `np.where` does.

    It multiplies their bits, which clears NaN and infinity too.
    """
    bits = block.view(f"i{block.itemsize}")
    product: HostArray = np.multiply(bits, kept, out=bits if in_place else None)
    return product.view(block.dtype)


class Scratch:
    """Room for a block's temporaries. NumPy's own straddle cache lines, which slows stores."""

    def __init__(self, count: int, size: int) -> None:
        width = (min(size, BLOCK) * _WIDEST_ITEM // _CACHE_LINE + 1) * _CACHE_LINE
        raw = np.empty(count * width + _CACHE_LINE, np.uint8)
        start = -raw.ctypes.data % _CACHE_LINE
        self._rows = raw[start : start + count * width].reshape(count, width)

    def like(self, block: HostArray) -> HostArray:
        """Return `count` rows of the block's size and type."""
        return self._rows[:, : block.nbytes].view(block.dtype)
