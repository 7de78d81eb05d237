"""Read the side of a comparison that brings no model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from onnxscope.errors import InputError
from onnxscope.model.program import Graph
from onnxscope.text import listing
from onnxscope.trace.saved import read_saved
from onnxscope.trace.trace import Trace
from onnxscope.values import HostArray, from_foreign, plain_array

Side: TypeAlias = Trace | Mapping[str, Any] | str | os.PathLike[str]


def tensors_of(side: Side, graph: Graph) -> dict[str, HostArray]:
    """Return the side's tensors by name, without copying them. Some must be named as in `graph`."""
    if isinstance(side, str | os.PathLike):
        side = read_saved(side, inputs=graph.required_inputs, outputs=graph.outputs)
    if not isinstance(side, Mapping):
        raise InputError(
            "Values to compare are a Trace, a mapping from names to arrays, or a path to saved "
            f"values, not {type(side).__name__}."
        )
    tensors = {n: t for n, value in side.items() if (t := _tensor(n, value)) is not None}
    known = graph.producers.keys() | graph.outputs
    stopped_early = isinstance(side, Trace) and side.error
    if known.isdisjoint(tensors) and not stopped_early:
        raise InputError(
            "Nothing lines up: the two sides share no name of a computed tensor. "
            f"The model computes {listing(graph.producers)}; the other side has {listing(side)}."
        )
    return tensors


def _tensor(name: str, value: Any) -> HostArray | None:
    """Return the value as an array, or None for a sequence, a map or an empty optional."""
    value = from_foreign(value)
    if value is None or isinstance(value, dict):
        return None
    if isinstance(value, list) and any(isinstance(item, np.ndarray | dict) for item in value):
        return None
    return plain_array(value, f"The value {name!r} to compare")
