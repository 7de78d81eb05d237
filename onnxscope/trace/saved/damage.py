"""What the readers share: each raises `ValueError` with the cause, and trusts no size in a file."""

from __future__ import annotations

import io
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError

from onnxscope.errors import OnnxScopeError
from onnxscope.reading import Source
from onnxscope.text import printable
from onnxscope.values import DType, HostArray, type_text

_Item = TypeVar("_Item")

# What the libraries under the readers raise. RuntimeError covers encryption and deep nesting.
DAMAGE = (
    DecodeError,
    EOFError,
    MemoryError,
    OnnxScopeError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
    struct.error,
    zipfile.error,
    zlib.error,
)
SAVE_AGAIN = "Save or copy it again"

_CHUNK = 2**22  # A ZIP member copies what it reads.
_MOST_INFLATION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_OUR_START = re.compile(
    rb'PK\x03\x04.{26}manifest\.json.{0,64}\{\s*"format":\s*"onnx(trace|capture)"', re.DOTALL
)


def our_kind(start: bytes) -> str | None:
    """Return "trace" or "capture" if these are the first bytes of one."""
    return found[1].decode() if (found := _OUR_START.match(start)) else None


def reason(error: BaseException) -> str:
    text = str(getattr(error, "strerror", None) or error) or "it ends too soon"
    return printable(text[:1000]).rstrip(".")


@contextmanager
def within(part: str) -> Iterator[None]:
    """Name the file, member or value that an error is about."""
    try:
        yield
    except DAMAGE as error:
        raise ValueError(f"in {part!r}, {reason(error)}") from error


def by_name(pairs: Iterable[tuple[str, _Item]]) -> dict[str, _Item]:
    values = {}
    for name, value in pairs:
        if name in values:
            raise ValueError(f"it holds {name!r} twice. Remove one")
        values[name] = value
    return values


def open_file(path: Path) -> AbstractContextManager[IO[bytes]]:
    if path.exists() and not path.is_file():  # Opening a pipe would wait for ever.
        raise ValueError("it is not a regular file")
    return Source(path).open()


def size_of(file: IO[bytes]) -> int:
    """Return a file's size, and rewind it."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return size


def open_archive(file: IO[bytes]) -> zipfile.ZipFile:
    """Open a ZIP archive in which no member claims more bytes than the archive could hold."""
    size = size_of(file)
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise ValueError(f"it is a truncated or damaged zip file. {SAVE_AGAIN}") from error
    members = archive.infolist()
    if any(member.compress_type not in _MOST_INFLATION for member in members):
        raise ValueError("it is compressed by a method that NumPy does not use. Unpack it first")
    if sum(m.file_size / _MOST_INFLATION[m.compress_type] for m in members) > size:
        raise ValueError(f"it lists more data than it holds. {SAVE_AGAIN}")
    return archive


def read_array(file: Any, size: int, dtype: DType, shape: Sequence[int]) -> HostArray:
    """Read the next `size` bytes straight into an array, which they have to fill exactly."""
    if (needed := math.prod(shape) * dtype.itemsize) != size:
        raise ValueError(
            f"{type_text(dtype, shape)} takes {needed:,} bytes, but has {size:,}. {SAVE_AGAIN}"
        )
    data = np.empty(size, np.uint8)
    for start in range(0, size, _CHUNK):
        chunk = data[start : start + _CHUNK]
        if file.readinto(chunk.data) != len(chunk):
            raise ValueError(f"it ends too soon. {SAVE_AGAIN}")
    return data.view(dtype).reshape(shape)
