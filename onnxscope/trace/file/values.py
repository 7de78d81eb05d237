"""The table of a file's values, and the bytes of its tensors."""

from __future__ import annotations

import base64
import hashlib
import math
import zlib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import IO, Any

import numpy as np
from google.protobuf.message import Message
from onnx import AttributeProto, helper

from onnxscope.device.memory import total_memory
from onnxscope.errors import ReadError
from onnxscope.model.protos import attribute_proto
from onnxscope.reading import Source
from onnxscope.storage import Storage, pieces_of
from onnxscope.trace.file.fields import dtype_name, items, malformed, read_dtype, row, typed
from onnxscope.trace.saved.damage import SAVE_AGAIN
from onnxscope.values import (
    DType,
    HostArray,
    Items,
    LazyTensor,
    Value,
    as_text,
    freeze,
    from_foreign,
    is_on_gpu,
    to_host,
    type_text,
)

ALIGNMENT = 64
_POINTER = 8  # Bytes.


def checksum(array: HostArray) -> int:
    crc = 0
    for piece in pieces_of(array):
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
        self._by_memory: dict[object, dict[str, int]] = {}
        self._by_checksum: dict[tuple[int, int], tuple[Value, dict[str, int]]] = {}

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
        array = _array_of(value)
        array = array.astype(object) if array.dtype.kind in "UST" else array
        head = {"dtype": dtype_name(array.dtype.newbyteorder("=")), "shape": array.shape}
        if array.dtype == object:
            return head | {"strings": [*map(as_text, array.flat)]}
        if id(value) in self._elsewhere:
            return head | {"weight": self._elsewhere[id(value)], "crc32": checksum(array)}
        if is_on_gpu(value) or not isinstance(value, np.ndarray):  # The copy is gone too soon.
            return head | self._place(value, array)
        # Reshape gives the same memory again, as does each call's Transpose of a weight.
        layout = None if array.flags.c_contiguous else (array.shape, array.strides)
        if (memory := (array.ctypes.data, array.nbytes, layout)) not in self._by_memory:
            self._by_memory[memory] = self._place(value, array)
        return head | self._by_memory[memory]

    def _place(self, value: Value, array: HostArray) -> dict[str, int]:
        """Return where a tensor's bytes are, and write them unless an equal one's are there."""
        crc = checksum(array)
        earlier, place = self._by_checksum.get((array.nbytes, crc), (None, None))
        if place and _digest(_array_of(earlier)) == _digest(array):
            return place
        self._size += self._data.write(bytes(-self._size % ALIGNMENT))
        place = {"offset": self._size, "crc32": crc}
        for piece in pieces_of(array):
            self._size += self._data.write(piece)
        self._by_checksum[array.nbytes, crc] = value, place
        return place


def _array_of(value: Value) -> HostArray:
    return np.asarray(from_foreign(value))


def _digest(array: HostArray) -> bytes:
    """Among many tensors, two that differ can have one checksum."""
    digest = hashlib.sha256()
    for piece in pieces_of(array):
        digest.update(piece)
    return digest.digest()


class ValueReader:
    """Makes values of rows, and reads no tensor's bytes. `span` is where those lie in the file."""

    def __init__(self, source: Source, span: range, weights: Mapping[str, HostArray]) -> None:
        self.values: list[Value] = []
        self._tensors, self._span, self._weights = _Tensors(source), span, weights
        self._room = total_memory()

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

    def _tensor(self, dtype: Any, shape: tuple[int, ...], found: Mapping[str, Any]) -> Value:
        if min(shape, default=0) < 0:
            raise malformed("shape", shape)
        if dtype == np.object_:
            return freeze(np.array(items(found.get("strings"), str), object).reshape(shape))
        crc, size = typed(found.get("crc32"), int), math.prod(shape) * dtype.itemsize
        if "weight" in found:
            weight = self._weights.get(name := typed(found["weight"], str))
            if weight is None or (weight.dtype, weight.shape) != (dtype, shape):
                raise ValueError(f"its model no longer has the weight {name!r} as it was")
            return self._tensors.referred(name, weight, crc)
        offset = typed(found.get("offset"), int)
        if not 0 <= offset <= len(self._span) - size:
            raise ValueError(f"a tensor of {size:,} bytes at {offset:,} lies beyond its data")
        np.broadcast_to(0, shape)  # NumPy limits the rank and the sizes, also of an empty array.
        return self._tensors.embedded(dtype, shape, self._span.start + offset, crc)


class _Tensors:
    """Makes stand-ins that copy a tensor out of a file at its first use, if its checksum holds."""

    def __init__(self, source: Source) -> None:
        self._source, self._storage = source, Storage()
        self._copies: dict[tuple[int, int, int], HostArray] = {}  # Rows can share their bytes.

    def embedded(self, dtype: DType, shape: tuple[int, ...], start: int, crc: int) -> LazyTensor:
        place = start, math.prod(shape) * dtype.itemsize, crc

        @cache
        def fetch() -> HostArray:
            if place not in self._copies:
                chunks = self._verified(*place, type_text(dtype, shape))
                self._copies[place] = self._storage.keep(chunks, place[1], self._source.name)
            return self._copies[place].view(dtype).reshape(shape)

        self._source.postpone(fetch)
        return self._storage.lazy(dtype, shape, fetch)

    def referred(self, name: str, weight: HostArray, crc: int) -> LazyTensor:
        is_intact = cache(lambda: checksum(weight) == crc)

        def fetch() -> Any:
            if not is_intact():
                raise ReadError(
                    f"The weight {name!r} has changed in the model that {self._source.name} "
                    "refers to."
                )
            return to_host(weight)

        return LazyTensor(weight.dtype, weight.shape, fetch)

    def _verified(self, start: int, size: int, crc: int, kind: str) -> Iterator[bytes]:
        found = 0
        for chunk in self._source.chunks(start, size):
            found = zlib.crc32(chunk, found)
            yield chunk
        if found != crc:
            self._source.check()
            raise ReadError(
                f"{self._source.name} is damaged: a {kind} in it has changed. {SAVE_AGAIN}."
            )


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
