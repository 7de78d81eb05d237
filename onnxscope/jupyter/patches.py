"""Tell a part of the screen by how it differs from an earlier one.

A step changes a few lines of a drawing and a few rows of a table, and sending the rest again takes
Jupyter longer than the step takes us. A patch is always against a base that is state of the widget
too, so a view that opens late has missed nothing. extension/src/patches.js applies it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import eq
from typing import Any, TypeAlias

Patch: TypeAlias = dict[str, Any]
"""Empty for no change. Else it has one of "value", "fields", "items" and "lines"."""

_LARGEST = 16_000  # Characters. Patches grow with each step, so then a new base is cheaper.


def rebased(base: dict[str, Any], latest: dict[str, Any]) -> tuple[dict[str, Any], Patch]:
    """Return a base and a patch that make `latest`: the same base if the patch is small."""
    patch = _patch(base, latest)
    return (base, patch) if base and len(repr(patch)) <= _LARGEST else (latest, {})


def _patch(old: Any, new: Any) -> Patch:
    if old == new:
        return {}
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return {"fields": {key: patch for key in new if (patch := _patch(old[key], new[key]))}}
    if isinstance(old, list) and isinstance(new, list):
        return {"items": _pieces(old, new, repr)}
    if isinstance(old, str) and isinstance(new, str) and "\n" in new:
        return {"lines": _pieces(old.split("\n"), new.split("\n"), str)}
    return {"value": new}


def _pieces(old: Sequence[Any], new: Sequence[Any], key: Callable[[Any], str]) -> list[list[Any]]:
    """Spell `new` as pieces: [start, stop] for a run of `old`, and [item] for any other."""
    stayed = {place for place, same in enumerate(map(eq, old, new)) if same}
    places = {key(item): place for place, item in enumerate(old) if place not in stayed}
    pieces: list[list[Any]] = []
    following = len(old)  # The place that would prolong the last piece.
    for at, item in enumerate(new):
        if following < len(old) and old[following] == item:
            pieces[-1][1] = following = following + 1
        elif (place := at if at in stayed else places.get(key(item))) is not None:
            pieces.append([place, following := place + 1])
        else:
            pieces.append([item])
            following = len(old)
    return pieces
