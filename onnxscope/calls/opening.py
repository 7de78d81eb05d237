"""`open_trace`, for the file of one run or of many calls."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TypeVar, cast

from onnxscope.calls.file import read_series
from onnxscope.calls.result import Calls, series_of
from onnxscope.model.folders import MayRead
from onnxscope.recorded import Trace, journal_of
from onnxscope.runtime.custom import NewOps, by_operator
from onnxscope.trace.file.archive import TRACE, holds_calls, read_journal
from onnxscope.writing import PathLike, checked_path

_Subject = TypeVar("_Subject")


def open_trace(
    path: PathLike, *, model: PathLike | None = None, new_ops: NewOps | None = None
) -> Trace | Calls:
    """Open what `Trace.save` or `Calls.save` wrote. A value is read when it is first needed.

    `model` says where the model is now, if the trace refers to its weights. A file holds no code,
    so `new_ops` gives your own kernels again, for where a comparison has to run their nodes.
    """
    moved = None if model is None else checked_path(model, "model")
    found = reopened(checked_path(path, "A trace to open"), model=moved)
    kernels = by_operator(new_ops)
    for journal in series_of(found).journals if isinstance(found, Calls) else [journal_of(found)]:
        journal.options = replace(journal.options, new_ops=kernels)
    return found


def reopened(
    path: Path, *, model: Path | None = None, may_read: MayRead | None = None
) -> Trace | Calls:
    """Open a trace file, also for someone who may read only some files."""
    if holds_calls(path):
        return Calls(read_series(path, model, may_read))
    return Trace(read_journal(path, model, may_read))


def opened_calls(subject: _Subject) -> _Subject | Calls:
    """Return the calls if given the path to a file of them, and anything else as it is."""
    if not isinstance(subject, str | os.PathLike):
        return subject
    if TRACE.is_in(path := checked_path(subject, "A file")) and holds_calls(path):
        return Calls(read_series(path))
    return cast("_Subject", subject)
