"""Find a case in the installed onnx package. Nothing is downloaded."""

from __future__ import annotations

import fnmatch
import json
import math
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from onnxscope.cases.case import Case
from onnxscope.cases.generated import node_cases
from onnxscope.errors import UnknownNameError
from onnxscope.text import suggestion
from onnxscope.values import Value

_PACKAGE = Path(onnx.__file__).parent
_RTOL, _ATOL = 1e-3, 1e-7  # What onnx's loader takes for a case that names none.


def get_test_case(name: str) -> Case:
    """Return the case of ONNX's backend suite that has exactly this name, such as "test_abs".

    The first call generates the node cases, which takes some seconds, and caches them on disk.
    """
    if isinstance(name, str):
        if folder := _folders().get(name):
            return _read_folder(folder)
        if name in node_cases().names:
            return node_cases().read(name)
    names = list_test_cases()
    spelled = f"test_{str(name).lower().removeprefix('test_')}"
    hint = suggestion(spelled, names) or " list_test_cases() has the names."
    raise UnknownNameError(f"onnx {onnx.__version__} has no test case {name!r}.{hint}")


def list_test_cases(pattern: str = "*") -> list[str]:
    """Return the names of the cases, or of those that match a glob such as "test_conv*"."""
    return sorted(fnmatch.filter({*_folders(), *node_cases().names}, str(pattern)))


@cache
def _folders() -> dict[str, Path]:
    """Return the cases that ship as files, without those whose model has to be downloaded."""
    folders = (_PACKAGE / "backend/test/data").glob("*/test_*")
    return {folder.name: folder for folder in folders if _model_file(folder).is_file()}


def _settings(folder: Path) -> dict[str, Value]:
    file = folder / "data.json"
    return json.loads(file.read_bytes()) if file.is_file() else {}


def _model_file(folder: Path) -> Path:
    url = _settings(folder).get("url")
    return _PACKAGE.parent / url if url else folder / "model.onnx"


def _read_folder(folder: Path) -> Case:
    file, settings = _model_file(folder), _settings(folder)
    model = onnx.load(file)
    weights = {weight.name for weight in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]

    def read(stem: Path, values: list[onnx.ValueInfoProto]) -> list[Value]:
        return [_read_value(Path(f"{stem}_{i}.pb"), value.type) for i, value in enumerate(values)]

    outputs = list(model.graph.output)
    data_sets = [
        (read(data / "input", inputs), read(data / "output", outputs))
        for data in sorted(folder.glob("test_data_set_*"))
    ]
    if "url" in settings:  # A light model: only its outputs are stored, beside it.
        data_sets = [([*map(_ramp, inputs)], read(file.with_name(f"{file.stem}_output"), outputs))]
    rtol, atol = settings.get("rtol", _RTOL), settings.get("atol", _ATOL)
    return Case(folder.name, model, data_sets, rtol, atol)


def _read_value(file: Path, declared: onnx.TypeProto) -> Value:
    if declared.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(file.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(file))


def _ramp(value: onnx.ValueInfoProto) -> Value:
    """Return the input that the suite feeds a light model: evenly spaced from 0 to 1."""
    shape = [dimension.dim_value or 1 for dimension in value.type.tensor_type.shape.dim]
    size = math.prod(shape)
    return (np.arange(size).reshape(shape) / size).astype(np.float32)
