"""Keep arrays where nobody else can change them: in memory, or else in temporary files."""

from __future__ import annotations

import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from weakref import WeakSet

import numpy as np

from onnxscope.errors import ReadError
from onnxscope.values import DType, HostArray, LazyTensor, freeze
from onnxscope.writing import write_failure

RESIDENT_BYTES = 2**28

_SMALL = 1024  # Bytes. An array over a file takes about as much memory itself.
_IN_MEMORY = 2**25  # Bytes of each storage's copies. Most need no file.
_FIRST_FILE = 2**26
_ALIGNMENT = 64
_PIECE = 2**22  # Elements. A view is packed so many at a time.

Pieces = Iterable[bytes | memoryview]


class Storage:
    """Holds bytes in temporary files, which have no names and go with the last array over them.

    After each `resident` bytes read through its stand-ins, it hands their pages back to the system.
    Arrays over them stay valid: a page that is needed again comes from the system's file cache.
    """

    def __init__(self, resident: int = RESIDENT_BYTES) -> None:
        self.files: WeakSet[mmap.mmap] = WeakSet()
        self._file: _File | None = None
        self._lock = threading.Lock()
        self._memory_left = _IN_MEMORY
        self._resident = resident
        self._read: set[int] = set()
        self._bytes_read = 0

    def write(self, pieces: Pieces, size: int) -> tuple[mmap.mmap, int]:
        """Put `size` bytes in a file, and return its mapping and their offset."""
        with self._lock:
            if self._file is None or not self._file.takes(size):
                # Each mapping takes a file descriptor, so the files double in size.
                grown = 2 * len(self._file.mapped) if self._file else _FIRST_FILE
                self._file = _File(max(grown, size))
                self.files.add(self._file.mapped)
            return self._file.mapped, self._file.append(pieces)

    def keep(self, pieces: Pieces, size: int, subject: str) -> HostArray:
        """Return a read-only copy of `size` bytes. `subject` says in an error what they are."""
        if size < _SMALL or size <= self._memory_left:
            self._memory_left -= size
            return np.frombuffer(b"".join(pieces), np.uint8)
        try:
            file, start = self.write(pieces, size)
        except OSError as error:
            raise ReadError(
                f"Cannot keep a copy of {subject} in a temporary file ({write_failure(error)}). "
                "Set TMPDIR to a folder with room for it."
            ) from error
        return np.frombuffer(file, np.uint8, size, start)

    def copy(self, array: HostArray, subject: str) -> HostArray:
        """Return a read-only copy of an array that its owner may fill again."""
        if array.dtype.hasobject or array.nbytes < _SMALL:
            return freeze(array.copy())
        data = self.keep(pieces_of(array), array.nbytes, subject)
        return data.view(array.dtype).reshape(array.shape)

    def watched(self, array: HostArray) -> LazyTensor:
        """Return a stand-in for an array over one of the `files`, which counts each read."""
        # Closures would be twice the objects, and a long run makes many for the collector to visit.
        return LazyTensor(array.dtype, array.shape, partial(self._note, array))

    def lazy(
        self, dtype: DType, shape: Sequence[int], fetch: Callable[[], HostArray]
    ) -> LazyTensor:
        """Return such a stand-in for the array that `fetch` gives."""
        return LazyTensor(dtype, shape, lambda: self._note(fetch()))

    def _note(self, array: HostArray) -> HostArray:
        if id(array) in self._read:
            return array
        if self._bytes_read + array.nbytes > self._resident and hasattr(mmap, "MADV_DONTNEED"):
            self._read, self._bytes_read = set(), 0
            for file in list(self.files):
                file.madvise(mmap.MADV_DONTNEED)
        self._read.add(id(array))
        self._bytes_read += array.nbytes
        return array


class _File:
    """A temporary file. It is written with calls, since a full disk is fatal through a mapping."""

    def __init__(self, size: int) -> None:
        self._file = tempfile.TemporaryFile(buffering=0, prefix="onnxscope-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(size)
        self.mapped = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ)
        self._room, self._writer = size, os.getpid()

    def takes(self, size: int) -> bool:
        """After a fork, two processes would write to the same place."""
        return size <= self._room and self._writer == os.getpid()

    def append(self, pieces: Pieces) -> int:
        """Return where the bytes start. After a failure, their room is free again."""
        start = self._file.seek(len(self.mapped) - self._room)
        for piece in pieces:
            rest = memoryview(piece)
            while rest:
                rest = rest[self._file.write(rest) :]
        end = self._file.tell()
        self._room = max(len(self.mapped) - end - -end % _ALIGNMENT, 0)
        return start


def pieces_of(array: HostArray) -> Iterator[memoryview]:
    """Yield an array's bytes in row-major, little-endian order."""
    if array.size <= _PIECE or array.flags.c_contiguous:
        packed = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        yield packed.reshape(-1).view(np.uint8).data
    else:
        rows = _PIECE * len(array) // array.size
        for start in range(0, len(array), rows or 1):
            yield from pieces_of(array[start : start + rows] if rows else array[start])
