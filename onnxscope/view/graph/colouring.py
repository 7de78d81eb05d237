"""Colour the boxes by what was measured of their nodes."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from onnxscope.debugger.cursor import Cursor
from onnxscope.model.program import Node
from onnxscope.text import bytes_text
from onnxscope.trace.extents import NAN, kinds_in
from onnxscope.trace.steps import Step, results_of
from onnxscope.view.panels.summary import size_of
from onnxscope.view.wording import error_text, seconds_text

BY_KIND = "operator kind"

_SHARES = (0.01, 0.05, 0.2, 0.5)
_LEAST_RATIO, _GREATEST_RATIO = 2, 10  # Between the errors of neighbouring shades.
_INFINITE, _CARRIES_NAN, _MAKES_NAN = 1, 2, 3


@dataclass(frozen=True)
class Scale:
    """Five shades, from 1 for the mildest. A reading of 0 gets none."""

    bounds: Sequence[float]
    labels: Mapping[int, str]
    figure: Callable[[float], str]

    def shade(self, reading: float) -> int:
        return bisect_right(self.bounds, reading) + 1 if reading else 0


@dataclass(frozen=True)
class Colouring:
    read: Callable[[Cursor, Step], float | None]
    scale: Callable[[Mapping[Node, float]], Scale]
    note: str
    needs_expected: bool = False


def _error(metric: str, cursor: Cursor, step: Step) -> float | None:
    blame = cursor.blame
    errors = (getattr(finding, metric) for finding in (blame.findings_of(step) if blame else ()))
    return max((error for error in errors if not math.isnan(error)), default=None)


def _non_finite(cursor: Cursor, step: Step) -> float | None:
    if NAN in (kinds := kinds_in(results_of(step))):
        return _MAKES_NAN if "nan" in cursor.births.at(step) else _CARRIES_NAN
    return _INFINITE if kinds else None


def _stepped(bounds: Sequence[float], figure: Callable[[float], str]) -> Scale:
    lowest = [f"< {figure(bounds[0])}", *(f"≥ {figure(bound)}" for bound in bounds)]
    return Scale(bounds, dict(enumerate(lowest, 1)), figure)


def _of_the_largest(figure: Callable[[float], str], readings: Mapping[Node, float]) -> Scale:
    if not (largest := max(readings.values(), default=0)):
        return Scale((), {}, figure)
    return _stepped([float(f"{largest * share:.1g}") for share in _SHARES], figure)


def _of_the_errors(readings: Mapping[Node, float]) -> Scale:
    """Divide the range of the errors evenly, on a log scale. Above 1, all are as bad."""
    if not (errors := [min(error, 1) for error in readings.values() if error]):
        return Scale((), {}, _error_figure)
    largest = max(errors)
    ratio = min(max((largest / min(errors)) ** (1 / 5), _LEAST_RATIO), _GREATEST_RATIO)
    return _stepped([float(f"{largest / ratio**n:.1g}") for n in (4, 3, 2, 1)], _error_figure)


def _error_figure(error: float) -> str:
    return error_text(error).replace(".0e", "e")


_NANS = Scale(
    (_INFINITE, _CARRIES_NAN, _MAKES_NAN, _MAKES_NAN),
    {2: "infinity", 3: "carries NaN", 5: "makes NaN"},
    lambda worst: ("inf", "NaN", "makes NaN")[int(worst) - 1],
)

COLOURINGS = {
    "local error": Colouring(
        partial(_error, "local_error"), _of_the_errors, "No error", needs_expected=True
    ),
    "total error": Colouring(
        partial(_error, "total_error"), _of_the_errors, "No error", needs_expected=True
    ),
    "time": Colouring(
        lambda _, step: step.seconds or None,
        partial(_of_the_largest, seconds_text),
        "Nothing timed",
    ),
    "memory": Colouring(
        lambda _, step: size_of([*results_of(step)]),
        partial(_of_the_largest, bytes_text),
        "No results",
    ),
    "NaN": Colouring(_non_finite, lambda _: _NANS, "No NaN or infinity"),
}
"""Each `note` is what the legend says when nothing is coloured."""
