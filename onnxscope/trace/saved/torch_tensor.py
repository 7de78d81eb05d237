"""Read one plain tensor that `torch.save` wrote, as Polygraphy embeds them, without unpickling.

The pickle is only disassembled. For a plain tensor, its names give the dtype, and its numbers are
the storage's size, the offset, the shape and the strides.
"""

from __future__ import annotations

import io
import pickletools
import re
from typing import Any

import ml_dtypes
import numpy as np

from onnxscope.ops.checks import check_fits
from onnxscope.trace.saved.damage import SAVE_AGAIN, open_archive, read_array
from onnxscope.values import DType, HostArray

_STORAGES = {
    "BFloat16": "bfloat16",
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "ComplexDouble": "complex128",
    "ComplexFloat": "complex64",
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "Int": "int32",
    "Long": "int64",
    "Short": "int16",
}
_NAMES = re.compile(
    r"torch\._utils _rebuild_tensor_v2,torch (\w+)Storage,collections OrderedDict"
    r"|torch\._utils _rebuild_tensor_v3,torch\.storage UntypedStorage,collections OrderedDict,"
    r"torch (uint(?:16|32|64)|float8_\w+)"
)
_INTEGERS = frozenset({"BININT", "BININT1", "BININT2", "LONG1"})
_NOT_PLAIN = "it is no plain PyTorch tensor, and pickles are never loaded. Save a NumPy array"


def read_torch_tensor(data: bytes) -> HostArray:
    with open_archive(io.BytesIO(data)) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if not {"data.pkl", "data/0"} <= members.keys():
            raise ValueError(_NOT_PLAIN)
        dtype, offset, shape, strides = _layout(archive.read(members["data.pkl"]))
        size = members["data/0"].file_size
        with archive.open(members["data/0"]) as file:
            storage = read_array(file, size, dtype, [size // dtype.itemsize])
        if "byteorder" in members and archive.read(members["byteorder"]) == b"big":
            storage.byteswap(inplace=True)
    check_fits(shape, dtype)  # With a stride of 0, a few bytes can stand for any size.
    if 0 in shape:
        return np.empty(shape, dtype)
    last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    if last >= storage.size:
        raise ValueError(f"its elements lie outside its data. {SAVE_AGAIN}")
    steps = [step * dtype.itemsize for step in strides]
    return np.ndarray(shape, dtype, storage.view(np.uint8), offset * dtype.itemsize, steps)


def _layout(pickle: bytes) -> tuple[DType, int, list[int], list[int]]:
    codes: list[tuple[str, Any]] = [(op.name, value) for op, value, _ in pickletools.genops(pickle)]
    names = _NAMES.fullmatch(",".join(value for op, value in codes if op == "GLOBAL"))
    numbers = [value for op, value in codes if op in _INTEGERS]
    # A dict holds flags that change what the data means, such as that it is conjugated.
    flagged = any(op == "EMPTY_DICT" for op, _ in codes)
    if not names or flagged or not numbers or len(numbers) % 2 or min(numbers) < 0:
        raise ValueError(_NOT_PLAIN)
    name = names[2] or _STORAGES.get(names[1], "")
    if (scalar := getattr(ml_dtypes, name, None) or getattr(np, name, None)) is None:
        raise ValueError(_NOT_PLAIN)
    rank = len(numbers) // 2 - 1
    return np.dtype(scalar), numbers[1], numbers[2 : 2 + rank], numbers[2 + rank :]
