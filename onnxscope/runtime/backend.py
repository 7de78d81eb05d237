"""The interface between the interpreter and a device: bind a node once, and call it many times."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy import ndarray

from onnxscope.device.base import Device
from onnxscope.model.program import Node
from onnxscope.runtime.casts import widths_in
from onnxscope.trace.steps import Frames
from onnxscope.values import Value, is_tensor


class Execution(NamedTuple):
    """Where and how a node ran."""

    device: str
    kernel: str
    note: str = ""
    seconds: float | None = None
    """None where the host's clock tells it."""
    compile_seconds: float = 0.0


Outcome: TypeAlias = tuple[Sequence[Value], Execution]
"""A node's results, by position, and how they came about."""
Call: TypeAlias = Callable[[Sequence[Value], Frames, bool], Outcome]
"""Runs one node on its operands, inside some frames. If the flag is set, it is timed."""


class Backend:
    """Runs the nodes of one program on one device. `bind` is the only way to a kernel."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._calls = _tree(), _tree()

    def bind(self, node: Node, operands: Sequence[Value], rounds: bool = True) -> Call:
        """Return the call that runs a node on operands of these types, or raise why none can.

        Checks, casts and result types are settled here, once. Unless it `rounds`, floats of any
        widths may mix, as another run's values do: they are computed in the widest, at least
        float32, and so is the result.
        """
        calls = self._calls[rounds]
        for value in operands:  # A level for each operand is quicker than one key of all types.
            calls = calls[value.dtype if type(value) is ndarray else _type_of(value)]
        call: Call | None = calls.get(node)
        if call is None:
            call = calls[node] = self._bind(node, operands, rounds)
        return call

    def _bind(self, node: Node, operands: Sequence[Value], rounds: bool) -> Call:
        """Make the call. It must not hold on to `operands`, which belong to one run."""
        raise NotImplementedError


def _tree() -> defaultdict[Hashable, Any]:
    return defaultdict(_tree)


def _type_of(value: Value) -> Hashable:
    if isinstance(value, list):
        return frozenset(widths_in([value]))
    return value.dtype if is_tensor(value) else type(value).__name__
