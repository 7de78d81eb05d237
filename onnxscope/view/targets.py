"""The targets of commands, which the screen may have outgrown by the time that they arrive."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from onnxscope.errors import InputError

_Item = TypeVar("_Item")


def item_at(items: Sequence[_Item], number: int, noun: str, place: str = "the run") -> _Item:
    if not 0 <= number < len(items):
        raise InputError(f"That {noun} is no longer in {place}.")
    return items[number]
