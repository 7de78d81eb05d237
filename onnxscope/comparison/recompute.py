"""Recompute one node from values that another run had."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from onnxscope.errors import NodeError
from onnxscope.model.program import Node
from onnxscope.runtime.interpreter import Interpreter, Scope, run_to_end
from onnxscope.runtime.recording import SetupDispatcher
from onnxscope.trace.journal import Setup
from onnxscope.values import DType, HostArray, Value, compute_type, is_float, to_host

# These add up many terms, so cancellation can leave little but the order of the additions.
_SUMMING = frozenset(
    {
        "AveragePool",
        "Conv",
        "CumSum",
        "Gemm",
        "GlobalAveragePool",
        "MatMul",
        "Mean",
        "ReduceMean",
        "ReduceSum",
        "Sum",
        "InstanceNormalization",
        "LayerNormalization",
    }
)
_NUDGE = 4  # In units of the last place. Two orders of one sum differ by about this much.
_NUDGES_TRIED = 4


class Recomputer:
    """Runs nodes on the device that a run used, so that the device's own faults show again."""

    def __init__(self, setup: Setup) -> None:
        self._interpreter = Interpreter(SetupDispatcher(setup, strict=False))

    def outputs(self, node: Node, reads: Mapping[str, Value]) -> dict[str, Value] | None:
        """Return the node's outputs by name, or None if it cannot run on these values."""
        scope = Scope()
        scope.update(reads)
        try:
            run_to_end(self._interpreter.run_node(node, scope))
        except NodeError:
            return None
        return {name: to_host(scope[name]) for name in node.outputs if name}

    def rounding_noise(self, node: Node, reads: Mapping[str, Value], name: str) -> float:
        """Return how far an output of a summing node moves when its inputs' last bits do."""
        if node.op_type not in _SUMMING or not (steady := self.outputs(node, reads)):
            return 0.0
        random, noise = np.random.default_rng(0), 0.0
        for _ in range(_NUDGES_TRIED):
            if moved := self.outputs(node, {n: _nudged(v, random) for n, v in reads.items()}):
                gap = np.abs(moved[name].astype(np.float64) - steady[name].astype(np.float64))
                noise = max(noise, float(gap.max(where=np.isfinite(gap), initial=0)))
        return noise


def as_operand(theirs: HostArray, dtype: DType) -> HostArray:
    """Convert the other run's value for a node that takes `dtype`.

    It is not rounded to half precision, or each later node would be blamed for that rounding.
    """
    return theirs if theirs.dtype == dtype else theirs.astype(compute_type(dtype))


def _nudged(value: HostArray, random: np.random.Generator) -> HostArray:
    if not is_float(value.dtype):
        return value
    dtype = compute_type(value.dtype)
    signs = random.integers(0, 2, value.shape, np.int8) * 2 - 1
    return np.asarray(value * (1 + signs.astype(dtype) * (_NUDGE * np.finfo(dtype).eps)), dtype)
