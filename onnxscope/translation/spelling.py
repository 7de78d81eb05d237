"""Find the Python expression for a protobuf message.

A message is spelled with a function of `onnx.helper` where really calling that function gives the
same bytes; else with its class's constructor; else as bytes. So the result is always exact.
"""

from __future__ import annotations

import base64
import functools
import keyword
import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from onnxscope.values import is_added

HEADER = """\
from base64 import b64decode
from math import inf, nan

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

"""
_IMPORTED = {
    "TensorProto": TensorProto,
    "b64decode": base64.b64decode,
    "helper": helper,
    "np": np,
    "numpy_helper": numpy_helper,
    "onnx": onnx,
}
_SPELLED_OUT = 256  # Larger tensors are written in base64, which is shorter and parses faster.


class Name:
    """A dotted name that the header makes known."""

    def __init__(self, text: str) -> None:
        self.text = text


class Call:
    """Its arguments are literals, lists, names, calls, and messages that are yet to be spelled."""

    def __init__(self, function: str, /, *arguments: Any, **keywords: Any) -> None:
        self.function, self.arguments, self.keywords = function, arguments, keywords


def spelled(message: Message) -> Call:
    exact = message.SerializeToString()
    for call in _candidates(message):
        try:
            with warnings.catch_warnings(action="error"):
                if _built(call).SerializeToString() == exact:
                    return call
        except Exception:  # A helper refuses what it cannot express, each in its own way.
            continue
    return Call(f"{message.DESCRIPTOR.full_name}.FromString", _encoded(exact))


def float_text(number: float) -> str:
    return "-nan" if math.isnan(number) and math.copysign(1, number) < 0 else repr(number)


def _built(expression: Any) -> Any:
    """Return what the expression's source will give."""
    match expression:
        case Name():
            first, *rest = expression.text.split(".")
            return functools.reduce(getattr, rest, _IMPORTED[first])
        case Call():
            keywords = {name: _built(value) for name, value in expression.keywords.items()}
            return _built(Name(expression.function))(*map(_built, expression.arguments), **keywords)
        case list():
            return [*map(_built, expression)]
        case float():
            return float(float_text(expression))
    return expression


def _candidates(message: Message) -> Iterator[Call]:
    with suppress(KeyError, TypeError, ValueError):  # It is malformed, or lacks a needed field.
        yield from _with_helpers(message, _fields(message))
    yield Call(message.DESCRIPTOR.full_name, **_fields(message))


def _with_helpers(message: Message, fields: dict[str, Any]) -> Iterator[Call]:
    """Whatever a helper does not take by position is tried as keywords."""

    def lists(*names: str) -> list[Any]:
        return [fields.pop(name, []) for name in names]

    match message:
        case onnx.ModelProto():
            renamed = {"opset_imports": fields.pop("opset_import", [])}
            yield Call("helper.make_model", fields.pop("graph"), **renamed, **fields)
        case onnx.GraphProto():
            parts = *lists("node"), fields.pop("name"), *lists("input", "output")
            yield Call("helper.make_graph", *parts, **fields)
        case onnx.FunctionProto():
            names = fields.pop("domain"), fields.pop("name")
            parts = *names, *lists("input", "output", "node", "opset_import")
            plural = {f"{name}s" if "attribute" in name else name: v for name, v in fields.items()}
            yield Call("helper.make_function", *parts, **plural)
        case onnx.NodeProto():
            attributes = {a.name: _attribute_value(a) for a in fields.pop("attribute", ())}
            if all(_is_keyword_name(name) for name in attributes):
                parts = fields.pop("op_type"), *lists("input", "output")
                yield Call("helper.make_node", *parts, **fields, **attributes)
        case AttributeProto():
            yield Call("helper.make_attribute", message.name, _attribute_value(message))
        case onnx.OperatorSetIdProto():
            yield Call("helper.make_opsetid", message.domain, message.version)
        case onnx.ValueInfoProto():
            tensor = message.type.tensor_type
            sizes = [next(iter(_fields(dim).values()), None) for dim in tensor.shape.dim]
            shape = sizes if tensor.HasField("shape") else None
            element = _element_type(tensor.elem_type)
            yield Call("helper.make_tensor_value_info", message.name, element, shape)
        case TensorProto() if message.data_location != TensorProto.EXTERNAL:
            yield from _tensors(message)


def _tensors(tensor: TensorProto) -> Iterator[Call]:
    array, shape = numpy_helper.to_array(tensor), list(tensor.dims)
    head = tensor.name, _element_type(tensor.data_type), shape
    name = [tensor.name] if tensor.name else []
    is_plain = array.dtype.kind in "biuf" and not is_added(array.dtype)
    dtype = Name(f"np.{array.dtype.name}")
    if is_plain and array.size > 4 and (array == array.flat[0]).all():
        filled = Call("np.full", shape, _numbers(array.flat[:1])[0], dtype)
        yield Call("numpy_helper.from_array", filled, *name)
    if array.size <= _SPELLED_OUT or array.dtype == object:
        if is_plain:
            yield Call("numpy_helper.from_array", Call("np.array", _numbers(array), dtype), *name)
        if array.dtype.kind != "c":
            yield Call("helper.make_tensor", *head, _numbers(array.ravel()))
    if tensor.HasField("raw_data"):
        yield Call("helper.make_tensor", *head, _encoded(tensor.raw_data), raw=True)
    elif is_plain:
        values = Call("np.frombuffer", _encoded(array.tobytes()), dtype)
        yield Call("helper.make_tensor", *head, values)


def _fields(message: Message) -> dict[str, Any]:
    """Return the fields that are set, as a constructor takes them."""
    fields = {}
    for field, value in message.ListFields():
        is_single = isinstance(value, Message | bytes | float | int | str)
        items = [value] if is_single else list(value)
        if field.type == field.TYPE_FLOAT:
            items = _numbers(np.array(items, np.float32))
        elif field.type == field.TYPE_BYTES:
            items = [_encoded(item) if len(item) > _SPELLED_OUT else item for item in items]
        elif field.name in ("data_type", "elem_type", "key_type") and isinstance(value, int):
            items = [_element_type(value)]
        elif field.name == "type" and isinstance(message, AttributeProto):
            items = [Name(f"onnx.AttributeProto.{AttributeProto.AttributeType.Name(value)}")]
        fields[field.name] = items[0] if is_single else items
    return fields


def _attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        return _numbers(np.array(value, np.float32))
    if attribute.type == AttributeProto.STRINGS:
        return [item.decode() for item in value]
    return value.decode() if isinstance(value, bytes) else value


def _numbers(array: Any) -> Any:
    """Return nested lists, in which each float has the fewest digits that its type needs."""
    if array.dtype not in (np.float16, np.float32):
        return array.tolist()
    short = np.array([float(str(number)) for number in array.flat]).reshape(array.shape)
    return np.copysign(short, array).tolist()  # The text of a NaN has no sign.


def _element_type(number: int) -> Name | int:
    known = number in TensorProto.DataType.values()
    return Name(f"TensorProto.{TensorProto.DataType.Name(number)}") if known else number


def _encoded(data: bytes) -> Call:
    return Call("b64decode", base64.b64encode(data).decode())


def _is_keyword_name(name: str | bytes) -> bool:
    """Python would normalise a name beyond ASCII into another."""
    is_plain = isinstance(name, str) and name.isascii() and name.isidentifier()
    return is_plain and not keyword.iskeyword(str(name)) and name != "__debug__"
