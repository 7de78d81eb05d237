"""Read NumPy's arrays: one .npy file, a folder of them, or an .npz file.

NumPy's own reader allocates whatever a damaged header asks for, and loses ml_dtypes' types.
"""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import ml_dtypes
import numpy as np

from onnxscope.trace.saved.damage import (
    SAVE_AGAIN,
    by_name,
    open_archive,
    open_file,
    read_array,
    size_of,
    within,
)
from onnxscope.trace.saved.naming import Wanted
from onnxscope.values import BFLOAT16, DType, HostArray, plain_array

MAGIC = b"\x93NUMPY"

_LENGTH_BYTES = {1: 2, 2: 4, 3: 4}  # Of the header's length, by major version.
_LONGEST_HEADER = 10_000  # As in NumPy.
# How numpy.save spells the two types of ml_dtypes that can be told from all others.
_ML_DTYPES: dict[str, DType] = {"<V2": BFLOAT16, "<f1": np.dtype(ml_dtypes.float8_e5m2)}
PYTORCH_ADVICE = (
    "pickles are never loaded. Load it yourself, and save its tensors by name with "
    "numpy.savez('values.npz', **tensors) or safetensors.torch.save_file(tensors, "
    "'values.safetensors')"
)
# What macOS and Windows leave in folders, and so in the archives made from them.
_LITTER = re.compile(r"(^|/)(__MACOSX/|\._[^/]*$|\.DS_Store$|Thumbs\.db$|desktop\.ini$)")
_EXTENSION = re.compile(r"\.npy\Z", re.IGNORECASE)


def read_npy(file: IO[bytes], size: int, declared: DType | None = None) -> HostArray:
    """Read a file of `size` bytes. Raw bytes take the `declared` dtype if that explains them."""
    start = file.read(len(MAGIC) + 2)
    if not (start.startswith(MAGIC) and start[-2] in _LENGTH_BYTES):
        raise ValueError("it is not a NumPy array. Save it with numpy.save")
    length = int.from_bytes(file.read(_LENGTH_BYTES[start[-2]]), "little")
    descr, fortran_order, shape = _header(file.read(min(length, _LONGEST_HEADER)))
    dtype = _dtype(descr, declared)
    if fortran_order:
        array = read_array(file, size - file.tell(), dtype, shape[::-1]).T
    else:
        array = read_array(file, size - file.tell(), dtype, shape)
    if not dtype.isnative:
        array = array.byteswap(inplace=True).view(dtype.newbyteorder())
    if dtype.kind == "U" and array.ravel().view(np.uint32).max(initial=0) > sys.maxunicode:
        raise ValueError(f"its strings are damaged. {SAVE_AGAIN}")
    return plain_array(array, "it")


def _header(data: bytes) -> tuple[str, bool, list[int]]:
    """Return the dtype's description, whether the order is Fortran's, and the shape."""
    with suppress(SyntaxError, TypeError, ValueError):
        match ast.literal_eval(data.decode("latin-1")):
            case {"descr": descr, "fortran_order": bool(fortran_order), "shape": [*shape]}:
                if all(type(size) is int and size >= 0 for size in shape):
                    return str(descr), fortran_order, shape
    raise ValueError(f"its header is damaged, or not as a current NumPy writes it. {SAVE_AGAIN}")


def _dtype(descr: str, declared: DType | None) -> DType:
    if descr in _ML_DTYPES:
        return _ML_DTYPES[descr]
    if re.fullmatch("[<|]V[12]", descr):
        if declared is not None and declared.str[1:] == descr[1:]:
            return declared
        raise ValueError(
            "it holds raw bytes, as bfloat16, float8 and int4 do after numpy.save, and the model "
            "does not declare which. Save it as .safetensors, or after .astype('float32')"
        )
    if descr.startswith("|O"):
        raise ValueError(
            "it holds Python objects in a pickle, which is never loaded. Save strings after "
            ".astype(str), and a dict of arrays with numpy.savez(path, **values)"
        )
    if re.fullmatch("[<>|=]?([?]|[biufcSU][1-9][0-9]*)", descr):
        with suppress(TypeError):
            return np.dtype(descr)
    what = "records" if descr.startswith("[") else repr(descr)
    raise ValueError(f"it holds {what}, which ONNX has no type for. Save numbers or strings")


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
