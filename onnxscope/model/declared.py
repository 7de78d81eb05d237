"""The types that a model declares for its values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import onnx
from onnx import helper

from onnxscope.values import DType, Value, is_tensor, numpy_type, type_text

Shape: TypeAlias = tuple[int | str | None, ...]


@dataclass(frozen=True, slots=True)
class TensorType:
    """Whatever the model leaves open is None; a named dimension is a string."""

    dtype: DType | None
    shape: Shape | None

    def __str__(self) -> str:
        return type_text(self.dtype, self.shape)


@dataclass(frozen=True, slots=True)
class SequenceType:
    item: Declared | None

    def __str__(self) -> str:
        return f"sequence of {self.item or '?'}"


@dataclass(frozen=True, slots=True)
class MapType:
    key: DType | None
    item: Declared | None

    def __str__(self) -> str:
        return f"map from {type_text(self.key, None)} to {self.item or '?'}"


@dataclass(frozen=True, slots=True)
class OptionalType:
    item: Declared | None

    def __str__(self) -> str:
        return f"optional {self.item or '?'}"


Declared: TypeAlias = TensorType | SequenceType | MapType | OptionalType


def declared_type(proto: onnx.TypeProto) -> Declared | None:
    """Return None if the type is left out, or is opaque."""
    match proto.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as field:  # Sparse tensors are made dense.
            tensor = getattr(proto, field)
            shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
            return TensorType(numpy_type(tensor.elem_type), shape)
        case "sequence_type":
            return SequenceType(declared_type(proto.sequence_type.elem_type))
        case "map_type":
            entry = proto.map_type
            return MapType(numpy_type(entry.key_type), declared_type(entry.value_type))
        case "optional_type":
            return OptionalType(declared_type(proto.optional_type.elem_type))
    return None


def type_of(value: Value) -> Declared | None:
    """Return as much of a value's type as the value shows."""
    if isinstance(value, list):
        first = value[0] if value else None
        return SequenceType(TensorType(first.dtype, None) if is_tensor(first) else None)
    return TensorType(value.dtype, value.shape) if is_tensor(value) else None


def type_proto(declared: Declared | None) -> onnx.TypeProto:
    match declared:
        case TensorType(dtype, shape):
            return helper.make_tensor_type_proto(_element_type(dtype), shape)
        case SequenceType(item):
            return helper.make_sequence_type_proto(type_proto(item))
        case MapType(key, item):
            return helper.make_map_type_proto(_element_type(key), type_proto(item))
        case OptionalType(item):
            return helper.make_optional_type_proto(type_proto(item))
    return onnx.TypeProto()


def misfit(
    value: Value, declared: Declared | None, sizes: dict[str, tuple[int, str]] | None, name: str
) -> str:
    """Say how a tensor's shape departs from the declared one, or return "".

    `sizes` holds each named dimension's size, and the name of the tensor that first showed it.
    With None, a named dimension fits any size.
    """
    if isinstance(declared, OptionalType) and value is not None:
        declared = declared.item
    if not isinstance(declared, TensorType) or declared.shape is None:
        return ""
    pairs = list(zip(declared.shape, value.shape, strict=False))
    if len(declared.shape) != len(value.shape) or any(
        isinstance(dimension, int) and dimension != size for dimension, size in pairs
    ):
        actual = type_text(value.dtype, value.shape)
        return f"it is {actual}, but the model declares {declared}"
    for dimension, size in pairs:
        if isinstance(dimension, str) and sizes is not None:
            first_size, first_name = sizes.setdefault(dimension, (size, name))
            if size != first_size:
                both = f"{first_size} in {first_name} but {size} in {name}"
                return f"the dimension {dimension!r} is {both}"
    return ""


def _element_type(dtype: DType | None) -> int:
    return 0 if dtype is None else helper.np_dtype_to_tensor_dtype(dtype)


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    # Converters also spell "unknown" as -1 and "?".
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in ("", "?", "None") else str(dim.dim_param)


def element_type(declared: Declared | None) -> DType | None:
    """Return the dtype of a tensor, or of those in a sequence or an optional."""
    while isinstance(declared, SequenceType | OptionalType):
        declared = declared.item
    return declared.dtype if isinstance(declared, TensorType) else None
