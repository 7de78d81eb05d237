"""Run a model unexposed, as the runtime's users do, and put what differs into the journal."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onnxscope.comparison.unexposed.probe import Probe
from onnxscope.comparison.unexposed.search import Search, suspects_in
from onnxscope.difference.arithmetic import INT8
from onnxscope.difference.bounds import quantizes
from onnxscope.difference.metrics import flat, measure
from onnxscope.difference.tolerance import Tolerance, Tolerances, precision_of
from onnxscope.ops.random import draws
from onnxscope.ops.registry import has_trait
from onnxscope.runtime.parts import is_constant
from onnxscope.runtime.run import Run
from onnxscope.runtime.sessions.runtime import Runtime
from onnxscope.text import listing
from onnxscope.trace.journal import Journal
from onnxscope.trace.unexposed import Unexposed
from onnxscope.values import Value, to_host

_NEAR = 0.1  # Times the tolerance of a type, for the relative L2 error.
# Rounding leaves only elements near 0 far off for their size: so many times the tolerance, and at
# most this share of them. Small elements can be wrong beside large ones, as scores beside boxes.
_FAR_OFF = ((10, 1e-2), (100, 1e-3))


@np.errstate(all="ignore")
def examine(run: Run) -> None:
    """Fill in `journal.unexposed`, once, if a runtime has had the model. The run may be paused."""
    journal = run.journal
    runtime = journal.options.devices[0]
    if journal.unexposed or not isinstance(runtime, Runtime) or not run.engine.unexposed:
        return
    finished = run if journal.ended else run.again().finish()
    found = Unexposed() if finished.journal.error else _examined(finished, runtime)
    journal.notes += _notes(found, runtime)
    journal.unexposed = found


def _examined(run: Run, runtime: Runtime) -> Unexposed:
    """Probe the whole model or, where some nodes would not give the same again, the others."""
    journal, suspects = run.journal, suspects_in(run, runtime, ())
    others = [node for node in {*journal.graph.nodes} - {*suspects} if not is_constant(node)]
    whole = None if journal.edits or not all(map(draws, others)) else Probe(run)
    if whole and _is_near(whole):
        return Unexposed(outputs=_unequal_outputs(whole, journal))
    if journal.keep is not None:
        return _examined(run.again().finish(), runtime)
    if whole and (whole.failure or not others):
        return _searched(run, runtime, whole)
    if not suspects:
        return Unexposed()
    if _is_near(part := Probe.of_nodes(run, suspects)):
        return Unexposed(outputs=_unequal_outputs(part, journal))
    return _searched(run, runtime, part)


def _searched(run: Run, runtime: Runtime, probe: Probe) -> Unexposed:
    journal, search = run.journal, Search(run, runtime, probe)
    faults = search.miscompilations()
    if probe.failure:
        if not journal.in_session:  # If any one node makes it refuse, that is for its opset.
            faults = [f for f in faults if len(f.nodes) > 1 or f.optimization.workaround]
        return Unexposed(probe.failure, miscompilations=faults)
    outputs = _unequal_outputs(probe, journal)
    differing = [name for name in search.differing_outputs() if name in outputs]
    if not faults and any(map(quantizes, journal.graph.walk())):  # A step up or down is rounding.
        errors = {
            n: measure(outputs[n], to_host(journal.values[n]), Tolerance(0)) for n in differing
        }
        limit = Tolerances(allow="int8").allowed
        differing = [name for name in differing if not errors[name].relative_l2 < limit]
    economies = [(economy.scope, economy.format.name) for economy in search.economies]
    return Unexposed("", outputs, differing, faults, economies)


def _unequal_outputs(probe: Probe, journal: Journal) -> dict[str, Value]:
    """Return those that differ at all, since the user may ask for any tolerance."""
    results = ((n, probe.values[n]) for n in journal.graph.outputs if n in probe.values)
    return {n: v for n, v in results if measure(v, to_host(journal.values[n]), Tolerance(0, 0)).off}


def _is_near(probe: Probe) -> bool:
    """Whether its results are as good as equal to the run's, and so need no judging."""
    journal = probe.run.journal
    precision = precision_of(*{event.dtype for event in journal.events if event.dtype})

    def is_near(result: Value, exposed: Value) -> bool:
        usual = Tolerances().at(precision, (flat(result).dtype, flat(exposed).dtype))
        found = measure(result, exposed, usual)
        if found.off or found.relative_l2 > usual.rtol * _NEAR:
            return False
        limits = ((Tolerance(usual.rtol * times, usual.floor), share) for times, share in _FAR_OFF)
        return all(measure(result, exposed, far).off <= found.size * share for far, share in limits)

    results = probe.values.items()
    return not probe.failure and all(is_near(v, to_host(journal.values[n])) for n, v in results)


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
