"""Write a run in the formats of other tools: .npz, Chrome's timeline and ONNX's test layout."""

from __future__ import annotations

import json
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from onnx import helper

from onnxscope.errors import InputError, warn
from onnxscope.model.boundary import input_type, output_type, tensors_in
from onnxscope.model.declared import Declared, MapType, OptionalType, SequenceType, TensorType
from onnxscope.model.program import Graph
from onnxscope.model.standalone import Standalone, TensorWriter
from onnxscope.text import listing
from onnxscope.trace.journal import Journal
from onnxscope.trace.names import ByName
from onnxscope.trace.steps import Step, by_name, operands_of, results_of
from onnxscope.values import (
    FLOAT32,
    HostArray,
    Value,
    describe,
    is_added,
    is_float,
    is_tensor,
    to_host,
)
from onnxscope.writing import replacing, write_failure

_TRACK = {"pid": 1, "tid": 1}
_DATA_SET = "test_data_set_0"
_FIELDS = {TensorType: "tensor", SequenceType: "sequence", MapType: "map", OptionalType: "optional"}


def export_npz(journal: Journal, path: Path) -> None:
    """Write the named values, as `numpy.load` reads them without a pickle."""
    values, left_out = ByName(journal, journal.values), []
    computed = {name for graph in journal.graph.graphs() for name in graph.producers}
    exported = {*journal.feeds, *computed, *journal.graph.outputs}
    # numpy.savez would want them all in memory, and takes "file" for its own argument.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name in filter(exported.__contains__, values.all_names()):
            if not is_tensor(value := values[name]) or "\0" in name:
                left_out.append(name)
                continue
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _in_a_type_of_numpy(to_host(value)), allow_pickle=False)
    if left_out:
        warn(f".npz cannot hold {listing(left_out)}, as it has only tensors. save keeps all.")


def _in_a_type_of_numpy(array: HostArray) -> HostArray:
    """Each of these wider types holds every value exactly."""
    if is_added(array.dtype):
        return array.astype(FLOAT32 if is_float(array.dtype) else np.int8)
    return array.astype(str) if array.dtype.hasobject else array


def export_timeline(journal: Journal, path: Path) -> None:
    """Write the steps in Chrome's trace format, which Perfetto opens."""
    title = f"{journal.program.name} on {journal.options.device}"
    naming = {"ph": "M", "name": "process_name", **_TRACK, "args": {"name": title}}
    events = [naming, *sorted(_slices(journal), key=lambda event: (event["ts"], -event["dur"]))]
    with replacing(path) as file:
        file.write(json.dumps({"traceEvents": events}).encode())


def _slices(journal: Journal) -> Iterator[dict[str, Any]]:
    """Lay the steps end to end. A node with a body spans its steps, without the pauses between.

    Times are whole microseconds, since a viewer drops a slice that rounding lets stick out.
    """
    now, starts = 0, list[int]()  # Of the nodes whose bodies are running.
    for step in journal.steps:
        depth = len(step.frames)
        starts += [now] * (depth - len(starts))
        if len(starts) > depth:
            start = starts.pop()
        else:
            start, now = now, now + max(round(step.seconds * 1e6), 1)
        yield {
            "ph": "X",
            "name": step.node.label,
            "cat": step.node.operator,
            "ts": start,
            "dur": now - start,
            **_TRACK,
            "args": _details(step),
        }


def _details(step: Step) -> dict[str, Any]:
    node = step.node
    details = {
        "device": step.device,
        "kernel": step.kernel,
        "note": step.note,
        "compile_seconds": step.compile_seconds,
        "iterations": [frame.iteration for frame in step.frames],
        "inputs": {n: describe(v) for n, v in by_name(node.inputs, operands_of(step)).items()},
        "outputs": {n: describe(v) for n, v in by_name(node.outputs, results_of(step)).items()},
    }
    return {key: detail for key, detail in details.items() if detail}


def export_test_data(journal: Journal, folder: Path) -> None:
    """Write model.onnx, and its values in test_data_set_0.

    A run that has not reached its end gives only its inputs, which is enough to repeat it.
    """
    feeds, graph = journal.feeds, journal.graph
    inputs = {name: to_host(feeds[name]) for name in graph.inputs if name in feeds}
    weights = {name: to_host(w) for name, w in graph.weights.items() if name not in inputs}
    results = graph.outputs if journal.ended and not journal.error else ()
    outputs = {name: to_host(journal.values[name]) for name in results}
    for name, value in outputs.items():  # The model is written in its own precision.
        if is_tensor(value) and (dtype := getattr(graph.types.get(name), "dtype", None)):
            outputs[name] = value.astype(dtype, copy=False)
    whole = replace(graph, inputs=tuple(inputs), weights=weights)
    with filling(folder):
        write_case(folder, whole, inputs, outputs, {}, opsets=journal.program.opsets)


@contextmanager
def filling(folder: Path) -> Iterator[None]:
    """Provide an empty folder, and leave things as they were if filling it fails."""
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            what = "it is not empty" if folder.is_dir() else "it is a file"
            raise ValueError(f"{what}. Name a new or empty folder")
        new = [path for path in (folder, *folder.parents) if not path.exists()]
        (folder / _DATA_SET).mkdir(parents=True)  # Of two exports at once, one gets past this.
        try:
            yield
        except BaseException:
            with suppress(OSError):
                shutil.rmtree(folder / _DATA_SET)
                for path in list(folder.iterdir()):
                    path.unlink()
                for path in new:
                    path.rmdir()
            raise
    except (EncodeError, MemoryError, OSError, ValueError) as error:
        raise InputError(f"Cannot export to {str(folder)!r}: {write_failure(error)}.") from error


def write_case(
    folder: Path,
    graph: Graph,
    inputs: Mapping[str, Value],
    expected: Mapping[str, Value],
    actual: Mapping[str, Value],
    *,
    opsets: Mapping[str, int] | None = None,
) -> None:
    """Only a whole model has `opsets`. It keeps its declared types; a part gets the values' own."""
    given = [*tensors_in([*inputs.values(), *graph.weights.values()])]
    # Tensors of indices come last, as they say least about what an empty sequence would hold.
    near = sorted([*tensors_in([*expected.values()]), *given], key=lambda t: t.dtype == "i8")
    usual = near[0].dtype if near else FLOAT32
    kept = {n: t for n, t in graph.types.items() if opsets and getattr(t, "dtype", None)}
    input_types = {
        name: kept.get(name) or input_type(name, value, graph.types.get(name), graph.nodes, usual)
        for name, value in inputs.items()
    }
    model = Standalone(replace(graph, types=input_types), folder / "model.onnx", opsets)
    inferred, dtypes = model.inferred_outputs(), {tensor.dtype for tensor in given}
    hints = {name: inferred.get(name) or graph.types.get(name) for name in graph.outputs}
    output_types = {
        name: kept.get(name)
        or output_type(_typical(value, actual.get(name), dtypes), hints[name], usual)
        for name, value in expected.items()
    }
    if opsets:
        model.annotate({n: kind for n, kind in graph.types.items() if n not in graph.outputs})
    model.save(hints | output_types)
    # The actual values get no folder, which ONNX Runtime's test runner would take for a data set.
    for stem, values, types in (
        (f"{_DATA_SET}/input", inputs, input_types),
        (f"{_DATA_SET}/output", expected, output_types),
        ("actual", actual, output_types),
    ):
        for index, (name, declared) in enumerate(types.items()):
            if name in values and _is_of(values[name], declared):
                _save_value(values[name], declared, name, folder / f"{stem}_{index}.pb")


def _typical(expected: Value, actual: Value, dtypes: set[Any]) -> Value:
    """Of two sides in different precisions, return that which has the operands' precision."""
    both = is_tensor(expected) and is_tensor(actual)
    return actual if both and expected.dtype not in dtypes and actual.dtype in dtypes else expected


def _is_of(value: Value, declared: Declared | None) -> bool:
    """A faulty result of another kind, as a tensor for a map, cannot be saved under that type."""
    match declared:
        case OptionalType(item):
            return value is None or _is_of(value, item)
        case SequenceType(item):
            return isinstance(value, list) and all(_is_of(one, item) for one in value)
        case MapType():
            return isinstance(value, dict)
    return is_tensor(value)


def _save_value(value: Value, declared: Declared, name: str, path: Path) -> None:
    message = _message(value, declared, TensorWriter(path, tensors_in(value)))
    message.name = name
    path.write_bytes(message.SerializeToString())


def _message(value: Value, declared: Declared | None, writer: TensorWriter) -> Any:
    match declared:
        case OptionalType(item):
            held = {} if value is None else {"value": _message(value, item, writer)}
            return _container(onnx.OptionalProto, item, held)
        case SequenceType(item):
            items = [_message(one, item, writer) for one in value]
            return _container(onnx.SequenceProto, item, {"values": items})
        case MapType(np.dtype() as key, item):
            return onnx.MapProto(
                key_type=helper.np_dtype_to_tensor_dtype(key),
                keys=[one for one in value if not isinstance(one, str)],
                string_keys=[one.encode() for one in value if isinstance(one, str)],
                values=_message(value.values(), SequenceType(item), writer),
            )
    dtype = None if is_tensor(value) else getattr(declared, "dtype", None)  # A map holds numbers.
    return writer.tensor(np.asarray(value, dtype))


def _container(message: Any, item: Declared | None, content: Mapping[str, Any]) -> Any:
    kind = _FIELDS[type(item) if item else TensorType]
    fields = {f"{kind}_{name}": held for name, held in content.items()}
    return message(elem_type=getattr(message, kind.upper()), **fields)
