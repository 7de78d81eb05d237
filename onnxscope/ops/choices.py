"""Attributes that name one of a few alternatives."""

from __future__ import annotations

from collections.abc import Collection


def check_choice(attribute: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{attribute} is {value!r}, not one of {', '.join(map(str, choices))}")
