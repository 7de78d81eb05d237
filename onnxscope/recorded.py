"""A recorded run as the user gets it, from `record` or from a file."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from onnxscope.display import Displayable
from onnxscope.errors import InputError, NodeError, OnnxScopeError
from onnxscope.health.report import Health
from onnxscope.pytorch.capturing import Capture, open_capture
from onnxscope.pytorch.file import CAPTURE
from onnxscope.text import count, printable
from onnxscope.trace.events import Event
from onnxscope.trace.export import export_npz, export_test_data, export_timeline
from onnxscope.trace.file.archive import SUFFIX, TRACE, read_journal, write_journal
from onnxscope.trace.journal import Journal, Options
from onnxscope.trace.names import ByName, RunValues
from onnxscope.trace.steps import Frames, Step
from onnxscope.values import Value, describe
from onnxscope.why.element import Element
from onnxscope.why.tracer import Tracer
from onnxscope.writing import PathLike, checked_path

_Subject = TypeVar("_Subject")
_OUTPUTS_SHOWN = 5
_EXPORTS = {".npz": export_npz, ".json": export_timeline}


class Trace(RunValues, Displayable):
    """Every value of one run: a read-only mapping from top-level name to NumPy value.

    It holds inputs, weights and intermediates. A value inside an If's branch that ran is not
    listed, but can be read by its name too. Get one from `record` or `Debugger.trace`.
    """

    def __init__(self, journal: Journal) -> None:
        super().__init__(ByName(journal, journal.values))
        self._journal = journal
        # Callers get copies, so that sorting the steps cannot reorder the run.
        self._steps: list[Step] = []
        self._events: list[Event] = []

    # Comparing arrays is `compare`'s job.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def outputs(self) -> dict[str, Value]:
        """The model's outputs by name. Raises the error if the run failed."""
        if self.error:
            raise self.error.with_traceback(None)
        if not self._journal.ended:
            raise OnnxScopeError("The run has not reached its end. Call resume() on its debugger.")
        return {name: self[name] for name in self._journal.graph.outputs}

    @property
    def steps(self) -> Sequence[Step]:
        """Every finished dispatch, those in bodies included, in order of completion."""
        if len(self._steps) != len(self._journal.steps):
            self._steps = list(self._journal.steps)
        return self._steps

    @property
    def events(self) -> Sequence[Event]:
        if len(self._events) != len(self._journal.events):
            self._events = list(self._journal.events)
        return self._events

    @property
    def error(self) -> NodeError | None:
        """What ended the run early, if anything did."""
        return self._journal.error

    @property
    def device(self) -> str:
        """The device that was taken. Each step names the one that ran its node."""
        return self._journal.options.device

    @property
    def device_details(self) -> dict[str, Any]:
        """The device's hardware, library versions and settings."""
        return copy.deepcopy(self._journal.options.device_details)

    @property
    def notes(self) -> Sequence[str]:
        """What there is to know about how the device ran the model. Printing shows them too."""
        return list(self._journal.notes)

    def why(self, name: str, index: Any = None, *, frames: Frames = ()) -> Element:
        """Return one element of a value, with the terms that it was made from.

        Negative numbers in `index` count from the end. Without one, it is the first NaN, or else
        the largest magnitude. For a value inside a loop, give the `frames` of its step.
        """
        return self._tracer.ask(name, index, frames)

    @cached_property
    def _tracer(self) -> Tracer:
        return Tracer(self._journal)

    def health(self) -> Health:
        """Find where NaN and infinity are born, what becomes of them, and what float16 can hold.

        It reads every float of the run once, and runs again the nodes that a birth reaches.
        """
        if self._journal.keep is not None:
            raise InputError("health() follows NaN from value to value, so record without keep=.")
        return Health(self._journal)

    def save(self, path: PathLike, *, weights: Literal["embed", "reference"] = "embed") -> None:
        """Write the whole run and its model to one `.onnxtrace` file, for `open_trace`.

        With `weights="reference"`, they stay in the model's file, which is noted with its hash.
        A file that is already there is replaced only once the new one is complete.
        """
        write_journal(self._journal, place_to_save(path, weights), embed_weights=weights == "embed")

    def export(self, path: PathLike) -> None:
        """Write a part of the run for other tools, in the format that the path's end names.

        ".npz" gets the named values but for the weights, and ".json" the timeline, for
        Perfetto. A new or empty folder gets the model, inputs and outputs in ONNX's test layout.
        """
        target = checked_path(path, "The place to export to")
        if (suffix := target.suffix.lower()) in (SUFFIX, ".onnx", ".npy", ".safetensors"):
            raise InputError(
                f"export writes .npz, .json or a folder, not {suffix}. save writes a trace file."
            )
        _EXPORTS.get(suffix, export_test_data)(self._journal, target)

    def __repr__(self) -> str:
        journal = self._journal
        lines = [
            f"Trace of {journal.program.name} on {journal.options.device}"
            f"{_precision_text(journal.options)}: "
            f"{count(len(self.steps), 'step')}, {count(len(self), 'value')}"
        ]
        lines += journal.notes
        if journal.feeds_generated:
            lines.append("The inputs were generated from their declared types.")
        if self.error:
            lines.append(str(self.error))
        elif not journal.ended:
            lines.append("The run has not reached its end.")
        else:
            outputs = journal.graph.outputs
            lines += [
                f"  {printable(name)}: {describe(journal.values[name])}"
                for name in outputs[:_OUTPUTS_SHOWN]
            ]
            if len(outputs) > _OUTPUTS_SHOWN:
                lines.append(f"  and {count(len(outputs) - _OUTPUTS_SHOWN, 'more output')}")
        return "\n".join(lines)


def _precision_text(options: Options) -> str:
    if options.precision is None:
        return ""
    kept = count(len(options.keep_float32), "node")
    return f" in {options.precision.name}" + (
        f", with {kept} in float32" if options.keep_float32 else ""
    )


def journal_of(trace: Trace) -> Journal:
    """Give the other layers what the public interface does not promise."""
    return trace._journal


def place_to_save(path: PathLike, weights: object) -> Path:
    """Check the arguments of a `save`."""
    if weights not in ("embed", "reference"):
        raise InputError(f"weights is 'embed' or 'reference', not {weights!r}.")
    target = checked_path(path, "The file to save to")
    if (suffix := target.suffix.lower()) in (".json", ".npz", ".onnx"):
        raise InputError(
            f"save writes a trace file, not {suffix}. Name it {target.stem + SUFFIX!r}, or "
            "call export for another format."
        )
    return target


def opened(subject: _Subject) -> _Subject | Trace | Capture:
    """Return the trace or the capture if given the path to one, and anything else as it is."""
    if not isinstance(subject, str | os.PathLike):
        return subject
    if TRACE.is_in(path := checked_path(subject, "A file")):
        return Trace(read_journal(path))
    return open_capture(path) if CAPTURE.is_in(path) else cast("_Subject", subject)


def opened_subject(subject: _Subject) -> _Subject | Trace:
    """Open what is to be shown or stepped through."""
    if isinstance(found := opened(subject), Capture):
        raise InputError("A capture has no graph of its own. Compare it with the exported model.")
    return found
