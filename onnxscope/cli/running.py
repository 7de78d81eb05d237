"""`onnxscope run`, and the running that other commands share."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from onnxscope.cli.output import FINDING, FINE, complain, say, say_json
from onnxscope.cli.settings import configured
from onnxscope.errors import InputError
from onnxscope.model.program import Node
from onnxscope.recorded import Trace, journal_of, opened
from onnxscope.recorder import record
from onnxscope.runtime.feeds import Inputs
from onnxscope.trace.file.archive import SUFFIX
from onnxscope.values import Value, describe, to_host


def run_and_save(
    model: Path,
    outputs: Sequence[str],
    weights: Literal["embed", "reference"],
    keep: Sequence[str],
    max_events: int | None,
    device: str,
    settings: Mapping[str, Any],
    as_json: bool,
    **options: Any,
) -> int:
    outputs = outputs or [model.stem + SUFFIX]
    for output in outputs:
        check_output(Path(output), model, options["inputs"])
    if max_events is not None:
        options["max_events"] = max_events
    (chosen,) = configured([device], settings)
    trace = recorded(model, device=chosen, keep=keep or None, **options)
    if not as_json:
        say(trace)
    for output in outputs:
        if output.endswith(("/", os.sep)) or Path(output).suffix.lower() in (".json", ".npz"):
            trace.export(output)
        else:
            trace.save(output, weights=weights)
        if not as_json:
            say(f"Saved {output}")
    if as_json:
        say_json(_summary(trace) | {"saved": outputs})
    return FINDING if trace.error else FINE


def recorded(model: Path, inputs: Inputs | None, **options: Any) -> Trace:
    """Record without the warnings that the trace repeats, since every command prints those."""
    if isinstance(earlier := opened(inputs), Trace):
        inputs = inputs_of(earlier)
    with warnings.catch_warnings(record=True) as caught:
        trace = record(model, inputs, **options)
    told = " ".join(repr(trace).split())
    for warning in caught:
        if " ".join(str(warning.message).split()) not in told:
            complain(f"Warning: {warning.message}")
    return trace


def inputs_of(trace: Trace) -> Mapping[str, Value]:
    return {name: to_host(value) for name, value in journal_of(trace).feeds.items()}


def check_output(output: Path, *sources: Path | None) -> None:
    """Fail before the work, and never write over what the command reads."""
    if not output.expanduser().parent.is_dir():
        raise InputError(f"There is no folder {str(output.parent)!r} to write to.")
    if any(source and os.path.realpath(source) == os.path.realpath(output) for source in sources):
        raise InputError(f"{str(output)!r} is read by this command. Write to another file.")


def node_json(node: Node | None) -> dict[str, Any]:
    """The fields that name a node, as in a comparison's JSON."""
    return {
        "node": node and node.label,
        "op_type": node and node.op_type,
        "node_id": node and node.id,
    }


def _summary(trace: Trace) -> dict[str, Any]:
    journal, error = journal_of(trace), trace.error
    made = () if error else journal.graph.outputs
    return {
        "ok": not error,
        "error": error and node_json(error.node) | {"message": str(error)},
        "device": trace.device,
        "device_details": trace.device_details,
        "notes": trace.notes,
        "inputs_generated": journal.feeds_generated,
        "steps": len(trace.steps),
        "outputs": {name: describe(journal.values[name]) for name in made},
    }
