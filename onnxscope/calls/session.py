"""`Session`, which stands in for ONNX Runtime's and records every call."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, helper

from onnxscope.calls.providers import also_of_ort, device_for
from onnxscope.calls.recording import Recorder, split_options
from onnxscope.calls.result import Calls
from onnxscope.calls.state import is_same, outputs_of
from onnxscope.errors import InputError, NodeError, UnknownNameError
from onnxscope.model.declared import (
    Declared,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    element_type,
)
from onnxscope.model.files import read_skeleton_or_file
from onnxscope.model.loading import Model, in_memory, path_of
from onnxscope.model.program import Program
from onnxscope.runtime.casts import WIDTHS, in_width
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.feeds import Inputs, checked_feeds
from onnxscope.runtime.options import prepare
from onnxscope.runtime.sessions.ort_providers import onnxruntime
from onnxscope.text import count, suggestion
from onnxscope.values import DType, Value, is_tensor, to_host

_OF_ORT = ("disabled_optimizers", "enable_fallback", "read_config_from_model")


class NodeArg(NamedTuple):
    """An input or an output, as ONNX Runtime describes it."""

    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Session:
    """Stands in for `onnxruntime.InferenceSession`, and records each call of `run` in `calls`.

    The first of `providers` that is installed is the device, unless `device` or `precision` is
    given; without any, it is "cpu". The other options are `record`'s. One `memory_limit` covers all
    calls. `last` keeps only so many of them, and `keep=[]` only their inputs and outputs.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        last: int | None = None,
        **options: Any,
    ) -> None:
        theirs = {name: options.pop(name) for name in _OF_ORT if name in options}
        of_engine, of_runs = split_options(options, "Session")
        self._disabled, self._sess_options = theirs.get("disabled_optimizers") or (), sess_options
        self._model, self._of_engine = path_or_bytes, of_engine
        self._engine = self._prepared(providers, provider_options)
        self._metadata = _metadata_of(path_or_bytes, self._engine.program.graph.name)
        self._graph, self._lock = self._engine.program.graph, threading.Lock()
        self._recorder = Recorder([self._engine], last, **of_runs)

    @property
    def calls(self) -> Calls:
        """Those so far. A failed one is among them."""
        with self._lock:
            return Calls(self._recorder.series())

    def run(
        self, output_names: Sequence[str] | None, input_feed: Inputs, run_options: Any = None
    ) -> list[Any]:
        """Return the outputs that are named, or all.

        A node that fails raises `NodeError`, and a wrong input `InputError`. What catches the
        errors of ONNX Runtime catches these too.
        """
        try:
            return self._run(output_names, input_feed)
        except (InputError, NodeError) as error:
            raise also_of_ort(error) from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Inputs,
        run_options: Any = None,
    ) -> list[Any]:
        outputs = self.run(output_names, input_dict_ort_values)
        return [onnxruntime().OrtValue.ortvalue_from_numpy(output) for output in outputs]

    def set_providers(
        self,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Make later calls on another device."""
        with self._lock:
            self._engine = self._prepared(providers, provider_options)

    def disable_fallback(self) -> None:
        """Do nothing, since a call that fails is never tried on another provider."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Return no file's name, as ONNX Runtime does when it has not profiled."""
        return ""

    def get_inputs(self) -> list[NodeArg]:
        return self._described(self._graph.required_inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._described(self._graph.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._described(self._engine.program.defaults)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return {name: dict(options) for name, options in self._providers.items()}

    def get_session_options(self) -> Any:
        return self._sess_options

    def io_binding(self) -> None:
        raise InputError("A Session records the calls of run. Turn IO binding off, and use that.")

    def __repr__(self) -> str:
        program, calls = self._engine.program, count(len(self._recorder.runs), "call")
        return f"Session of {program.name} on {self._engine.options.device}: {calls}"

    def _prepared(
        self, providers: Sequence[Any] | None, options: Sequence[Mapping[str, Any]] | None
    ) -> Engine:
        device, chosen = device_for(providers, options, self._sess_options, self._disabled)
        default: dict[str, Any] = {} if self._of_engine.get("precision") else {"device": device}
        (engine := prepare(self._model, **default | self._of_engine)).check()
        self._model, self._providers = engine.program, chosen
        return engine

    def _run(self, output_names: Sequence[str] | None, input_feed: Inputs) -> list[Any]:
        graph = self._graph
        if isinstance(output_names, str):
            raise InputError(f"output_names is a list. Did you mean [{output_names!r}]?")
        for name in (names := [*(output_names or graph.outputs)]):
            if name not in graph.outputs:
                hint = suggestion(name, graph.outputs)
                raise UnknownNameError(f"The model has no output {name!r}.{hint}")
        if isinstance(input_feed, Mapping):
            input_feed = {name: _plain(given) for name, given in input_feed.items()}
        feeds = checked_feeds(graph, input_feed)
        with self._lock:
            journal = self._recorder.call(self._engine, self._shared(feeds)).journal
        if journal.error:
            raise journal.error.with_traceback(None)
        return [_theirs(journal.values[n], element_type(graph.types.get(n))) for n in names]

    def _shared(self, feeds: Mapping[str, Value]) -> dict[str, Value]:
        """Put the last call's arrays in the place of equal inputs, so that none is held twice."""
        if not self._recorder.runs:
            return dict(feeds)
        last = self._recorder.runs[-1].journal
        by_shape: dict[object, list[Value]] = {}
        for value in filter(is_tensor, (*outputs_of(last).values(), *last.feeds.values())):
            by_shape.setdefault(value.shape, []).append(value)

        def shared(value: Value) -> Value:
            known = by_shape.get(getattr(value, "shape", None), [])
            for place, each in enumerate(known):
                if is_same(value, each):
                    known.append(known.pop(place))  # Caches come in order, so the next is first.
                    return to_host(each)
            return value

        return {name: shared(value) for name, value in feeds.items()}

    def _described(self, names: Sequence[str]) -> list[NodeArg]:
        types = (self._graph.types.get(name) for name in names)
        return [
            NodeArg(name, _spelled(kind), [*(getattr(kind, "shape", None) or ())])
            for name, kind in zip(names, types, strict=True)
        ]


def _plain(given: Any) -> Any:
    return given.numpy() if type(given).__name__ == "OrtValue" else given


def _theirs(value: Value, dtype: DType | None) -> Any:
    """Return an output as the caller's own, and in the type that the model declares."""
    if isinstance(value, list):
        return [_theirs(item, dtype) for item in value]
    if not is_tensor(value := to_host(value)):
        return value and dict(value)
    return np.array(
        in_width(value, dtype) if dtype is not None and dtype in WIDTHS else value, order="C"
    )


def _spelled(declared: Declared | None) -> str:
    match declared:
        case SequenceType(item):
            return f"seq({_spelled(item)})"
        case OptionalType(item):
            return f"optional({_spelled(item)})"
        case MapType(key, item):
            return f"map({_element(key)},{_spelled(item)})"
        case TensorType(dtype, _):
            return f"tensor({_element(dtype)})"
    return ""


def _element(dtype: DType | None) -> str:
    code = 0 if dtype is None else helper.np_dtype_to_tensor_dtype(dtype)
    return str(TensorProto.DataType.Name(code)).lower()


def _metadata_of(model: Model, graph_name: str) -> ModelMetadata:
    """A program keeps none, but pipelines read their vocabularies and sample rates from it."""
    path = path_of(model)
    is_loaded = isinstance(model, Program)
    proto = read_skeleton_or_file(path) if path else None if is_loaded else in_memory(model)
    if not isinstance(proto, ModelProto):
        proto = ModelProto()
    notes = proto.doc_string, proto.graph.doc_string
    entries = {entry.key: entry.value for entry in proto.metadata_props}
    return ModelMetadata(
        proto.producer_name, graph_name, proto.domain, *notes, proto.model_version, entries
    )
