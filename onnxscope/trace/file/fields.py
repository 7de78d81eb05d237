"""The fields of a file's JSON: numbers, text and types. What is amiss raises `ValueError`."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from onnx import helper

from onnxscope.model.declared import Declared, MapType, OptionalType, SequenceType, TensorType
from onnxscope.text import printable
from onnxscope.values import DType

_Item = TypeVar("_Item")
_DTYPES: dict[str, DType] = {
    "string" if dtype == np.object_ else dtype.name: dtype
    for dtype in map(helper.tensor_dtype_to_np_dtype, helper.get_all_tensor_dtypes())
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def malformed(what: str, found: object) -> ValueError:
    return ValueError(f"{reprlib.repr(found)} is no valid {what}")


def typed(found: Any, kind: type[_Item]) -> _Item:
    if type(found) is not kind:
        raise malformed(kind.__name__, found)
    return found


def items(found: Any, kind: type[_Item]) -> tuple[_Item, ...]:
    return tuple(typed(item, kind) for item in typed(found, list))


def wording(found: Any) -> str:
    """Read text that is printed as it is, and so must not steer a terminal."""
    return printable(typed(found, str))


def row(table: Sequence[_Item], number: Any) -> _Item:
    if type(number) is not int or not 0 <= number < len(table):
        raise malformed("row number", number)
    return table[number]


def dtype_name(dtype: DType) -> str:
    if dtype not in _DTYPE_NAMES:
        raise ValueError(f"a value is of {dtype}, which ONNX has no type for")
    return _DTYPE_NAMES[dtype]


def read_dtype(name: Any) -> DType:
    if typed(name, str) not in _DTYPES:
        raise ValueError(f"it has the type {name[:40]!r}, which the installed onnx does not know")
    return _DTYPES[name]


def type_json(declared: Declared | None) -> Any:
    match declared:
        case TensorType(dtype, shape):
            return {"tensor": None if dtype is None else dtype_name(dtype), "shape": shape}
        case SequenceType(item):
            return {"sequence": type_json(item)}
        case MapType(key, item):
            return {"map": type_json(item), "key": None if key is None else dtype_name(key)}
        case OptionalType(item):
            return {"optional": type_json(item)}
    return None


def read_type(found: Any) -> Declared | None:
    match found:
        case None:
            return None
        case {"tensor": name, "shape": None}:
            return TensorType(_dtype_if_any(name), None)
        case {"tensor": name, "shape": [*sizes]} if all(map(_is_dimension, sizes)):
            return TensorType(_dtype_if_any(name), tuple(sizes))
        case {"sequence": item}:
            return SequenceType(read_type(item))
        case {"map": item, "key": name}:
            return MapType(_dtype_if_any(name), read_type(item))
        case {"optional": item}:
            return OptionalType(read_type(item))
    raise malformed("type", found)


def _dtype_if_any(name: Any) -> DType | None:
    return None if name is None else read_dtype(name)


def _is_dimension(size: Any) -> bool:
    return size is None or isinstance(size, str) or (type(size) is int and 0 <= size < 2**63)
