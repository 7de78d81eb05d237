"""Read a model's protobuf, and say what a file is when it is not a model."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import onnx
from google.protobuf import json_format

from onnxscope.errors import ModelError
from onnxscope.model.skeleton import read_skeleton
from onnxscope.reading import Source
from onnxscope.text import printable

LFS_POINTER = b"version https://git-lfs"

_EXPORT, _CONVERT = "Export the model to ONNX first", "Convert it to ONNX first"
_OTHER_FORMATS = {  # How such a file starts; what it is, and what to do.
    LFS_POINTER: "it is a git-LFS pointer. Run `git lfs pull` to get the model",
    rb'PK.{28}manifest.json.{,64}"onnxtrace".{,16}"calls"': (
        "it holds recorded calls. Pick one call, as open_trace(path)[0]"
    ),
    rb'PK.{28}manifest.json.{,64}"onnxtrace"': "it is a trace file. Open it with open_trace",
    rb"PK\x03\x04": f"it is a ZIP archive, such as a PyTorch or NumPy file. {_EXPORT}",
    rb"\x80[\x02-\x05]": f"it is a pickle, such as a PyTorch checkpoint. {_EXPORT}",
    rb'.{4}\0{4}\{"': f"it is a safetensors file, which holds only weights. {_EXPORT}",
    rb"\x89HDF": f"it is an HDF5 file, such as a Keras model. {_CONVERT}",
    rb"GGUF": f"it is a GGUF model. {_CONVERT}",
    rb".{4}TFL3": f"it is a TensorFlow Lite model. {_CONVERT}",
    rb".{4}ORTM": "it is in ONNX Runtime's own format. Use the .onnx file that it was made from",
    rb"\x1f\x8b": "it is compressed with gzip. Unpack it first",
    rb"\xff\xfe|\xfe\xff": "it is UTF-16 text. Save it as UTF-8",
    rb"\x93NUMPY": "it is a NumPy array. The model comes first, and then its inputs",
    rb"\s*<(?i:!doctype|html)": "it is a web page. Download the file that the page shows",
}
_TEXT_FORMATS = {  # The first word of each. A binary model starts like none of these.
    rb"\W*<\s*(ir_version|opset_import)": "onnxtxt",
    rb'\W*\{\s*"(ir_?[vV]ersion|graph)"': "json",
    rb"\W*ir_version\s*:": "textproto",
}


def read_skeleton_or_file(path: Path) -> onnx.ModelProto:
    """Read a model, leaving its large weights in the file where that is possible."""
    if path.is_file():  # A pipe can be read only once.
        with _opened(path) as file:
            if skeleton := read_skeleton(file):
                return skeleton
    return read_file(path)


def read_file(path: Path) -> onnx.ModelProto:
    with _opened(path) as file:
        data = file.read()
    return parse(data, repr(os.fspath(path)), path.suffix.lower())


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    source = Source(path)
    try:
        with source.open() as file:
            yield file
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ModelError(f"Cannot read the model {source.name}: {reason}.") from error


def parse(data: bytes, subject: str, extension: str = "") -> onnx.ModelProto:
    """Parse a model in the format that its content, or else its extension, shows.

    `subject` names it in errors.
    """
    by_extension = onnx.serialization.registry.get_format_from_file_extension(extension)
    form = _matching(_TEXT_FORMATS, data[:256]) or by_extension or "protobuf"
    try:
        model = _deserialize(data, form)
    except Exception as error:  # Each format's parser has its own error types.
        if re.search("(?i)max_?depth|too deep|recursion", str(error)):
            raise ModelError(
                f"{subject} cannot be read: its bodies nest deeper than the 31 levels that "
                "protobuf parses. Pass the ModelProto itself, or move bodies into functions."
            ) from error
        detail = "it is truncated, damaged or in another format. Download or export it again"
        if form != "protobuf":
            detail = f"it is not valid {form} ({printable(str(error)[:300])})"
        raise _not_a_model(data, subject, detail) from error
    if not model.HasField("graph"):
        what = "it holds no graph" if data else "it is empty"
        raise _not_a_model(data, subject, f"{what}. Download or export it again")
    return model


def _deserialize(data: bytes, form: str) -> onnx.ModelProto:
    if form == "json":
        return json_format.ParseDict(json.loads(data), onnx.ModelProto())
    content = data if form == "protobuf" else data.decode("utf-8-sig")
    with warnings.catch_warnings(action="ignore"):  # That the text syntax is experimental.
        return onnx.serialization.registry.get(form).deserialize_proto(content, onnx.ModelProto())


def _not_a_model(data: bytes, subject: str, fallback: str) -> ModelError:
    return ModelError(
        f"{subject} is not an ONNX model: {_matching(_OTHER_FORMATS, data) or fallback}."
    )


def _matching(table: dict[bytes, str], data: bytes) -> str | None:
    return next((entry for start, entry in table.items() if re.match(start, data, re.DOTALL)), None)
