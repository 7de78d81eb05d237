"""Turn tensor protobufs into arrays."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import helper, numpy_helper

from onnxscope.errors import ModelError
from onnxscope.model.files import LFS_POINTER
from onnxscope.model.skeleton import OWN_FILE, left_in_file
from onnxscope.text import printable
from onnxscope.values import HostArray, bits_of, freeze

MayRead: TypeAlias = Callable[[Path], bool]
"""Asked before opening any file that another one names."""

_READING_THREADS = 4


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
    """Reads one model's tensors. External data is memory-mapped, each file once.

    `held` has the external tensors that a `ModelContainer` keeps in memory, by location.
    """

    def __init__(
        self,
        model_path: Path | None,
        held: Mapping[str, HostArray] | None = None,
        may_read: MayRead | None = None,
    ) -> None:
        self._model_path = model_path
        self._held = held or {}
        self._may_read = may_read
        self._mapped: dict[str, memoryview] = {}

    def dense(self, tensor: onnx.TensorProto) -> HostArray:
        try:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return freeze(self._external(tensor))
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
            return self._held[location].view()
        dtype, size = helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims)
        length = int(entries.get("length", 0)) or math.ceil(size * bits_of(dtype) / 8)
        data = self._bytes(location, start, length)
        if bits_of(dtype) < 8:  # Several elements share a byte, so onnx has to unpack them.
            inline = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims)
            inline.raw_data = data.tobytes()
            return numpy_helper.to_array(inline)
        return np.require(np.frombuffer(data, dtype).reshape(tuple(tensor.dims)), requirements="A")

    def _bytes(self, location: str, start: int, length: int) -> memoryview:
        if location == OWN_FILE and self._model_path:
            # Not mapped: people export over a model while they still look at its trace.
            return np.fromfile(self._model_path, np.uint8, length, offset=start).data
        file = self._map(location)
        if not 0 <= start <= start + length <= len(file):
            raise ValueError(
                f"it ends at byte {start + length:,} of {location!r}, which has {len(file):,}. "
                "Download or export that file again"
            )
        return file[start : start + length]

    def _map(self, location: str) -> memoryview:
        if location not in self._mapped:
            with self._locate(location).open("rb") as file:
                empty = file.seek(0, 2) == 0
                data = b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if data[: len(LFS_POINTER)] == LFS_POINTER:
                raise ValueError(
                    f"its data file {location!r} is a git-LFS pointer. Run `git lfs pull` to get it"
                )
            self._mapped[location] = memoryview(data)
        return self._mapped[location]

    def _locate(self, location: str) -> Path:
        if self._model_path is None:
            raise ValueError(f"its data is in {location!r}; pass the model's path instead")
        # In the Hugging Face cache, the model and its data are both links into one other folder.
        folders = (self._model_path.parent.resolve(), self._model_path.resolve().parent)
        candidates = [(folder / location).resolve() for folder in folders]
        inside = [path for path in candidates if any(map(path.is_relative_to, folders))]
        if not inside:
            raise ValueError(
                f"its data file {location!r} lies outside the model's folder. Move it there"
            )
        if self._may_read and not (inside := [*filter(self._may_read, inside)]):
            raise ValueError(f"its data file {location!r} may not be read from here")
        for path in inside:
            if path.is_file():
                return path
        raise ValueError(
            f"its data file {location!r} is missing from the model's folder. Put it there"
        )
