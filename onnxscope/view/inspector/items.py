"""The items of sequences and maps. A path of positions leads to one, however deep it lies."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from onnxscope.errors import InputError
from onnxscope.text import printable
from onnxscope.values import Value, describe, is_tensor
from onnxscope.view.inspector.elements import element_text

Path: TypeAlias = Sequence[int]

_PAGE = 12


def follow(value: Value, path: Path) -> tuple[Value, list[Any]]:
    """Return the item at the end of as much of a path as exists, and the keys on the way."""
    keys = []
    for position in path:
        entries = _entries(value, position, 1)
        if not entries or not _opens(entries[0][1]):
            break
        key, value = entries[0]
        keys.append(key)
    return value, keys


def locate(value: Value, index: Sequence[Any]) -> tuple[list[int], Sequence[Any]]:
    """Split an element's index into the path to its item, and its coordinates in that."""
    path = []
    for key in index:
        keys = (
            [*value]
            if isinstance(value, dict)
            else range(len(value))
            if isinstance(value, list)
            else ()
        )
        if key not in keys:
            break
        path.append(keys.index(key))
        value = value[key]
    return path, index[len(path) :]


def key_at(container: Value, position: int) -> Any:
    if not (entries := _entries(container, position, 1)):
        raise InputError("That item is no longer in the value.")
    return entries[0][0]


def replaced(value: Value, keys: Sequence[Any], item: Value) -> Value:
    """Return a value that has another item under these keys."""
    if not keys:
        return item
    copy = value.copy()
    copy[keys[0]] = replaced(value[keys[0]], keys[1:], item)
    return copy


def label(name: str, keys: Sequence[Any]) -> str:
    return printable(name) + subscripts(keys)


def subscripts(keys: Sequence[Any]) -> str:
    return "".join(f"[{key!r}]" for key in keys)


def page_of(position: int) -> int:
    """Return the first position on the page that lists an item."""
    return position // _PAGE * _PAGE


def listing(container: Value, first: int) -> dict[str, Any]:
    """List one page of items."""
    first = max(min(first, len(container) - 1), 0) if len(container) > _PAGE else 0
    return {
        "first": first,
        "page": _PAGE,
        "total": len(container),
        "rows": [
            {
                "key": element_text(key),
                "text": describe(item) if _opens(item) or item is None else element_text(item),
                "opens": _opens(item),
            }
            for key, item in _entries(container, first, _PAGE)
        ],
    }


def _entries(value: Value, first: int, most: int) -> list[tuple[Any, Value]]:
    if first < 0 or not isinstance(value, list | dict):
        return []
    if isinstance(value, list):
        return list(enumerate(value[first : first + most], first))
    return list(islice(value.items(), first, first + most))


def _opens(item: Value) -> bool:
    return isinstance(item, list | dict) or (is_tensor(item) and not isinstance(item, np.generic))
