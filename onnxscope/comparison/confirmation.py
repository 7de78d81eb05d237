"""Put a culprit's value right, and see how much of the outputs' difference goes away."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.finding import Finding
from onnxscope.comparison.recompute import as_operand
from onnxscope.comparison.tolerance import Tolerance
from onnxscope.values import Value, is_float, is_tensor


@dataclass(frozen=True, slots=True, repr=False)
class Confirmation:
    """`error_removed` is 1 if the outputs then agree, and 0 or less if they come no nearer."""

    finding: Finding
    error_removed: float

    def __repr__(self) -> str:
        share = f"{self.error_removed:.0%}"
        return f"Putting {self.finding.node} right removes {share} of the outputs' error."


@np.errstate(all="ignore")
def confirmed(blame: Blame, finding: Finding) -> Confirmation:
    """Run our nodes that lie downstream again, with their value in the place of ours."""
    top, graph = blame.top, blame.journal.graph
    # A fault in a body is put right where it comes out: at the outputs of the outermost node.
    names = finding.frames[0].node.outputs if finding.frames else [finding.value]
    given = {
        n: _substitute(top.other.value(n, top.our(n)), top.our(n)) for n in names if n in top.other
    }
    changed, downstream = set(given), []
    for node in graph.nodes:
        is_fixed = not blame.journal.edited.isdisjoint(node.outputs)
        if not changed.isdisjoint(node.reads) and not is_fixed:
            changed.update(node.outputs)
            downstream.append(node)

    outputs = [name for name in graph.outputs if name in top.other]
    before = _distance(blame, {name: top.our(name) for name in outputs})
    results = blame.judge.recomputer.run(
        downstream, lambda name: given[name] if name in given else top.our(name), outputs
    )
    after = math.inf if results is None else _distance(blame, results)
    return Confirmation(finding, 0.0 if after == before else float(1 - np.float64(after) / before))


def _substitute(theirs: Value, ours: Value) -> Value:
    """Round their value to our type, unless that would overflow just as ours did."""
    if not (is_tensor(theirs) and is_tensor(ours) and is_float(theirs.dtype)):
        return as_operand(theirs, ours)
    rounded = theirs.astype(ours.dtype, copy=False)
    return (
        rounded if np.array_equal(np.isinf(rounded), np.isinf(theirs)) else as_operand(theirs, ours)
    )


def _distance(blame: Blame, outputs: Mapping[str, Value]) -> float:
    """Combine the outputs' relative L2 errors. Of others than floats, the shares that are off."""
    parts = []
    for name, ours in outputs.items():
        found = blame.judge.measure(name, ours, blame.other.value(name, ours), Tolerance(0))
        if found.nonfinite or (found.off and found.worst_index is None):
            return math.inf
        is_real = is_tensor(ours) and is_float(ours.dtype)
        parts.append(found.relative_l2 if is_real else found.off / max(found.size, 1))
    return math.hypot(*parts)
