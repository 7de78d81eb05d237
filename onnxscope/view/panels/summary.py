"""A value's size, and its content in one line."""

from __future__ import annotations

import math

import numpy as np

from onnxscope.text import printable
from onnxscope.values import Array, Value, is_numeric, is_tensor, to_host
from onnxscope.view.inspector.statistics import statistics

TINY = 8
"""Up to this many elements are written out."""
_TEXT_SHOWN = 24


def size_of(value: Value) -> int:
    """Return the bytes of the tensors in a value, without touching their elements."""
    if isinstance(value, list):
        return sum(map(size_of, value))
    return int(getattr(value, "nbytes", 0))


def glimpse(value: Value) -> str:
    """Write out a tiny tensor on the host. Anything else would take time, and gives ""."""
    if not isinstance(value, np.ndarray) or not 0 < value.size <= TINY:
        return ""
    return _written(value.tolist())


def summary(value: Value) -> str:
    """Write out a tiny value, or else give its range. It is read on the device where it lies."""
    if not is_tensor(value):
        if isinstance(value, dict):
            shown = [f"{_written(key)}: {_written(value[key])}" for key in list(value)[:TINY]]
            return "{" + ", ".join(shown + ["…"] * (len(value) > TINY)) + "}"
        return f"last: {summary(value[-1])}" if value else "empty"
    if value.size <= TINY:
        return glimpse(to_host(value)) or "empty"
    if not is_numeric(value.dtype):
        first = to_host(value[(0,) * (value.ndim - 1)][:2])
        return f"[{', '.join(map(_written, first.tolist()))}, …]"
    return _range(value)


@np.errstate(all="ignore")
def _range(tensor: Array) -> str:
    found = statistics(tensor)
    facts = dict(found["facts"])
    parts = [f"{facts['min']} … {facts['max']}"] if "min" in facts else []
    parts += [f"{facts[kind]} {kind}" for kind in ("NaN", "inf") if kind in facts]
    return ", ".join(parts) + " (in a sample)" * bool(found["sampled"])


def _written(item: object) -> str:
    if isinstance(item, list):
        return f"[{', '.join(map(_written, item))}]"
    if isinstance(item, float | np.floating):
        return "NaN" if math.isnan(item) else f"{item:.6g}"
    if isinstance(item, str):
        return repr(item[:_TEXT_SHOWN] + "…" * (len(item) > _TEXT_SHOWN))
    return printable(str(item))
