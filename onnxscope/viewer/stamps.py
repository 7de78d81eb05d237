"""Tell that a file has changed, without reading it."""

from __future__ import annotations

from pathlib import Path


def stamp_of(path: str | Path) -> list[int] | None:
    """Return what differs after any write or replacement, or None if there is no such file."""
    try:
        found = Path(path).stat()
    except OSError:
        return None
    return [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]
