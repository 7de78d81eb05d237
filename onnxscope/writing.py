"""Write what the user asked for whole, or leave things as they were."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeAlias

from onnxscope.errors import InputError
from onnxscope.reading import finish_reading
from onnxscope.text import printable

PathLike: TypeAlias = str | os.PathLike[str]


def checked_path(given: object, subject: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{subject} is a path, not {type(given).__name__}.")
    return Path(os.path.expanduser(os.fsdecode(given)))  # noqa: PTH111 - Path's can raise.


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Provide a new file, which takes the place of `path` once it is complete and on the disk."""
    partial = None
    try:
        target = path.resolve()  # A link stays a link.
        if target.exists() and not target.is_file():
            raise ValueError("it is a folder" if target.is_dir() else "it is not a regular file")
        if not target.parent.is_dir():
            raise ValueError(f"there is no folder {os.fspath(path.parent)!r}")
        name = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.partial")
        with name.open("xb") as file:
            partial = name
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        finish_reading(target)
        partial.replace(target)
    except (MemoryError, OSError, ValueError) as error:
        raise InputError(f"Cannot write {os.fspath(path)!r}: {write_failure(error)}.") from error
    finally:
        if partial:
            with suppress(OSError):
                partial.unlink(missing_ok=True)


def write_failure(error: Exception) -> str:
    return printable(str(getattr(error, "strerror", None) or error)).rstrip(".") or "out of memory"
