"""`onnxscope compare`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from onnxscope.calls.opening import opened_calls
from onnxscope.calls.result import Calls
from onnxscope.cli.dumps import compare_dumps
from onnxscope.cli.output import FINDING, FINE, say
from onnxscope.cli.running import check_output, inputs_of, recorded
from onnxscope.cli.settings import configured
from onnxscope.cli.showing import draw
from onnxscope.comparing import compare, inputs_for, is_model, record_each, saved_iterations
from onnxscope.difference.tolerance import Tolerances
from onnxscope.errors import InputError
from onnxscope.model.loading import load
from onnxscope.pytorch.capturing import Capture
from onnxscope.recorded import Trace, opened
from onnxscope.runtime.feeds import Inputs
from onnxscope.text import count
from onnxscope.trace.saved import read_iterations


def compare_files(
    actual: Path,
    expected: Path | None,
    inputs: Path | None,
    devices: Sequence[str],
    precisions: Sequence[str],
    keep_float32: Sequence[str],
    seed: int,
    allow: str | None,
    rtol: float | None,
    atol: float | None,
    mask: str | None,
    names: Sequence[tuple[str, str]],
    report: Path | None,
    settings: Mapping[str, Any],
    as_json: bool,
) -> int:
    tolerances, paths = Tolerances(rtol, atol, allow), [actual, expected or actual]
    if report:
        check_output(report, *paths, inputs)
        if report.suffix.lower() not in (".html", ".svg"):
            raise InputError(f"--report ends in .html or .svg, unlike {str(report)!r}.")
    sides = [opened(opened_calls(path)) for path in paths]
    models = [i for i, side in enumerate(sides) if is_model(side)]
    if expected is None and not (models and (devices or precisions)):
        raise InputError("Give a second file, or a model with a --device or a --precision.")
    runs = _options_of_runs(len(models), inputs, devices, precisions, keep_float32, settings)
    for index, options in zip(models, runs, strict=True):
        given = _inputs(inputs, sides, index, dict(names))
        if len(given) > 1 or isinstance(sides[1 - index], Calls):
            sides[index] = record_each(paths[index], given, seed=seed, **options)
        else:
            sides[index] = recorded(paths[index], given[0], seed=seed, **options)
    if not any(isinstance(side, Trace | Calls) for side in sides):
        if any(isinstance(side, Capture) for side in sides):
            raise InputError("A capture is compared with its export: give a model or a trace too.")
        if mask or report:
            raise InputError("--mask and --report need a model or a trace on one side.")
        return compare_dumps(paths[0], paths[1], tolerances, dict(names), as_json)
    comparison = compare(
        *sides, allow=allow, rtol=rtol, atol=atol, mask=mask, names=dict(names) or None
    )
    say(comparison.to_json() if as_json else comparison)
    if report:
        draw(comparison, report)
    return FINE if comparison.ok else FINDING


def _options_of_runs(
    models: int,
    inputs: Path | None,
    devices: Sequence[str],
    precisions: Sequence[str],
    keep_float32: Sequence[str],
    settings: Mapping[str, Any],
) -> list[Mapping[str, Any]]:
    uses = {"--inputs": bool(inputs), "--device": len(devices), "--precision": len(precisions)}
    for option, times in uses.items():
        if times > models:
            raise InputError(
                f"{option} is given {count(times, 'time')}, for {count(models, 'model')} to run. "
                "A trace has its own settings."
            )
    if keep_float32 and not precisions:
        raise InputError("--keep-float32 needs a --precision for the other nodes.")
    chosen = configured([*devices, *["cpu"] * (models - len(devices))], settings)
    return [
        {"device": device, "precision": kind, "keep_float32": keep_float32 if kind else ()}
        for device, kind in zip_longest(chosen, precisions)
    ]


def _inputs(
    given: Path | None, sides: Sequence[Any], place: int, names: Mapping[str, str]
) -> Sequence[Inputs | None]:
    """Return the inputs of each run of the model at a place. A capture's are paired by `names`."""
    graph, other = load(sides[place], lazily=True).graph, sides[1 - place]
    source: Any = opened(opened_calls(given))
    if source is None or isinstance(source, Capture):
        advice = "Pass --inputs, or pair names with --name THEIRS OURS."
        return inputs_for(graph, sides if source is None else [source] * 2, place, names, advice)
    if isinstance(source, Trace):
        return [inputs_of(source)]
    each = (
        [*map(inputs_of, source)]
        if isinstance(source, Calls)
        else read_iterations(source, inputs=graph.required_inputs, outputs=None, types=graph.types)
    )
    if len(each) == 1 or isinstance(other, Calls) or is_model(other):
        return each
    is_several = isinstance(other, Path) and len(saved_iterations(other, graph)) > 1
    return each if is_several else [given]  # Reading it for one run says what is left out.
