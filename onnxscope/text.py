"""Wording shared by errors, reports and the widget."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable
from itertools import islice


def printable(text: str) -> str:
    """Escape control characters, so that text from a model cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def count(number: int, noun: str) -> str:
    """Return "1 node" or "2,000 nodes"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(names: Collection[str], limit: int = 5) -> str:
    """Quote the first few names and count the rest."""
    shown = ", ".join(repr(name) for name in islice(names, limit)) or "none"
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def suggestion(name: object, known: Iterable[str]) -> str:
    """Return a sentence with the nearest known names, in any letter case, or nothing."""
    spellings: dict[str, list[str]] = {}
    for each in known:
        spellings.setdefault(each.casefold(), []).append(each)
    folded = difflib.get_close_matches(str(name).casefold(), spellings, n=3)
    near = [each for key in folded for each in spellings[key]][:3]
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def bytes_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"
