"""One compiled model of OpenVINO: its values, its profile, and its errors in plain words."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxscope.runtime.sessions.runtime import ModelFile, Session
from onnxscope.values import HostArray, Value, freeze, is_added, is_tensor

_UNSUPPORTED = re.compile(
    "No conversion rule|not (yet )?(support|implement)|n't support|unsupported|only support", re.I
)
_BOILERPLATE = re.compile(
    r"Exception from \S+:\d+:|Check '.*?' failed at \S+:\d+:|FrontEnd API failed with \w+:"
    r"|Model wasn't fully converted\.|Summary:|^-- |\[(CPU|GPU|NPU|cpu)\]|Caught exception:"
    r"|Failed operations detailed log:|\S+ with a message:|Conversion is failed for: .*"
    r"|While validating (ONNX node '.*?>'|node '.*' with friendly_name '.*?'):",
    re.MULTILINE,
)
_BEYOND_NUMPY = {
    "bf16": TensorProto.BFLOAT16,
    "f8e4m3": TensorProto.FLOAT8E4M3FN,
    "f8e5m2": TensorProto.FLOAT8E5M2,
    "f8e8m0": TensorProto.FLOAT8E8M0,
    "f4e2m1": TensorProto.FLOAT4E2M1,
    "i4": TensorProto.INT4,
    "u4": TensorProto.UINT4,
    "u2": TensorProto.UINT2,
}
"""It shows these as arrays of another type that hold the same bytes."""


class OpenVinoSession(Session):
    """A `CompiledModel`. Values go by position, since it merges and drops their names."""

    def __init__(
        self, compiled: Any, outputs: Sequence[str], file: ModelFile, *, timed: bool
    ) -> None:
        self._compiled, self._outputs, self._timed = compiled, outputs, timed
        self._file = file  # It maps large weights.
        self._seconds: dict[str, float] = {}
        # It would show an empty Constant as a scalar.
        constants = file.constants_among([name for name in outputs if name in file.producers])
        self._empty = {name: value for name, value in constants.items() if not value.size}

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Value]) -> list[Value]:
        with plain_errors():
            request = self._compiled.create_infer_request()
            for name, tensor in zip(self._file.inputs, request.input_tensors, strict=True):
                _fill(tensor, feeds[name])
            request.infer(share_outputs=True)
            made = dict(zip(self._outputs, request.output_tensors, strict=True))
            if self._timed and not self._seconds:
                self._seconds = self._profile(request)
            return [
                self._empty[name] if name in self._empty else _read(made[name]) for name in outputs
            ]

    def seconds(self) -> Mapping[str, float]:
        return self._seconds

    def _profile(self, request: Any) -> dict[str, float]:
        """It names a node after its result, if that is an output."""
        seconds: dict[str, float] = defaultdict(float)
        for entry in request.profiling_info:
            node = self._file.producers.get(entry.node_name, entry.node_name)
            seconds[node] += entry.real_time.total_seconds()
        return seconds


@contextmanager
def plain_errors() -> Iterator[None]:
    """Leave out the C++ around an error, and tell what is unsupported from what is wrong."""
    try:
        yield
    except RuntimeError as error:
        kind = NotImplementedError if _UNSUPPORTED.search(str(error)) else RuntimeError
        raise kind(" ".join(_BOILERPLATE.sub("", str(error)).split())) from error


def _fill(tensor: Any, value: Value) -> None:
    if not is_tensor(value) or value.dtype == object:
        raise NotImplementedError("inputs other than tensors of numbers are not supported")
    tensor.shape = value.shape
    if is_added(value.dtype):
        packed = np.frombuffer(numpy_helper.from_array(value).raw_data, np.uint8)
        tensor.data.reshape(-1).view(np.uint8)[:] = packed
    else:
        np.copyto(tensor.data, value, casting="no")


def _read(tensor: Any) -> HostArray:
    name = tensor.element_type.get_type_name()
    if name == "string":
        return freeze(tensor.str_data.astype(object))
    if name in _BEYOND_NUMPY:
        proto = TensorProto(data_type=_BEYOND_NUMPY[name], dims=list(tensor.shape))
        proto.raw_data = tensor.data.tobytes()
        return freeze(numpy_helper.to_array(proto))
    return freeze(tensor.data.copy())
