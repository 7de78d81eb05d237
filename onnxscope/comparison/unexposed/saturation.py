"""Recognise integer products that saturate, which is a processor's arithmetic and no node's fault.

Without VNNI, x86 adds each two products of 8-bit codes in 16 bits. With weights of 7 bits they fit.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onnxscope.ops.registry import has_trait
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.run import Run
from onnxscope.values import HostArray, to_host

_HALF_OF_7_BITS = 64


def with_7_bit_weights(run: Run) -> Run | None:
    """Run a model again with its products' quantized weights cut to 7 bits, if any has more."""
    journal, graph = run.journal, run.journal.graph
    factors = (name for n in graph.nodes if has_trait(n, "product") for name in n.inputs[:2])
    makers = filter(None, map(graph.producers.get, factors))
    codes = (node.inputs[0] for node in makers if node.op_type == "DequantizeLinear")
    weights = {name: to_host(graph.weights[name]) for name in codes if name in graph.weights}
    cut = {name: _cut(w) for name, w in weights.items() if w.dtype in (np.int8, np.uint8)}
    if all(np.array_equal(cut[name], weights[name]) for name in cut):
        return None
    program = replace(journal.program, graph=replace(graph, weights={**graph.weights, **cut}))
    again = Run.start(Engine(program, journal.options), journal.feeds, timed=False).finish()
    return None if again.journal.error else again


def _cut(codes: HostArray) -> HostArray:
    middle = 128 if codes.dtype == np.uint8 else 0
    return codes.clip(middle - _HALF_OF_7_BITS, middle + _HALF_OF_7_BITS - 1)
