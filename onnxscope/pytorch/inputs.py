"""Decide which argument of a captured call is which input of a model."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from onnxscope.errors import InputError
from onnxscope.model.declared import TensorType, misfit
from onnxscope.model.program import Graph
from onnxscope.pytorch.log import Log
from onnxscope.text import printable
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
    pairs = {ours: other for other, ours in given if other in theirs and ours in graph.inputs}
    spellings = {plain_name(other): other for other in theirs if other not in pairs.values()}
    for name in graph.inputs:
        if name not in pairs and (other := spellings.pop(plain_name(name), None)):
            pairs[name] = other
    waiting = [name for name in graph.required_inputs if name not in pairs]
    # An export leaves out an argument that the example did not use.
    free = [
        other for other in sorted(theirs, key=theirs.__getitem__) if other not in pairs.values()
    ]
    tensors = [other for other in free if other in log.inputs]
    offered = tensors if len(tensors) >= len(waiting) else free

    def in_order(ours: Sequence[str], others: Sequence[str]) -> dict[str, str]:
        found, rest = {}, iter(others)
        for name in ours:
            fitting = (o for o in rest if _fits(log.values[theirs[o]], graph, name))
            found[name] = next(fitting, "")
        return found

    forwards, backwards = in_order(waiting, offered), in_order(waiting[::-1], offered[::-1])
    if len(offered) == len(waiting):
        forwards = backwards = dict(zip(waiting, offered, strict=True))
    if forwards != backwards or "" in forwards.values():
        ours = [f"{name!r}: {graph.types.get(name, '?')}" for name in graph.required_inputs]
        others = [f"{name!r}: {describe(log.values[tensor])}" for name, tensor in theirs.items()]
        example = {(offered or ["argument"])[-1]: waiting[-1]}
        raise InputError(
            f"Cannot tell which argument of {log.title} is which input of the model.\n"
            f"  The model takes {_listed(ours)}.\n"
            f"  The module was given {_listed(others)}.\n"
            f"Map arguments to inputs, as in names={example}."
        )
    return {name: theirs[other] for name, other in (pairs | forwards).items()}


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
