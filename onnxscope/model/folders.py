"""Where a model's external weights may lie. A model from elsewhere must not read any other file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

_HUB_REPOSITORY = re.compile("(models|datasets|spaces)--.+")


def data_files(model: Path, location: str) -> Iterator[Path]:
    """Yield the files that a `location` in a model may stand for, with their links followed."""
    own = (model.parent.resolve(), model.resolve().parent)
    for folder in _linking_folders(model):
        named = Path(os.path.normpath(folder / location))
        # A link may lead into the cache's blobs, but the model itself may not name one.
        allowed = (*own, *(_hub_blobs(folder) if named.is_relative_to(folder) else ()))
        found = Path(os.path.realpath(folder / location))
        if any(map(found.is_relative_to, allowed)):
            yield found


def linked_folders(model: Path) -> list[Path]:
    """Return the folders that links may lead into, from a model or from its weights."""
    blobs = (each for folder in _linking_folders(model) for each in _hub_blobs(folder))
    return [*dict.fromkeys((model.resolve().parent, *blobs))]


def _linking_folders(path: Path) -> Iterator[Path]:
    """Yield the folder of a file, and of each one that it is a link to."""
    yield (folder := path.parent.resolve())
    if path.is_symlink():
        yield from _linking_folders(folder / path.readlink())


def _hub_blobs(folder: Path) -> Iterator[Path]:
    """Yield where the files of a snapshot in Hugging Face's cache really are.

    Each is a link into its repository's blobs, and from there often into those that all share.
    """
    for above in folder.parents:
        if above.name == "snapshots" and _HUB_REPOSITORY.fullmatch(above.parent.name):
            yield from (above.parent / "blobs", above.parent.parent / "blobs")
