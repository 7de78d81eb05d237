"""Find out why a small model goes wrong: by its arithmetic, or by which of the optimisers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from onnxscope.comparison.known import known_difference
from onnxscope.comparison.unexposed.probe import Probe, Symptom
from onnxscope.comparison.unexposed.reduction import fewest
from onnxscope.difference.arithmetic import INT8
from onnxscope.model.program import Graph, Node
from onnxscope.ops.registry import has_trait
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.run import Run
from onnxscope.runtime.sessions.runtime import Runtime
from onnxscope.trace.unexposed import Miscompilation, Optimization
from onnxscope.values import HostArray, to_host

_HALF_OF_7_BITS = 64


def is_in_int8(probe: Probe) -> bool:
    """Whether a product of floats and quantized weights is off only as int8 operands make it."""
    if probe.failure or not any(map(_is_float_by_codes, _dequantizers(probe.run.journal.graph))):
        return False
    blame = probe.judged("int8")
    return not blame.culprits() and any(each.economy.format is INT8 for each in blame.economies)


def saturates(probe: Probe, symptom: Symptom) -> bool:
    """Whether it is right once the weights of its integer products are cut to 7 bits.

    Without VNNI, x86 adds each two products of 8-bit codes in 16 bits, where they may not fit.
    """
    journal, graph = probe.run.journal, probe.run.journal.graph
    codes = (node.inputs[0] for factors in _dequantizers(graph) for node in factors if node)
    weights = {name: to_host(graph.weights[name]) for name in codes if name in graph.weights}
    cut = {name: _in_7_bits(w) for name, w in weights.items() if w.dtype in (np.int8, np.uint8)}
    if probe.failure or all(np.array_equal(cut[name], weights[name]) for name in cut):
        return False
    program = replace(journal.program, graph=replace(graph, weights={**graph.weights, **cut}))
    run = Run.start(Engine(program, journal.options), journal.feeds, timed=False).finish()
    return not run.journal.error and symptom.is_absent(Probe(run))


def optimization_of(
    probe: Probe, symptom: Symptom, runtime: Runtime, level: str | None
) -> Optimization:
    """Find what becomes of a model that is wrong from a level on, and by which optimisers."""
    levels = runtime.levels
    if level == levels[0]:
        return Optimization(level)
    disabled = sorted(fewest(runtime.optimizers(), partial(_cures, probe, symptom, runtime)))
    cure = runtime.restricted(levels[-1 if disabled else levels.index(level) - 1], disabled)
    found = Optimization(level, optimizers=(*disabled,), workaround=cure.as_code())
    if not (optimised := probe.optimised()):
        return found
    graph = optimised.graph
    reads = {**graph.weights, **probe.run.journal.feeds, **probe.optimised_values()}
    cause = next(filter(None, (known_difference(node, reads) for node in graph.nodes)), "")
    return replace(found, operators=(*(node.operator for node in graph.nodes),), cause=cause)


def with_one_workaround(
    whole: Probe, symptom: Symptom, runtime: Runtime, faults: Sequence[Miscompilation]
) -> Sequence[Miscompilation]:
    """Give all faults the line of code that puts the whole model right, if there is one."""
    cures = partial(_cures, whole, symptom, runtime)
    disabled = sorted({name for each in faults for name in each.optimization.optimizers})
    if disabled and not cures(disabled):  # There, another optimiser takes over.
        disabled = sorted(fewest(runtime.optimizers(), cures)) or disabled
    if not disabled:
        return faults
    code = runtime.restricted(runtime.levels[-1], disabled).as_code()
    return [replace(f, optimization=replace(f.optimization, workaround=code)) for f in faults]


def _cures(probe: Probe, symptom: Symptom, runtime: Runtime, disabled: Sequence[str]) -> bool:
    return symptom.is_absent(probe.on(runtime.restricted(runtime.levels[-1], disabled)))


def _dequantizers(graph: Graph) -> Iterator[list[Node | None]]:
    """Yield for each product the node that dequantizes each factor, where one does."""
    for product in (node for node in graph.nodes if has_trait(node, "product")):
        makers = map(graph.producers.get, product.inputs[:2])
        yield [node if node and node.op_type == "DequantizeLinear" else None for node in makers]


def _is_float_by_codes(factors: Sequence[Node | None]) -> bool:
    return any(factors) and not all(factors)


def _in_7_bits(codes: HostArray) -> HostArray:
    middle = 128 if codes.dtype == np.uint8 else 0
    return codes.clip(middle - _HALF_OF_7_BITS, middle + _HALF_OF_7_BITS - 1)
