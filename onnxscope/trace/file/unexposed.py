"""How a run on a runtime differs from that runtime's unexposed run, in a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from onnxscope.model.program import Node
from onnxscope.trace.file.fields import items, malformed, row, typed, wording
from onnxscope.trace.file.values import ValueWriter
from onnxscope.trace.journal import Journal
from onnxscope.trace.unexposed import Miscompilation, Optimization, Unexposed
from onnxscope.values import Value, is_tensor

_NOTE_OF_VERSION_1 = "Exposing values changes what "


def unexposed_json(found: Unexposed, values: ValueWriter) -> dict[str, Any]:
    def rows(named: Mapping[str, Value]) -> dict[str, int]:
        return {name: values.number(value) for name, value in named.items()}

    def miscompilation(fault: Miscompilation) -> dict[str, Any]:
        return {
            "nodes": [node.id for node in fault.nodes],
            "value": fault.value,
            "results": rows(fault.results),
            "failure": fault.failure,
            "worst_index": fault.worst_index,
            "tolerance": float(fault.tolerance),
            "saturates": fault.saturates,
            **asdict(fault.optimization),
        }

    return {
        "failure": found.failure,
        "outputs": rows(found.outputs),
        "differing": found.differing,
        "miscompilations": [*map(miscompilation, found.miscompilations)],
        "economies": found.economies,
    }


def read_unexposed(found: Any, journal: Journal, values: Sequence[Value]) -> Unexposed | None:
    """Read it for a journal that has its log."""
    if found is None:
        return _from_notes(journal)
    nodes = {node.id: node for node in journal.graph.walk()}
    faults = typed(typed(found, dict)["miscompilations"], list)
    economies = (items(each, str) for each in typed(found["economies"], list))
    return Unexposed(
        wording(found["failure"]),
        _named(found["outputs"], values),
        items(found["differing"], str),
        [_miscompilation(typed(each, dict), journal, nodes, values) for each in faults],
        [(scope, name) for scope, name in economies],
    )


def _from_notes(journal: Journal) -> Unexposed | None:
    """Version 1 has only a note that the outputs differ."""
    notes = (note for note in journal.notes if note.startswith(_NOTE_OF_VERSION_1))
    is_sure = any("draws random numbers" not in note for note in notes)
    return Unexposed(differing=journal.graph.outputs) if is_sure else None


def _miscompilation(
    found: dict[str, Any], journal: Journal, nodes: Mapping[int, Node], values: Sequence[Value]
) -> Miscompilation:
    level, index = found["level"], found["worst_index"]
    operators, optimizers = (items(found[key], str) for key in ("operators", "optimizers"))
    optimization = Optimization(
        level if level is None else wording(level),
        tuple(map(wording, operators)),
        tuple(map(wording, optimizers)),
        wording(found["workaround"]),
        wording(found["cause"]),
    )
    fault = Miscompilation(
        tuple(nodes[number] for number in items(found["nodes"], int)),
        typed(found["value"], str),
        _named(found["results"], values),
        wording(found["failure"]),
        None if index is None else items(index, int),
        typed(found["tolerance"], float),
        optimization,
        typed(found["saturates"], bool),
    )
    is_in_a_graph = any(graph.order.keys() >= {*fault.nodes} for graph in journal.graph.graphs())
    if not (is_in_a_graph and any(fault.value in node.outputs for node in fault.nodes)):
        raise malformed("region of a miscompilation", found["nodes"])
    if not (fault.failure or _has_element(fault.results[fault.value], fault.worst_index)):
        raise malformed("index", index)
    return fault


def _has_element(value: Value, index: tuple[int, ...] | None) -> bool:
    if index is None or not is_tensor(value):
        return True
    return all(0 <= place < size for place, size in zip(index, value.shape, strict=True))


def _named(found: Any, values: Sequence[Value]) -> dict[str, Value]:
    named = {name: row(values, number) for name, number in typed(found, dict).items()}
    if not all(v is None or is_tensor(v) or isinstance(v, list | dict) for v in named.values()):
        raise malformed("set of results", found)
    return named
