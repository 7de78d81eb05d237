"""`compare`: turn whatever the user gives for the two sides into a run and a reference."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from onnx.model_container import ModelContainer

from onnxscope.calls.comparing import compare_calls
from onnxscope.calls.opening import opened_calls
from onnxscope.calls.recording import Recorder
from onnxscope.calls.result import Calls, series_of
from onnxscope.comparison.mask import MaskOption
from onnxscope.comparison.reference import Side
from onnxscope.comparison.report import why_agreement_is_empty
from onnxscope.comparison.result import Comparison, blame_of, open_blame
from onnxscope.difference.tolerance import Tolerances
from onnxscope.errors import InputError, ModelError, warn
from onnxscope.model.declared import element_type
from onnxscope.model.files import read_skeleton_or_file
from onnxscope.model.loading import Model, Proto, load
from onnxscope.model.program import Graph
from onnxscope.progress import progress
from onnxscope.pytorch.capturing import Capture, is_module, log_of
from onnxscope.pytorch.inputs import feeds_from
from onnxscope.recorded import Trace, journal_of, opened
from onnxscope.recorder import record
from onnxscope.runtime.casts import WIDTHS, in_width
from onnxscope.runtime.feeds import checked_feeds
from onnxscope.runtime.options import prepare
from onnxscope.runtime.run import Run
from onnxscope.trace.saved import read_iterations
from onnxscope.values import Value
from onnxscope.writing import PathLike, checked_path

_Given = TypeVar("_Given")
_OF_VALUES = (".npy", ".npz", ".safetensors")


def compare(
    actual: Side | Model | Calls,
    expected: Side | Model | Calls,
    *,
    allow: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    names: Mapping[str, str] | None = None,
    mask: MaskOption = None,
) -> Comparison:
    """Compare two runs value by value, and name the nodes that add error of their own.

    One side must be a `Trace`, or a model, which then runs on the other side's inputs. Its nodes
    are recomputed from the other side's values, which costs about one more run. The other may be
    such a side too, of the same model or another, a `Capture` of a PyTorch module, a mapping of
    names to arrays, or a path to saved values. A path to a trace or a capture counts as that.

    `Calls` are compared call by call: with other `Calls`, a list of mappings, or Polygraphy's
    iterations. Against any of those, a model runs on the inputs of each.

    Each element may be off by what rounding could have done to it, unless `rtol` or `atol` is
    given. If a side computes more coarsely than its types say, no node is blamed for that, but the
    result is `ok` only if `allow` names it: "tf32", "float16", "bfloat16" or "int8".

    `names` maps the other side's names to the model's. `mask` leaves out padding: it is an array
    that is 1 where elements count, the name of such an input, or a mapping of those by value name.
    """
    tolerances = Tolerances(rtol, atol, allow)
    given = map(opened_calls, (actual, expected))
    sides: list[Any] = [side if isinstance(side, Calls) else opened_side(side) for side in given]
    for place in (0, 1):
        if is_model(sides[place]):
            sides[place] = _run(sides, place, names)
    if any(isinstance(side, Calls) for side in sides):
        return _compared_calls(sides, tolerances, names, mask)
    ours, theirs = max(sides, sides[::-1], key=lambda pair: _detail(pair[0]))
    if not isinstance(ours, Trace):
        raise InputError(
            "One side must be a Trace or a model, since blame needs the nodes, and neither "
            f"{_called(actual)} nor {_called(expected)} is. Use compare(model, expected)."
        )
    run = Run(journal_of(ours)).with_every_value()
    return Comparison(
        open_blame(run, theirs, tolerances, names, mask, ours_is_actual=ours is sides[0])
    )


def _compared_calls(
    sides: Sequence[Any], tolerances: Tolerances, names: Mapping[str, str] | None, mask: MaskOption
) -> Comparison:
    ours, theirs = sides if isinstance(sides[0], Calls) else sides[::-1]
    if isinstance(theirs, str | os.PathLike) and ours:
        saved = saved_iterations(theirs, journal_of(ours[0]).graph)
        # One iteration is read again by its path, which keeps what its format knows of it.
        theirs = saved if len(saved) > 1 else [theirs] if len(ours) == 1 else theirs
    if not isinstance(theirs, Calls | list | tuple):
        raise InputError(
            "Calls are compared with Calls, a model, or the values of each call, not with those of "
            f"one run, as {_called(theirs)} is. Pick one call, as calls[0]."
        )
    other = series_of(theirs) if isinstance(theirs, Calls) else theirs
    return compare_calls(
        series_of(ours), other, tolerances, names, mask, ours_is_actual=ours is sides[0]
    )


def saved_iterations(path: PathLike, graph: Graph) -> list[dict[str, Value]]:
    return read_iterations(
        path, inputs=graph.required_inputs, outputs=graph.outputs, types=graph.types
    )


def opened_side(side: object) -> Any:
    """Return a side of one run, with the path to a trace or a capture opened."""
    if is_module(side):
        raise InputError("To compare a module, capture a call of it: capture(module, *inputs).")
    return opened(one_run(side))


def one_run(given: _Given) -> _Given:
    if isinstance(given, Calls):
        raise InputError("One run is needed here, not Calls. Pick one call, as calls[0].")
    return given


def _called(side: object) -> str:
    return repr(os.fspath(side)) if isinstance(side, str | os.PathLike) else type(side).__name__


def _detail(side: Side) -> int:
    """The side that knows more of its run is the one to recompute."""
    return 1 + (journal_of(side).keep is None) if isinstance(side, Trace) else 0


def assert_close(
    actual: Side | Model | Calls, expected: Side | Model | Calls, **options: Any
) -> None:
    """Raise `AssertionError` with the report, unless it is `ok`. The options are `compare`'s.

    It warns where passing proves nothing, as when both sides give NaN or are the same run.
    """
    __tracebackhide__ = True
    comparison = compare(actual, expected, **options)
    if not comparison.ok:
        raise AssertionError(str(comparison))
    if doubt := why_agreement_is_empty(blame_of(comparison)):
        warn(f"The outputs match, but {doubt}.")


def is_model(side: object) -> bool:
    """Whether a side has yet to run. Where a file's name leaves that open, its content decides."""
    if not isinstance(side, str | os.PathLike):
        return isinstance(side, bytes | Proto | ModelContainer)
    path = checked_path(side, "A file")
    if path.is_file() and path.suffix.lower() not in (*_OF_VALUES, ".onnx"):
        with suppress(ModelError):
            return bool(read_skeleton_or_file(path))
    return path.suffix.lower() == ".onnx"


def inputs_for(
    graph: Graph, sides: Sequence[Any], place: int, names: Mapping[str, str] | None, advice: str
) -> list[dict[str, Value] | None]:
    """Return what each run of the other side took, as inputs of the model at a place among them.

    If neither side has run, any inputs will do. `advice` says what to do if it lacks some.
    """
    if is_model(other := sides[1 - place]):
        return [None]
    if isinstance(other, str | os.PathLike):
        other = saved_iterations(other, graph)
    runs = other if isinstance(other, Calls | list | tuple) and other else [other]
    return [_inputs_of(run, graph, place, names, advice) for run in runs]


def _inputs_of(
    other: Any, graph: Graph, place: int, names: Mapping[str, str] | None, advice: str
) -> dict[str, Value]:
    held, ours = other, {*graph.required_inputs}
    renamed = names if isinstance(names, Mapping) else {}
    if isinstance(other, Trace):  # It may have been given a weight too.
        held, ours = journal_of(other).feeds, {*graph.inputs, *graph.weights}
        if journal_of(other).options.precision:  # State comes back in that type.
            types = {name: element_type(graph.types.get(name)) for name in held}
            widths = {
                name: dtype
                for name, dtype in types.items()
                if dtype is not None and dtype in WIDTHS
            }
            held = {n: in_width(x, widths[n]) if n in widths else x for n, x in held.items()}
        if place == 1 and journal_of(other).keep is None:  # Then `names` lead to the trace's.
            renamed = {to: name for name, to in renamed.items()}
    elif not isinstance(other, Mapping):
        raise InputError(
            "A model is compared with a Capture, a Trace, Calls, a model, a mapping from names to "
            f"arrays, or a path to one of those, not {type(other).__name__}."
        )
    try:
        if isinstance(other, Capture):
            return feeds_from(log_of(other), graph, names)
        found = {renamed.get(name, name): name for name in held}
        return checked_feeds(graph, {name: held[found[name]] for name in found if name in ours})
    except InputError as error:
        lead = "" if isinstance(other, Capture) else "The other side does not hold the inputs. "
        raise InputError(f"{lead}{error} {advice}") from error


def record_each(model: Model, inputs: Sequence[Any], **options: Any) -> Calls:
    """Call a model with one set of inputs after another. It goes on after a call that fails."""
    (engine := prepare(model, **options)).check()
    recorder = Recorder([engine], None)
    with progress("Recording", "call") as show:
        for number, given in enumerate(inputs, 1):
            recorder.call(engine, checked_feeds(engine.program.graph, given))
            if show:
                show(number, len(inputs))
    return Calls(recorder.series())


def _run(sides: Sequence[Any], place: int, names: Mapping[str, str] | None) -> Trace | Calls:
    program = load(sides[place])
    advice = (
        "To give them yourself, put record(model, inputs) in the model's place, or for several "
        "runs a Session's calls."
    )
    inputs = inputs_for(program.graph, sides, place, names, advice)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # The report has them.
        if len(inputs) > 1 or isinstance(sides[1 - place], Calls | list | tuple):
            return record_each(program, inputs)
        return record(program, inputs[0])
