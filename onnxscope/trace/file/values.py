"""The table of a file's values, and the bytes of its tensors."""

from __future__ import annotations

import base64
import math
import mmap
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import IO, Any

import numpy as np
from google.protobuf.message import Message
from onnx import AttributeProto, helper

from onnxscope.device.memory import total_memory
from onnxscope.errors import InputError
from onnxscope.model.protos import attribute_proto
from onnxscope.trace.file.fields import dtype_name, items, malformed, read_dtype, row, typed
from onnxscope.trace.store import Pager
from onnxscope.values import (
    HostArray,
    Items,
    MappedArray,
    Value,
    as_text,
    describe,
    freeze,
    from_foreign,
    is_on_gpu,
)

ALIGNMENT = 64
_POINTER = 8  # Bytes.
_CHUNK = 2**22  # Elements. A view is packed so many at a time.


def checksum(array: HostArray) -> int:
    crc = 0
    for piece in _pieces(array):
        crc = zlib.crc32(piece, crc)
    return crc


class ValueWriter:
    """Gives each value a row, and writes each tensor's bytes once.

    `elsewhere` names the weights that stay in the model's file, by the id of their array.
    """

    def __init__(self, data: IO[bytes], elsewhere: Mapping[int, str]) -> None:
        self.rows: list[Any] = []
        self._data, self._size = data, 0
        self._elsewhere = elsewhere
        self._numbers: dict[int, tuple[int, Value]] = {}  # With the value, so ids stay unique.
        self._places: dict[tuple[int, int], dict[str, int]] = {}

    def number(self, value: Value) -> int:
        if id(value) not in self._numbers:
            self.rows.append(self._row(value))
            self._numbers[id(value)] = len(self.rows) - 1, value
        return self._numbers[id(value)][0]

    def _row(self, value: Value) -> Any:
        if isinstance(value, dict):
            return {"map": [[_plain(key), self.number(item)] for key, item in value.items()]}
        splice = value.splice if isinstance(value, Items) else None
        if splice and id(splice.base) in self._numbers:
            base, added = self.number(splice.base), [*map(self.number, splice.added)]
            return {"splice": [base, splice.start, splice.stop], "added": added}
        is_list = isinstance(value, list | tuple)
        if all(map(_is_plain, value if is_list else [value])):
            return [*map(_plain, value)] if is_list else _plain(value)
        if isinstance(value[0] if is_list else value, Message):
            encoded = attribute_proto("", value).SerializeToString()
            return {"attribute": base64.b64encode(encoded).decode()}
        if is_list:
            return {"sequence": [*map(self.number, value)]}
        array = np.asarray(from_foreign(value))
        array = array.astype(object) if array.dtype.kind in "UST" else array
        head = {"dtype": dtype_name(array.dtype.newbyteorder("=")), "shape": array.shape}
        if array.dtype == object:
            return head | {"strings": [*map(as_text, array.flat)]}
        if id(value) in self._elsewhere:
            return head | {"weight": self._elsewhere[id(value)], "crc32": checksum(array)}
        # Reshape and its like give the same bytes again. A copy from a GPU is gone too soon.
        if not array.flags.c_contiguous or is_on_gpu(value) or not isinstance(value, np.ndarray):
            return head | self._write(array)
        if (memory := (array.ctypes.data, array.nbytes)) not in self._places:
            self._places[memory] = self._write(array)
        return head | self._places[memory]

    def _write(self, array: HostArray) -> dict[str, int]:
        self._size += self._data.write(bytes(-self._size % ALIGNMENT))
        offset, crc = self._size, 0
        for piece in _pieces(array):
            self._size += self._data.write(piece)
            crc = zlib.crc32(piece, crc)
        return {"offset": offset, "crc32": crc}


class ValueReader:
    """Makes values of rows, and reads no tensor's bytes. `span` is where those lie in the file."""

    def __init__(
        self, name: str, file: mmap.mmap, span: range, weights: Mapping[str, HostArray]
    ) -> None:
        self.values: list[Value] = []
        self._name, self._file, self._span, self._weights = name, file, span, weights
        self._room = total_memory()
        self._pager = Pager()
        self._pager.files.add(file)

    def add(self, found: Any) -> None:
        self.values.append(self._value(found))

    def _value(self, found: Any) -> Value:
        match found:
            case {"dtype": name, "shape": sizes}:
                return self._tensor(read_dtype(name), items(sizes, int), found)
            case {"sequence": [*numbers]}:
                return Items(row(self.values, number) for number in numbers)
            case {"splice": [base, int(start), int(stop)], "added": [*numbers]}:
                added = [row(self.values, number) for number in numbers]
                return self._spliced(row(self.values, base), start, stop, added)
            case {"map": [*pairs]}:
                return dict(map(self._entry, pairs))
            case {"attribute": str(encoded)}:
                attribute = AttributeProto.FromString(base64.b64decode(encoded, validate=True))
                return helper.get_attribute_value(attribute)
            case [*plain]:
                return [*map(_read_plain, plain)]
        return _read_plain(found)

    def _spliced(self, base: Value, start: int, stop: int, added: list[Value]) -> Items:
        if not isinstance(base, list) or not 0 <= start <= stop <= len(base):
            raise malformed("splice", [start, stop])
        self._room -= _POINTER * len(base)  # A short row can stand for a long list.
        if self._room < 0:
            raise MemoryError("its sequences do not fit in memory")
        return Items.spliced(base, start, stop, added)

    def _entry(self, pair: Any) -> tuple[Any, Value]:
        match pair:
            case [int() | str() as key, number]:
                return key, row(self.values, number)
        raise malformed("entry of a map", pair)

    def _tensor(self, dtype: Any, shape: tuple[int, ...], found: Mapping[str, Any]) -> HostArray:
        if min(shape, default=0) < 0:
            raise malformed("shape", shape)
        if dtype == np.object_:
            return freeze(np.array(items(found.get("strings"), str), object).reshape(shape))
        crc, size = typed(found.get("crc32"), int), math.prod(shape) * dtype.itemsize
        if "weight" in found:
            weight = self._weights.get(name := typed(found["weight"], str))
            if weight is None or (weight.dtype, weight.shape) != (dtype, shape):
                raise ValueError(f"its model no longer has the weight {name!r} as it was")
            why = f"The weight {name!r} has changed in the model that {self._name} refers to."
            return self._guarded(weight, lambda: checksum(weight) == crc, why)
        offset = typed(found.get("offset"), int)
        if not 0 <= offset <= len(self._span) - size:
            raise ValueError(f"a tensor of {size:,} bytes at {offset:,} lies beyond its data")
        file, start = self._file, self._span.start + offset
        array = np.frombuffer(file, dtype, math.prod(shape), start).reshape(shape)
        why = f"{self._name} is damaged, or was overwritten: a {describe(array)} in it has changed."
        # Reading a page that the file no longer has would kill the process.
        return self._guarded(
            array, lambda: file.size() >= len(file) and checksum(array) == crc, why
        )

    def _guarded(self, array: HostArray, is_intact: Callable[[], bool], why: str) -> MappedArray:
        @cache
        def check() -> None:
            if not is_intact():
                raise InputError(why)

        return self._pager.watched(array, check)


def _pieces(array: HostArray) -> Iterator[memoryview]:
    """Yield the bytes in row-major, little-endian order."""
    if array.size <= _CHUNK or array.flags.c_contiguous:
        packed = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        yield packed.reshape(-1).view(np.uint8).data
    else:
        rows = _CHUNK * len(array) // array.size
        for start in range(0, len(array), rows or 1):
            yield from _pieces(array[start : start + rows] if rows else array[start])


def _is_plain(value: Value) -> bool:
    return value is None or isinstance(value, int | float | str | bytes | np.generic)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    return as_text(value) if isinstance(value, bytes) else value


def _read_plain(found: Any) -> Any:
    match found:
        case None | int() | float() | str():
            return found
        case {"float": "nan" | "inf" | "-inf" as spelled}:
            return float(spelled)
    raise malformed("value", found)
