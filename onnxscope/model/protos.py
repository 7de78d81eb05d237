"""Turn parts of a program back into protobufs, for the tools that take nothing else."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from onnxscope.model.declared import Declared, declared_type, type_of, type_proto
from onnxscope.model.program import Graph, Node
from onnxscope.values import HostArray

_SHAPE_SIZED = 64  # Inference reads the contents only of weights that may be shapes or axes.


class ProtoWriter:
    """Writes nodes and graphs as protobufs. A subclass can store tensors or follow calls."""

    def tensor(self, array: HostArray, name: str = "") -> onnx.TensorProto:
        return numpy_helper.from_array(array, name)

    def node(self, node: Node) -> onnx.NodeProto:
        proto = helper.make_node(
            node.op_type, node.inputs, node.outputs, node.name, domain=node.domain
        )
        for name, value in node.attributes.items():
            if (node.op_type, name) == ("Constant", "sparse_value"):
                name = "value"  # Lowering made it dense.
            attribute = self.attribute(name, value)
            if isinstance(value, list) and not value:
                attribute.type = _list_type(node, name)
            proto.attribute.append(attribute)
        return proto

    def nodes(self, nodes: Iterable[Node]) -> list[onnx.NodeProto]:
        """Number the names that repeat, since ONNX Runtime refuses them."""
        protos, taken = [], set()
        for node in nodes:
            proto = self.node(node)
            while proto.name and proto.name in taken:
                proto.name += f"#{node.id}"
            taken.add(proto.name)
            protos.append(proto)
        return protos

    def attribute(self, name: str, value: Any) -> AttributeProto:
        if isinstance(value, AttributeProto):
            renamed = AttributeProto()
            renamed.CopyFrom(value)
            renamed.name = name
            return renamed
        if isinstance(value, list | tuple):
            # An empty list shows no type, and most lists are of integers.
            kind = None if value else AttributeProto.INTS
            return helper.make_attribute(name, [*map(self._item, value)], attr_type=kind)
        return helper.make_attribute(name, self._item(value))

    def graph(self, graph: Graph) -> onnx.GraphProto:
        return helper.make_graph(
            self.nodes(graph.nodes),
            graph.name or "graph",
            value_infos(graph.inputs, graph.types),
            value_infos(graph.outputs, graph.types),
            [self.tensor(weight, name) for name, weight in graph.weights.items()],
        )

    def _item(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self.tensor(value)
        return self.graph(value) if isinstance(value, Graph) else value


def node_proto(node: Node) -> onnx.NodeProto:
    return ProtoWriter().node(node)


def attribute_proto(name: str, value: Any) -> AttributeProto:
    return ProtoWriter().attribute(name, value)


def graph_proto(graph: Graph) -> onnx.GraphProto:
    return ProtoWriter().graph(graph)


def value_infos(
    names: Iterable[str], types: Mapping[str, Declared | None]
) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_value_info(name, type_proto(declared))
        if (declared := types.get(name))
        else onnx.ValueInfoProto(name=name)
        for name in names
    ]


def inferred_outputs(graph: Graph, given: Mapping[str, Declared | None]) -> list[Declared | None]:
    """Return the types of a body's outputs, from those of its inputs and of what it captures.

    Where ONNX's shape inference cannot tell, the declared type stands.
    """
    large = {
        n: type_of(weight) for n, weight in graph.weights.items() if weight.size > _SHAPE_SIZED
    }
    known = {name: kind for name, kind in {**given, **large}.items() if kind}
    closed = replace(
        graph,
        inputs=tuple(dict.fromkeys((*graph.inputs, *graph.captures, *large))),
        weights={name: weight for name, weight in graph.weights.items() if name not in large},
        types={**graph.types, **known},
    )
    opsets = {node.domain: node.opset for node in graph.walk()}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    model = helper.make_model(graph_proto(closed), opset_imports=imports)
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    return [declared_type(output.type) for output in inferred.graph.output]


def _list_type(node: Node, name: str) -> Any:
    try:
        schema: Any = onnx.defs.get_schema(node.op_type, node.opset, node.domain)
        return int(schema.attributes[name].type)
    except (KeyError, onnx.defs.SchemaError):
        return AttributeProto.INTS
