"""Walk, rename and tidy the protobuf of a graph and its bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableSequence, Set
from typing import TypeVar

import onnx

_Item = TypeVar("_Item")


class Names:
    """Hands out names that a graph does not have yet, at any depth."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._taken = {name for each in graphs_in(graph) for name in defined_in(each)}

    def fresh(self, wanted: str) -> str:
        return unique(wanted, self._taken)


def unique(wanted: str, taken: set[str]) -> str:
    """Return the name, with a number if it is taken, and take it."""
    name, number = wanted, 0
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name)
    return name


def bodies_of(node: onnx.NodeProto) -> dict[str, onnx.GraphProto]:
    return {a.name: a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH}


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph, and then its bodies at any depth."""
    yield graph
    for node in graph.node:
        for body in bodies_of(node).values():
            yield from graphs_in(body)


def producers_in(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output if name}


def defined_in(graph: onnx.GraphProto) -> set[str]:
    sparse = (each.values.name for each in graph.sparse_initializer)
    given = (each.name for part in (graph.input, graph.initializer) for each in part)
    return {*given, *sparse, *producers_in(graph)}


def rename(body: onnx.GraphProto, new_name: Callable[[str], str]) -> None:
    """Rename every value that a body defines or reads."""
    for graph in graphs_in(body):
        sparse = [each.values for each in graph.sparse_initializer]
        for part in (graph.input, graph.output, graph.value_info, graph.initializer, sparse):
            for each in part:
                each.name = new_name(each.name)
        for node in graph.node:
            node.input[:] = [name and new_name(name) for name in node.input]
            node.output[:] = [name and new_name(name) for name in node.output]


def tidy(graph: onnx.GraphProto, inputs: Set[str] | None = None) -> set[str]:
    """Sort the nodes, drop all that no output needs, and return what the graph captures.

    If `inputs` are given, any other input goes with its weight.
    """
    nodes = [*graph.node]
    reads = [
        [*n.input, *(x for b in bodies_of(n).values() for x in sorted(tidy(b)))] for n in nodes
    ]
    made_by = {name: place for place, node in enumerate(nodes) for name in node.output if name}
    live, pending = set[str](), [output.name for output in graph.output]
    while pending:
        if (name := pending.pop()) and name not in live:
            live.add(name)
            pending += reads[made_by[name]] if name in made_by else ()
    sources = {
        place: [made_by[name] for name in reads[place] if name in made_by]
        for place in sorted({made_by[name] for name in live if name in made_by})
    }
    rank = {id(nodes[place]): number for number, place in enumerate(_in_order(sources))}
    graph.node.sort(key=lambda node: rank.get(id(node), len(rank)))
    del graph.node[len(rank) :]
    labels = set[str]()
    for node in graph.node:
        live.update(node.output)
        if node.name:
            node.name = unique(node.name, labels)
    if inputs is not None:
        _keep(graph.input, lambda value: value.name in live or value.name in inputs)
    live.update(value.name for value in graph.input)
    _keep(graph.initializer, lambda weight: weight.name in live)
    _keep(graph.value_info, lambda value: value.name in live)
    _keep(graph.quantization_annotation, lambda note: note.tensor_name in live)
    return live - defined_in(graph)


def _in_order(sources: dict[int, list[int]]) -> list[int]:
    """Return the places of nodes in their order, but with each after its sources."""
    order, entered = dict[int, None](), set[int]()
    pending = [*reversed(sources)]
    while pending:
        if (place := pending[-1]) in entered:
            order.setdefault(pending.pop())
        else:
            entered.add(place)
            pending += (source for source in reversed(sources[place]) if source not in entered)
    return [*order]


def _keep(items: MutableSequence[_Item], is_wanted: Callable[[_Item], bool]) -> None:
    for place in reversed(range(len(items))):
        if not is_wanted(items[place]):
            del items[place]
