"""Open a saved run as a `Trace`."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from onnxscope.model.folders import MayRead
from onnxscope.runtime.custom import NewOps, by_operator
from onnxscope.trace.file.archive import is_trace_file, read_journal
from onnxscope.trace.trace import Trace
from onnxscope.writing import PathLike, checked_path

_Subject = TypeVar("_Subject")


def open_trace(
    path: PathLike, *, model: PathLike | None = None, new_ops: NewOps | None = None
) -> Trace:
    """Open what `Trace.save` wrote. A value is read from the file when it is first needed.

    `model` says where the model is now, if the trace refers to its weights. A file holds no code,
    so `new_ops` gives your own kernels again, for where a comparison has to run their nodes.
    """
    moved = None if model is None else checked_path(model, "model")
    journal = read_journal(checked_path(path, "A trace to open"), moved)
    journal.options = replace(journal.options, new_ops=by_operator(new_ops))
    return Trace(journal)


def opened(subject: _Subject) -> _Subject | Trace:
    """Return the trace if given the path to one, and anything else as it is."""
    is_path = isinstance(subject, str | os.PathLike)
    path = checked_path(subject, "A file") if is_path else None
    return open_trace(path) if path and is_trace_file(path) else subject


def reopened(path: PathLike, *, may_read: MayRead) -> Trace:
    """Open a trace for someone who may read only some files."""
    return Trace(read_journal(Path(path), may_read=may_read))
