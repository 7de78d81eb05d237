"""The side of a comparison that is not recomputed: read it, and line it up with ours."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from onnxscope.comparison.alignment import Alignment, Match, align
from onnxscope.errors import InputError
from onnxscope.model.program import Graph, Node
from onnxscope.runtime.recording import Recording
from onnxscope.text import listing
from onnxscope.trace.journal import Journal
from onnxscope.trace.saved import read_saved
from onnxscope.trace.steps import Frame, Values
from onnxscope.trace.trace import Trace, journal_of
from onnxscope.values import Value, from_foreign, is_tensor, plain_array, to_host

Side: TypeAlias = Trace | Mapping[str, Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class Counterpart:
    """Their run of one graph. Only a `Trace` has a `journal`, and with it a model."""

    values: Mapping[str, Value]
    """By their names."""
    alignment: Alignment
    journal: Journal | None = None
    frame: Frame | None = None

    def __contains__(self, name: str) -> bool:
        """Whether they hold the value that we call `name`."""
        match = self.alignment.matches.get(name)
        return match is not None and match.name in self.values

    @property
    def graph(self) -> Graph | None:
        run = self.frame or self.journal
        return run.graph if run else None

    def stored(self, name: str) -> Value:
        return self.values[self.alignment.matches[name].name]

    def value(self, name: str, ours: Value) -> Value:
        """Return their value, in our shape if only a batch dimension of 1 sets them apart."""
        theirs = self.stored(name)
        if is_tensor(ours) and is_tensor(theirs) and ours.ndim != theirs.ndim:
            longer, shorter = sorted((ours.shape, theirs.shape), key=len, reverse=True)
            return theirs.reshape(ours.shape) if longer == (1, *shorter) else theirs
        return theirs

    def producer(self, name: str) -> Node | None:
        """Return their node that gives the value that we call `name`."""
        match, graph = self.alignment.matches.get(name), self.graph
        return graph.producers.get(match.name) if match and graph else None


def counterpart(journal: Journal, side: Side, names: Mapping[str, str] | None) -> Counterpart:
    """Read the other side, without copying its values. Some must line up with ours."""
    graph = journal.graph
    theirs = journal_of(side) if isinstance(side, Trace) else None
    values = Values(theirs.values) if theirs else _read(side, graph, names)
    alignment = align(
        graph, lambda: _Foreseen(journal), values, theirs.graph if theirs else None, names
    )
    for match in () if theirs else alignment.matches.values():
        if isinstance(value := values[match.name], dict):
            _check_map(match.name, value)
    fed = {*journal.setup.feeds, *(theirs.setup.feeds if theirs else ())}
    other = Counterpart(values, _with_inputs(alignment, fed & graph.weights.keys()), theirs)
    stopped_early = theirs and (theirs.error or not theirs.ended)
    if not stopped_early and not any(name in other for name in (*graph.producers, *graph.outputs)):
        raise InputError(
            "Nothing lines up: no computed value of the model is on the other side, by name or by "
            f"content. The model computes {listing(graph.producers)}; the other side has "
            f"{listing(theirs.graph.producers if theirs else values)}. "
            "To map its names to the model's, pass names={'theirs': 'ours'}."
        )
    return other


def _with_inputs(alignment: Alignment, fed: Set[str]) -> Alignment:
    """A weight that is only an input's default is an input once a run is given a value for it."""
    pairs = [
        pair for pair in alignment.weights if pair.name in fed and pair.name == pair.their_name
    ]
    inputs = {pair.name: Match(pair.name, "name") for pair in pairs}
    weights = [pair for pair in alignment.weights if pair.name not in inputs]
    return replace(alignment, matches={**alignment.matches, **inputs}, weights=weights)


class _Foreseen(Mapping[str, Value]):
    """Our values. One that a paused run lacks comes from a second run, so that it stays paused."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    @cached_property
    def _ahead(self) -> Recording:
        return Recording(self._journal.setup)

    def __getitem__(self, name: str) -> Value:
        journal = self._journal
        if not journal.ended and name not in journal.values and name in journal.graph.value_names:
            journal = self._ahead.journal
            while not journal.ended and name not in journal.values:
                self._ahead.advance()
        return to_host(journal.values[name])

    def __iter__(self) -> Iterator[str]:
        graph = self._journal.graph
        names = dict.fromkeys((*graph.weights, *graph.inputs, *graph.producers))
        return (name for name in names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _read(side: Side, graph: Graph, names: Mapping[str, str] | None) -> dict[str, Value]:
    if isinstance(side, str | os.PathLike):
        known = (*graph.value_names, *(names if isinstance(names, Mapping) else ()))
        types = {**dict.fromkeys(known), **graph.types}
        side = read_saved(side, inputs=graph.required_inputs, outputs=graph.outputs, types=types)
    if not isinstance(side, Mapping):
        raise InputError(
            "Values to compare are a Trace, a mapping from names to arrays, or a path to saved "
            f"values, not {type(side).__name__}."
        )
    if odd := [name for name in side if not isinstance(name, str)]:
        raise InputError(f"Values to compare are named by strings, not by {odd[0]!r}.")
    return {name: _value(name, value) for name, value in side.items() if value is not None}


def _value(name: str, given: Any) -> Value:
    given = from_foreign(given)
    if isinstance(given, dict):
        return given
    if isinstance(given, tuple) and len(given) == 1 and _is_an_item(given[0]):
        return _value(name, given[0])  # What a forward hook gets from many a layer.
    if isinstance(given, list | tuple) and all(map(_is_an_item, given)):
        return [_value(name, item) for item in given]
    return plain_array(given, f"The value {name!r} to compare")


def _check_map(name: str, given: dict[Any, Any]) -> None:
    """Hooks often save a dict of tensors, which is no ONNX map."""
    keys_alike = any(all(isinstance(key, kind) for key in given) for kind in (str, Integral))
    if not keys_alike or not all(np.isscalar(item) or _is_0d(item) for item in given.values()):
        raise InputError(
            f"The value {name!r} to compare is a dict, but not a map from strings or integers to "
            "single numbers or strings. Give each tensor in it a name of its own."
        )


def _is_0d(item: Any) -> bool:
    return is_tensor(item) and not item.shape


def _is_an_item(given: Any) -> bool:
    """Whether a list that holds this is a sequence, and not a tensor spelled as a list."""
    return isinstance(given, dict) or (is_tensor(given) and not isinstance(given, np.generic))
