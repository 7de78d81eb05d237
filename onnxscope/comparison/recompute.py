"""Run nodes again, on values that another run had."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from onnxscope.difference.magnitude import typical_size, underflows
from onnxscope.errors import NodeError
from onnxscope.model.program import Node
from onnxscope.runtime.foreign.interface import Runtime
from onnxscope.runtime.interpreter import Interpreter, Scope, run_to_end
from onnxscope.runtime.recording import router_for
from onnxscope.trace.journal import Setup
from onnxscope.trace.steps import Step
from onnxscope.values import Value, compute_type, is_float, is_numeric, is_tensor, to_host

Tamper: TypeAlias = Callable[[Node, Mapping[str, Value], Value], Value]
"""From a node, what it read and one of its results, to the result that later nodes get."""


class Recomputer:
    """Runs nodes on the device that a run used, so that the device's own faults show again."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._interpreter = Interpreter(router_for(setup, strict=False))

    def outputs(self, node: Node, reads: Mapping[str, Value]) -> dict[str, Value] | None:
        """Return the node's outputs by name, or None if it cannot run on these values."""
        scope = Scope()
        scope.update(reads)
        try:
            run_to_end(self._interpreter.run_node(node, scope))
        except NodeError:
            return None
        return {name: to_host(scope[name]) for name in node.outputs if name}

    def as_recorded(
        self, step: Step, own: Mapping[str, Value], reads: Mapping[str, Value]
    ) -> dict[str, Value] | None:
        """Run a step's node on `reads`, in the place of its `own` operands and captures.

        A runtime can get a node wrong in a whole session and right alone, as when it fuses it or
        lowers its precision. A saved run's device and kernels are not here at all. So what the
        recorded run did otherwise is added to the result.
        """
        results = self.outputs(step.node, reads)
        in_session = isinstance(self.setup.devices[0], Runtime) and not step.frames
        if results is None or not (in_session or self.setup.recorded_on):
            return results
        alone, recorded = self.outputs(step.node, own) or {}, step.outputs
        return {
            name: _shifted(result, alone.get(name), recorded[name])
            for name, result in results.items()
        }

    def run(
        self,
        nodes: Sequence[Node],
        given: Callable[[str], Value],
        wanted: Collection[str],
        tamper: Tamper | None = None,
    ) -> dict[str, Value] | None:
        """Run several nodes, keeping only what is still needed. `given` has all that they lack."""
        last_reader = {name: node for node in nodes for name in node.reads}
        live: dict[str, Value] = {}
        for node in nodes:
            reads = {name: live[name] if name in live else given(name) for name in node.reads}
            if (results := self.outputs(node, reads)) is None:
                return None
            for name in node.reads:
                if last_reader[name] is node and name not in wanted:
                    live.pop(name, None)
            for name, result in results.items():
                live[name] = tamper(node, reads, result) if tamper else result
        return {name: live[name] if name in live else given(name) for name in wanted}


@np.errstate(all="ignore")
def _shifted(result: Value, alone: Value, recorded: Value) -> Value:
    """Move a result as far, for its size, as the recorded one lies from that of the node alone."""
    if not all(map(is_tensor, (result, alone, recorded))):
        return result
    if alone.shape != recorded.shape:
        return recorded
    if result.shape != recorded.shape:
        return result
    if not is_float(result.dtype):
        return np.where(recorded == alone, result, recorded)
    wide = compute_type(result.dtype)
    result, alone, recorded = (v.astype(wide, copy=False) for v in (result, alone, recorded))
    same = (recorded == alone) | (np.isnan(recorded) & np.isnan(alone))
    scale = typical_size(result) / size if (size := typical_size(alone)) else 1.0
    both_finite = np.isfinite(alone) & np.isfinite(recorded)
    moved = np.where(both_finite, result + (recorded - alone) * scale, recorded)
    return np.where(same, result, moved)


@np.errstate(all="ignore")
def as_operand(theirs: Value, ours: Value) -> Value:
    """Convert the other run's value for the nodes that read ours.

    It is not rounded to half precision, or each later node would be blamed for that rounding.
    """
    if isinstance(theirs, list) and isinstance(ours, list) and ours:
        return [as_operand(item, ours[0]) for item in theirs]
    if not is_tensor(theirs) or not is_tensor(ours) or theirs.dtype == ours.dtype:
        return theirs
    if not (is_numeric(theirs.dtype) and is_numeric(ours.dtype)):
        return theirs
    return theirs.astype(compute_type(ours.dtype), copy=False)


@np.errstate(all="ignore")
def fitted(substitute: Value, original: Value) -> Value:
    """Round a substitute to the original's type, unless it would overflow or underflow."""
    both = is_tensor(substitute) and is_tensor(original)
    if both and is_float(substitute.dtype) and is_numeric(original.dtype):
        rounded = substitute.astype(original.dtype, copy=False)
        fits = np.array_equal(np.isinf(rounded), np.isinf(substitute))
        if fits and not underflows(substitute, original.dtype):
            return rounded
    return as_operand(substitute, original)
