"""Run nodes again, on values that another run had."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxscope.difference.magnitude import typical_size, underflows
from onnxscope.errors import NodeError
from onnxscope.model.program import Node
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.interpreter import Tamper
from onnxscope.trace.steps import Step
from onnxscope.values import Value, compute_type, dtypes_in, is_float, is_numeric, is_tensor


@dataclass(frozen=True)
class Region:
    """The nodes between a value and the nearest upstream ones that both sides hold."""

    value: str
    nodes: list[Node]
    given: Callable[[str], Value]
    """Their value of each name that the nodes read, or ours if it is a weight."""

    def result(self, engine: Engine, tamper: Tamper | None = None) -> Value:
        """Return the value as the nodes make it of the given ones, or None if they cannot."""
        made = recomputed(engine, self.nodes, self.given, [self.value], tamper)
        return made and made[self.value]


def recomputed(
    engine: Engine,
    nodes: Sequence[Node],
    given: Callable[[str], Value],
    wanted: Collection[str],
    tamper: Tamper | None = None,
) -> dict[str, Value] | None:
    """Return what `engine.evaluate` does, or None if a node cannot run on these values."""
    try:
        return engine.evaluate(nodes, given, wanted, tamper)
    except NodeError:
        return None


def outputs_of(engine: Engine, node: Node, reads: Mapping[str, Value]) -> dict[str, Value] | None:
    return recomputed(engine, [node], reads.__getitem__, [*filter(None, node.outputs)])


def as_recorded(
    engine: Engine,
    step: Step,
    own: Mapping[str, Value],
    reads: Mapping[str, Value],
    *,
    reads_agree: bool,
) -> dict[str, Value] | None:
    """Run a step's node on `reads`, and add the difference between the step and the node alone.

    That is for a step that cannot be repeated here. A runtime can get a node wrong in a session and
    right alone, as when it fuses it, and a saved run's device is not here at all. `own` has the
    step's operands and captures. If the node cannot run here at all, the step's own results stand
    for those from `reads` that agree with them.
    """
    results, alone = (outputs_of(engine, step.node, values) for values in (reads, own))
    recorded = step.outputs
    if results is None:
        return dict(recorded) if alone is None and reads_agree else None
    return {name: _shifted(v, alone and alone[name], recorded[name]) for name, v in results.items()}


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
        if {*dtypes_in([theirs])} == {*dtypes_in([ours])}:
            return theirs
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
