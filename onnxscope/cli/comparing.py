"""`onnxscope compare`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

from onnxscope.cli.dumps import compare_dumps
from onnxscope.cli.output import FINDING, FINE, say
from onnxscope.cli.running import check_output, inputs_of, recorded
from onnxscope.cli.settings import configured
from onnxscope.cli.showing import draw
from onnxscope.comparison.result import compare
from onnxscope.difference.tolerance import Tolerances
from onnxscope.errors import InputError, ModelError
from onnxscope.model.files import read_skeleton_or_file
from onnxscope.model.loading import load
from onnxscope.recorded import Trace, opened
from onnxscope.runtime.feeds import Inputs, checked_feeds
from onnxscope.text import count
from onnxscope.trace.saved import read_saved

_OF_VALUES = (".npy", ".npz", ".safetensors")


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
    sides = [opened(path) for path in paths]
    models = [i for i, side in enumerate(sides) if isinstance(side, Path) and _is_model(side)]
    if expected is None and not (models and (devices or precisions)):
        raise InputError("Give a second file, or a model with a --device or a --precision.")
    runs = _options_of_runs(len(models), inputs, devices, precisions, keep_float32, settings)
    for index, options in zip(models, runs, strict=True):
        given = inputs or _inputs_from(sides[1 - index], paths[index], 1 - index in models)
        sides[index] = recorded(paths[index], given, seed=seed, **options)
    if not any(isinstance(side, Trace) for side in sides):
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


def _is_model(path: Path) -> bool:
    """Where the name leaves it open, what is no model counts as saved values."""
    if path.suffix.lower() == ".onnx":
        return True
    if path.is_file() and path.suffix.lower() not in _OF_VALUES:
        with suppress(ModelError):
            return bool(read_skeleton_or_file(path))
    return False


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


def _inputs_from(other: Trace | Path, model: Path, other_is_model: bool) -> Inputs | None:
    """Return what the other side ran on, or None if neither has run, so that any inputs will do."""
    if isinstance(other, Path) and other_is_model:
        return None
    graph = load(model, lazily=True).graph
    if isinstance(other, Trace):
        given = inputs_of(other)
    else:
        names, types = graph.required_inputs, graph.types
        saved = read_saved(other, inputs=names, outputs=graph.outputs, types=types)
        given = {name: saved[name] for name in names if name in saved}
    try:
        return checked_feeds(graph, given)
    except InputError as error:
        raise InputError(
            f"The other side does not hold the inputs of {model.name}. {error} Pass --inputs."
        ) from error
