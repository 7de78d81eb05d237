"""Lay a model's expressions out as statements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import Message
from onnx import numpy_helper

from onnxscope.errors import ModelError
from onnxscope.model import files
from onnxscope.model.loading import Model, in_memory, path_of
from onnxscope.model.tensors import TensorReader, external_tensors
from onnxscope.translation.spelling import HEADER, Call, Name, float_text, spelled

_WIDTH = 100
_INDENT = " " * 4
_VARIABLES = {onnx.GraphProto: "graph", onnx.FunctionProto: "function"}


def translate_header() -> str:
    """Return the imports that the source from `translate` needs."""
    return HEADER


def translate(model: Model) -> str:
    """Return Python source that rebuilds an equal model as the variable `model`.

    It goes after `translate_header()`. The external weights of a file are written into it.
    """
    if path := path_of(model):
        proto: Message = files.read_file(path)
        try:
            _take_in_weights(proto, TensorReader(path, lazily=True))
        except ModelError as error:
            raise ModelError(f"Cannot translate {str(path)!r}: {error}") from error.__cause__
    else:
        proto = in_memory(model)
    script = _Script()
    script.assign("model", proto)
    return "".join(script.statements)


class _Bracketed:
    """A list or the arguments of a call: on one line if they fit, else one on each."""

    def __init__(self, opening: str, items: list[_Bracketed | str], closing: str) -> None:
        self.opening, self.items, self.closing = opening, items, closing
        self.width = len(opening) + len(closing) + sum(_width(item) + 2 for item in items)

    def __str__(self) -> str:
        return f"{self.opening}{', '.join(map(str, self.items))}{self.closing}"

    def lines(self, indent: str) -> Iterator[str]:
        """Yield the lines, the last without its end."""
        if len(indent) + self.width <= _WIDTH:
            yield f"{indent}{self}"
            return
        yield f"{indent}{self.opening}\n"
        inner = indent + _INDENT
        if all(isinstance(item, str) for item in self.items) or self._fits_in(inner):
            yield from self._filled(inner)
        else:
            for item in self.items:
                yield from item.lines(inner) if isinstance(item, _Bracketed) else [inner + item]
                yield ",\n"
        yield indent + self.closing

    def _fits_in(self, indent: str) -> bool:
        return len(indent) + self.width - len(self.opening) <= _WIDTH

    def _filled(self, indent: str) -> Iterator[str]:
        line = ""
        for item in self.items:
            if line and len(indent) + len(line) + _width(item) >= _WIDTH:
                yield f"{indent}{line.rstrip()}\n"
                line = ""
            line += f"{item}, "
        yield f"{indent}{line.rstrip()}\n"


class _Script:
    def __init__(self) -> None:
        self.statements: list[str] = []
        self._used: Counter[str] = Counter()

    def assign(self, variable: str, message: Message) -> None:
        call = self._call(spelled(message), f"{variable} = ")
        self.statements += [*call.lines(""), "\n"]

    def _call(self, call: Call, prefix: str) -> _Bracketed:
        items = [self._item(argument) for argument in call.arguments]
        items += [self._item(value, f"{name}=") for name, value in call.keywords.items()]
        return _Bracketed(f"{prefix}{call.function}(", items, ")")

    def _item(self, value: Any, prefix: str = "") -> _Bracketed | str:
        if kind := _VARIABLES.get(type(value)):  # Each gets a statement, so nesting stays shallow.
            self._used[kind] += 1
            variable = f"{kind}_{self._used[kind]}".removesuffix("_1")
            self.assign(variable, value)
            return prefix + variable
        match value:
            case Message():
                return self._call(spelled(value), prefix)
            case Call():
                return self._call(value, prefix)
            case list():
                return _Bracketed(f"{prefix}[", [*map(self._item, value)], "]")
            case Name():
                return prefix + value.text
            case float():
                return prefix + float_text(value)
        return prefix + repr(value)


def _width(item: _Bracketed | str) -> int:
    return len(item) if isinstance(item, str) else item.width


def _take_in_weights(model: Message, reader: TensorReader) -> None:
    """Leave the model as `onnx.load` would, but by our rules for where its weights may lie."""
    external = [(tensor, reader.dense(tensor)) for tensor in external_tensors(model)]
    if sum(array.nbytes for _, array in external) > onnx.checker.MAXIMUM_PROTOBUF:
        raise ModelError(
            "its weights exceed the 2 GB that a ModelProto can hold. To leave them in their "
            "file, pass onnx.load(path, load_external_data=False)."
        )
    for tensor, array in external:
        tensor.raw_data = numpy_helper.from_array(array).raw_data
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
