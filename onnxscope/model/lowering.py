"""Lower protobufs to frozen graphs, keeping no reference to them.

Protobuf hands over a name that is not UTF-8 as bytes, so every name goes through `as_text`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

import onnx
from onnx import AttributeProto, helper

from onnxscope.errors import ModelError
from onnxscope.model.calls import Functions, canonical_domain, check_depth, nodes_between
from onnxscope.model.declared import declared_type
from onnxscope.model.ordering import in_running_order
from onnxscope.model.program import Graph, Node
from onnxscope.model.provenance import scope_of, source_of
from onnxscope.model.tensors import TensorReader
from onnxscope.values import HostArray, as_text

GRADIENT = ("ai.onnx.preview.training", "Gradient")


@dataclass(frozen=True)
class Context:
    """What a graph takes from its surroundings."""

    opsets: Mapping[str, int]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of the enclosing function call."""
    visible: Set[str] = frozenset()
    depth: int = 0
    siblings: Sequence[onnx.NodeProto] = ()
    weights: Mapping[str, HostArray] = field(default_factory=dict)
    """With `siblings`, the graph that a node is in. Gradient differentiates a part of it."""


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {canonical_domain(as_text(entry.domain)): entry.version for entry in imports}


class Lowering:
    """Lowers one model, numbering its nodes as it goes."""

    def __init__(
        self,
        tensors: TensorReader,
        functions: Functions,
        ids: Mapping[tuple[str, str], Sequence[int]],
    ) -> None:
        self._tensors = tensors
        self._functions = functions
        self._ids = itertools.count()
        self._given_ids = {key: iter(numbers) for key, numbers in ids.items()}

    def graph(self, proto: onnx.GraphProto, context: Context) -> Graph:
        names = (as_text(tensor.name) for tensor in proto.initializer)
        weights = dict(zip(names, self._tensors.each_dense(proto.initializer), strict=True))
        for sparse in proto.sparse_initializer:
            weights[as_text(sparse.values.name)] = self._tensors.sparse(sparse)
        return self._body(
            proto,
            inputs=tuple(as_text(value.name) for value in proto.input),
            outputs=tuple(as_text(value.name) for value in proto.output),
            declared=(*proto.value_info, *proto.output, *proto.input),
            weights=weights,
            context=context,
        )

    def function(
        self, proto: onnx.FunctionProto, call: Context, arguments: Mapping[str, Any]
    ) -> Graph:
        """Lower a function for one call, so that each call has its own nodes and attributes."""
        defaults = self.attributes(proto.attribute_proto, call)
        context = Context(
            opsets={**call.opsets, **opsets_of(proto.opset_import)},
            arguments={**defaults, **arguments},
            depth=call.depth,
        )
        inputs, outputs = tuple(map(as_text, proto.input)), tuple(map(as_text, proto.output))
        return self._body(proto, inputs, outputs, proto.value_info, {}, context)

    def _body(
        self,
        proto: onnx.GraphProto | onnx.FunctionProto,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        declared: Iterable[onnx.ValueInfoProto],
        weights: dict[str, HostArray],
        context: Context,
    ) -> Graph:
        check_depth(context.depth, proto.name)
        own = {*inputs, *weights, *(as_text(name) for node in proto.node for name in node.output)}
        inner = replace(
            context,
            visible=context.visible | own,
            depth=context.depth + 1,
            siblings=proto.node,
            weights=weights,
        )
        nodes = [self._node(node, inner) for node in proto.node]
        for name in outputs:
            if name not in inner.visible:
                raise ModelError(f"nothing produces the output {name!r} of {proto.name!r}.")
        used = itertools.chain(*(node.reads for node in nodes), outputs)
        captures = {name: None for name in used if name not in own and name in context.visible}
        types = ((as_text(value.name), declared_type(value.type)) for value in declared)
        return Graph(
            name=as_text(proto.name),
            nodes=in_running_order(nodes, {*inputs, *weights, *captures}),
            inputs=inputs,
            outputs=outputs,
            weights=MappingProxyType(weights),
            types=MappingProxyType({name: kind for name, kind in types if kind}),
            captures=tuple(captures),
        )

    def _node(self, proto: onnx.NodeProto, context: Context) -> Node:
        node_id, name = next(self._ids), as_text(proto.name)
        if proto.output and (given := self._given_ids.get((proto.op_type, proto.output[0]))):
            node_id = next(given, node_id)
        domain = canonical_domain(as_text(proto.domain))
        attributes = self.attributes(proto.attribute, context)
        function = None
        if callee := self._functions.called_by(proto):
            function = self.function(callee, context, attributes)
        elif (domain, proto.op_type) == GRADIENT and {"xs", "y"} <= attributes.keys():
            function = self._differentiated(attributes, context)
        metadata = {entry.key: as_text(entry.value) for entry in proto.metadata_props}
        inputs = tuple(map(as_text, proto.input))
        captures = [n for a in attributes.values() if isinstance(a, Graph) for n in a.captures]
        return Node(
            id=node_id,
            name=name,
            op_type=as_text(proto.op_type),
            domain=domain,
            inputs=inputs,
            outputs=tuple(map(as_text, proto.output)),
            attributes=MappingProxyType(attributes),
            scope=scope_of(name, metadata),
            opset=context.opsets.get(domain, 0),
            source=source_of(metadata),
            function=function,
            reads=tuple(dict.fromkeys(filter(None, (*inputs, *captures)))),
        )

    def _differentiated(self, attributes: Mapping[str, Any], context: Context) -> Graph:
        inputs, target = (*attributes["xs"], *attributes.get("zs", ())), attributes["y"]
        nodes = nodes_between(context.siblings, set(inputs), target)
        read = {name for node in nodes for name in node.input}
        weights = {n: w for n, w in context.weights.items() if n in read and n not in inputs}
        made = [name for node in nodes for name in node.output if name]
        outputs = tuple(dict.fromkeys((target, *inputs, *weights, *made)))
        part = onnx.GraphProto(name=target, node=nodes)
        return self._body(part, inputs, outputs, (), weights, replace(context, visible=frozenset()))

    def attributes(self, protos: Iterable[AttributeProto], context: Context) -> dict[str, Any]:
        attributes = {}
        for proto in protos:
            if not proto.ref_attr_name:
                attributes[as_text(proto.name)] = self._attribute(proto, context)
            elif proto.ref_attr_name in context.arguments:
                attributes[as_text(proto.name)] = context.arguments[proto.ref_attr_name]
        return attributes

    def _attribute(self, proto: AttributeProto, context: Context) -> Any:
        match proto.type:
            case AttributeProto.TENSOR:
                return self._tensors.dense(proto.t)
            case AttributeProto.TENSORS:
                return [self._tensors.dense(tensor) for tensor in proto.tensors]
            case AttributeProto.SPARSE_TENSOR:
                return self._tensors.sparse(proto.sparse_tensor)
            case AttributeProto.GRAPH:
                return self.graph(proto.g, context)
        return plain_attribute(proto)


def plain_attribute(proto: AttributeProto) -> Any:
    """Return a number, string or list attribute as a Python value."""
    if proto.type == AttributeProto.STRING:
        return as_text(proto.s)
    if proto.type == AttributeProto.STRINGS:
        return [as_text(item) for item in proto.strings]
    return helper.get_attribute_value(proto)
