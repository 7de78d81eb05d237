"""Read what Polygraphy writes for `--save-inputs` and `--save-outputs`."""

from __future__ import annotations

import base64
import io
import pickletools
import re
from typing import Any

import ml_dtypes
import numpy as np

from onnxscope.ops.checks import check_fits
from onnxscope.text import listing
from onnxscope.trace.saved.damage import SAVE_AGAIN, open_archive, read_array, within
from onnxscope.trace.saved.naming import Wanted
from onnxscope.trace.saved.npy import read_npy
from onnxscope.values import DType, HostArray, Value

_FOREIGN = (
    "it is JSON, but not as a current Polygraphy writes it for --save-inputs or --save-outputs, "
    "nor as trtexec does for --exportOutput. Save values by name with numpy.savez"
)
_TORCH_STORAGES = {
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
_PICKLED_NAMES = re.compile(
    r"torch\._utils _rebuild_tensor_v2,torch (\w+)Storage,collections OrderedDict"
    r"|torch\._utils _rebuild_tensor_v3,torch\.storage UntypedStorage,collections OrderedDict,"
    r"torch (uint(?:16|32|64)|float8_\w+)"
)
_INTEGER_OPCODES = frozenset({"BININT", "BININT1", "BININT2", "LONG1"})
_NOT_PLAIN = "it is no plain PyTorch tensor, and pickles are never loaded. Save a NumPy array"


def read_polygraphy(document: Any, wanted: Wanted) -> list[dict[str, Value]]:
    """Return the iterations of the only runner."""
    if _is(document, "RunResults"):
        document = _iterations(document.get("lst"))
    iterations = document if isinstance(document, list) else [document]
    if not iterations:
        raise ValueError("it holds no iteration. Run Polygraphy again")
    return [_iteration(each, wanted) for each in iterations]


def _iteration(found: Any, wanted: Wanted) -> dict[str, Value]:
    named = found.get("outputs") if _is(found, "IterationResult") else found
    if not isinstance(named, dict) or "polygraphy_class" in named:
        raise ValueError(_FOREIGN)
    values = {}
    for name, encoded in named.items():
        with within(name):
            values[name] = _value(encoded, wanted.dtype(name))
    return values


def _is(encoded: Any, name: str) -> bool:
    return isinstance(encoded, dict) and encoded.get("polygraphy_class") == name


def _iterations(runs: Any) -> Any:
    match runs:
        case []:
            return []
        case [[str(), list(iterations)]]:
            return iterations
        case [*_] if all(isinstance(run, list) and run and type(run[0]) is str for run in runs):
            if len(runners := [run[0] for run in runs]) > 1:
                raise ValueError(
                    f"it holds the results of several runners: {listing(runners)}. Save each to "
                    f"its own file, or pass dict(RunResults.load(path)[{runners[0]!r}][0].items())"
                )
    raise ValueError(_FOREIGN)


def _value(encoded: Any, declared: DType | None) -> Value:
    match encoded:
        case {"polygraphy_class": "LazyArray", "values": held}:
            return _value(held, declared)
        case {"polygraphy_class": "ndarray", "array": str(text)}:
            data = _decoded(text)
            return read_npy(io.BytesIO(data), len(data), declared)
        case {"polygraphy_class": "Tensor", "tensor": str(text)}:
            return _torch_tensor(_decoded(text))
        case list():
            return [_value(item, None) for item in encoded]
        case None:
            return None
    raise ValueError(_FOREIGN)


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise ValueError(f"its data is not Base64. {SAVE_AGAIN}") from error


def _torch_tensor(data: bytes) -> HostArray:
    """Read one plain tensor that `torch.save` wrote, without unpickling it."""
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
    """Return a tensor's dtype, offset, shape and strides, from its disassembled pickle.

    The names in it give the dtype. Its numbers are the storage's size, and then the other three.
    """
    codes: list[tuple[str, Any]] = [(op.name, value) for op, value, _ in pickletools.genops(pickle)]
    names = _PICKLED_NAMES.fullmatch(",".join(value for op, value in codes if op == "GLOBAL"))
    numbers = [value for op, value in codes if op in _INTEGER_OPCODES]
    # A dict holds flags that change what the data means, such as that it is conjugated.
    flagged = any(op == "EMPTY_DICT" for op, _ in codes)
    if not names or flagged or not numbers or len(numbers) % 2 or min(numbers) < 0:
        raise ValueError(_NOT_PLAIN)
    name = names[2] or _TORCH_STORAGES.get(names[1], "")
    if (scalar := getattr(ml_dtypes, name, None) or getattr(np, name, None)) is None:
        raise ValueError(_NOT_PLAIN)
    rank = len(numbers) // 2 - 1
    return np.dtype(scalar), numbers[1], numbers[2 : 2 + rank], numbers[2 + rank :]
