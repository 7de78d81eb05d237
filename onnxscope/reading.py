"""Read a user's file, which anyone may change, replace or delete at any time.

Such a file is never mapped: a mapping changes with it, and kills the process once it is cut short.
Nor is it kept open, since Windows could then not replace it.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import TypeAlias
from weakref import WeakKeyDictionary

from onnxscope.errors import ReadError

Stamp: TypeAlias = list[int] | None

_CHUNK = 2**20  # Small enough to stay in the processor's cache.
_POSTPONED: WeakKeyDictionary[Callable[[], object], Path] = WeakKeyDictionary()


def stamp_of(path: str | Path) -> Stamp:
    """Return what differs after any write or replacement, or None if there is no regular file."""
    try:
        found = Path(path).stat()
    except (OSError, ValueError):
        return None
    stamp = [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]
    return stamp if stat.S_ISREG(found.st_mode) else None


class Source:
    """A file as it is now. Reading it after it has changed raises a `ReadError` that names it."""

    def __init__(self, path: Path) -> None:
        self.name = repr(os.fspath(path))
        self._stamp = stamp_of(path)
        self.size = self._stamp[1] if self._stamp else 0
        # The current folder and the links may change too.
        self.path = path.resolve() if self._stamp else path

    def check(self) -> None:
        if stamp_of(self.path) != self._stamp:
            raise self._changed()

    def _changed(self) -> ReadError:
        what = "was overwritten" if self.path.exists() else "was moved or deleted"
        return ReadError(f"{self.name} {what} while it was in use. Open it again.")

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        """Provide the file. If it has changed by the end, that is the cause of any other error."""
        self.check()
        try:
            with self.path.open("rb") as file:
                yield file
        except Exception:
            self.check()
            raise
        self.check()

    def chunks(self, start: int, size: int) -> Iterator[bytes]:
        """Yield a part of whatever is at the path now, for the caller to verify."""
        try:
            with self.path.open("rb") as file:
                file.seek(start)
                for left in range(size, 0, -_CHUNK):
                    if len(chunk := file.read(min(left, _CHUNK))) < min(left, _CHUNK):
                        raise self._changed()
                    yield chunk
        except OSError as error:
            self.check()
            raise ReadError(f"Cannot read {self.name}: {error.strerror}.") from error

    def postpone(self, read: Callable[[], object]) -> None:
        """Have `read` called before we ourselves replace the file, unless it is gone by then."""
        _POSTPONED[read] = self.path


def finish_reading(path: Path) -> None:
    """Let results take what they have yet to read from a file that is about to be replaced."""
    for reference in _POSTPONED.keyrefs():
        if (read := reference()) and _POSTPONED[read] == path:
            with suppress(ReadError):  # Whoever asks for that value gets the error.
                read()
