"""The frozen form of a model that everything else reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from onnxscope.model.declared import Declared
from onnxscope.reading import Source
from onnxscope.text import printable
from onnxscope.values import HostArray, is_tensor


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """One operator of a model.

    `id` is unique in the model, even where names are empty or repeated. `scope` is the path of
    modules that the exporter recorded. An omitted optional input or output has the name "".
    """

    id: int
    name: str
    op_type: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    scope: tuple[str, ...]
    opset: int
    source: str
    """The line of the exporter's input that this node came from, or ""."""
    function: Graph | None
    """The body of the model-local function that this node calls, with its attributes filled in.

    For Gradient, the part of the graph that it differentiates, with every value as an output.
    """
    reads: tuple[str, ...]
    """Each value that the node needs, once: its inputs, and what its bodies capture."""

    @property
    def label(self) -> str:
        """A name that is never empty and is safe to print."""
        return printable(self.name or f"{self.op_type}#{self.id}")

    @property
    def operator(self) -> str:
        """The operator with its domain, safe to print."""
        return printable(f"{self.domain}.{self.op_type}" if self.domain else self.op_type)

    @property
    def bodies(self) -> dict[str, Graph]:
        """The graphs that run inside this node."""
        if self.function:
            return {"function": self.function}
        return {name: body for name, body in self.attributes.items() if isinstance(body, Graph)}

    @property
    def is_if(self) -> bool:
        return self.op_type == "If" and not self.domain

    @property
    def is_loop(self) -> bool:
        """Whether it runs its body once for each iteration."""
        return not self.domain and self.op_type in ("Loop", "Scan", "SequenceMap")

    def walk(self) -> Iterator[Node]:
        """Yield this node, and then every node inside its bodies."""
        yield self
        for body in self.bodies.values():
            yield from body.walk()

    def __repr__(self) -> str:
        return f"{self.label} ({printable(self.op_type)})"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A main graph, a body or a function, with its nodes in an order that can run."""

    name: str
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: Mapping[str, HostArray]
    types: Mapping[str, Declared]
    captures: tuple[str, ...]
    """The values of enclosing graphs that it reads."""

    @cached_property
    def required_inputs(self) -> tuple[str, ...]:
        """The inputs that no weight gives a default for."""
        return tuple(name for name in self.inputs if name not in self.weights)

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    @cached_property
    def readers(self) -> Mapping[str, list[Node]]:
        readers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in node.reads:
                readers.setdefault(name, []).append(node)
        return readers

    @cached_property
    def order(self) -> Mapping[Node, int]:
        return {node: position for position, node in enumerate(self.nodes)}

    @cached_property
    def value_names(self) -> frozenset[str]:
        return frozenset((*self.inputs, *self.weights, *self.producers))

    @cached_property
    def expiring(self) -> Mapping[Node, list[str]]:
        """For each node, the intermediates that nothing needs once it has run."""
        kept = {*self.inputs, *self.weights, *self.outputs}
        last_use = {name: node for node in self.nodes for name in (*node.reads, *node.outputs)}
        expiring: dict[Node, list[str]] = {node: [] for node in self.nodes}
        for name, node in last_use.items():
            if name in self.producers and name not in kept:
                expiring[node].append(name)
        return expiring

    def walk(self) -> Iterator[Node]:
        """Yield every node, those of bodies and functions included."""
        for node in self.nodes:
            yield from node.walk()

    def graphs(self) -> Iterator[Graph]:
        """Yield this graph, and then every body and function inside it."""
        yield self
        for node in self.walk():
            yield from node.bodies.values()

    def tensors(self) -> Iterator[HostArray]:
        """Yield every weight and every tensor in an attribute, those of bodies included."""
        yield from self.weights.values()
        for node in self.nodes:
            yield from filter(is_tensor, node.attributes.values())
            for body in node.bodies.values():
                yield from body.tensors()

    def __repr__(self) -> str:
        return f"<graph {self.name!r} of {len(self.nodes)} nodes>"


@dataclass(frozen=True, eq=False)
class Program:
    """A loaded model. `name` is what messages call it: the file's name where there is one."""

    name: str
    graph: Graph
    opsets: Mapping[str, int]
    path: Path | None = None
    sources: tuple[Source, ...] = ()
    """The files that it was read from, as they were then."""
    ir_version: int | None = None
    """That of the `ModelProto` that it is, if it is one."""

    @property
    def defaults(self) -> list[str]:
        """The weights that a caller may override, and that an optimiser must not fold.

        Before IR version 4, every weight had to be an input.
        """
        is_old = self.ir_version is not None and self.ir_version < 4
        return [] if is_old else [name for name in self.graph.inputs if name in self.graph.weights]
