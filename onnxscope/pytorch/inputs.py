"""Decide which argument of a captured call is which input of a model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from onnxscope.errors import InputError
from onnxscope.model.declared import TensorType, misfit
from onnxscope.model.program import Graph
from onnxscope.pytorch.log import Log
from onnxscope.text import listing, printable
from onnxscope.values import Value, describe, kind_of, to_host

_LISTED = 12


def feeds_from(log: Log, graph: Graph, names: Mapping[str, str] | None = None) -> dict[str, Value]:
    """Return a model's inputs from a call's arguments, in the widths that the model declares."""
    feeds = {}
    for name, tensor in paired_inputs(log, graph, names).items():
        value, declared = to_host(log.values[tensor]), graph.types.get(name)
        dtype = declared.dtype if isinstance(declared, TensorType) else None
        is_convertible = dtype is not None and kind_of(dtype) == kind_of(value)
        feeds[name] = value.astype(dtype, copy=False) if is_convertible else value
    return feeds


def paired_inputs(log: Log, graph: Graph, names: Mapping[str, str] | None) -> dict[str, int]:
    """Return the tensor for each input: by the user's `names`, by name, and then by order."""
    theirs = {n: t for n, t in (log.inputs | log.settings).items() if log.values[t] is not None}
    given = names.items() if isinstance(names, Mapping) else ()
    chosen = {ours: other for other, ours in given if other in theirs and ours in graph.inputs}
    pairs = dict(chosen)
    for spelled in (str, plain_name):
        spellings = {spelled(other): other for other in theirs if other not in pairs.values()}
        for name in graph.inputs:
            if name not in pairs and (other := spellings.pop(spelled(name), None)):
                pairs[name] = other
    waiting = [name for name in graph.required_inputs if name not in pairs]
    free = [other for other in theirs if other not in pairs.values()]
    offered = [other for other in free if other in log.inputs]
    if len(offered) < len(waiting):  # The export has made inputs of Python's numbers too.
        offered = sorted(free, key=theirs.__getitem__)

    def fitting(ours: Sequence[str], others: Iterable[str]) -> dict[str, str]:
        """Give each input the first that fits of those left. From an iterator, that keeps order."""
        found: dict[str, str] = {}
        for name in ours:
            left = (o for o in others if o not in found.values())
            if other := next((o for o in left if _fits(log.values[theirs[o]], graph, name)), None):
                found[name] = other
        return found

    # An export leaves out an argument that the example did not use.
    in_order, in_any_order = fitting(waiting, iter(offered)), fitting(waiting, offered)
    if len(in_order) == len(waiting):
        if in_order == fitting(waiting[::-1], reversed(offered)):
            return {name: theirs[other] for name, other in (pairs | in_order).items()}
    elif len(offered) == len(waiting) > len(in_any_order):  # The run says what does not fit.
        pairs.update(zip(waiting, offered, strict=True))
        return {name: theirs[other] for name, other in pairs.items()}
    guess = max(in_order, in_any_order, fitting(waiting, free), key=len)
    example = {other: name for name, other in (chosen | guess).items()}
    ours = [f"{name!r}: {graph.types.get(name, '?')}" for name in graph.required_inputs]
    others = [f"{name!r}: {describe(log.values[tensor])}" for name, tensor in theirs.items()]
    lacking = [name for name in waiting if name not in guess]
    raise InputError(
        f"Cannot tell which argument of {log.title} is which input of the model.\n"
        f"  The model takes {_listed(ours)}.\n"
        f"  The module was given {_listed(others)}.\n"
        + (
            f"No argument is left that fits {listing(lacking)}. Capture a call that has one, or "
            "map arguments to inputs with names={argument: input}."
            if lacking
            else f"Map arguments to inputs, as in names={example}."
        )
    )


def plain_name(name: str) -> str:
    """Return what the spellings of one argument or output have in common.

    Exporters write a cache's `layers.0.keys` as "0.key", with dots or underscores.
    """
    return re.sub(r"_(key|value)s$", r"_\1", re.sub(r"\W+", "_", name).replace("_layers_", "_"))


def _fits(value: Value, graph: Graph, name: str) -> bool:
    declared = graph.types.get(name)
    dtype = declared.dtype if isinstance(declared, TensorType) else None
    return (dtype is None or kind_of(dtype) == kind_of(value)) and not misfit(
        value, declared, None, name
    )


def _listed(entries: Sequence[str]) -> str:
    more = f" and {len(entries) - _LISTED:,} more" if len(entries) > _LISTED else ""
    return printable(", ".join(entries[:_LISTED]) or "nothing") + more
