"""Tables of keys, for the operators that map labels and tokens. They run on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.text import listing
from onnxscope.values import Array, describe, kind_of

_LIST_TYPES = {str: object, int: np.int64, float: np.float32}


def one_of(**spellings: Sequence[Any] | Array | None) -> Array:
    """Return, as a vector, the one that is set of several attributes for different types."""
    filled = [value for value in spellings.values() if value is not None and len(value)]
    if len(filled) != 1:
        raise ValueError(f"it needs values in exactly one of {listing(list(spellings))}")
    (value,) = filled
    return np.array(value, _LIST_TYPES[type(value[0])]) if isinstance(value, list) else value


def positions_in(keys: Array, x: Array) -> Array:
    """Return where each element last occurs among the keys, or -1. NaN matches NaN."""
    if (keys.dtype == object) != (x.dtype == object):
        raise ValueError(f"its keys are {kind_of(keys)}, but its input is {describe(x)}")
    if keys.dtype == object:  # Hashing strings is much faster than sorting them.
        table = {key: position for position, key in enumerate(keys.tolist())}
        return np.fromiter((table.get(item, -1) for item in x.flat), np.intp).reshape(x.shape)
    if not keys.size:
        return np.full(x.shape, -1)
    order = np.argsort(keys, kind="stable")
    nearest = order[np.searchsorted(keys[order], x, side="right") - 1]
    found = keys[nearest]
    return np.where((found == x) | ((found != found) & (x != x)), nearest, -1)
