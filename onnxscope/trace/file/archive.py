"""Write a journal as a ZIP archive, and read one back."""

from __future__ import annotations

import gc
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from onnxscope.device.base import CPU
from onnxscope.errors import InputError, OnnxScopeError
from onnxscope.model.folders import MayRead
from onnxscope.model.program import Graph, Program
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

TRACE = Format("onnxtrace", 3, "trace")
SUFFIX = f".{TRACE.name}"
_ONE_RUN = TRACE._replace(version=2)  # Version 3 adds only calls, so older readers get the others.


class Opened(NamedTuple):
    """A trace file whose manifest has been read."""

    archive: zipfile.ZipFile
    file: IO[bytes]
    manifest: dict[str, Any]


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


def write_journal(journal: Journal, path: Path, *, embed_weights: bool) -> None:
    with writing(path) as (archive, file):
        reference, elsewhere = (None, {}) if embed_weights else refer_to(journal.program, path)
        _ONE_RUN.write_manifest(archive, device_json(journal) | {"weights": reference})
        with writing_values(archive, file, elsewhere) as values:
            model = ProgramWriter(journal.program, values)
            run = run_json(journal, model.numbers, values)
        write_json(archive, "model.json", model.json)
        write_json(archive, "run.json", run)


def read_journal(path: Path, model: Path | None = None, may_read: MayRead | None = None) -> Journal:
    """`model` is where referenced weights are now."""
    with reading(path) as (archive, file, manifest):
        if "calls" in manifest:
            raise ValueError(
                "it holds calls, where one run is needed. Pick one call, as open_trace(path)[0]"
            )
        source, weights = referred_weights(manifest.get("weights"), path, model, may_read)
        with finding_damage():
            values = read_values(archive, file, path, weights)
            parts = ProgramReader(read_json(archive, "model.json"), values, source)
            return read_run(manifest, typed(read_json(archive, "run.json"), dict), parts, values)


def holds_calls(path: Path) -> bool:
    """Whether a trace file is of many calls."""
    with reading(path) as opened:
        return "calls" in opened.manifest


@contextmanager
def writing(path: Path) -> Iterator[tuple[zipfile.ZipFile, IO[bytes]]]:
    with _without_collecting(), replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        yield archive, file


@contextmanager
def reading(path: Path) -> Iterator[Opened]:
    """Provide a trace file. Whatever is wrong with it becomes an `InputError` that names it."""
    try:
        with _without_collecting(), open_file(path) as file:
            if not (start := file.read(2)):
                raise ValueError(f"it is empty. {SAVE_AGAIN}")
            if start != b"PK":
                raise ValueError("it is not a trace file. trace.save writes one")
            with open_archive(file) as archive:
                yield Opened(archive, file, TRACE.read_manifest(archive))
    except DAMAGE as error:
        raise InputError(f"Cannot open the trace {os.fspath(path)!r}: {reason(error)}.") from error


@contextmanager
def finding_damage() -> Iterator[None]:
    """Call the file damaged if its members cannot be read."""
    try:
        yield
    except (KeyError, OnnxScopeError, RecursionError, ValueError, zipfile.error) as error:
        raise ValueError(f"it is damaged ({reason(error)}). {SAVE_AGAIN}") from error


def device_json(journal: Journal) -> dict[str, Any]:
    device, details = journal.options.device, journal.options.device_details
    return {"device": device, "device_details": details, "notes": journal.notes}


def run_json(journal: Journal, graphs: Mapping[Graph, int], values: ValueWriter) -> dict[str, Any]:
    return _request_json(journal, values) | log_json(journal, graphs, values)


def read_run(
    device: dict[str, Any], run: dict[str, Any], model: ProgramReader, values: Sequence[Value]
) -> Journal:
    """Return the journal of what `device_json` and `run_json` gave."""
    journal = _empty_journal(device, run, model.program, values)
    LogReader(journal, model, values).read(run)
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
    device: dict[str, Any], run: dict[str, Any], program: Program, values: Sequence[Value]
) -> Journal:
    feeds = {name: row(values, number) for name, number in typed(run["inputs"], dict).items()}
    precision = None if run["precision"] is None else read_dtype(run["precision"])
    if not {*program.graph.required_inputs} <= feeds.keys() <= program.graph.value_names:
        raise malformed("set of inputs", [*feeds])
    if typed(run["seed"], int) < 0 or not (precision is None or is_float(precision)):
        raise malformed("seed and precision", [run["seed"], run["precision"]])
    options = Options(
        (CPU,),
        typed(device["device_details"], dict),
        seed=run["seed"],
        precision=precision,
        keep_float32=frozenset(items(run["keep_float32"], int)),
        notes=tuple(map(wording, typed(device["notes"], list))),
        recorded_on=wording(device["device"]),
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
