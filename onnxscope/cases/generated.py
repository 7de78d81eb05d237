"""The node cases, which onnx generates anew in each process, cached in one ZIP archive.

Each model and tensor is a member in ONNX's own format, and `<case>.json` says how they nest.
"""

from __future__ import annotations

import io
import json
import os
import tempfile
import warnings
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from onnxscope.cases.case import Case
from onnxscope.values import Value

_FORMAT = 1


class Archive:
    def __init__(self, data: bytes) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        members = self._zip.namelist()
        self.names = frozenset(m.removesuffix(".json") for m in members if m.endswith(".json"))
        if not self.names or self._zip.testzip():
            raise zipfile.BadZipFile

    def read(self, name: str) -> Case:
        entry = json.loads(self._zip.read(f"{name}.json"))
        model = onnx.ModelProto.FromString(self._zip.read(f"{name}.onnx"))
        data_sets = [(inputs, outputs) for inputs, outputs in self._value(entry["data_sets"])]
        return Case(name, model, data_sets, entry["rtol"], entry["atol"])

    def _value(self, stored: Any) -> Value:
        if isinstance(stored, str):
            tensor = onnx.TensorProto.FromString(self._zip.read(stored))
            return numpy_helper.to_array(tensor).copy()
        return stored and [self._value(item) for item in stored]


@cache
def node_cases() -> Archive:
    """A cache that is missing or damaged is made anew; one that cannot be saved is done without."""
    with suppress(OSError, RuntimeError, ValueError, NotImplementedError, zipfile.error):
        return Archive(_cache_file().read_bytes())
    data = _generate()
    with suppress(OSError, RuntimeError):  # The latter where there is no home folder.
        _save(data, _cache_file())
    return Archive(data)


def _cache_file() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return folder / "onnxscope" / f"cases-{_FORMAT}-onnx-{onnx.__version__}.zip"


def _save(data: bytes, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        draft = Path(scratch, file.name)
        draft.write_bytes(data)
        draft.replace(file)  # Another process sees the whole archive or none.


def _generate() -> bytes:
    from onnx.backend.test.loader import load_model_tests

    state = np.random.get_state()  # onnx seeds the global generator, which is the user's.
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            cases = load_model_tests(kind="node")
    finally:
        np.random.set_state(state)
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for case in cases:
            assert case.model
            sets = _stored(archive, case.name, case.data_sets)
            entry = {"data_sets": sets, "rtol": float(case.rtol), "atol": float(case.atol)}
            archive.writestr(f"{case.name}.json", json.dumps(entry))
            archive.writestr(f"{case.name}.onnx", case.model.SerializeToString())
    return data.getvalue()


def _stored(archive: zipfile.ZipFile, member: str, value: Value) -> Any:
    """Write each tensor as a member, and return the value with their names in their places."""
    if value is None:
        return None
    if isinstance(value, list | tuple):
        return [_stored(archive, f"{member}/{i}", item) for i, item in enumerate(value)]
    if not isinstance(value, onnx.TensorProto):
        value = numpy_helper.from_array(np.asarray(value))
    archive.writestr(member, value.SerializeToString())
    return member
