"""Read values that another program saved. No reader loads a pickle."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnxscope.errors import InputError, ModelError
from onnxscope.model.tensors import TensorReader
from onnxscope.text import printable
from onnxscope.values import HostArray

_DAMAGE = (DecodeError, EOFError, MemoryError, ModelError, ValueError, zipfile.error, zlib.error)


def read_saved(
    source: str | os.PathLike[str], *, inputs: Sequence[str], outputs: Sequence[str] | None
) -> dict[str, HostArray]:
    """Read an .npz file, a folder of .npy files or an ONNX test_data_set folder.

    ONNX's test data is numbered, so `inputs` and `outputs` name the tensors that carry no name.
    With `outputs=None`, only its inputs are read.
    """
    path = Path(source).expanduser()
    try:
        if not path.is_dir():
            return _read_npz(path)
        return _read_test_data(path, inputs, outputs) or _read_npy_folder(path)
    except (OSError, *_DAMAGE) as error:
        reason = printable(str(getattr(error, "strerror", None) or error)).rstrip(".")
        raise InputError(f"Cannot read values from {os.fspath(path)!r}: {reason}.") from error


def _read_npz(path: Path) -> dict[str, HostArray]:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError("it is not an .npz file. Save values by name with numpy.savez")
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            values = {name: archive[name] for name in archive.files}
    if not all(isinstance(value, np.ndarray) for value in values.values()):
        raise ValueError("it is a ZIP archive, but not an .npz file. Save values with numpy.savez")
    return values


def _read_npy_folder(folder: Path) -> dict[str, HostArray]:
    values = {}
    for path in sorted(folder.glob("[!.]*.npy")):
        with path.open("rb") as file:
            try:
                values[path.stem] = np.lib.format.read_array(file, allow_pickle=False)
            except _DAMAGE as error:
                raise ValueError(f"{path.name!r} is not a readable array ({error})") from error
    if not values:
        raise ValueError("the folder holds no .npy files and no input_N.pb or output_N.pb")
    return values


def _read_test_data(
    folder: Path, inputs: Sequence[str], outputs: Sequence[str] | None
) -> dict[str, HostArray]:
    values = {}
    for path in sorted(folder.glob("*.pb")):
        if match := re.fullmatch(r"(input|output)_([0-9]+)", path.stem):
            names, index = inputs if match[1] == "input" else outputs, int(match[2])
            if names is not None:
                tensor = onnx.load_tensor(path)
                name = tensor.name or (names[index] if index < len(names) else path.stem)
                values[name] = TensorReader(path).dense(tensor)
    return values
