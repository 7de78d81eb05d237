"""Read sets of NumPy arrays: an .npz file, or a folder of .npy files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from onnxscope.trace.saved.damage import by_name, open_archive, open_file, size_of, within
from onnxscope.trace.saved.naming import Wanted
from onnxscope.trace.saved.npy import MAGIC, read_npy
from onnxscope.values import HostArray

PYTORCH_ADVICE = (
    "pickles are never loaded. Load it yourself, and save its tensors by name with "
    "numpy.savez('values.npz', **tensors) or safetensors.torch.save_file(tensors, "
    "'values.safetensors')"
)
# What macOS and Windows leave in folders, and so in the archives made from them.
_LITTER = re.compile(r"(^|/)(__MACOSX/|\._[^/]*$|\.DS_Store$|Thumbs\.db$|desktop\.ini$)")
_EXTENSION = re.compile(r"\.npy\Z", re.IGNORECASE)


def read_npz(file: IO[bytes], wanted: Wanted) -> dict[str, HostArray]:
    with open_archive(file) as archive:
        listed = [m for m in archive.infolist() if not m.filename.endswith("/")]
        listed = [member for member in listed if not _LITTER.search(member.filename)]
        if any(member.filename.endswith("/data.pkl") for member in listed):
            raise ValueError(f"it is a PyTorch file, and {PYTORCH_ADVICE}")
        members = by_name(
            (_EXTENSION.sub("", m.filename), m) for m in listed if _EXTENSION.search(m.filename)
        )
        if listed and not members:
            raise ValueError(
                "it is a ZIP archive, but not an .npz file. Unpack it, or use numpy.savez"
            )
        values = {}
        # numpy.savez keeps any name, but this may be a folder of .npy files that was zipped.
        names = wanted.restored(members) if wanted.names.isdisjoint(members) else {}
        for path, member in members.items():
            name = names.get(path, path)
            with within(member.filename), archive.open(member) as stream:
                values[name] = read_npy(stream, member.file_size, wanted.dtype(name))
        return values


def npy_files(folder: Path) -> dict[str, Path]:
    """Return the arrays at any depth, by their paths from the folder, less the extension."""
    files = {path.relative_to(folder).as_posix(): path for path in _walk(folder)}
    files = {name: path for name, path in sorted(files.items()) if not _LITTER.search(name)}
    # Content decides only if no name does, or a backup would count as a value.
    arrays = [n for n in files if _EXTENSION.search(n)] or [n for n in files if _is_npy(files[n])]
    return by_name((_EXTENSION.sub("", name), files[name]) for name in arrays)


def read_npy_files(files: dict[str, Path], wanted: Wanted) -> dict[str, HostArray]:
    values = {}
    for path, name in wanted.restored(files).items():
        # Beside the inputs, a subfolder is more likely to hold other things than a misspelt one.
        if wanted.outputs is not None or name in wanted.inputs or "/" not in path:
            with within(path + files[path].suffix), open_file(files[path]) as file:
                values[name] = read_npy(file, size_of(file), wanted.dtype(name))
    return values


def _walk(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise ValueError(f"{error.filename!r} cannot be listed: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in files)


def _is_npy(path: Path) -> bool:
    if not path.is_file():
        return False
    with within(path.name), path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC
