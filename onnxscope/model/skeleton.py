"""Parse a binary model without the bytes of its large weights.

Protobuf would copy each weight three times on its way to an array: into the file's bytes, into
the message and out again. That takes as long as running MiniLM. So this finds the weights in the
wire format, leaves them in the file as if they were external data, and has protobuf parse the rest.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import IO

import onnx
from google.protobuf.message import DecodeError, Message

OWN_FILE = "\0"
"""The location of a weight that was left in the model's own file. No real path is spelled so."""

_LARGE = 1 << 12
_VARINT, _DELIMITED = 0, 2
_LONGEST_VARINT = 10
_FIXED_SIZES = {1: 8, 5: 4}


def read_skeleton(file: IO[bytes]) -> onnx.ModelProto | None:
    """Return None for anything unusual, so that the ordinary parser can read it or say why not."""
    model = onnx.ModelProto()
    try:
        for graph in _merge_all_but(model, "graph", file, range(file.seek(0, os.SEEK_END))):
            for initializer in _merge_all_but(model.graph, "initializer", file, graph):
                _add_weight(model.graph.initializer.add(), file, initializer)
    except (DecodeError, IndexError, ValueError):
        return None
    return model if model.HasField("graph") else None


def left_in_file(tensor: onnx.TensorProto) -> bool:
    return any(entry.value == OWN_FILE for entry in tensor.external_data)


def _add_weight(tensor: onnx.TensorProto, file: IO[bytes], span: range) -> None:
    for raw in _merge_all_but(tensor, "raw_data", file, span):
        if len(raw) < _LARGE:
            tensor.raw_data = _read(file, raw.start, raw.stop)
        elif tensor.data_location != onnx.TensorProto.EXTERNAL:
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", OWN_FILE), ("offset", raw.start), ("length", len(raw))):
                tensor.external_data.add(key=key, value=str(value))


def _merge_all_but(message: Message, field: str, file: IO[bytes], span: range) -> list[range]:
    """Parse a span into a message, but for one field. Return where that field's contents lie."""
    skipped_key = message.DESCRIPTOR.fields_by_name[field].number << 3 | _DELIMITED
    kept, skipped, kept_from = [], [], span.start
    for key, start, content in _fields(file, span):
        if key == skipped_key:
            kept.append(_read(file, kept_from, start))
            skipped.append(content)
            kept_from = content.stop
    message.MergeFromString(b"".join([*kept, _read(file, kept_from, span.stop)]))
    return skipped


def _fields(file: IO[bytes], span: range) -> Iterator[tuple[int, int, range]]:
    """Yield each field's key, where the field starts, and where its content lies."""
    end = span.start
    while (start := end) < span.stop:
        head = _read(file, start, start + 2 * _LONGEST_VARINT)
        key, content = _varint(head, 0)
        if (kind := key & 7) == _DELIMITED:
            length, content = _varint(head, content)
        elif kind == _VARINT:
            length = _varint(head, content)[1] - content
        else:
            length = _FIXED_SIZES.get(kind, span.stop)
        if (end := start + content + length) > span.stop or key >> 3 == 0:
            raise ValueError("not a well-formed field")
        yield key, start, range(start + content, end)


def _read(file: IO[bytes], start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Return a base-128 number, and the offset after it."""
    number = 0
    for size in range(_LONGEST_VARINT):
        number |= (data[at + size] & 0x7F) << 7 * size
        if data[at + size] < 0x80:
            return number, at + size + 1
    raise ValueError("not a well-formed number")
