"""Tell from its content which format a file or folder is in, and hand it to that reader."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from onnxscope.errors import InputError
from onnxscope.model.declared import Declared, misfit
from onnxscope.text import listing
from onnxscope.trace.saved.damage import (
    DAMAGE,
    SAVE_AGAIN,
    by_name,
    open_file,
    our_kind,
    reason,
    size_of,
    within,
)
from onnxscope.trace.saved.data_set import numbered_files, read_data_set
from onnxscope.trace.saved.naming import Wanted
from onnxscope.trace.saved.npy import (
    MAGIC,
    PYTORCH_ADVICE,
    npy_files,
    read_npy,
    read_npy_files,
    read_npz,
)
from onnxscope.trace.saved.ort_dump import ORT_SUFFIX, dumped_files, read_ort_dump
from onnxscope.trace.saved.polygraphy import read_polygraphy
from onnxscope.trace.saved.safetensors import read_safetensors, read_shards
from onnxscope.trace.saved.trtexec import TRTEXEC_START, as_json, read_trtexec
from onnxscope.values import Value
from onnxscope.writing import checked_path

_SAVEZ = "Save values by name with numpy.savez"
_READ_BY_FOLDER = "ONNX's test data is read by the folder. Name the folder of input_N.pb"
_OTHER_FORMATS = {  # How such a file starts; what it is, and what to do.
    rb"\Z": f"it is empty. {SAVE_AGAIN}",
    rb"\x80[\x02-\x05]": f"it is a pickle, and {PYTORCH_ADVICE}",
    rb"version https://git-lfs": "it is a git-LFS pointer. Run `git lfs pull` to get the data",
    rb"\x1f\x8b": "it is compressed with gzip. Unpack it first",
    rb"\x89HDF": f"it is an HDF5 file. {_SAVEZ}",
}


def read_saved(
    source: str | os.PathLike[str],
    *,
    inputs: Sequence[str],
    outputs: Sequence[str] | None,
    types: Mapping[str, Declared | None] | None = None,
) -> dict[str, Value]:
    """Read the values of one run. Of several, only inputs may be cut to the first."""
    first, *later = read_iterations(source, inputs=inputs, outputs=outputs, types=types)
    held = f"{os.fspath(source)!r} holds {len(later) + 1:,} iterations"
    if later and outputs is not None:
        raise InputError(
            f"{held}, and one run cannot agree with them all. Run each one's inputs in a Session "
            "and call compare(session.calls, path), or use `onnxscope compare MODEL OUTPUTS "
            "--inputs INPUTS` with as many iterations in both files."
        )
    if later:
        warnings.warn(f"{held}. The first is used.", stacklevel=2)
    return first


def read_iterations(
    source: str | os.PathLike[str],
    *,
    inputs: Sequence[str],
    outputs: Sequence[str] | None,
    types: Mapping[str, Declared | None] | None = None,
) -> list[dict[str, Value]]:
    """Read a file or a folder of values, in any of the formats in docs/saved-values.md.

    It returns those of each run. Only Polygraphy saves more than one.
    ONNX's test data is numbered, so `inputs` and `outputs` name the values that carry no name.
    With `outputs=None`, only its inputs are read. `types` has the model's values, each with its
    declared type or None. It restores the names and types that a format loses.
    """
    path = checked_path(source, "The place of saved values")
    wanted = Wanted(inputs, outputs, types or {})
    try:
        return _read_folder(path, wanted) if path.is_dir() else _read_file(path, wanted)
    except DAMAGE as error:
        raise InputError(
            f"Cannot read values from {os.fspath(path)!r}: {reason(error)}."
        ) from error


def _read_file(path: Path, wanted: Wanted) -> list[dict[str, Value]]:
    with open_file(path) as file:
        start = file.read(1024)
        file.seek(0)
        # First, as it starts with a length, which can look like the start of any other format.
        if re.match(rb".{4}\0{4}\s*\{", start, re.DOTALL):
            return [read_safetensors(path)]
        if path.suffix.lower() == ORT_SUFFIX:
            return [read_ort_dump([path], wanted)]
        if kind := our_kind(start):
            raise ValueError(f"it is a {kind}, not saved values. Open it with open_{kind}")
        if start.startswith(b"PK"):
            return [read_npz(file, wanted)]
        if start.startswith(MAGIC):
            return [_read_one_array(path.stem, file, wanted)]
        for form, message in _OTHER_FORMATS.items():
            if re.match(form, start):
                raise ValueError(message)
        if path.suffix.lower() == ".pb":
            raise ValueError(_READ_BY_FOLDER)
        # A bracket has to come before any word, so that a large foreign file is not read whole.
        if path.suffix.lower() == ".json" or re.match(rb"\W*[\[{]", start):
            return _read_json(path, file, wanted)
    raise ValueError(f"it is not an .npz, .npy, safetensors, Polygraphy or trtexec file. {_SAVEZ}")


def _read_one_array(stem: str, file: IO[bytes], wanted: Wanted) -> dict[str, Value]:
    """It is the value that the file is named after, or else the model's only input or output."""
    name = wanted.restored([stem])[stem]
    ends = wanted.inputs if wanted.outputs is None else wanted.outputs
    meant = ends[0] if len(ends) == 1 and name not in wanted.names else name
    array = read_npy(file, size_of(file), wanted.dtype(meant))
    if wanted.outputs is None and meant not in wanted.names:
        raise ValueError(
            f"it is one array with no name, and the model takes {listing(ends)}. Name a folder "
            "with a NAME.npy for each, or save them by name with numpy.savez"
        )
    # An array of another shape than the output's is more likely some value on the way there.
    is_other = wanted.outputs is not None and misfit(array, wanted.types.get(meant), {}, meant)
    return {name if is_other else meant: array}


def _read_json(path: Path, file: IO[bytes], wanted: Wanted) -> list[dict[str, Value]]:
    try:
        text = _decoded(file.read())
        is_trtexec = TRTEXEC_START.match(text)
        document = json.loads(as_json(text) if is_trtexec else text, object_pairs_hook=by_name)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is not valid JSON ({error}). {SAVE_AGAIN}, as UTF-8") from error
    if is_trtexec:
        return [read_trtexec(document, wanted)]
    match document:
        case {"weight_map": dict(places)} if "polygraphy_class" not in places:
            return [read_shards(path, places)]
    return read_polygraphy(document, wanted)


def _decoded(data: bytes) -> str:
    return data.decode(json.detect_encoding(data))


def _read_folder(folder: Path, wanted: Wanted) -> list[dict[str, Value]]:
    if numbered_files(folder, "input") or numbered_files(folder, "output"):
        return [read_data_set(folder, wanted)]
    entries = sorted(path.name for path in folder.iterdir())
    if sets := [name for name in entries if re.fullmatch("(?i)test_data_set_[0-9]+", name)]:
        if len(sets) > 1:
            raise ValueError(f"it holds several data sets: {listing(sets)}. Name one of them")
        with within(sets[0]):
            return _read_folder(folder / sets[0], wanted)
    if dumped := dumped_files(folder):
        return [read_ort_dump(dumped, wanted)]
    if files := npy_files(folder):
        return [read_npy_files(files, wanted)]
    if numbered := [name for name in entries if re.fullmatch(r"(?i)[0-9]+\.json", name)]:
        iterations = []
        for name in sorted(numbered, key=lambda name: int(name.partition(".")[0])):
            with within(name):
                iterations += _read_file(folder / name, wanted)
        return iterations
    others = f"If the values are in one of {listing(entries)}, name that" if entries else _SAVEZ
    raise ValueError(
        f"the folder holds no .npy or .tensorproto files and no input_N.pb or output_N.pb. {others}"
    )
