"""Write a journal as a ZIP archive, and read one back."""

from __future__ import annotations

import gc
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from onnxscope.device.base import CPU
from onnxscope.errors import InputError, OnnxScopeError
from onnxscope.model.folders import MayRead
from onnxscope.model.program import Program
from onnxscope.trace.file.container import (
    Format,
    read_json,
    read_values,
    write_json,
    writing_values,
)
from onnxscope.trace.file.fields import (
    dtype_name,
    items,
    malformed,
    read_dtype,
    row,
    typed,
    wording,
)
from onnxscope.trace.file.log import LogReader, log_json
from onnxscope.trace.file.program import ProgramReader, ProgramWriter
from onnxscope.trace.file.reference import refer_to, referred_weights
from onnxscope.trace.file.values import ValueWriter
from onnxscope.trace.journal import Edit, Journal, Options
from onnxscope.trace.saved.damage import (
    DAMAGE,
    SAVE_AGAIN,
    open_archive,
    open_file,
    reason,
)
from onnxscope.values import Value, is_float
from onnxscope.writing import replacing

TRACE = Format("onnxtrace", 2, "trace")
SUFFIX = f".{TRACE.name}"


@contextmanager
def _without_collecting() -> Iterator[None]:
    """The JSON has many objects and no cycle, and each collection would read every sequence."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting()
def write_journal(journal: Journal, path: Path, *, embed_weights: bool) -> None:
    program, options = journal.program, journal.options
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        reference, elsewhere = (None, {}) if embed_weights else refer_to(program, path)
        manifest = {
            "device": options.device,
            "device_details": options.device_details,
            "notes": journal.notes,
            "weights": reference,
        }
        TRACE.write_manifest(archive, manifest)
        with writing_values(archive, file, elsewhere) as values:
            model = ProgramWriter(program, values)
            run = _request_json(journal, values) | log_json(journal, model.numbers, values)
        write_json(archive, "model.json", model.json)
        write_json(archive, "run.json", run)


@_without_collecting()
def read_journal(path: Path, model: Path | None = None, may_read: MayRead | None = None) -> Journal:
    """`model` is where referenced weights are now."""
    try:
        with open_file(path) as file:
            return _read(file, path, model, may_read)
    except DAMAGE as error:
        raise InputError(f"Cannot open the trace {os.fspath(path)!r}: {reason(error)}.") from error


def _read(file: IO[bytes], path: Path, model: Path | None, may_read: MayRead | None) -> Journal:
    if not (start := file.read(2)):
        raise ValueError(f"it is empty. {SAVE_AGAIN}")
    if start != b"PK":
        raise ValueError("it is not a trace file. trace.save writes one")
    with open_archive(file) as archive:
        manifest = TRACE.read_manifest(archive)
        source, weights = referred_weights(manifest.get("weights"), path, model, may_read)
        try:
            values = read_values(archive, file, path, weights)
            parts = ProgramReader(read_json(archive, "model.json"), values)
            run = typed(read_json(archive, "run.json"), dict)
            program = replace(parts.program, path=source)
            journal = _empty_journal(manifest, run, program, values)
            LogReader(journal, parts, values).read(run)
        except (KeyError, OnnxScopeError, RecursionError, ValueError, zipfile.error) as error:
            raise ValueError(f"it is damaged ({reason(error)}). {SAVE_AGAIN}") from error
    return journal


def _request_json(journal: Journal, values: ValueWriter) -> dict[str, Any]:
    """Return what decides the run, apart from its model and its device."""
    options = journal.options
    return {
        "inputs": {name: values.number(value) for name, value in journal.feeds.items()},
        "inputs_generated": journal.feeds_generated,
        "seed": options.seed,
        "precision": None if options.precision is None else dtype_name(options.precision),
        "keep_float32": sorted(options.keep_float32),
        "keep": None if journal.keep is None else sorted(journal.keep),
        "edits": [[edit.name, values.number(edit.value), edit.position] for edit in journal.edits],
    }


def _empty_journal(
    manifest: dict[str, Any], run: dict[str, Any], program: Program, values: Sequence[Value]
) -> Journal:
    feeds = {name: row(values, number) for name, number in typed(run["inputs"], dict).items()}
    precision = None if run["precision"] is None else read_dtype(run["precision"])
    if not {*program.graph.required_inputs} <= feeds.keys() <= program.graph.value_names:
        raise malformed("set of inputs", [*feeds])
    if typed(run["seed"], int) < 0 or not (precision is None or is_float(precision)):
        raise malformed("seed and precision", [run["seed"], run["precision"]])
    options = Options(
        (CPU,),
        typed(manifest["device_details"], dict),
        seed=run["seed"],
        precision=precision,
        keep_float32=frozenset(items(run["keep_float32"], int)),
        notes=tuple(map(wording, typed(manifest["notes"], list))),
        recorded_on=wording(manifest["device"]),
    )
    return Journal(
        program,
        options,
        feeds,
        feeds_generated=typed(run["inputs_generated"], bool),
        edits=[_edit(edit, values) for edit in typed(run["edits"], list)],
        keep=None if run["keep"] is None else frozenset(items(run["keep"], str)),
    )


def _edit(found: Any, values: Sequence[Value]) -> Edit:
    match found:
        case [str(name), value, None | int() as position]:
            return Edit(name, row(values, value), position)
    raise malformed("edit", found)
