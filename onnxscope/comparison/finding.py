"""The verdict on one value, and its evidence in words."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from onnxscope.comparison.alignment import Match
from onnxscope.comparison.export import Reproduction, export
from onnxscope.comparison.ruling import Ruling, Verdict
from onnxscope.difference.metrics import Difference, Index, flat
from onnxscope.errors import InputError
from onnxscope.model.program import Node
from onnxscope.text import count, printable
from onnxscope.trace.steps import Frames
from onnxscope.values import HostArray, Value, describe, is_float

_FLOAT16_NORMAL = 2.0**-14


@dataclass(frozen=True, eq=False, repr=False)
class Finding:
    """How one value differs between two runs, and whether its node is to blame.

    `total_error` compares the two runs' values. `local_error` is what is left when the node is
    given the same inputs on both sides; it is NaN where that could not be tried. Both are the
    worst element's error relative to its own magnitude plus the tensor's RMS. `local_sqnr` weighs
    the local difference as a whole, in decibels. The other metrics describe the total difference.
    """

    node: Node
    value: str
    verdict: Verdict
    total_error: float
    tolerance: float
    explanation: str
    worst_index: Index
    max_abs_error: float
    max_abs_index: Index
    max_rel_error: float
    max_rel_index: Index
    relative_l2: float
    cosine: float
    sqnr: float
    share_off: float
    other_name: str | None
    """What the other side calls the value."""
    matched_by: str | None
    """What paired the two: "name", "names", "structure", "quantization" or "content"."""
    frames: Frames
    _measure_locally: Callable[[], Difference]
    _reproduce: Callable[[], Reproduction] | None

    @property
    def local_error(self) -> float:
        """For a value that agrees, reading this recomputes its node."""
        return self._local.error

    @property
    def local_sqnr(self) -> float:
        return self._local.sqnr

    @cached_property
    def _local(self) -> Difference:
        return self._measure_locally()

    def export(self, folder: str | os.PathLike[str]) -> Path:
        """Write the node as a standalone model, with its real inputs and expected outputs.

        The folder gets ONNX's test-data layout, and a script that shows the difference.
        """
        if self._reproduce is None:
            raise InputError(f"Only one side holds {self.value!r}, so there is nothing to export.")
        return export(self._reproduce(), folder)

    def __repr__(self) -> str:
        return (
            f"{self.verdict}: {printable(self.value)} from {place_of(self.node, self.frames)}, "
            f"local error {self.local_error:.2g}, total error {self.total_error:.2g}"
        )


def finding_of(
    node: Node,
    value: str,
    frames: Frames,
    ruling: Ruling,
    match: Match | None = None,
    reproduce: Callable[[], Reproduction] | None = None,
) -> Finding:
    total = ruling.total
    return Finding(
        node=node,
        value=value,
        verdict=ruling.verdict,
        total_error=total.error,
        tolerance=ruling.tolerance.rtol,
        explanation=ruling.explanation,
        worst_index=(ruling.local() if ruling.verdict == "culprit" else total).worst_index,
        max_abs_error=total.max_abs_error,
        max_abs_index=total.max_abs_index,
        max_rel_error=total.max_rel_error,
        max_rel_index=total.max_rel_index,
        relative_l2=total.relative_l2,
        cosine=total.cosine,
        sqnr=total.sqnr,
        share_off=total.off / max(total.size, 1) if match else math.nan,
        other_name=match.name if match else None,
        matched_by=match.by if match else None,
        frames=frames,
        _measure_locally=ruling.local,
        _reproduce=reproduce,
    )


def place_of(node: Node, frames: Frames) -> str:
    """Return a node with the calls and iterations around it, innermost first."""
    around = (
        f" in iteration {frame.iteration} of {frame.node.label}"
        if frame.node.op_type in ("Loop", "Scan", "SequenceMap")
        else f" in {frame.node.label}"
        for frame in reversed(frames)
    )
    return f"{node}{''.join(around)}"


def evidence(actual: Value, expected: Value, difference: Difference) -> str:
    """Say how a node's result differs, given the same inputs."""
    at = difference.worst_index
    if at is None:
        if describe(actual) == describe(expected):
            return "Its items differ from the expected ones in their shapes, kinds or keys."
        return f"It gives {describe(actual)} where {describe(expected)} is expected."
    actual, expected = flat(actual), flat(expected)
    place = f"at {list(at)} " if at else ""
    ours, theirs = _element(actual, at), _element(expected, at)
    example = f"{place}it gives {ours} where {theirs} is expected"
    of_all = f"of {count(difference.size, 'element')}"
    if not difference.nonfinite:
        if actual.dtype == np.float16 != expected.dtype and 0 < abs(expected[at]) < _FLOAT16_NORMAL:
            return f"It underflows float16 in {difference.off:,} {of_all}: {example}."
        return f"From the same inputs, it is off in {difference.off:,} {of_all}: {example}."
    what = "It disagrees on NaN or infinity"
    for side, other, subject in ((actual, expected, "It"), (expected, actual, "The expected run")):
        if np.isfinite(other[at]):
            overflow = f"overflows {side.dtype}" if side.dtype != other.dtype else "gives infinity"
            what = f"{subject} {'gives NaN' if np.isnan(side[at]) else overflow}"
    if np.isfinite(actual[at]):
        example = f"{place}it gives {theirs} where this run gives {ours}"
    return f"{what} in {difference.nonfinite:,} {of_all}: {example}."


def _element(values: HostArray, at: tuple[int, ...]) -> str:
    item = values.item(at)
    return f"{item:.6g}" if is_float(values.dtype) else repr(item)[:60]
