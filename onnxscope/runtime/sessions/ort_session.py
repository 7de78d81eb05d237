"""One session of ONNX Runtime: its values, its profile, and its errors in plain words."""

from __future__ import annotations

import ctypes
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxscope.runtime.sessions.ort_providers import onnxruntime, short_name
from onnxscope.runtime.sessions.runtime import Session
from onnxscope.values import Items, Value, bits_of, freeze, is_added, is_tensor, numpy_type

_Fact = TypeVar("_Fact")

_UNSUPPORTED = re.compile(
    "NOT_IMPLEMENTED|not a registered function|No Op registered|Unsupported model IR"
    "|only \\*guarantees\\* support|Invalid tensor data type"
)
_BOILERPLATE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*?\.onnx failed:"
    r"|Non-zero status code returned while running .*? Status Message: "
    r"|(/|[A-Z]:\\)\S+\.(cc|h|cpp|cu):\d+ (.*?\)( const)?( \[with .*?\])?|\w+) (?=\S)"
)
# It takes and gives these types only as bytes.
_BEYOND_NUMPY = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)")
_KERNEL_TIME = "_kernel_time"
_SUFFIX = re.compile(r"_token_\d+$")
_WIDENING = "InsertedPrecisionFreeCast_"
_WIDENED = (
    "ONNX Runtime's CPU provider computed float16 nodes in float32, and passed their results on "
    "unrounded. That can hide an overflow which a GPU would meet."
)


class _Kernel(NamedTuple):
    """What a profile says of one node."""

    provider: str
    seconds: float


class OrtSession(Session):
    """An `InferenceSession`. Ctrl-C can end a run of a `patient` one, which costs it a thread.

    `known` has the values that are asked of it, but are no outputs of its model.
    """

    def __init__(
        self,
        session: Any,
        *,
        patient: bool,
        keeps: object = None,
        known: Mapping[str, Value] | None = None,
    ) -> None:
        self._session, self._patient, self._keeps = session, patient, keeps
        self._known, self._has_run = known or {}, False
        self._as_bytes = any(_BEYOND_NUMPY.fullmatch(o.type) for o in session.get_outputs())

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Value]) -> list[Value]:
        computed = [name for name in outputs if name not in self._known]
        values = {**self._known, **dict(zip(computed, self._run(computed, feeds), strict=True))}
        self._has_run = True
        return [values[name] for name in outputs]

    def _run(self, outputs: Sequence[str], feeds: Mapping[str, Value]) -> list[Value]:
        convert, run, read = _as_feed, self._session.run, _frozen
        if self._as_bytes:
            convert, read = _as_ort_value, _from_ort_value
            run = self._session.run_with_ort_values
        given, options = {n: convert(v) for n, v in feeds.items()}, onnxruntime().RunOptions()
        options.log_severity_level = 4
        with plain_errors():
            if self._patient:
                return [*map(read, _interruptible(lambda: run(outputs, given, options), options))]
            return [*map(read, run(outputs, given, options))]

    def placement(self) -> Mapping[str, str] | None:
        if hasattr(self._session, "get_provider_graph_assignment_info"):
            parts = self._session.get_provider_graph_assignment_info()
            providers = {node.name: part.ep_name for part in parts for node in part.get_nodes()}
        elif self._has_run and self._profile:  # Before 1.24, only a profile tells.
            providers = {name: kernel.provider for name, kernel in self._profile.items()}
        else:
            return None
        return _with_former_names({n: f"ort:{short_name(each)}" for n, each in providers.items()})

    def seconds(self) -> Mapping[str, float]:
        return _with_former_names({name: kernel.seconds for name, kernel in self._profile.items()})

    def caveats(self) -> list[str]:
        return [_WIDENED] if any(name.startswith(_WIDENING) for name in self._profile) else []

    @cached_property
    def _profile(self) -> Mapping[str, _Kernel]:
        kernels: dict[str, _Kernel] = {}
        if profile := self._session.end_profiling():
            for event in _events(Path(profile)):
                if event["name"].endswith(_KERNEL_TIME):
                    name = event["name"].removesuffix(_KERNEL_TIME)
                    before = kernels[name].seconds if name in kernels else 0.0
                    kernels[name] = _Kernel(event["args"]["provider"], before + event["dur"] / 1e6)
        return kernels


@contextmanager
def plain_errors() -> Iterator[None]:
    """Leave out the C++ around an error, and tell what is unsupported from what is wrong."""
    try:
        yield
    except (MemoryError, NotImplementedError):
        raise
    except Exception as error:  # Its error classes have no base of their own.
        kind = NotImplementedError if _UNSUPPORTED.search(str(error)) else RuntimeError
        raise kind(" ".join(_BOILERPLATE.sub("", str(error)).split())) from error


def _with_former_names(by_node: Mapping[str, _Fact]) -> dict[str, _Fact]:
    """A node that it moves to another layout, as GPUs want for Conv, gets a suffix."""
    return {_SUFFIX.sub("", name): fact for name, fact in by_node.items()} | dict(by_node)


def _events(profile: Path) -> Iterator[dict[str, Any]]:
    """It has an event on each line. Names are not escaped there, so some lines are no JSON."""
    with profile.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            try:
                yield json.loads(line.rstrip().removesuffix(","))
            except ValueError:
                continue
    profile.unlink()


def _interruptible(run: Callable[[], Sequence[Any]], options: Any) -> Sequence[Any]:
    """Python handles no signal while this thread is inside the runtime, as in an endless Loop."""
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(run).result()
        finally:
            options.terminate = True


def _as_feed(value: Value) -> Any:
    return _as_ort_value(value) if is_tensor(value) and is_added(value.dtype) else value


def _as_ort_value(value: Value) -> Any:
    if not is_tensor(value) or value.dtype == object:
        raise NotImplementedError(
            "ONNX Runtime cannot return a type that NumPy lacks when it is fed more than numbers"
        )
    tensor = numpy_helper.from_array(value)
    feed = onnxruntime().OrtValue.ortvalue_from_shape_and_type(value.shape, tensor.data_type)
    ctypes.memmove(feed.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return feed


def _from_ort_value(result: Any) -> Value:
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
    size = (math.prod(tensor.dims) * bits_of(dtype) + 7) // 8
    tensor.raw_data = ctypes.string_at(result.data_ptr(), size)
    return freeze(numpy_helper.to_array(tensor))


def _frozen(result: Value) -> Value:
    return Items(map(_frozen, result)) if isinstance(result, list) else freeze(result)
