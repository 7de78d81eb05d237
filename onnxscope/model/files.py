"""Read a model's protobuf, and say what a file is when it is not a model."""

from __future__ import annotations

import os
from pathlib import Path

import onnx

from onnxscope.errors import ModelError
from onnxscope.model.skeleton import read_skeleton
from onnxscope.text import printable

_OTHER_FORMATS = (  # Offset, signature, what it is and what to do.
    (0, b"version https://git-lfs", "it is a git-LFS pointer. Run `git lfs pull` to get the model"),
    (0, b"PK\x03\x04", "it is a ZIP archive, such as a PyTorch or NumPy file"),
    (0, b"\x80\x02", "it is a pickle, such as a PyTorch checkpoint. Export it to ONNX first"),
    (0, b"\x89HDF", "it is an HDF5 file, such as a Keras model. Convert it to ONNX first"),
    (4, b"ORTM", "it is in ONNX Runtime's own format. Use the .onnx file that it was made from"),
    (4, b"TFL3", "it is a TensorFlow Lite model. Convert it to ONNX first"),
)


def read_skeleton_or_file(path: Path) -> onnx.ModelProto:
    """Read a model, leaving its large weights in the file where that is possible."""
    return (is_binary(path) and read_skeleton(path)) or read_file(path)


def read_file(path: Path) -> onnx.ModelProto:
    """Read a binary model, or one in the text format that the extension names."""
    subject = repr(os.fspath(path))
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ModelError(f"Cannot read the model {subject}: {reason}.") from error
    return parse(data, subject, _format_of(path))


def parse(data: bytes, subject: str, form: str = "protobuf") -> onnx.ModelProto:
    """Parse a serialised model. `subject` names it in errors."""
    try:
        # Editors on Windows put a byte-order mark before text.
        content = data if form == "protobuf" else data.decode("utf-8-sig")
        model: onnx.ModelProto = onnx.serialization.registry.get(form).deserialize_proto(
            content, onnx.ModelProto()
        )
    except Exception as error:  # Each format's parser has its own error types.
        detail = "it is truncated, damaged or in another format"
        if form != "protobuf":
            detail = f"it is not valid {form} ({printable(str(error)[:300])})"
        raise _not_a_model(data, subject, detail) from error
    if not model.HasField("graph"):
        raise _not_a_model(data, subject, "it holds no graph" if data else "it is empty")
    return model


def is_binary(path: Path) -> bool:
    return _format_of(path) == "protobuf"


def _format_of(path: Path) -> str:
    extension = path.suffix.lower()
    return onnx.serialization.registry.get_format_from_file_extension(extension) or "protobuf"


def _not_a_model(data: bytes, subject: str, fallback: str) -> ModelError:
    known = (what for offset, magic, what in _OTHER_FORMATS if data.startswith(magic, offset))
    return ModelError(f"{subject} is not an ONNX model: {next(known, fallback)}.")
