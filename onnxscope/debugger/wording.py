"""A debugger's state in words, for its `repr` and for the widget."""

from __future__ import annotations

from collections.abc import Iterator

from onnxscope.calls.uncached import Uncached
from onnxscope.comparison.finding import place_of
from onnxscope.comparison.pytorch.reference import CapturedCall
from onnxscope.comparison.result import Comparison
from onnxscope.debugger.cursor import Cursor
from onnxscope.text import listing, printable
from onnxscope.trace.journal import Journal, Options
from onnxscope.trace.steps import Values, frames_in_words
from onnxscope.values import describe

_GENERATED = "The inputs were generated from their declared types."
_PATH_SHOWN = 5


def summary(cursor: Cursor) -> str:
    if cursor.error:
        state = f"stopped by a failure\n{cursor.error}"
    elif cursor.stop:
        state = f"at position {cursor.position:,}, before {cursor.stop.node}"
    else:
        state = "at the end of the run"
    ours, theirs = sides(cursor)
    against = f" against {theirs}" if cursor.blame and cursor.blame.other.journal else ""
    lines = [f"Debugger of {cursor.journal.program.name} on {ours}{against}, {state}"]
    return "\n".join([*lines, *_details(cursor)])


def sides(cursor: Cursor) -> tuple[str, str]:
    """Name the present run, and what it is compared with, or "" if it is not."""
    journal, blame = cursor.journal, cursor.blame
    ours = _run_name(journal.options)
    if not blame:
        return ours, ""
    if cursor.history.compares_with_previous:
        return ours, "the run before the edit"
    if not (other := blame.other.journal):
        if isinstance(blame.other, CapturedCall):
            return ours, "PyTorch"
        if isinstance(blame.other, Uncached):
            return ours, "its uncached run"
        return ours, "expected values" if blame.criteria.ours_is_actual else "given values"
    theirs = _run_name(other.options)
    if other.program.name != journal.program.name:
        return ours, f"{other.program.name} on {theirs}"
    if not blame.other.alignment.same_graph:
        return ours, f"another model on {theirs}"
    return ours, f"another run on {theirs}" if theirs == ours else theirs


def edits(journal: Journal) -> str:
    """Say which values the user has replaced in a run, or return ""."""
    names = dict.fromkeys(edit.name for edit in journal.edits)
    return f"This run is edited: {listing(names, 3)} replaced." if names else ""


def notes(cursor: Cursor) -> list[str]:
    """Say where the inputs came from, and how the devices ran the model on both sides."""
    ours, other = cursor.journal, cursor.blame and cursor.blame.other.journal
    theirs = (note for note in (other.notes if other else ()) if note not in ours.notes)
    origin = filter(None, [cursor.caption, _GENERATED if ours.feeds_generated else ""])
    return [*map(printable, (*origin, *ours.notes, *(f"The other run: {n}" for n in theirs)))]


def place_just_run(cursor: Cursor) -> str:
    """Name the run of the node that the latest move ended because of, or return ""."""
    return place_of(step.node, step.frames) if (step := cursor.subject) else ""


def reason_for_stop(cursor: Cursor) -> str:
    """Say that a breakpoint ended the latest move, with its condition if it has one, or ""."""
    if not (hit := cursor.hit):
        return ""
    return f"Breakpoint {printable(hit.description)}" if hit.condition else "Breakpoint"


def _run_name(options: Options) -> str:
    return options.device + ("" if options.precision is None else f" in {options.precision.name}")


def _details(cursor: Cursor) -> Iterator[str]:
    for frame in () if cursor.error else reversed(cursor.frames):
        yield f"  inside {frame.node}, iteration {frame.iteration}"
    if cursor.hit and cursor.subject:
        yield f"{reason_for_stop(cursor)}: after {place_just_run(cursor)}"
    if path := cursor.failure_path():
        yield "Its operands come from, nearest first:"
        yield from (f"  {step}" for step in path[:_PATH_SHOWN])
        if len(path) > _PATH_SHOWN:
            yield "  and more, in failure_path"
    if cursor.watches:
        yield f"Watching {Values(in_scope := cursor.watched())}"
        for name in cursor.watches:
            if name not in in_scope and (seen := cursor.last_seen(name, cursor.focus)):
                yield f"  {name!r} was {describe(seen.value)}{frames_in_words(seen.frames)}"
    if cursor.journal.edits:
        yield edits(cursor.journal)
    yield from notes(cursor)
    if cursor.blame and ((comparison := Comparison(cursor.blame)).culprits or cursor.done):
        yield str(comparison)
