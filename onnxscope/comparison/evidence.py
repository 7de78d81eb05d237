"""Put into words how a culprit's result differs."""

from __future__ import annotations

import numpy as np

from onnxscope.difference.metrics import Difference, Index, flat
from onnxscope.text import count
from onnxscope.values import HostArray, Value, describe, is_float

_FLOAT16_NORMAL = 2.0**-14
_NOTICEABLE = 1e-5  # Less moves only the last of the digits that are quoted.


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


def own_element(again: Value, recorded: Value, at: Index, side: str) -> str | None:
    """The evidence quotes a recomputed element. Say so if the run itself holds another number."""
    if at is None or (again := flat(again)).shape != (recorded := flat(recorded)).shape:
        return None
    quoted, own = again.item(at), recorded.item(at)
    if is_float(again.dtype) and is_float(recorded.dtype):
        alike = np.isclose(float(quoted), float(own), _NOTICEABLE, 0, equal_nan=True)
    else:
        alike = quoted == own
    if alike:
        return None
    return f"In the {side} run it had other inputs, and gave {_element(recorded, at)} there."


def _element(values: HostArray, at: tuple[int, ...]) -> str:
    item = values.item(at)
    return f"{item:.6g}" if is_float(values.dtype) else repr(item)[:60]
