"""Local and total error along the run, in a bounded number of bins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from onnxscope.comparison.finding import Finding
from onnxscope.view.wording import error_text, frames_text

BINS = 256
_UNKNOWN = -1.0  # Less than any error, so that `max` drops it.


class _Bin(NamedTuple):
    """The worst of some neighbouring findings. Each field merges by `max`."""

    total: float
    local: float
    tolerance: float
    worst: tuple[bool, float, int]
    """Of the finding that a click goes to: whether it is a culprit, its error, minus its number."""


class ErrorPlot:
    """When the bins are full, each pair becomes one. So a finding is read only once."""

    def __init__(self) -> None:
        self._bins: list[_Bin] = []
        self._width = 1
        self._read = 0
        self._points: list[dict[str, Any]] = []

    def render(self, findings: Sequence[Finding], selected: int | None) -> dict[str, Any]:
        if self._read < len(findings):
            for number in range(self._read, len(findings)):
                self._add(number, findings[number])
            self._read = len(findings)
            self._points = [_point(found, findings) for found in self._bins]
        return {
            "points": self._points,
            "selected": None if selected is None else selected // self._width,
        }

    def _add(self, number: int, finding: Finding) -> None:
        if number == BINS * self._width:
            self._bins = [*map(_merged, self._bins[::2], self._bins[1::2])]
            self._width *= 2
        errors = finding.total_error, finding.local_error, finding.tolerance
        total, local, tolerance = (_UNKNOWN if math.isnan(e) else e for e in errors)
        is_culprit = finding.verdict == "culprit"
        new = _Bin(total, local, tolerance, (is_culprit, local if is_culprit else total, -number))
        self._bins.append(_merged(self._bins.pop(), new) if number % self._width else new)


def _merged(first: _Bin, second: _Bin) -> _Bin:
    fields: Any = map(max, first, second)
    return _Bin(*fields)


def _point(found: _Bin, findings: Sequence[Finding]) -> dict[str, Any]:
    is_culprit, _, minus_number = found.worst
    worst = findings[-minus_number]
    inside = f" in {frames_text(worst.frames)}" if worst.frames else ""
    local, total = error_text(worst.local_error), error_text(worst.total_error)
    return {
        "total": height_of(found.total),
        "local": height_of(found.local),
        "tolerance": height_of(found.tolerance),
        "culprit": is_culprit,
        "number": -minus_number,
        "caption": f"{worst.node.label}{inside}: {worst.verdict}, local {local}, total {total}",
    }


def height_of(error: float) -> float | str | None:
    """Return the logarithm. JSON has no infinities, so those are words."""
    if error < 0:
        return None
    return "zero" if error == 0 else "inf" if error == math.inf else round(math.log10(error), 2)
