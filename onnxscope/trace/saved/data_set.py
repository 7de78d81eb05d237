"""Read a test_data_set_N folder: input_N.pb and output_N.pb, each one of ONNX's messages."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from onnxscope.errors import ModelError
from onnxscope.model.declared import Declared, MapType, OptionalType, SequenceType, TensorType
from onnxscope.model.tensors import TensorReader
from onnxscope.trace.saved.damage import SAVE_AGAIN, by_name, open_file, reason, within
from onnxscope.trace.saved.naming import Wanted
from onnxscope.values import HostArray, Value, as_text

# An OptionalProto is encoded just as a SequenceProto of at most one item is.
_MESSAGES: dict[type, Any] = {
    TensorType: onnx.TensorProto,
    SequenceType: onnx.SequenceProto,
    OptionalType: onnx.SequenceProto,
    MapType: onnx.MapProto,
}
_FIELDS: dict[int, str] = {
    onnx.SequenceProto.TENSOR: "tensor_values",
    onnx.SequenceProto.SEQUENCE: "sequence_values",
    onnx.SequenceProto.MAP: "map_values",
    onnx.SequenceProto.UNDEFINED: "",  # An empty optional.
}
_DENSEST = 4  # Elements in a byte.


def numbered_files(folder: Path, role: str) -> list[tuple[int, Path]]:
    """Return the files of the "input" or the "output" role with their numbers, in order."""
    pattern = re.compile(rf"{role}_([0-9]+)\.pb", re.IGNORECASE)
    matches = ((pattern.fullmatch(path.name), path) for path in folder.iterdir())
    return sorted((int(match[1]), path) for match, path in matches if match)


def read_data_set(folder: Path, wanted: Wanted) -> dict[str, Value]:
    inputs = list(_read_all(folder, "input", wanted.inputs, wanted))
    if wanted.outputs is not None:
        return by_name(inputs) | by_name(_read_all(folder, "output", wanted.outputs, wanted))
    if len(inputs) == len(wanted.inputs) and wanted.names.isdisjoint(dict(inputs)):
        # The files have the names that the model had before it was converted.
        return {name: value for name, (_, value) in zip(wanted.inputs, inputs, strict=True)}
    return by_name(inputs)


def _read_all(
    folder: Path, role: str, names: Sequence[str], wanted: Wanted
) -> Iterator[tuple[str, Value]]:
    for index, path in numbered_files(folder, role):
        with within(path.name):
            yield _read(path, names[index] if index < len(names) else path.stem, wanted.types)


def _read(path: Path, numbered: str, types: Mapping[str, Declared | None]) -> tuple[str, Value]:
    """A file does not say which message it is, so try each, the declared one first."""
    with open_file(path) as file:
        data = file.read()
    likeliest = _MESSAGES.get(type(types.get(numbered)), onnx.TensorProto)
    failures = []
    for kind in dict.fromkeys((likeliest, *_MESSAGES.values())):
        try:
            message = kind.FromString(data)
            name = as_text(message.name) or numbered
            declared = types.get(name, types.get(numbered))
            if kind is not onnx.TensorProto and isinstance(declared, TensorType):
                raise ValueError(f"{name!r} has to be a tensor")
            if not (data or isinstance(declared, OptionalType)):
                raise ValueError("the file is empty")
            value = _value(message, TensorReader(path), len(data))
        except (DecodeError, ModelError, ValueError) as error:
            failures.append(error)
            continue
        if kind is onnx.SequenceProto and _is_optional(message, declared):
            value = value[0] if value else None
        return name, value
    raise ValueError(
        f"it is no tensor, sequence, optional or map ({reason(failures[0])}). {SAVE_AGAIN}"
    )


def _is_optional(message: onnx.SequenceProto, declared: Declared | None) -> bool:
    if message.elem_type == onnx.SequenceProto.UNDEFINED:
        return True
    # For an optional sequence, some tools write just the sequence.
    is_bare = isinstance(getattr(declared, "item", None), SequenceType) and (
        message.elem_type != onnx.SequenceProto.SEQUENCE
    )
    several = len(getattr(message, _FIELDS[message.elem_type])) > 1
    return isinstance(declared, OptionalType) and not (is_bare or several)


def _value(message: Any, tensors: TensorReader, size: int) -> Value:
    if isinstance(message, onnx.TensorProto):
        return checked_tensor(message, tensors, size)
    if len(UnknownFieldSet(message)):
        raise ValueError(f"it has fields that a {message.DESCRIPTOR.name} lacks")
    if isinstance(message, onnx.MapProto):
        keys = [*message.keys, *map(as_text, message.string_keys)]
        items = _value(message.values, tensors, size)
        if len(keys) != len(items) or not message.HasField("values"):
            raise ValueError("its keys and values do not pair up")
        # A map holds numbers, which are saved as tensors.
        plain = [item.item() if getattr(item, "ndim", None) == 0 else item for item in items]
        return dict(zip(keys, plain, strict=True))
    held = {field.name: items for field, items in message.ListFields() if field.message_type}
    if message.elem_type not in _FIELDS or held.keys() - {_FIELDS[message.elem_type]}:
        raise ValueError("its items are not the tensors, sequences or maps that it announces")
    return [_value(item, tensors, size) for items in held.values() for item in items]


def checked_tensor(tensor: onnx.TensorProto, tensors: TensorReader, size: int) -> HostArray:
    is_inline = tensor.data_location != onnx.TensorProto.EXTERNAL
    if min(tensor.dims, default=0) < 0 or (is_inline and math.prod(tensor.dims) > _DENSEST * size):
        raise ValueError(f"its shape, {list(tensor.dims)[:8]}, does not fit its data")
    return tensors.dense(tensor)
