"""Pass values to and from ONNX Runtime, which takes the types that NumPy lacks only as bytes."""

from __future__ import annotations

import ctypes
import re
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxscope.runtime.foreign.ort_providers import onnxruntime
from onnxscope.values import Value, freeze, is_added, is_tensor, numpy_type

_BEYOND_NUMPY = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)")


def is_beyond_numpy(type_text: str) -> bool:
    return bool(_BEYOND_NUMPY.fullmatch(type_text))


def as_feed(value: Value) -> Any:
    return as_ort_value(value) if is_tensor(value) and is_added(value.dtype) else value


def as_ort_value(value: Value) -> Any:
    if not is_tensor(value) or value.dtype == object:
        raise NotImplementedError(
            "ONNX Runtime cannot return a type that NumPy lacks when it is fed more than numbers"
        )
    tensor = numpy_helper.from_array(value)
    feed = onnxruntime().OrtValue.ortvalue_from_shape_and_type(value.shape, tensor.data_type)
    ctypes.memmove(feed.data_ptr(), tensor.raw_data, feed.tensor_size_in_bytes())
    return feed


def from_ort_value(result: Any) -> Value:
    if not result.has_value():
        return None
    if not result.is_tensor():
        raise NotImplementedError(
            "ONNX Runtime cannot return a type that NumPy lacks beside a sequence or a map"
        )
    dtype = numpy_type(result.element_type())
    if dtype is None or not is_added(dtype):
        return freeze(np.array(result.numpy()))
    tensor = TensorProto(data_type=result.element_type(), dims=result.shape())
    tensor.raw_data = ctypes.string_at(result.data_ptr(), result.tensor_size_in_bytes())
    return freeze(numpy_helper.to_array(tensor))


def frozen(result: Value) -> Value:
    return [*map(frozen, result)] if isinstance(result, list) else freeze(result)
