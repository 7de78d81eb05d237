"""Cut some nodes out of a finished run, as a model of their own."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from onnxscope.model.program import Graph, Node
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frames
from onnxscope.values import Value, to_host


def frames_of(journal: Journal, node: Node) -> Frames:
    """Return where a node of the main graph, or of a branch, has run."""
    return journal.stops[journal.positions_of(node)[0]].frames


def graph_of(journal: Journal, node: Node) -> Graph:
    return frames[-1].graph if (frames := frames_of(journal, node)) else journal.graph


def outputs_among(graph: Graph, nodes: Collection[Node]) -> list[str]:
    """Return the results of some of a graph's nodes that are needed elsewhere, or nowhere."""
    members = set(nodes)
    inside = {name for node in nodes for name in node.reads}
    inside -= {
        *graph.outputs,
        *(n for node in graph.nodes if node not in members for n in node.reads),
    }
    return [name for node in nodes for name in node.outputs if name and name not in inside]


def cut_out(
    journal: Journal, nodes: Collection[Node], outputs: Iterable[str]
) -> tuple[Graph, dict[str, Value]]:
    """Return the graph of some nodes of one graph, and the run's values for its inputs.

    What is constant stays so, since an optimiser does other things with that.
    """
    frames = frames_of(journal, next(iter(nodes)))
    graphs = [journal.graph, *(frame.graph for frame in frames)]
    edited = {edit.name for edit in journal.edits}
    made = {name for node in nodes for name in node.outputs}
    constants, weights, feeds, types = [], {}, {}, {}
    readers = {name: node for node in nodes for name in node.reads if name not in made}
    for name, reader in readers.items():
        values = journal.values_at(journal.positions_of(reader)[0], frames)
        owner = next(graph for graph in reversed(graphs) if name in graph.value_names)
        producer = owner.producers.get(name)
        is_fixed = name in owner.weights or (is_constant(producer) and name not in edited)
        if name in journal.feeds or not is_fixed:
            feeds[name] = to_host(values[name])
        elif producer:
            constants.append(producer)
        else:
            weights[name] = to_host(values[name])
        if name in owner.types:
            types[name] = owner.types[name]
    graph = graphs[-1]
    part = replace(
        graph,
        nodes=(*constants, *sorted(nodes, key=graph.order.__getitem__)),
        inputs=(*feeds, *filter(weights.__contains__, journal.program.defaults)),
        outputs=tuple(dict.fromkeys(outputs)),
        weights=weights,
        types=types | {name: graph.types[name] for name in made & graph.types.keys()},
        captures=(),
    )
    return part, feeds


def is_constant(node: Node | None) -> bool:
    return node is not None and node.operator == "Constant"
