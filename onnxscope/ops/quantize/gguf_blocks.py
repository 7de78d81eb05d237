"""What the GGUF formats have in common. Every array here has one row for each block."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from onnxscope.values import FLOAT32, Array, ArrayModule


class Blocks:
    """Reads the fields of many blocks at once, in the order in which they are stored."""

    def __init__(self, xp: ArrayModule, data: Array) -> None:
        self.xp = xp
        self._rest = data

    def read(self, count: int, dtype: DTypeLike = np.uint8) -> Array:
        size = count * np.dtype(dtype).itemsize
        field, self._rest = self._rest[:, :size], self._rest[:, size:]
        return field.copy().view(dtype)

    def half(self) -> Array:
        return self.read(1, np.float16).astype(FLOAT32)

    def codes(self, count: int, bits: int, *, stride: int = 1) -> Array:
        """Read `count` codes. Those that share a byte belong `stride` elements apart."""
        return self.split(self.read(count * bits // 8), range(0, 8, bits), bits, stride=stride)

    def split(self, words: Array, shifts: Iterable[int], bits: int, *, stride: int = 1) -> Array:
        """Cut a code out of every word at each shift, and place those `stride` elements apart."""
        runs = words.reshape((len(words), -1, 1, stride))
        column = self.xp.asarray(list(shifts), words.dtype)[:, None]
        return ((runs >> column) & ((1 << bits) - 1)).reshape((len(words), -1))

    def look_up(self, table: ArrayLike, indices: Array) -> Array:
        """Return the table's entries as float32. Entries that are vectors come end to end."""
        entries = self.xp.asarray(table, FLOAT32).take(indices.astype(np.int32), axis=0)
        return entries.reshape((len(indices), -1))


def signed(codes: Array, offset: int) -> Array:
    return codes.astype(FLOAT32) - offset


def scaled(scales: Array, values: Array, offsets: Array = None) -> Array:
    """Multiply each of a row's equal runs of values by its scale, then add its offset."""
    runs = scales[:, :, None] * values.astype(FLOAT32, copy=False).reshape((*scales.shape, -1))
    if offsets is not None:
        runs += offsets[:, :, None]
    return runs.reshape(values.shape)
