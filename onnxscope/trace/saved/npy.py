"""Read one array in NumPy's format.

NumPy's own reader allocates whatever a damaged header asks for, and loses ml_dtypes' types.
"""

from __future__ import annotations

import ast
import re
import sys
from contextlib import suppress
from typing import IO

import ml_dtypes
import numpy as np

from onnxscope.trace.saved.damage import SAVE_AGAIN, read_array
from onnxscope.values import BFLOAT16, DType, HostArray, plain_array

MAGIC = b"\x93NUMPY"

_LENGTH_BYTES = {1: 2, 2: 4, 3: 4}  # Of the header's length, by major version.
_LONGEST_HEADER = 10_000  # As in NumPy.
# How numpy.save spells the two types of ml_dtypes that can be told from all others.
_EXTENSIONS: dict[str, DType] = {"<V2": BFLOAT16, "<f1": np.dtype(ml_dtypes.float8_e5m2)}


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
    if descr in _EXTENSIONS:
        return _EXTENSIONS[descr]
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
