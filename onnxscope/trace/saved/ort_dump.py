"""Read the .tensorproto files of an ONNX Runtime that was built to dump its nodes' values.

Each is one TensorProto. The file's name has "_" for all but letters and digits, and can end in the
rank of an MPI process, so the name that counts is the one inside.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from onnxscope.model.tensors import TensorReader
from onnxscope.trace.saved.damage import SAVE_AGAIN, open_file, within
from onnxscope.trace.saved.data_set import checked_tensor
from onnxscope.trace.saved.naming import Wanted
from onnxscope.values import HostArray, as_text

ORT_SUFFIX = ".tensorproto"


def dumped_files(folder: Path) -> list[Path]:
    """Return the tensors' files, without the hidden twins that macOS adds to a copy."""
    paths = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in paths if path.suffix.lower() == ORT_SUFFIX)


def read_ort_dump(files: Iterable[Path], wanted: Wanted) -> dict[str, HostArray]:
    values: dict[str, HostArray] = {}
    places: dict[str, Path] = {}
    for path in files:
        with within(path.name):
            tensor, size = _parsed(path)
            name = as_text(tensor.name) or wanted.restored([path.stem])[path.stem]
            if wanted.outputs is not None or name in wanted.inputs:
                values[name] = checked_tensor(tensor, TensorReader(path), size)
        if places.setdefault(name, path) != path:
            raise ValueError(
                f"{places[name].name!r} and {path.name!r} both hold {name!r}. Give the files of "
                "each run or rank a folder of their own"
            )
    return values


def _parsed(path: Path) -> tuple[onnx.TensorProto, int]:
    with open_file(path) as file:
        data = file.read()
    with suppress(DecodeError):
        if (tensor := onnx.TensorProto.FromString(data)).data_type:
            return tensor, len(data)
    raise ValueError(f"it is truncated, damaged or no TensorProto. {SAVE_AGAIN}")
