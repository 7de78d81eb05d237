"""Write a capture's log as a ZIP archive like a trace's, and read one back."""

from __future__ import annotations

import os
import zipfile
from pathlib import Path
from typing import Any

from onnxscope.errors import InputError, OnnxScopeError
from onnxscope.pytorch.log import Line, Log, Operation, Weight
from onnxscope.trace.file.container import (
    Format,
    read_json,
    read_values,
    write_json,
    writing_values,
)
from onnxscope.trace.file.fields import items, malformed, row, typed, wording
from onnxscope.trace.saved.damage import DAMAGE, SAVE_AGAIN, open_archive, open_file, reason
from onnxscope.values import Value, is_tensor
from onnxscope.writing import replacing

CAPTURE = Format("onnxcapture", 1, "capture")
_NAMED = ("inputs", "settings", "outputs", "inner")


def write_log(log: Log, path: Path) -> None:
    lines = {line: n for n, line in enumerate(dict.fromkeys(each.line for each in log.operations))}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        CAPTURE.write_manifest(archive, {"module": log.title, "notes": log.notes})
        with writing_values(archive, file, {}) as values:
            tensors = [*map(values.number, log.values)]
            weights = [
                [tensor, each.name, each.shape, values.number(each.fingerprint), each.tolerance]
                for tensor, each in log.weights.items()
            ]
        operations = [
            [each.name, each.module, lines[each.line], each.operands, each.results, each.numbers]
            for each in log.operations
        ]
        call = {"tensors": tensors, "weights": weights, "lines": [*lines], "operations": operations}
        write_json(archive, "call.json", call | {name: getattr(log, name) for name in _NAMED})


def read_log(path: Path) -> Log:
    try:
        with open_file(path) as file, open_archive(file) as archive:
            manifest = CAPTURE.read_manifest(archive)
            try:
                values = read_values(archive, file, path, {})
                return _log(manifest, typed(read_json(archive, "call.json"), dict), values)
            except (
                KeyError,
                OnnxScopeError,
                RecursionError,
                TypeError,
                ValueError,
                zipfile.error,
            ) as error:
                raise ValueError(f"it is damaged ({reason(error)}). {SAVE_AGAIN}") from error
    except DAMAGE as error:
        raise InputError(
            f"Cannot open the capture {os.fspath(path)!r}: {reason(error)}."
        ) from error


def _log(manifest: dict[str, Any], call: dict[str, Any], values: list[Value]) -> Log:
    def array(number: Any) -> Value:
        if (value := row(values, number)) is not None and not is_tensor(value):
            raise malformed("tensor", value)
        return value

    log = Log(wording(manifest["module"]), [*map(array, call["tensors"])])
    log.notes += map(wording, typed(manifest["notes"], list))
    known = range(len(log.values))
    lines = [
        Line(wording(file), typed(number, int), wording(text), *items(rest, int))
        for file, number, text, *rest in call["lines"]
    ]
    for tensor, name, shape, marks, tolerance in call["weights"]:
        weight = Weight(wording(name), items(shape, int), array(marks), typed(tolerance, float))
        log.weights[row(known, tensor)] = weight
    for name, module, line, *ends, numbers in call["operations"]:
        operands, results = ([row(known, tensor) for tensor in end] for end in ends)
        place = wording(name), wording(module), row(lines, line)
        log.operations.append(Operation(*place, operands, results, tuple(map(float, numbers))))
    for part in _NAMED:
        getattr(log, part).update(
            {name: row(known, n) for name, n in typed(call[part], dict).items()}
        )
    return log
