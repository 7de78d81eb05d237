"""The report's data: numbered pieces of JSON, a line each, compressed as they come."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from typing import TypeVar

from onnxscope.view.wire import to_json

_T = TypeVar("_T")


class Archive:
    def __init__(self) -> None:
        self._compressor = zlib.compressobj()
        self._data = bytearray()
        self._numbers: dict[bytes, int] = {}

    def add(self, piece: object) -> int:
        """Return the piece's number. An equal piece is kept only once."""
        line = to_json(piece)
        digest = hashlib.sha256(line).digest()
        if digest not in self._numbers:
            self._numbers[digest] = len(self._numbers)
            self._data += self._compressor.compress(line + b"\n")
        return self._numbers[digest]

    def within(self, allowance: int, items: Iterable[_T]) -> Iterator[_T]:
        """Yield items until the archive has grown by that many bytes."""
        limit = len(self._data) + allowance
        for item in items:
            if len(self._data) > limit:
                return
            yield item

    def close(self, contents: object) -> bytes:
        """The last line says where everything else is."""
        last = self._compressor.compress(to_json(contents))
        return bytes(self._data + last + self._compressor.flush())
