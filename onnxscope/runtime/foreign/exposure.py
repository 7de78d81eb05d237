"""Check that looking at every value did not change the answer, as it can by preventing fusions."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import numpy as np

from onnxscope.difference.metrics import flat, measure
from onnxscope.difference.tolerance import Tolerances, precision_of
from onnxscope.runtime.foreign.whole import WholeModel
from onnxscope.runtime.outcome import Known
from onnxscope.text import listing
from onnxscope.trace.steps import by_name
from onnxscope.values import Value, is_tensor


def exposure_notes(model: WholeModel, feeds: Mapping[str, Value], known: Known) -> list[str]:
    """Run the model unexposed, and say from which level on its outputs are not the trace's."""
    runtime, graph = model.runtime, model.graph
    values = {n: v for node, made in known for n, v in by_name(node.outputs, made.results).items()}
    traced = {name: values[name] for name in graph.outputs if name in values}
    coarsest = precision_of(*{value.dtype for value in values.values() if is_tensor(value)})

    @cache
    def change_at(level: str | None) -> str:
        exposed = traced
        try:
            if runtime.levels.index(level) < runtime.levels.index(runtime.exposed_level):
                exposed = model.outputs([*graph.producers], feeds, level)
            plain = model.outputs([*traced], feeds, level)
        except Exception as error:  # A runtime may raise anything.
            return f"it fails: {error}"
        return _difference(plain, exposed, coarsest)

    if not change_at(runtime.levels[-1]):
        return []
    lowest = next(filter(change_at, runtime.levels))
    note = f"Exposing values changes what {runtime.name} gives: unexposed, {change_at(lowest)}."
    if lowest:
        note += f" The lowest optimisation level at which it does is {lowest!r}."
    if any(
        node.op_type.startswith(("Bernoulli", "Multinomial", "Random")) for node in graph.walk()
    ):
        note += " The model draws random numbers, which may be why."
    return [note]


@np.errstate(all="ignore")
def _difference(plain: Mapping[str, Value], exposed: Mapping[str, Value], coarsest: float) -> str:
    errors = {}
    for name, value in plain.items():
        dtypes = flat(value).dtype, flat(exposed[name]).dtype
        found = measure(value, exposed[name], Tolerances().at(coarsest, dtypes, many_nodes=True))
        if found.off:
            errors[name] = found.error
    if not errors:
        return ""
    differ = "differs" if len(errors) == 1 else "differ"
    return f"{listing(errors, 3)} {differ} from the trace (error {max(errors.values()):.2g})"
