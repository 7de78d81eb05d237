"""Read parsed JSON without trusting it. What is amiss raises `ValueError`."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any, TypeVar

from onnxscope.text import printable

_Item = TypeVar("_Item")


def malformed(what: str, found: object) -> ValueError:
    return ValueError(f"{reprlib.repr(found)} is no valid {what}")


def typed(found: Any, kind: type[_Item]) -> _Item:
    if type(found) is not kind:
        raise malformed(kind.__name__, found)
    return found


def items(found: Any, kind: type[_Item]) -> tuple[_Item, ...]:
    return tuple(typed(item, kind) for item in typed(found, list))


def wording(found: Any) -> str:
    """Read text that is printed as it is, and so must not steer a terminal."""
    return printable(typed(found, str))


def row(table: Sequence[_Item], number: Any) -> _Item:
    if type(number) is not int or not 0 <= number < len(table):
        raise malformed("row number", number)
    return table[number]
