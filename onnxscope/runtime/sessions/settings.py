"""Checks that the settings of several runtimes share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from onnxscope.errors import InputError


def checked_entries(given: object, argument: str, example: str) -> dict[str, Any]:
    """Return a copy of an argument that has to map names to values."""
    if not isinstance(given, Mapping) or not all(key and isinstance(key, str) for key in given):
        raise InputError(f"{argument} maps names to values, as in {example}, unlike {given!r}.")
    return dict(given)


def as_call(settings: Any) -> str:
    """Spell a dataclass as the call that makes it: its first field, and the others that are set."""
    first, *others = (field.name for field in fields(settings))
    given = [f"{name}={value!r}" for name in others if (value := getattr(settings, name))]
    return f"{type(settings).__name__}({', '.join([repr(getattr(settings, first)), *given])})"
