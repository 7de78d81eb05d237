"""Run each node of the real models on ONNX Runtime's own inputs to it, and compare the outputs.

    python -m benchmarks.node_agreement [NAME ...]

A float's error is relative to its magnitude plus its tensor's RMS. Anything else must be equal.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import onnxscope as ox
from benchmarks.make_models import BUILDERS, CACHE, build
from benchmarks.ort_dumps import Values, ort_dump
from onnxscope.runtime.options import prepare

_MASK = 1e30  # Such values would swamp the RMS.


class Agreement(NamedTuple):
    node: ox.Node
    error: float
    """Infinite for another dtype or shape. For integers, the largest difference."""
    share_unequal: float
    is_float: bool


def agreements(path: Path, inputs: Values, dump: Values) -> Iterator[Agreement]:
    """Yield one for each output of each top-level node. Random draws are judged by type alone."""
    engine = prepare(path)
    graph = engine.program.graph
    values = {**graph.weights, **inputs, **dump}
    for node in graph.nodes:
        results = engine.evaluate([node], values.__getitem__, [*filter(None, node.outputs)])
        for name, ours in results.items():
            theirs = values[name]
            if getattr(theirs, "dtype", None) == np.float16:  # Recomputing does not round.
                ours = ours.astype(np.float16)
            pairs = zip(ours, theirs, strict=True) if isinstance(ours, list) else [(ours, theirs)]
            yield from (_agreement(node, *pair) for pair in pairs)


def _agreement(node: ox.Node, ours: Any, theirs: Any) -> Agreement:
    is_float = theirs.dtype.kind == "f"
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return Agreement(node, np.inf, 1, is_float)
    unequal = (ours != theirs) & ~((ours != ours) & (theirs != theirs))
    if node.op_type.startswith("Random") or not unequal.any():
        return Agreement(node, 0, 0, is_float)
    errors = np.abs(ours[unequal].astype(np.float64) - theirs[unequal])
    if is_float:
        ordinary = theirs[np.abs(theirs) < _MASK].astype(np.float64)
        errors /= np.abs(theirs[unequal]) + np.sqrt(np.mean(ordinary**2))
    return Agreement(node, np.nan_to_num(errors, nan=np.inf).max(), unequal.mean(), is_float)


def main() -> None:
    print("| Model | Values | Worst float error | At | Other values that differ |")
    print("|---|--:|--:|---|--:|")
    for name in sys.argv[1:] or BUILDERS:
        path = build(name, CACHE)
        inputs = dict(np.load(path.with_name("inputs.npz")))
        found = list(agreements(path, inputs, ort_dump(path, inputs)))
        worst = max((each for each in found if each.is_float), key=lambda each: each.error)
        others = sum(each.error > 0 for each in found if not each.is_float)
        print(f"| {name} | {len(found):,} | {worst.error:.1e} | {worst.node.op_type} | {others} |")


if __name__ == "__main__":
    main()
