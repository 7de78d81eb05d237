"""How a box or a wire looks at one moment. None of it affects the layout."""

from __future__ import annotations

from typing import NamedTuple

from onnxscope.model.declared import Declared
from onnxscope.view.graph.texts import brief_type, shorten


class TypeText(NamedTuple):
    shown: Declared | str = ""
    full: str = ""
    state: str = "inferred"
    """Or "actual", or "mistyped" where the two disagree."""

    def brief(self, letters: int) -> str:
        if isinstance(self.shown, str):
            return shorten(self.shown, letters, tail=False)
        return brief_type(self.shown, letters)


class WireLook(NamedTuple):
    value: str
    """The largest of those that it carries."""
    type: TypeText
    states: frozenset[str]
    """Any of: selected, lit, dimmed, traced."""


class BoxLook(NamedTuple):
    states: frozenset[str]
    """Any of those, pending, current, breakpoint, failed, a verdict, or a colour."""
    figure: str
    """The reading that its colour stands for."""
    explanation: str
    """Which node that reading is of."""
    remarks: tuple[tuple[str, str], ...]
    """Small marks, each with its kind and its tooltip."""
    row_types: tuple[TypeText, ...]
    selected_value: str | None
    """Only if one of its rows shows that value."""
    traced_values: frozenset[str]
    """Those that a chain goes through, into this box."""
