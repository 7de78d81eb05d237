"""A bar that shows how far a long job has got. A log file is spared it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

_PATIENCE, _INTERVAL = 1.0, 0.2  # Seconds before it first shows, and between updates.
_WIDTH = 24


@contextmanager
def progress(doing: str, unit: str = "step") -> Iterator[Callable[[int, int], None] | None]:
    """Yield what to call with the number done, and the whole or 0. The line goes at the end."""
    in_notebook = type(sys.stdout).__module__.startswith("ipykernel")
    stream = sys.stdout if in_notebook else sys.stderr  # A notebook paints stderr as an error.
    is_watched = stream and (in_notebook or stream.isatty())
    if not is_watched or os.environ.get("ONNXSCOPE_PROGRESS") == "0":
        yield None
        return
    due, line = monotonic() + _PATIENCE, ""

    def show(done: int, total: int) -> None:
        nonlocal due, line
        if monotonic() >= due:
            bar = "#" * (_WIDTH * done // total if total else 0)
            due = monotonic() + _INTERVAL
            line = f"{doing} [{bar:{_WIDTH}}] {unit} {done:,} of {total:,}"
            line = line if total else f"{doing}: {unit} {done:,}"
            print(f"\r{line}", end="", file=stream, flush=True)

    try:
        yield show
    finally:
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=stream, flush=True)
