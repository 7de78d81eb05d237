"""Write a culprit as a bug report: a model, its data in ONNX's test layout, and a script."""

from __future__ import annotations

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from onnx import helper

from onnxscope.errors import InputError
from onnxscope.model.boundary import input_type, output_type, tensors_in
from onnxscope.model.declared import Declared, MapType, OptionalType, SequenceType, TensorType
from onnxscope.model.program import Graph, Node
from onnxscope.model.standalone import Standalone, TensorWriter
from onnxscope.text import listing, printable
from onnxscope.values import FLOAT32, HostArray, Value, is_tensor

_DATA_SET = "test_data_set_0"
_FIELDS = {TensorType: "tensor", SequenceType: "sequence", MapType: "map", OptionalType: "optional"}


@dataclass(frozen=True)
class Reproduction:
    """A fault, with all that it takes to see it again. The values are in host memory."""

    nodes: Sequence[Node]
    """In running order. The last is the culprit, and any others are its region."""
    weights: Mapping[str, HostArray]
    inputs: Mapping[str, Value]
    expected: Mapping[str, Value]
    """The outputs of the exported graph, with the right values."""
    actual: Mapping[str, Value]
    """What the faulty side gave for the same names."""
    rtol: float
    atol: float
    explanation: str
    """A sentence or two for the top of the script."""
    types: Mapping[str, Declared] = field(default_factory=dict)
    """What the model declares, which an empty sequence or an optional does not show."""


def export(reproduction: Reproduction, folder: str | os.PathLike[str]) -> Path:
    """Write the report into a new or empty folder, and return it. A failure leaves nothing."""
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"The folder to export to is a path, not {type(folder).__name__}.")
    path = Path(os.path.expanduser(folder))  # noqa: PTH111 - Path's raises for an unknown user.
    try:
        with _filling(path):
            _write(reproduction, path)
    except (EncodeError, MemoryError, OSError, ValueError) as error:
        reason = printable(str(getattr(error, "strerror", None) or error)) or "out of memory"
        raise InputError(f"Cannot export to {os.fspath(path)!r}: {reason.rstrip('.')}.") from error
    return path


@contextmanager
def _filling(folder: Path) -> Iterator[None]:
    """Provide an empty folder, and leave things as they were if filling it fails."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        what = "it is not empty" if folder.is_dir() else "it is a file"
        raise ValueError(f"{what}. Name a new or empty folder")
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    (folder / _DATA_SET).mkdir(parents=True)  # Of two exports at once, only one gets past this.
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


def _write(case: Reproduction, folder: Path) -> None:
    given = [*tensors_in([*case.inputs.values(), *case.weights.values()])]
    # Tensors of indices come last, as they say least about what an empty sequence would hold.
    near = sorted([*tensors_in([*case.expected.values()]), *given], key=lambda t: t.dtype == "i8")
    usual = near[0].dtype if near else FLOAT32
    inputs = {
        name: input_type(name, value, case.types.get(name), case.nodes, usual)
        for name, value in case.inputs.items()
    }
    model = Standalone(_graph(case, inputs), folder / "model.onnx")
    inferred, dtypes = model.inferred_outputs(), {tensor.dtype for tensor in given}
    outputs = {
        name: output_type(
            _typical(value, case.actual.get(name), dtypes),
            inferred.get(name) or case.types.get(name),
            usual,
        )
        for name, value in case.expected.items()
    }
    model.save(outputs)
    # The actual values get no folder, which ONNX Runtime's test runner would take for a data set.
    for stem, values, types in (
        (f"{_DATA_SET}/input", case.inputs, inputs),
        (f"{_DATA_SET}/output", case.expected, outputs),
        ("actual", case.actual, outputs),
    ):
        for index, (name, declared) in enumerate(types.items()):
            if name in values and _is_of(values[name], declared):
                _save_value(values[name], declared, name, folder / f"{stem}_{index}.pb")
    (folder / "reproduce.py").write_text(_script(case), encoding="utf-8")


def _graph(case: Reproduction, inputs: Mapping[str, Declared]) -> Graph:
    read = dict.fromkeys([*(name for node in case.nodes for name in node.reads), *case.expected])
    known = {*inputs, *(name for node in case.nodes for name in node.outputs)}
    if missing := [name for name in read if name not in known and name not in case.weights]:
        raise ValueError(f"there is no value for {listing(missing)}")
    return Graph(
        name=case.nodes[-1].label,
        nodes=tuple(case.nodes),
        inputs=tuple(inputs),
        outputs=tuple(case.expected),
        weights={name: case.weights[name] for name in read if name not in known},
        types=inputs,
        captures=(),
    )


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


def _script(case: Reproduction) -> str:
    """Text from the model goes only into comments, below the lines that can name an encoding."""
    source = resources.files(__package__).joinpath("reproduce.py.txt").read_text(encoding="utf-8")
    comment = textwrap.wrap(printable(case.explanation), 98, break_on_hyphens=False)
    rtol, atol = (min(sys.float_info.max, float(limit)) for limit in (case.rtol, case.atol))
    settings = "".join(f"# {line}\n" for line in comment) + f"RTOL, ATOL = {rtol!r}, {atol!r}\n"
    return re.sub(r"# What went wrong.*\nRTOL.*\n", lambda _: settings, source)
