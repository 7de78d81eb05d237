"""Overrides: values that replace those of a name, in the main graph or in a branch that runs."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from onnxscope.errors import InputError, UnknownNameError
from onnxscope.model.places import is_in_branches, places_of, why_unreachable
from onnxscope.model.program import Graph, Node
from onnxscope.text import suggestion
from onnxscope.trace.journal import Edit, Journal
from onnxscope.trace.names import ByName


def checked_overrides(main: Graph, overrides: Mapping[str, Any]) -> list[Edit]:
    """Return the edits, or raise an error for a name that no run could have just one value of."""
    for name in overrides:
        if name in main.value_names:
            continue
        if not (places := [*places_of(main, name)]):
            hint = suggestion(name, {each for graph in main.graphs() for each in graph.value_names})
            raise UnknownNameError(f"The model has no value {name!r} to override.{hint}")
        if not any(map(is_in_branches, places)):
            raise InputError(
                f"{why_unreachable(name, places[0])} To replace one, stop there in a debugger and "
                "call set_value."
            )
    return [Edit(name, copy.deepcopy(value)) for name, value in overrides.items()]


def is_for(edit: Edit, graph: Graph, main: Graph) -> bool:
    """Whether an edit overrides a value of a graph. The main graph has the first claim."""
    is_claimed = graph is not main and edit.name in main.value_names
    return edit.position is None and edit.name in graph.value_names and not is_claimed


def ifs_around(main: Graph, edits: Iterable[Edit]) -> set[Node]:
    """Return the Ifs that may have an override inside."""
    places = (place for name in _inner(main, edits) for place in places_of(main, name))
    return {node for place in filter(is_in_branches, places) for node, _ in place}


def missed_overrides(journal: Journal) -> Iterator[str]:
    """Yield why an override did not find its one value, which only the whole run can show."""
    values = ByName(journal, journal.values)
    for name in () if journal.error else _inner(journal.graph, journal.edits):
        if name not in values:
            yield f"An override has no single value to replace. {values.why_missing(name)}"


def _inner(main: Graph, edits: Iterable[Edit]) -> list[str]:
    return [e.name for e in edits if e.position is None and e.name not in main.value_names]
