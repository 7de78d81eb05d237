"""Page a run's values to and from temporary files, to keep it within its memory limit."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from onnxscope.device.memory import return_freed_memory
from onnxscope.storage import RESIDENT_BYTES, Storage
from onnxscope.values import HostArray, Items, Value, relocate_items

_SMALL = 1024  # Bytes. Standing in for less would take as much memory as it frees.


class Store:
    """Moves values to temporary files once they take more than `limit` bytes.

    It counts the blocks of memory behind them, since a small view keeps all of its base. Three
    quarters of the limit are for new values, and the rest for reading spilled ones.
    """

    def __init__(self, limit: int, given: Iterable[Value]) -> None:
        self.has_spilled = False
        self._threshold = limit * 3 // 4
        self._storage = Storage(min(limit // 4, RESIDENT_BYTES))
        # Weights and inputs stay whatever happens, so their views are free.
        self._free: WeakValueDictionary[int, HostArray] = WeakValueDictionary()
        self._blocks: dict[int, HostArray] = {}
        self._bytes = 0
        self._sequences: set[int] = set()  # Those counted. Their steps keep the ids unique.
        self.finished: list[Callable[[Callable[[Value], Value]], None]] = []
        """For each earlier run that shares it and has values in memory, what swaps those."""
        self.exempt(given)

    def exempt(self, values: Iterable[Value]) -> None:
        """Leave alone more values that stay whatever happens."""
        for block in (_block_of(value) for value in values if isinstance(value, np.ndarray)):
            if block.nbytes >= _SMALL and id(block) not in self._free:
                self._free[id(block)] = block
                self._bytes -= getattr(self._blocks.pop(id(block), None), "nbytes", 0)

    @property
    def is_full(self) -> bool:
        return self._bytes > self._threshold

    def count(self, values: Iterable[Value]) -> None:
        for value in values:
            if isinstance(value, list):
                self.count(self._new_items(value))
            elif type(value) is np.ndarray and (value.nbytes >= _SMALL or value.base is not None):
                block = _block_of(value)
                if id(block) not in self._blocks and self._is_ours_to_move(block):
                    self._blocks[id(block)] = block
                    self._bytes += block.nbytes

    def count_anew(self) -> None:
        """Expect values that were counted before, whose items have moved since."""
        self._sequences = set()

    def admit(self, block: HostArray) -> HostArray:
        """Take a block of bytes from a GPU: as it is while there is room, and then into a file."""
        if self._bytes + block.nbytes > self._threshold and block.nbytes >= _SMALL:
            with suppress(OSError):  # If the run goes on, `spill` fails too, and that is reported.
                file, start = self._write(block)
                self.has_spilled = True
                return np.ndarray(block.shape, block.dtype, file, start)
        self.count([block])
        return block

    def paged(self, view: HostArray) -> Value:
        """Return a view of an admitted block, as a stand-in if that went into a file."""
        if _file_of(_block_of(view)) not in self._storage.files:
            return view
        return self._storage.watched(view)

    def spill(self, relocate: Callable[[Callable[[Value], Value]], None]) -> None:
        """Write every block, and have `relocate` swap the values. `OSError` changes nothing."""
        places = {key: self._write(block) for key, block in self._blocks.items()}
        moved: dict[int, tuple[Value, Value]] = {}  # With the original, so ids stay unique.

        def move(value: Value) -> Value:
            if type(value) is not np.ndarray or not value.size:
                return value
            if id(value) not in moved:
                if (mapped := self._on_disk(value, places)) is None:
                    return value
                moved[id(value)] = value, self.paged(mapped)
            return moved[id(value)][1]

        for each in (*self.finished, relocate):
            each(partial(_moved_throughout, move))
        is_of_many_runs, self.finished = len(self.finished) > 1, []
        self._blocks, self._bytes, self.has_spilled = {}, 0, True
        if is_of_many_runs:  # Each later one spills as it ends, and so would never reuse this room.
            moved.clear()
            return_freed_memory()

    def _new_items(self, sequence: list[Value]) -> Sequence[Value]:
        if id(sequence) in self._sequences:
            return ()
        self._sequences.add(id(sequence))
        splice = sequence.splice if isinstance(sequence, Items) else None
        return splice.added if splice and id(splice.base) in self._sequences else sequence

    def _on_disk(
        self, value: HostArray, places: dict[int, tuple[mmap.mmap, int]]
    ) -> HostArray | None:
        """The strides stay, so that later nodes add in the same order and give the same bits."""
        block = _block_of(value)
        if id(block) not in places:
            return value if _file_of(block) in self._storage.files else None
        file, start = places[id(block)]
        offset = start if value is block else start + value.ctypes.data - block.ctypes.data
        return np.ndarray(value.shape, value.dtype, file, offset, value.strides)

    def _is_ours_to_move(self, block: HostArray) -> bool:
        if block.nbytes < _SMALL or block.dtype.hasobject or id(block) in self._free:
            return False
        return _file_of(block) is None and _in_memory_order(block).flags.c_contiguous

    def _write(self, block: HostArray) -> tuple[mmap.mmap, int]:
        data = _in_memory_order(block).reshape(-1).view(np.uint8).data
        return self._storage.write([data], len(data))


def _moved_throughout(move: Callable[[Value], Value], value: Value) -> Value:
    """A closure that called itself would be a cycle, and keep the files until it is collected."""
    if isinstance(value, list):
        relocate_items(value, partial(_moved_throughout, move))
    return move(value)


def _block_of(array: HostArray) -> HostArray:
    """Return the array that owns a view's memory. `as_strided` puts another object between."""
    base: Any = array
    while (base := getattr(base, "base", None)) is not None:
        array = base if isinstance(base, np.ndarray) else array
    return array


def _file_of(block: HostArray) -> mmap.mmap | None:
    owner = getattr(block.base, "obj", block.base)
    return owner if isinstance(owner, mmap.mmap) else None


def _in_memory_order(block: HostArray) -> HostArray:
    if block.flags.c_contiguous:
        return block
    return block.transpose(sorted(range(block.ndim), key=lambda axis: -block.strides[axis]))
