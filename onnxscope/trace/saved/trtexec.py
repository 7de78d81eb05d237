"""Read what TensorRT's `trtexec --exportOutput` writes.

It is a list of {"name", "dimensions", "values"} and nearly JSON. The numbers are as a C++ stream
prints them: floats have six significant digits, and nothing says what their type was.
"""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from onnxscope.trace.saved.damage import SAVE_AGAIN, by_name, within
from onnxscope.trace.saved.naming import Wanted
from onnxscope.values import BFLOAT16, FLOAT32, DType, HostArray, Value, is_float, is_numeric

TRTEXEC_START = re.compile(r'\s*\[\s*\{\s*"(name|dimensions|values)"\s*:\s*["\[]')

_PRINTING_ERROR = 5.1e-6  # Half a step of the sixth digit, at most, and float32's own rounding.
_INT64 = np.dtype(np.int64)
# A string, which stays, or a number that JSON spells otherwise. Windows writes "-nan(ind)".
_NOT_JSON = re.compile(r'"(?:[^"\\]|\\.)*"|-?nan(?:\(\w*\))?|inf|-0(?=[\s,\]])')
_IN_JSON = {"inf": "Infinity", "-0": "-0.0"}


class Printed(dict[str, Value]):
    """Values whose floats are known to six significant digits only."""


def as_json(text: str) -> str:
    def respelled(found: re.Match[str]) -> str:
        return found[0] if found[0].startswith('"') else _IN_JSON.get(found[0], "NaN")

    return _NOT_JSON.sub(respelled, text)


def read_trtexec(document: list[Any], wanted: Wanted) -> Printed:
    return Printed(by_name(_output(entry, wanted) for entry in document))


def _output(entry: Any, wanted: Wanted) -> tuple[str, HostArray]:
    match entry:
        case {"name": str(name), "dimensions": str(dimensions), "values": list(numbers)}:
            with within(name):
                shape = _shape(dimensions, len(numbers))
                return name, _typed(numbers, wanted.dtype(name)).reshape(shape)
    raise ValueError(
        'an entry lacks the "name", "dimensions" or "values" that trtexec writes for --exportOutput'
    )


def _shape(dimensions: str, size: int) -> list[int]:
    """Read "1x3x4". A scalar has "", and a size that depends on the data is -1."""
    if not re.fullmatch(r"((-1|[0-9]+)(x(-1|[0-9]+))*)?", dimensions):
        raise ValueError(f"the dimensions are {dimensions[:80]!r}, and not of the form '1x3x4'")
    shape = [int(each) for each in dimensions.split("x") if each]
    if shape.count(-1) > 1:
        raise ValueError(f"{dimensions!r} leaves several sizes open. Save it with Polygraphy")
    known = math.prod(each for each in shape if each >= 0)
    shape = [size // (known or 1) if each < 0 else each for each in shape]
    if math.prod(shape) != size:
        raise ValueError(
            f"{size:,} numbers do not fill the dimensions {dimensions!r}. {SAVE_AGAIN}"
        )
    return shape


def _typed(numbers: list[Any], declared: DType | None) -> HostArray:
    """Return an array of the declared type, unless that would change a number."""
    if not (kinds := {*map(type, numbers)}) <= {int, float}:
        raise ValueError(f"its values are not a flat list of numbers. {SAVE_AGAIN}")
    if declared is not None and declared == np.float64:  # TensorRT computes those in float32.
        declared = FLOAT32
    are_floats = float in kinds or (declared is not None and is_float(declared))
    printed = np.array(numbers, np.float64 if are_floats else _INT64)
    with np.errstate(all="ignore"):
        if declared is not None and is_numeric(declared) and _holds(declared, printed):
            held = printed.astype(declared)
        else:
            held = printed.astype(FLOAT32) if are_floats else printed
        # An engine that computes in half precision is recognised by its exact numbers.
        for half in (BFLOAT16, np.dtype(np.float16)) if held.dtype == FLOAT32 else ():
            if _holds(half, printed):
                return printed.astype(half).astype(FLOAT32)
    return held


def _holds(dtype: DType, printed: HostArray) -> bool:
    """Whether each number can be what a value of that type is printed as."""
    again = printed.astype(dtype).astype(printed.dtype)
    if is_float(dtype):
        return bool(np.allclose(again, printed, _PRINTING_ERROR, 0, equal_nan=True))
    return np.array_equal(again, printed)
