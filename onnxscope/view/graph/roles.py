"""What a node is for: its kind of operator, and whether it only serves other nodes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Set
from functools import lru_cache

import onnx

from onnxscope.dataflow import Dataflow
from onnxscope.model.program import Graph, Node
from onnxscope.ops.registry import has_trait
from onnxscope.runtime.signature import schema_of

_CONSUMES_SHAPES = frozenset({"ConstantOfShape", "Expand", "Range", "Tile"})
_TELLING_ATTRIBUTES = (
    *("perm", "axis", "axes", "equation"),
    *("kernel_shape", "strides", "dilations", "group"),
)

# By parts of names, so that fused and custom operators find their kind too. The first one counts.
_KINDS = {
    "layer": "Conv|Gemm|MatMul|Attention|LSTM|GRU|RNN|Einsum|Linear(Regr|Class)|TreeEns|SVM",
    "activation": "[Ee]lu|Sigmoid|Tanh|[Ss]oftmax|Erf|Clip|Swish|Softplus|Softsign|Mish|Hardmax",
    "reduction": "Reduce|Pool|Normaliz|Norm$|ArgM|CumSum|TopK|LRN",
    "conversion": "[Qq]uantize|Cast",
    "layout": "[Ss]hape|queeze|Transpose|Concat|Split|Slice|Gather|Scatter|Expand|Flatten|Pad"
    "|Tile|Identity|Size|Resize|Space|Sequence|Constant",
}
KINDS = (*_KINDS, "other")


@lru_cache(1024)
def kind_of(op_type: str) -> str:
    return next((kind for kind, parts in _KINDS.items() if re.search(parts, op_type)), "other")


def role_of(node: Node, name: str) -> str:
    """Return what the operator's schema calls an input of a node, or ""."""
    schema = schema_of(node.op_type, node.domain, node.opset)
    variadic = onnx.defs.OpSchema.FormalParameterOption.Variadic
    roles = [formal.name for formal in schema.inputs if formal.option != variadic] if schema else []
    return next(
        (role for role, given in zip(roles, node.inputs, strict=False) if given == name), ""
    )


def telling_attributes(node: Node) -> Iterator[str]:
    """Yield the names of those that say what a node does to a shape, unless they are defaults."""
    schema = schema_of(node.op_type, node.domain, node.opset)
    for name in filter(node.attributes.__contains__, _TELLING_ATTRIBUTES):
        value, formal = node.attributes[name], schema and schema.attributes.get(name)
        if isinstance(value, int):
            is_usual = formal and formal.default_value.type and formal.default_value.i == value
        elif isinstance(value, list) and all(isinstance(item, int) for item in value):
            is_usual = name in ("strides", "dilations") and set(value) == {1}
        else:
            is_usual = not isinstance(value, str)
        if not is_usual and (name != "kernel_shape" or "Pool" in node.op_type):
            yield name


def constant_nodes(graph: Graph) -> set[Node]:
    """Return the nodes whose results are the same in every run."""
    wires = Dataflow(graph).wires[graph]
    return {n for n in graph.nodes if not any(wires[name].varies for name in n.outputs if name)}


def shape_arithmetic(graph: Graph, constant: Set[Node]) -> Iterator[Node]:
    """Yield the nodes that compute with nothing but shapes and constants."""
    constants = {*graph.weights, *(name for node in constant for name in node.outputs)}
    shapes: set[str] = set()
    for node in graph.nodes:
        if has_trait(node, "reads_shape") or (
            not shapes.isdisjoint(node.reads)
            and all(name in shapes or name in constants for name in node.reads)
            and node.op_type not in _CONSUMES_SHAPES
            and not node.bodies
            and not any(graph.weights[n].size > 8 for n in node.reads if n in graph.weights)
        ):
            shapes.update(node.outputs)
            yield node


def hosts_of(graph: Graph, guests: Set[Node]) -> dict[Node, Node]:
    """Find each guest the first other node that it serves, directly or through more guests.

    One that gives an output of the graph, or serves nobody, gets none.
    """
    hosts: dict[Node, Node] = {}
    first_served: dict[str, Node] = {}
    outputs, order = set(graph.outputs), graph.order
    for node in reversed(graph.nodes if guests else ()):
        if node in guests and outputs.isdisjoint(node.outputs):
            served = [first_served[name] for name in node.outputs if name in first_served]
            if served:
                hosts[node] = min(served, key=order.__getitem__)
        host = hosts.get(node, node)
        for name in node.reads:
            if order[host] < order[first_served.setdefault(name, host)]:
                first_served[name] = host
    return hosts


def reach(graph: Graph, node: Node | None, value: str | None, way: str) -> set[Node]:
    """Return a node with all that lies "upstream" or "downstream" of it, or else of a value."""
    found = set()
    if way == "upstream":
        names = set(node.outputs if node else [value]) - {""}
        for other in reversed(graph.nodes):
            if other is node or not names.isdisjoint(other.outputs):
                found.add(other)
                names.update(other.reads)
    else:
        names = set() if node else {value}
        for other in graph.nodes:
            if other is node or not names.isdisjoint(other.reads):
                found.add(other)
                names.update(other.outputs)
    return found
