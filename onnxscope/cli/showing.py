"""`onnxscope show`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from onnxscope.calls.opening import opened_calls
from onnxscope.cli.lab import check_lab, open_in_lab
from onnxscope.display import show
from onnxscope.errors import InputError, OnnxScopeError
from onnxscope.model.files import read_skeleton_or_file
from onnxscope.recorded import opened_subject
from onnxscope.trace.file.archive import SUFFIX


def show_file(file: Path, output: Path | None) -> None:
    if output:
        draw(file, output)
        return
    if is_model := opened_subject(opened_calls(file)) is file:
        read_skeleton_or_file(file)  # A mistake is better told here than in a browser.
    if file.suffix.lower() != (suffix := ".onnx" if is_model else SUFFIX):
        raise InputError(f"JupyterLab knows it only by the ending {suffix}. Rename it, or pass -o.")
    check_lab("pass -o report.html")
    open_in_lab(file)


def draw(subject: Any, output: Path) -> None:
    try:
        widget = show(subject)
    except ImportError as error:
        raise OnnxScopeError(
            f"Drawing needs {error.name}, which a full install of onnxscope brings."
        ) from error
    widget.save(output)
