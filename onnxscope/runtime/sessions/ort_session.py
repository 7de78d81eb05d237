"""One session of ONNX Runtime: its values, its profile, and its errors in plain words."""

from __future__ import annotations

import ctypes
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxscope.runtime.sessions.ort_providers import onnxruntime, short_name
from onnxscope.runtime.sessions.runtime import Session
from onnxscope.values import Items, Value, freeze, is_added, is_tensor, numpy_type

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


class OrtSession(Session):
    """An `InferenceSession`. Ctrl-C can end a run of a `patient` one, which costs it a thread."""

    def __init__(self, session: Any, *, patient: bool, keeps: object = None) -> None:
        self._session, self._patient, self._keeps = session, patient, keeps
        self._as_bytes = any(_BEYOND_NUMPY.fullmatch(o.type) for o in session.get_outputs())

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Value]) -> list[Value]:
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

    def placement(self) -> Mapping[str, str]:
        parts = self._session.get_provider_graph_assignment_info()
        return _with_former_names(
            {n.name: f"ort:{short_name(part.ep_name)}" for part in parts for n in part.get_nodes()}
        )

    def seconds(self) -> Mapping[str, float]:
        return _with_former_names(self._profile)

    def caveats(self) -> list[str]:
        return [_WIDENED] if any(name.startswith(_WIDENING) for name in self._profile) else []

    @cached_property
    def _profile(self) -> Mapping[str, float]:
        micros: Counter[str] = Counter()
        if profile := self._session.end_profiling():
            for event in _events(Path(profile)):
                if event["name"].endswith(_KERNEL_TIME):
                    micros[event["name"].removesuffix(_KERNEL_TIME)] += event["dur"]
        return {name: time / 1e6 for name, time in micros.items()}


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
    ctypes.memmove(feed.data_ptr(), tensor.raw_data, feed.tensor_size_in_bytes())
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
    tensor.raw_data = ctypes.string_at(result.data_ptr(), result.tensor_size_in_bytes())
    return freeze(numpy_helper.to_array(tensor))


def _frozen(result: Value) -> Value:
    return Items(map(_frozen, result)) if isinstance(result, list) else freeze(result)
