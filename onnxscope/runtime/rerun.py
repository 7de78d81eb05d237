"""Run single nodes of a recorded run again, on operands that it never had."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from onnxscope.device.base import CPU
from onnxscope.errors import ModelError, NodeError
from onnxscope.model.program import Node
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.interpreter import Compute
from onnxscope.runtime.kernels import NodeKernel
from onnxscope.runtime.sessions.runtime import Runtime
from onnxscope.trace.journal import Journal
from onnxscope.values import DType, Value, to_host

_SPARE_STEPS = 100


class Rerun:
    """Runs a journal's nodes on the host: in a `precision` of its own, or else in the run's.

    A `sealed` one runs nothing, and answers as for a node that cannot run.
    """

    def __init__(
        self, journal: Journal, precision: DType | None = None, *, sealed: bool = False
    ) -> None:
        self._program, self._options, self.sealed = journal.program, journal.options, sealed
        if precision is not None:
            self._options = replace(self._options, precision=precision, keep_float32=frozenset())
        self._steps_allowed: dict[Node, int] = {}

    @cached_property
    def engine(self) -> Engine:
        runtimes = (device for device in self._options.devices if isinstance(device, Runtime))
        return Engine(self._program, replace(self._options, devices=(CPU, *runtimes)))

    def own_kernel(self, node: Node) -> NodeKernel | None:
        """Return the kernel that serves a node, if it is one of ours."""
        try:
            chosen = self.engine.kernels[node]
        except (ModelError, NotImplementedError, ValueError):
            return None
        return None if chosen.is_foreign else chosen

    def results(self, node: Node, reads: Mapping[str, Value]) -> dict[str, Value] | None:
        """Return a node's results by name, or None if it cannot run on these values.

        Other operands can keep a loop from ending, so it gets twice the steps of its first run.
        """
        allowed, steps = self._steps_allowed.get(node, self._options.max_events), 0

        def counted(inner: Node, operands: Sequence[Value], compute: Compute) -> Sequence[Value]:
            nonlocal steps
            if (steps := steps + 1) > allowed:
                raise NodeError("It does not end.", node)
            return compute(operands)

        if self.sealed:
            return None
        wanted = [*filter(None, node.outputs)]
        try:
            made = self.engine.evaluate([node], lambda name: to_host(reads[name]), wanted, counted)
        except (ModelError, NodeError):
            return None
        self._steps_allowed.setdefault(node, 2 * steps + _SPARE_STEPS)
        return made
