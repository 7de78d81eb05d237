"""A model that is being edited: its own protobuf, with the large tensors held beside it."""

from __future__ import annotations

import math
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, TypeVar

import onnx
from google.protobuf.message import Message
from onnx import helper, numpy_helper
from onnx.model_container import ModelContainer

from onnxscope.errors import InputError, ModelError
from onnxscope.model.files import read_skeleton_or_file
from onnxscope.model.loading import Model, in_memory, load, path_of
from onnxscope.model.program import Program
from onnxscope.model.skeleton import left_in_file
from onnxscope.model.tensors import TensorReader
from onnxscope.values import HostArray, bits_of, freeze
from onnxscope.writing import replacing

_Message = TypeVar("_Message", bound=Message)
_LARGE = 4096  # Bytes. Smaller tensors stay in the protobuf, where shape inference can read them.
_MOST_IN_ONE_FILE = 2**31 - 2**20
_PAGE = 4096  # Bytes. A runtime maps whole pages.
_REFERENCE = 320  # Bytes for a file's name, an offset and a length.
_GRAPH, _INITIALIZER = b"\x3a", b"\x2a"  # The keys of those fields in the wire format.


@dataclass(eq=False)
class Draft:
    """A `ModelProto` whose large tensors refer to the arrays in `held`, which copies share."""

    proto: onnx.ModelProto
    name: str
    held: dict[str, HostArray] = field(default_factory=dict)
    files: tuple[Path, ...] = ()
    """Those that it was read from."""
    has_data_file: bool = False

    @classmethod
    def open(cls, model: Model) -> Draft:
        path = path_of(model)
        given = model.large_initializers if isinstance(model, ModelContainer) else {}
        reader = TensorReader(path, given)
        proto = read_skeleton_or_file(path) if path else in_memory(model)
        if not isinstance(proto, onnx.ModelProto):
            raise ModelError(f"Only a whole model can be edited, not a {type(proto).__name__}.")
        draft = cls(proto if path else copied(proto), path.name if path else proto.graph.name)
        for tensor in tensors_in(draft.proto):
            is_external = tensor.data_location == onnx.TensorProto.EXTERNAL
            draft.has_data_file |= is_external and not left_in_file(tensor)
            if is_external or tensor.ByteSize() > _LARGE:
                try:
                    draft.store(tensor, reader.dense(tensor))
                except ModelError as error:
                    raise ModelError(f"Cannot load {draft.name!r}: {error}") from error
        reader.check()
        draft.files = tuple(source.path for source in reader.sources)
        draft.proto = copied(draft.proto)  # A message frees what it has cleared only when it goes.
        return draft

    def copy(self) -> Draft:
        return replace(self, proto=copied(self.proto), held=dict(self.held))

    def array(self, tensor: onnx.TensorProto) -> HostArray:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return self.held[tensor.external_data[0].value]
        return freeze(numpy_helper.to_array(tensor))

    def store(self, tensor: onnx.TensorProto, array: HostArray) -> None:
        """Give a tensor other contents. Its name and its notes stay."""
        if array.dtype.hasobject or _bytes_of(array) <= _LARGE:
            _fill(tensor, numpy_helper.from_array(array))
        else:
            self.held[key := f"#{secrets.token_hex(8)}"] = freeze(array)
            _refer(tensor, array, location=key)

    def program(self, ids: Mapping[tuple[str, str], Sequence[int]] | None = None) -> Program:
        """Return it as a program, which shares its arrays. For `ids`, see `load`."""
        program = load(self.proto, tensors=_Held(self), ids=ids)
        return replace(program, name=self.name or program.name)

    @property
    def size(self) -> int:
        """The bytes that `save` writes, or a few more."""
        sizes = [_bytes_of(self.array(tensor)) for tensor in _held_in(self.proto)]
        size = self.proto.ByteSize() + sum(sizes)
        if self.has_data_file or size > _MOST_IN_ONE_FILE:
            size += sum(-each % _PAGE + _REFERENCE for each in sizes)
        return size

    def save(self, path: Path) -> None:
        """Write it whole or not at all. Weights go beside it if they came so, or if it is large."""
        data = path.with_name(f"{path.name}.data")
        is_split = self.has_data_file or self.size > _MOST_IN_ONE_FILE
        for target in (path, data) if is_split else (path,):
            if target.exists() and any(f.exists() and target.samefile(f) for f in self.files):
                raise InputError(
                    f"Cannot write {os.fspath(target)!r}: the model was made from that file. "
                    "Choose another name."
                )
        proto = copied(self.proto)
        with ExitStack() as files:
            file = files.enter_context(replacing(path))
            if is_split:
                self._write_weights(proto, files.enter_context(replacing(data)), data.name)
            self._write_model(proto, file)
            file.flush()
            os.fsync(file.fileno())  # Both files are on the disk before either replaces an old one.

    def _write_weights(self, proto: onnx.ModelProto, file: IO[bytes], name: str) -> None:
        for tensor in _held_in(proto):
            file.write(bytes(-file.tell() % _PAGE))
            array, offset = self.array(tensor), file.tell()
            length = file.write(numpy_helper.from_array(array).raw_data)
            _refer(tensor, array, location=name, offset=offset, length=length)

    def _write_model(self, proto: onnx.ModelProto, file: IO[bytes]) -> None:
        """Write the main graph's weights one by one. Protobuf would hold them all twice over."""
        weights = [*map(copied, proto.graph.initializer)]
        del proto.graph.initializer[:]
        for tensor in _held_in(proto):
            _fill(tensor, numpy_helper.from_array(self.array(tensor)))
        graph = proto.graph.SerializeToString()
        proto.ClearField("graph")
        file.write(proto.SerializeToString() + _GRAPH)
        start = file.tell()
        file.write(_length(0) + graph)
        for weight in weights:
            whole = copied(weight)
            if _is_held(whole):
                _fill(whole, numpy_helper.from_array(self.array(whole)))
            content = whole.SerializeToString()
            file.writelines((_INITIALIZER, _length(len(content)), content))
        length = file.tell() - start - len(_length(0))
        file.seek(start)
        file.write(_length(length))


class _Held(TensorReader):
    def __init__(self, draft: Draft) -> None:
        super().__init__(None)
        self._draft = draft

    def _external(self, tensor: onnx.TensorProto) -> HostArray:
        return self._draft.array(tensor)


def tensors_in(
    part: onnx.ModelProto | onnx.GraphProto | onnx.FunctionProto,
) -> Iterator[onnx.TensorProto]:
    """Yield the weights and the tensors in attributes, at any depth."""
    if isinstance(part, onnx.ModelProto):
        yield from tensors_in(part.graph)
        yield from (tensor for function in part.functions for tensor in tensors_in(function))
        return
    if isinstance(part, onnx.GraphProto):
        yield from part.initializer
        yield from (t for each in part.sparse_initializer for t in (each.values, each.indices))
    for attribute in (attribute for node in part.node for attribute in node.attribute):
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield from tensors_in(attribute.g)
        elif attribute.HasField("t"):
            yield attribute.t


def _is_held(tensor: onnx.TensorProto) -> bool:
    """A held one has only a location, and one in a data file an offset and a length too."""
    return len(tensor.external_data) == 1


def _held_in(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    return filter(_is_held, tensors_in(proto))


def _fill(tensor: onnx.TensorProto, contents: onnx.TensorProto) -> None:
    for each, _ in tensor.ListFields():
        if each.name not in ("name", "doc_string", "metadata_props"):
            tensor.ClearField(each.name)
    tensor.MergeFrom(contents)


def _refer(tensor: onnx.TensorProto, array: HostArray, **place: object) -> None:
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    _fill(tensor, onnx.TensorProto(data_type=code, dims=array.shape, data_location="EXTERNAL"))
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))


def _bytes_of(array: HostArray) -> int:
    return math.ceil(array.size * bits_of(array.dtype) / 8)


def _length(number: int) -> bytes:
    """Return a varint of five bytes, so that it can be filled in later."""
    return bytes(number >> 7 * place & 0x7F | (place < 4) << 7 for place in range(5))


def copied(message: _Message) -> _Message:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
