"""Write a journal as a ZIP archive, and read one back."""

from __future__ import annotations

import gc
import json
import os
import re
import struct
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from onnxscope.device.base import CPU
from onnxscope.errors import InputError, OnnxScopeError
from onnxscope.model.folders import MayRead
from onnxscope.model.program import Program
from onnxscope.reading import Source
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
from onnxscope.trace.file.values import ALIGNMENT, ValueReader, ValueWriter
from onnxscope.trace.journal import Edit, Journal, Options
from onnxscope.trace.saved.damage import (
    DAMAGE,
    SAVE_AGAIN,
    open_archive,
    open_file,
    reason,
    size_of,
)
from onnxscope.values import Value, is_float
from onnxscope.writing import replacing

VERSION = 2
SUFFIX = ".onnxtrace"

_MANIFEST, _TENSORS = "manifest.json", "tensors.bin"
_START = re.compile(rb'PK\x03\x04.{26}manifest\.json.{0,64}\{\s*"format":\s*"onnxtrace"', re.DOTALL)
_HEADER = struct.Struct("<4s22xHH")  # Of a member: its mark, and the lengths of what follows.
_ZIP64_FIELD = 20
_PADDING_FIELD = 0xD935  # As Android's zipalign writes it.


def is_trace_file(path: Path) -> bool:
    """Tell by the name, or else by the first bytes."""
    with suppress(OSError, ValueError), open_file(path) as file:
        if _START.match(file.read(256)):
            return True
    return path.suffix.lower() == SUFFIX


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
            "format": "onnxtrace",
            "version": VERSION,
            "device": options.device,
            "device_details": options.device_details,
            "notes": journal.notes,
            "weights": reference,
        }
        _write_json(archive, _MANIFEST, manifest)
        with archive.open(_aligned(_TENSORS, file.tell()), "w", force_zip64=True) as data:
            values = ValueWriter(data, elsewhere)
            model = ProgramWriter(program, values)
            run = _request_json(journal, values) | log_json(journal, model.numbers, values)
        for name, content in (("values", values.rows), ("model", model.json), ("run", run)):
            _write_json(archive, f"{name}.json", content)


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
        manifest = _manifest(archive)
        source, weights = referred_weights(manifest.get("weights"), path, model, may_read)
        try:
            reader = ValueReader(Source(path), _span(archive, file), weights)
            for found in typed(_read_json(archive, "values.json"), list):
                reader.add(found)
            parts = ProgramReader(_read_json(archive, "model.json"), reader.values)
            run = typed(_read_json(archive, "run.json"), dict)
            program = replace(parts.program, path=source)
            journal = _empty_journal(manifest, run, program, reader.values)
            LogReader(journal, parts, reader.values).read(run)
        except (KeyError, OnnxScopeError, RecursionError, ValueError, zipfile.error) as error:
            raise ValueError(f"it is damaged ({reason(error)}). {SAVE_AGAIN}") from error
    return journal


def _manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    match _read_json(archive, _MANIFEST) if _MANIFEST in archive.namelist() else None:
        case {"format": "onnxtrace", "version": int(version)} if version > VERSION:
            raise ValueError(
                f"it has version {version} of the format, and this onnxscope reads up to "
                f"{VERSION}. Upgrade onnxscope"
            )
        case {"format": "onnxtrace", "version": 1 | 2} as manifest:
            return typed(manifest, dict)
    raise ValueError(
        "it is a ZIP archive without a trace's manifest. If it holds saved values, such as an "
        ".npz file, pass its path to compare"
    )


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


def _aligned(name: str, header_start: int) -> zipfile.ZipInfo:
    """Pad a member's header, so that its content can be mapped as arrays."""
    member, field = zipfile.ZipInfo(name), struct.Struct("<HH")
    padding = -(header_start + _HEADER.size + len(name) + _ZIP64_FIELD + field.size) % ALIGNMENT
    member.extra = field.pack(_PADDING_FIELD, padding) + bytes(padding)
    return member


def _span(archive: zipfile.ZipFile, file: IO[bytes]) -> range:
    """Return where the tensors lie in the file."""
    member = archive.getinfo(_TENSORS)
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError("it has been compressed, so its tensors cannot be read one by one")
    if 0 <= member.header_offset <= (size := size_of(file)) - _HEADER.size:
        file.seek(member.header_offset)
        mark, *lengths = _HEADER.unpack(file.read(_HEADER.size))
        start = member.header_offset + _HEADER.size + sum(lengths)
        if mark == b"PK\x03\x04" and start + member.file_size <= size:
            return range(start, start + member.file_size)
    raise ValueError("its tensors are not where it says")


def _write_json(archive: zipfile.ZipFile, name: str, content: Any) -> None:
    text = json.dumps(content, allow_nan=False, separators=(",", ":"))
    archive.writestr(zipfile.ZipInfo(name), text)


def _read_json(archive: zipfile.ZipFile, name: str) -> Any:
    return json.loads(archive.read(name))
