"""Run a model unexposed, as the runtime's users do, and put what differs into the journal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from onnxscope.comparison.unexposed.probe import Dump, Probe
from onnxscope.comparison.unexposed.search import Search, suspects_in
from onnxscope.difference.arithmetic import INT8, Economy
from onnxscope.difference.bounds import quantizes
from onnxscope.difference.metrics import flat, measure
from onnxscope.difference.tolerance import Tolerance, Tolerances, precision_of
from onnxscope.ops.random import draws
from onnxscope.ops.registry import has_trait
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.parts import is_constant
from onnxscope.runtime.run import Run
from onnxscope.runtime.sessions.runtime import Runtime
from onnxscope.text import listing
from onnxscope.trace.unexposed import Miscompilation, Unexposed
from onnxscope.values import Value, to_host

_NEAR, _FAR, _FEW = 0.1, 10, 0.01  # Times the tolerance of a type; a share of the elements.
# A sweep meets the same faults in every sample.
_KNOWN: WeakKeyDictionary[Engine, Sequence[Miscompilation]] = WeakKeyDictionary()


@np.errstate(all="ignore")
def examine(run: Run) -> None:
    """Fill in `journal.unexposed`, once, if a runtime has had the model. The run may be paused."""
    journal = run.journal
    runtime = journal.options.devices[0]
    if journal.unexposed or not isinstance(runtime, Runtime) or not run.engine.whole:
        return
    finished = run if journal.ended else run.again().finish()
    found = Unexposed() if finished.journal.error else _examined(finished, runtime)
    journal.notes += _notes(found, runtime)
    journal.unexposed = found


def _examined(run: Run, runtime: Runtime) -> Unexposed:
    journal, suspects = run.journal, suspects_in(run, runtime, ())
    others = [node for node in {*journal.graph.nodes} - {*suspects} if not is_constant(node)]
    whole = None if journal.edits or not all(map(draws, others)) else Probe(run)
    if whole and not (whole.failure or _moved(whole)):
        return Unexposed()
    if journal.keep is not None:
        return _examined(run.again().finish(), runtime)
    if others or not whole:  # What would not come out the same again is fed instead.
        part = Probe.of_nodes(run, suspects) if suspects else None
        whole = whole if whole and whole.failure and not (part and part.failure) else part
    if whole and whole.failure:
        return _failure(run, runtime, whole)
    return _differences(run, runtime, whole) if whole and _moved(whole) else Unexposed()


def _failure(run: Run, runtime: Runtime, whole: Probe) -> Unexposed:
    search = Search(run, runtime, None, whole.failure)
    if not (faults := search.again(_KNOWN.get(run.engine, ()))):
        faults = search.with_workaround(whole, search.miscompilations(whole, whole))
        _KNOWN[run.engine] = faults
    if not run.journal.in_session:  # If any one node makes it refuse, that is for its opset.
        faults = [each for each in faults if len(each.nodes) > 1 or each.optimization.workaround]
    return Unexposed(whole.failure, miscompilations=faults)


def _differences(run: Run, runtime: Runtime, whole: Probe) -> Unexposed:
    """Tell faults from rounding, and from arithmetic that is coarser throughout."""
    graph, allow = run.journal.graph, run.journal.options.device_details.get("allow")
    search, economies = Search(run, runtime, allow), list[Economy]()
    survey: Dump = whole
    if not (faults := search.again(_KNOWN.get(run.engine, ()))):
        if economies := _economies(survey := search.survey(whole), allow):
            allow = max(economy.format for economy in economies).name.lower()
        search = Search(run, runtime, allow)
        faults = search.with_workaround(whole, search.miscompilations(whole, survey))
        _KNOWN[run.engine] = [replace(fault, results={}) for fault in faults]
    outputs = {name: value for name, value in _moved(whole).items() if name in graph.outputs}
    # To a quantized model, a step up or down is rounding.
    is_excused = not faults and any(map(quantizes, graph.walk()))
    with_outputs = whole if isinstance(survey, Probe) else survey
    differing = () if is_excused else with_outputs.judged(allow).differing_outputs()
    named = [(economy.scope, economy.format.name) for economy in economies]
    return Unexposed("", outputs, [name for name in differing if name in outputs], faults, named)


def _economies(survey: Dump, allow: str | None) -> list[Economy]:
    """Return those that nothing asks for. Products with quantized weights may run in int8."""
    blame, nodes = survey.judged(allow), survey.run.journal.graph.walk()
    found = [each for each in blame.economies if not each.is_asked_for]
    if blame.culprits() and any(node.op_type == "DequantizeLinear" for node in nodes):
        found += [each for each in survey.judged("int8").economies if each.economy.format is INT8]
    return [each.economy for each in found if not each.is_ours]


def _moved(probe: Probe) -> Mapping[str, Value]:
    """Return the results that are not as good as equal to the run's. Only those need judging."""
    journal = probe.run.journal
    precision = precision_of(*{event.dtype for event in journal.events if event.dtype})

    def is_near(result: Value, exposed: Value) -> bool:
        usual = Tolerances().at(precision, (flat(result).dtype, flat(exposed).dtype))
        found = measure(result, exposed, usual)
        if found.off or found.relative_l2 > usual.rtol * _NEAR:
            return False
        # Small elements can be far off beside large ones, as scores are beside boxes.
        each = measure(result, exposed, Tolerance(usual.rtol * _FAR, usual.floor))
        return each.off <= each.size * _FEW

    results = probe.values.items()
    return {name: v for name, v in results if not is_near(v, to_host(journal.values[name]))}


def _notes(found: Unexposed, runtime: Runtime) -> Iterator[str]:
    subject = f"Unexposed, as its users run it, {runtime.name}"
    if fault := next((each for each in found.miscompilations if not each.saturates), None):
        note = f"{subject} {'fails' if fault.failure else 'goes wrong'} at {fault.node}."
        if level := fault.optimization.level:
            note += f" The lowest optimisation level at which it does is {level!r}."
        yield note
    elif found.failure:
        yield f"{subject} fails: {found.failure}."
    elif found.differing and not found.miscompilations:
        yield f"{subject} gives other outputs, through rounding: {listing(found.differing, 3)}."
    saturating = (node for each in found.miscompilations if each.saturates for node in each.nodes)
    if products := [node.label for node in saturating if has_trait(node, "product")]:
        yield (
            f"{subject} saturates the integer products of {listing(products, 3)}, as x86 does "
            "without VNNI. Weights of 7 bits avoid that: quantize with reduce_range=True. "
            + runtime.without_saturation
        ).rstrip()
    if ("activations", INT8.name) in found.economies and runtime.without_int8:
        yield f"{subject} multiplies in int8. {runtime.without_int8}"
