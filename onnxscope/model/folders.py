"""Where a model's external weights may lie. A model from elsewhere must not read any other file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

MayRead: TypeAlias = Callable[[Path], bool]
"""Asked before opening any file that another one names."""

_HUB_REPOSITORY = re.compile("(models|datasets|spaces)--.+")


def data_file(model: Path, location: str, may_read: MayRead | None) -> Path:
    """Return the file that a `location` in a model stands for, or raise why there is none."""
    own = (model.parent.resolve(), model.resolve().parent)
    refusals = []
    for folder in _linking_folders(model):
        # A link may lead into the cache's blobs, but the model itself may not name one.
        is_named_inside = Path(os.path.normpath(folder / location)).is_relative_to(folder)
        allowed = (*own, *_hub_blobs(folder)) if is_named_inside else own
        path = Path(os.path.realpath(folder / location))
        if not any(map(path.is_relative_to, allowed)):
            refusals.append("lies outside the model's folder. Move it there")
        elif may_read and not may_read(path):
            refusals.append("may not be read from here")
        elif path.is_file():
            return path
        else:
            refusals.append("is missing from the model's folder. Put it there")
    raise ValueError(f"its data file {location!r} {refusals[0]}")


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
