"""One side's graph and values, and what follows from its wiring alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from functools import cached_property

import numpy as np

from onnxscope.comparison.alignment.samples import is_sampled, sample
from onnxscope.dataflow import Dataflow, Wire
from onnxscope.model.program import Graph, Node
from onnxscope.ops.create import constant
from onnxscope.ops.registry import has_trait
from onnxscope.values import HostArray, Value, is_float, is_tensor

CASTS = ("Cast", "CastLike")
QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
ACTIVATIONS = ("Relu", "Clip")
"""Those that a quantizer can drop, since saturating does their work."""


class Side:
    """One graph with its values. `fetch` gives those; it can cost a run, so it is called late."""

    def __init__(self, graph: Graph, fetch: Callable[[], Mapping[str, Value]]) -> None:
        self.graph = graph
        self.outputs = frozenset(graph.outputs)
        self._fetch = fetch

    @cached_property
    def values(self) -> Mapping[str, Value]:
        return self._fetch()

    def tensor(self, name: str) -> HostArray | None:
        """Return None for a sequence, a map, or a value that the run did not get to."""
        value = self.values.get(name)
        return np.asarray(value) if is_tensor(value) else self.constants.get(name)

    def holds_floats(self, name: str) -> bool | None:
        tensor = self.tensor(name)
        return None if tensor is None else is_float(tensor.dtype)

    @property
    def reuses_names(self) -> bool:
        """Whether a name stands for one value and later for another."""
        graph = self.graph
        results = sum(bool(name) for node in graph.nodes for name in node.outputs)
        return len({*graph.inputs, *graph.weights}) + results != len(graph.value_names)

    @cached_property
    def readers(self) -> Mapping[str, list[Node]]:
        readers = defaultdict(list)
        for node in self.graph.nodes:
            for name in node.reads:
                readers[name].append(node)
        return readers

    def data_readers(self, name: str) -> list[Node]:
        """Return the nodes that read a value's elements, and not just its shape."""
        return [node for node in self.readers[name] if not has_trait(node, "reads_shape")]

    def reader(self, name: str, *op_types: str) -> Node | None:
        """Return the first node of one of these types that reads the value."""
        return next((node for node in self.readers[name] if node.op_type in op_types), None)

    @cached_property
    def constants(self) -> Mapping[str, HostArray]:
        """The weights and the outputs of Constant nodes, as the file has them."""
        constants = dict(self.graph.weights)
        for node in self.graph.nodes:
            if node.op_type == "Constant" and node.outputs:
                try:
                    constants[node.outputs[0]] = constant(np, **node.attributes)
                except (TypeError, ValueError):
                    continue  # The run has failed at this node, and says why.
        return constants

    @cached_property
    def static(self) -> Set[str]:
        """The constants, and what is computed from them alone."""
        return {name for name, wire in self._wires.items() if not wire.varies}

    @cached_property
    def fixed(self) -> Set[str]:
        """The values that depend on constants and shapes alone, which an optimiser may fold."""
        return {name for name, wire in self._wires.items() if not wire.from_data}

    @cached_property
    def converted(self) -> Set[str]:
        """The static values that come from casting or dequantizing a constant."""
        converted: set[str] = set()
        for node in self.graph.nodes:
            if node.op_type in (*CASTS, QUANTIZE, DEQUANTIZE) or converted.intersection(node.reads):
                converted.update(name for name in node.outputs if name in self.static)
        return converted

    @cached_property
    def _wires(self) -> Mapping[str, Wire]:
        return Dataflow(self.graph).wires[self.graph]


def digest(node: Node, constants: Iterable[HostArray | None]) -> Hashable:
    """Return a key for a node's type, its attributes and these operands of it."""
    attributes = sorted(
        (key, _digest(value) if isinstance(value, np.ndarray) else repr(value))
        for key, value in node.attributes.items()
        if not isinstance(value, Graph)
    )
    return node.op_type, *attributes, *map(_digest, constants)


def _digest(tensor: HostArray | None) -> Hashable:
    return tensor is not None and (tensor.shape, is_sampled(tensor) and sample(tensor).tobytes())


def may_be_codes(tensor: HostArray) -> bool:
    return tensor.dtype.kind != "b" and tensor.dtype.itemsize <= 2 and not is_float(tensor.dtype)


def operand(node: Node, position: int) -> str:
    """Return the name of an input, or "" if it is left out."""
    return node.inputs[position] if position < len(node.inputs) else ""
