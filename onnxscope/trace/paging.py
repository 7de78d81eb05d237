"""Keep values that are mapped from files from filling the memory as they are read."""

from __future__ import annotations

import mmap
from collections.abc import Callable
from weakref import WeakSet

from onnxscope.values import HostArray, MappedArray

RESIDENT_BYTES = 2**28


class Pager:
    """Hands pages back to the system after each `budget` bytes that are read.

    Arrays over them stay valid: a page that is needed again comes from the system's file cache.
    """

    def __init__(self, budget: int = RESIDENT_BYTES) -> None:
        self.files: WeakSet[mmap.mmap] = WeakSet()
        self._budget = budget
        self._read: set[int] = set()
        self._bytes_read = 0

    def watched(self, array: HostArray, check: Callable[[], None] | None = None) -> MappedArray:
        """Return a stand-in for an array over one of the `files`. `check` runs before each read."""

        def fetch() -> HostArray:
            self._note(array)
            if check:
                check()
            return array

        mapped = array.view(MappedArray)
        mapped.fetch = fetch
        return mapped

    def _note(self, array: HostArray) -> None:
        if id(array) in self._read:
            return
        if self._bytes_read + array.nbytes > self._budget and hasattr(mmap, "MADV_DONTNEED"):
            self._read, self._bytes_read = set(), 0
            for file in list(self.files):
                file.madvise(mmap.MADV_DONTNEED)
        self._read.add(id(array))
        self._bytes_read += array.nbytes
