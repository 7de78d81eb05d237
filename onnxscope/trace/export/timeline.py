"""A run's steps in Chrome's trace format, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Step, by_name, operands_of, results_of
from onnxscope.values import describe
from onnxscope.writing import replacing

_TRACK = {"pid": 1, "tid": 1}


def export_timeline(journal: Journal, path: Path) -> None:
    title = f"{journal.setup.program.name} on {journal.setup.device}"
    naming = {"ph": "M", "name": "process_name", **_TRACK, "args": {"name": title}}
    events = [naming, *sorted(_slices(journal), key=lambda event: (event["ts"], -event["dur"]))]
    with replacing(path) as file:
        file.write(json.dumps({"traceEvents": events}).encode())


def _slices(journal: Journal) -> Iterator[dict[str, Any]]:
    """Lay the steps end to end. A node with a body spans its steps, without the pauses between.

    Times are whole microseconds, since a viewer drops a slice that rounding lets stick out.
    """
    now, starts = 0, list[int]()  # Of the nodes whose bodies are running.
    for step in journal.steps:
        depth = len(step.frames)
        starts += [now] * (depth - len(starts))
        if len(starts) > depth:
            start = starts.pop()
        else:
            start, now = now, now + max(round(step.seconds * 1e6), 1)
        yield {
            "ph": "X",
            "name": step.node.label,
            "cat": step.node.operator,
            "ts": start,
            "dur": now - start,
            **_TRACK,
            "args": _details(step),
        }


def _details(step: Step) -> dict[str, Any]:
    node = step.node
    details = {
        "device": step.device,
        "kernel": step.kernel,
        "note": step.note,
        "compile_seconds": step.compile_seconds,
        "iterations": [frame.iteration for frame in step.frames],
        "inputs": {n: describe(v) for n, v in by_name(node.inputs, operands_of(step)).items()},
        "outputs": {n: describe(v) for n, v in by_name(node.outputs, results_of(step)).items()},
    }
    return {key: detail for key, detail in details.items() if detail}
