"""The ends of int64, which stand for "no limit", in a runtime that keeps integers in 32 bits."""

from __future__ import annotations

import numpy as np

from onnxscope.values import Value, is_tensor

_INT32, _INT64 = np.iinfo(np.int32), np.iinfo(np.int64)
_MOST = 64  # They are bounds, as of a Slice, so there is one for each axis at most.


def with_our_sentinels(theirs: Value, ours: Value) -> Value:
    """Return their value, with our element where one side has an end of int64 and one of int32.

    OpenVINO and TensorRT clamp them. If that ever matters, the node that reads them is off.
    """
    if not all(is_tensor(side) and side.dtype == np.int64 for side in (theirs, ours)):
        return theirs
    if theirs.shape != ours.shape or ours.ndim > 1 or ours.size > _MOST:
        return theirs
    low, high = np.minimum(theirs, ours), np.maximum(theirs, ours)
    alike = (low == _INT32.max) & (high == _INT64.max)
    alike |= (high == _INT32.min) & (low <= -_INT64.max)  # PyTorch writes the negated maximum.
    return np.where(alike, ours, theirs) if alike.any() else theirs
