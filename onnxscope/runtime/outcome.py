"""What running one node gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from onnxscope.model.program import Node
from onnxscope.values import Value


class Outcome(NamedTuple):
    results: Sequence[Value]
    device: str
    kernel: str
    note: str = ""
    seconds: float | None = None
    """None where the host's clock tells it."""
    compile_seconds: float = 0.0


Known: TypeAlias = Sequence[tuple[Node, Outcome]]
"""The first nodes of a run, in order, that need not run because their outcomes are known."""
