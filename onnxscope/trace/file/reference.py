"""Leave a trace's weights in its model's file, and find them there again."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from onnxscope.errors import InputError
from onnxscope.model.folders import MayRead
from onnxscope.model.loading import load
from onnxscope.model.program import Program
from onnxscope.reading import Source
from onnxscope.trace.file.fields import malformed
from onnxscope.trace.file.values import checksum
from onnxscope.values import HostArray


def refer_to(program: Program, trace: Path) -> tuple[dict[str, str], dict[int, str]]:
    """Return the manifest's entry for the model's file, and its weights' names by their ids.

    The file may have changed since the run. A weight that it no longer has is left out.
    """
    if program.path is None:
        raise InputError("weights='reference' needs a trace of a model that was given as a path.")
    theirs, digest = load(program.path, lazily=True).graph.weights, _sha256(program.path)
    path = os.fspath(program.path)
    with suppress(ValueError):  # Windows has no way from one drive to another.
        path = os.path.relpath(program.path.parent.resolve() / program.path.name, _folder(trace))
    same = {
        id(weight): name
        for name, weight in program.graph.weights.items()
        if name in theirs and _fingerprint(weight) == _fingerprint(theirs[name])
    }
    return {"path": Path(path).as_posix(), "sha256": digest}, same


def referred_weights(
    found: Any, trace: Path, model: Path | None, may_read: MayRead | None
) -> tuple[Path | None, Mapping[str, HostArray]]:
    """Look in `model` if that is given, else where the model was, and beside the trace."""
    match found:
        case None:
            return None, {}
        case {"path": str(path), "sha256": str(digest)}:
            places = [_folder(trace) / path, _folder(trace) / PurePosixPath(path).name]
        case _:
            raise malformed("reference to a model", found)
    places = [model] if model else [*dict.fromkeys(Path(os.path.normpath(p)) for p in places)]
    allowed = [p for p in places if not may_read or may_read(p)]
    present = [place for place in allowed if place.is_file()]
    for place in present:
        if _sha256(place) == digest:
            return place, load(place, may_read=may_read, lazily=True).graph.weights
    trouble = "has changed" if present else "is not there"
    named = str((*present, *allowed, path)[0])
    raise InputError(
        f"its weights are in the model {named!r}, which {trouble}. "
        "Put that model beside the trace, or pass its path as model="
    )


def _folder(trace: Path) -> Path:
    return trace.resolve().parent


def _fingerprint(array: HostArray) -> object:
    return object() if array.dtype == np.object_ else (array.dtype, array.shape, checksum(array))


def _sha256(path: Path) -> str:
    with Source(path).open() as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
