"""Check the index that a user asks about."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from onnxscope.errors import InputError
from onnxscope.ops.terms.query import Index, real
from onnxscope.text import count, listing
from onnxscope.values import Value, describe, is_tensor, to_host


def checked_index(name: str, value: Value, given: Any) -> Index:
    """Return an index that counts from the front. None stands for the most striking element."""
    if given is None:
        return _striking(name, value)
    asked = [*given] if isinstance(given, tuple | list) or np.ndim(given) == 1 else [given]
    index: list[int] = []
    subject = repr(name)
    while not is_tensor(value):
        _check_has_elements(subject, value)
        if not asked:
            part = "a key" if isinstance(value, dict) else "the number of an item"
            raise InputError(f"{subject} is a {describe(value)}, so the index needs {part}.")
        if isinstance(value, dict):
            if len(asked) > 1 or not any(key == asked[0] for key in value):
                raise InputError(f"{subject} has the keys {listing(value)}, but not {asked!r}.")
            return (*index, *asked)
        index.append(_in_range(asked.pop(0), len(value), f"{subject}, a {describe(value)}"))
        value, subject = value[index[-1]], f"item {index[-1]} of {subject}"
    _check_has_elements(subject, value)
    if len(asked) != value.ndim:
        raise InputError(
            f"{subject} is {describe(value)}, so its index has {count(value.ndim, 'number')}, not "
            f"{len(asked)}. Try {(*index, *[0] * value.ndim)}."
        )
    for axis, (at, size) in enumerate(zip(asked, value.shape, strict=True)):
        index.append(_in_range(at, size, f"axis {axis} of {subject}, which is {describe(value)}"))
    return tuple(index)


def _in_range(given: Any, size: int, subject: str) -> int:
    try:
        at = operator.index(given)
    except TypeError:
        raise InputError(
            f"An index is whole numbers that name one element, but has {given!r} for {subject}."
        ) from None
    if not -size <= at < size:
        raise InputError(
            f"Index {at} is out of range for {subject}. Use {-size:,} to {size - 1:,}."
        )
    return at % size


def _check_has_elements(subject: str, value: Value) -> None:
    if not (value.size if is_tensor(value) else value):
        raise InputError(f"{subject} is {describe(value)}, and has no element to ask about.")


def _striking(name: str, value: Value) -> Index:
    """Return the first NaN, or else the largest magnitude. Of a sequence, take the first item."""
    _check_has_elements(repr(name), value)
    if isinstance(value, list):
        return (0, *_striking(name, value[0]))
    if isinstance(value, dict):
        return (max(value, key=value.__getitem__),)
    x = to_host(value)
    sizes = np.abs(x if x.dtype.kind == "f" else real(x))
    return tuple(map(int, np.unravel_index(sizes.argmax(), x.shape)))
