"""Dataflow analysis: where each value of a model comes from, and what it depends on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnxscope.model.passing import passed_in, passed_out
from onnxscope.model.program import Graph, Node
from onnxscope.ops.random import draws
from onnxscope.ops.registry import has_trait


@dataclass(eq=False, slots=True)
class Wire:
    """One value of a model."""

    producer: Node | None = None
    passed: Sequence[Wire] = ()
    """The values of other graphs that it stands for: a body's argument, or its result."""
    is_constant: bool = False
    """Whether it is a weight or a constant, or another name for one."""
    varies: bool = False
    """Whether it can differ between two runs."""
    from_data: bool = False
    """Whether it depends on the elements of an input, or on a random draw."""
    from_shapes: bool = False
    """Whether it depends on the shape of some value."""


class Dataflow:
    """The wires of a graph and of all its bodies. It takes one pass over the nodes, and no run.

    The graph's own inputs and captures count as data.
    """

    def __init__(self, graph: Graph) -> None:
        self.wires: dict[Graph, dict[str, Wire]] = {}
        """For each graph, the values that its nodes can read."""
        self.given: dict[Graph, dict[str, Wire]] = {}
        """Those of them that it starts with: its weights, inputs and captures."""
        self.results: dict[Node, list[Wire]] = {}
        self.operands: dict[Node, list[Wire]] = {}
        """By position. An omitted input has a wire that depends on nothing."""
        given = (*graph.captures, *graph.required_inputs)
        self._add_graph(graph, {name: Wire(varies=True, from_data=True) for name in given})

    def _add_graph(self, graph: Graph, given: Mapping[str, Wire]) -> None:
        wires = {name: Wire(is_constant=True) for name in graph.weights} | dict(given)
        self.wires[graph], self.given[graph] = wires, dict(wires)
        for node in graph.nodes:
            self.operands[node] = [wires[name] if name else Wire() for name in node.inputs]
            reads = [wires[name] for name in node.reads]
            passed = self._add_bodies(node, wires, reads)
            self.results[node] = [
                self._result(node, reads, passed.get(n, ())) for n in node.outputs
            ]
            wires.update(
                pair for pair in zip(node.outputs, self.results[node], strict=True) if pair[0]
            )

    def _add_bodies(
        self, node: Node, wires: Mapping[str, Wire], reads: Sequence[Wire]
    ) -> dict[str, list[Wire]]:
        """Return the results of the node's bodies, by the output that they become."""
        passed: dict[str, list[Wire]] = {}
        for body in node.bodies.values():
            arguments = {inner: wires[outer] for inner, outer in passed_in(node, body).items()}
            if not node.function:  # What a loop carries can pick up all that the loop reads.
                arguments = {
                    name: _combined(node, reads, [arguments[name]] if name in arguments else ())
                    for name in dict.fromkeys((*body.required_inputs, *arguments))
                }
                for name, wire in arguments.items():
                    is_counter = node.operator == "Loop" and name in body.inputs[:2]
                    wire.varies, wire.from_data = True, wire.from_data and not is_counter
            omitted = {name: Wire() for name in body.required_inputs}
            self._add_graph(body, {n: wires[n] for n in body.captures} | omitted | arguments)
            for outer, inner in passed_out(node, body).items():
                passed.setdefault(outer, []).append(self.wires[body][inner])
        return passed

    def _result(self, node: Node, reads: Sequence[Wire], passed: Sequence[Wire]) -> Wire:
        if passed and not node.is_loop:  # The body tells which operands matter, bar a condition.
            reads = passed if node.function else (*passed, *self.operands[node])
        wire = _combined(node, reads, passed)
        renames = node.operator == "Identity" or bool(passed and node.function)
        wire.producer = node
        wire.is_constant = has_trait(node, "constant") or (
            renames and all(source.is_constant for source in reads)
        )
        if has_trait(node, "reads_shape"):
            wire.from_data, wire.from_shapes = False, True
        return wire


def _combined(node: Node, sources: Sequence[Wire], passed: Sequence[Wire]) -> Wire:
    is_random = draws(node)
    wire = Wire(passed=passed, varies=is_random, from_data=is_random)
    for source in sources:
        wire.varies |= source.varies
        wire.from_data |= source.from_data
        wire.from_shapes |= source.from_shapes
    return wire
