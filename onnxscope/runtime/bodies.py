"""How a node with a body talks to the interpreter."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from onnxscope.model.program import Graph
from onnxscope.values import Value, describe, is_tensor


class BodyRun(NamedTuple):
    """A driver's request that the interpreter run one of its node's bodies."""

    graph: Graph
    arguments: Sequence[Value]
    iteration: int = 0


Control: TypeAlias = Generator[BodyRun, list[Value], list[Value]]
"""Yields each body to run, is sent its outputs, and returns the node's."""
Visible: TypeAlias = Mapping[str, Value]
"""The values around the node, which its bodies may capture."""


def scalar(value: Value, role: str) -> Value:
    if not is_tensor(value) or value.size != 1:
        raise ValueError(f"the {role} must be one value, but is {describe(value)}")
    return value.item()
