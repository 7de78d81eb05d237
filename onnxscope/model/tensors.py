"""Turn tensor protobufs into arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import cast
from weakref import WeakValueDictionary

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import helper, numpy_helper

from onnxscope.errors import ModelError
from onnxscope.model.files import LFS_POINTER
from onnxscope.model.folders import MayRead, data_file
from onnxscope.model.skeleton import OWN_FILE, left_in_file
from onnxscope.reading import Source
from onnxscope.storage import Storage
from onnxscope.text import printable
from onnxscope.values import DType, HostArray, bits_of, freeze

_READING_THREADS = 4
_WORTH_POSTPONING = 2**16  # Bytes.
_COPIES: WeakValueDictionary[tuple[Path, int, int], HostArray] = WeakValueDictionary()


def external_tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Yield each tensor, at any depth, whose data lies elsewhere."""
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from external_tensors(inner)


class TensorReader:
    """Reads one model's tensors. Each is a copy, so the model can be exported again.

    `held` has the external tensors that a `ModelContainer` keeps in memory, by location.
    With `lazily`, a large external one is a stand-in that makes its copy when it is first used.
    """

    def __init__(
        self,
        model_path: Path | None,
        held: Mapping[str, HostArray] | None = None,
        may_read: MayRead | None = None,
        lazily: bool = False,
    ) -> None:
        self._model_path = model_path
        self._held = held or {}
        self._may_read = may_read
        self._lazily = lazily
        self._sources = {OWN_FILE: Source(model_path)} if model_path else {}
        self._storage = Storage()

    @property
    def sources(self) -> tuple[Source, ...]:
        return tuple(self._sources.values())

    def check(self) -> None:
        """Raise if a file has changed meanwhile, since the tensors may be from two exports."""
        for source in self.sources:
            source.check()

    def dense(self, tensor: onnx.TensorProto) -> HostArray:
        try:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._external(tensor)
            return freeze(numpy_helper.to_array(tensor))
        except (KeyError, MemoryError, OSError, TypeError, ValueError) as error:
            reason = printable(str(error))
            raise ModelError(f"tensor {tensor.name!r} cannot be read: {reason}.") from error

    def each_dense(self, tensors: Sequence[onnx.TensorProto]) -> list[HostArray]:
        """Threads read what was left in the model's file. Most of that time is page faults."""
        left = {place: t for place, t in enumerate(tensors) if left_in_file(t)}
        with ThreadPoolExecutor(_READING_THREADS) as pool:
            read = dict(zip(left, pool.map(self.dense, left.values()), strict=True))
        return [read[place] if place in read else self.dense(t) for place, t in enumerate(tensors)]

    def sparse(self, tensor: onnx.SparseTensorProto) -> HostArray:
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        try:
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            if values.dtype == object:
                dense[...] = ""
            if indices.ndim == 1:
                dense.reshape(-1)[indices] = values
            else:
                dense[tuple(indices.T)] = values
        except (IndexError, MemoryError, ValueError) as error:
            name = tensor.values.name
            raise ModelError(f"sparse tensor {name!r} cannot be read: {error}.") from error
        return freeze(dense)

    def _external(self, tensor: onnx.TensorProto) -> HostArray:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, start = entries.get("location", ""), int(entries.get("offset", 0))
        if location in self._held:
            return self._storage.copy(np.asarray(self._held[location]), repr(tensor.name))
        source, shape = self._source(location), tuple(tensor.dims)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        needed = (math.prod(shape) * bits_of(dtype) + 7) // 8
        length = int(entries.get("length", 0)) or needed
        if not 0 <= start <= start + length <= source.size:
            raise ValueError(
                f"it ends at byte {start + length:,} of {location!r}, which has {source.size:,}. "
                "Download or export that file again"
            )

        def read() -> HostArray:
            if location == OWN_FILE:
                return self._array(_in_memory(source, start, length), dtype, shape)
            return self._array(_in_storage(source, start, length, self._storage), dtype, shape)

        is_large = location != OWN_FILE and length > _WORTH_POSTPONING
        is_sound = length == needed and min(shape, default=0) >= 0 and not dtype.hasobject
        if self._lazily and is_large and is_sound:
            return cast(HostArray, self._storage.lazy(dtype, shape, cache(read)))
        return read()

    def _array(self, data: HostArray, dtype: DType, shape: tuple[int, ...]) -> HostArray:
        if bits_of(dtype) >= 8:
            return data.view(dtype).reshape(shape)
        # Several elements share a byte, so onnx has to unpack them.
        code = helper.np_dtype_to_tensor_dtype(dtype)
        packed = onnx.TensorProto(data_type=code, dims=shape, raw_data=data.tobytes())
        return freeze(numpy_helper.to_array(packed))

    def _source(self, location: str) -> Source:
        if location not in self._sources:
            if self._model_path is None:
                raise ValueError(f"its data is in {location!r}; pass the model's path instead")
            source = Source(data_file(self._model_path, location, self._may_read))
            with source.open() as file:
                if file.read(len(LFS_POINTER)) == LFS_POINTER:
                    raise ValueError(
                        f"its data file {location!r} is a git-LFS pointer. "
                        "Run `git lfs pull` to get it"
                    )
            self._sources[location] = source
        return self._sources[location]


def _in_memory(source: Source, start: int, length: int) -> HostArray:
    """Read into memory, which suits the model's own file: it holds 2 GB at most."""
    with source.open() as file:
        return freeze(np.fromfile(file, np.uint8, length, offset=start))


def _in_storage(source: Source, start: int, length: int, storage: Storage) -> HostArray:
    """Copy bytes, unless an earlier load has the same: most comparisons load one model twice."""
    source.check()
    data = _COPIES.get(place := (source.path, start, length))
    if data is None or not _are_equal(source.chunks(start, length), data):
        data = _COPIES[place] = storage.keep(source.chunks(start, length), length, source.name)
    source.check()
    return data


def _are_equal(chunks: Iterable[bytes], data: HostArray) -> bool:
    for chunk in chunks:
        if chunk != data[: len(chunk)].tobytes():
            return False
        data = data[len(chunk) :]
    return True
