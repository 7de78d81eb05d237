"""Which files the viewer may read."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jupyter_core.paths import is_hidden


@dataclass(frozen=True)
class Bounds:
    folders: list[str]
    """The server's root, then the others that links may lead into."""
    allow_hidden: bool

    def locate(self, address: str) -> Path | None:
        """Turn a path of Jupyter's into a file's, unless it names a hidden one or climbs out."""
        root, parts = Path(self.folders[0]), address.strip("/").split("/")
        path = root.joinpath(*parts)
        # On Windows, one part can hold a drive or backslashes.
        if ".." in path.parts[len(root.parts) :]:
            return None
        return path if self._shows(path, root) else None

    def admit(self, path: Path) -> bool:
        """Whether a file is within bounds once every link has been followed."""
        real = Path(os.path.realpath(path))
        return any(self._shows(real, Path(os.path.realpath(f))) for f in self.folders)

    def _shows(self, path: Path, folder: Path) -> bool:
        try:
            with suppress(FileNotFoundError):
                path.lstat()
            return path.is_relative_to(folder) and (
                self.allow_hidden or not is_hidden(path, folder)
            )
        except (OSError, ValueError):  # As for a loop of links, or a name that no file can have.
            return False
