"""Lower protobufs to frozen graphs, keeping no reference to them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

import onnx
from onnx import AttributeProto, helper

from onnxscope.errors import ModelError
from onnxscope.model.ordering import in_running_order
from onnxscope.model.program import Graph, Node
from onnxscope.model.provenance import scope_of, source_of
from onnxscope.model.tensors import TensorReader, tensor_type
from onnxscope.values import HostArray

MAX_DEPTH = 64


@dataclass(frozen=True)
class Context:
    """What a graph takes from its surroundings."""

    opsets: Mapping[str, int]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of the enclosing function call."""
    visible: Set[str] = frozenset()
    depth: int = 0


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {canonical_domain(entry.domain): entry.version for entry in imports}


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else _text(domain)


class Lowering:
    """Lowers one model, numbering its nodes as it goes."""

    def __init__(self, tensors: TensorReader, functions: Iterable[onnx.FunctionProto]) -> None:
        self._tensors = tensors
        self._functions = {(canonical_domain(f.domain), f.name, f.overload): f for f in functions}
        self._ids = itertools.count()

    def graph(self, proto: onnx.GraphProto, context: Context) -> Graph:
        weights = {_text(t.name): self._tensors.dense(t) for t in proto.initializer}
        for sparse in proto.sparse_initializer:
            weights[_text(sparse.values.name)] = self._tensors.sparse(sparse)
        return self._body(
            proto,
            inputs=tuple(_text(value.name) for value in proto.input),
            outputs=tuple(_text(value.name) for value in proto.output),
            declared=(*proto.value_info, *proto.output, *proto.input),
            weights=weights,
            context=context,
        )

    def function(self, proto: onnx.FunctionProto, call: Context) -> Graph:
        """Lower a function for one call, so that each call has its own nodes and attributes."""
        defaults = self._attributes(proto.attribute_proto, call)
        context = Context(
            opsets={**call.opsets, **opsets_of(proto.opset_import)},
            arguments={**defaults, **call.arguments},
            depth=call.depth,
        )
        inputs, outputs = tuple(map(_text, proto.input)), tuple(map(_text, proto.output))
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
        if context.depth > MAX_DEPTH:
            raise ModelError(f"{proto.name!r} is recursive or nested over {MAX_DEPTH} deep.")
        own = {*inputs, *weights, *(_text(name) for node in proto.node for name in node.output)}
        inner = replace(context, visible=context.visible | own, depth=context.depth + 1)
        nodes = [self._node(node, inner) for node in proto.node]
        for name in outputs:
            if name not in inner.visible:
                raise ModelError(f"nothing produces the output {name!r} of {proto.name!r}.")
        used = itertools.chain(*(node.reads for node in nodes), outputs)
        captures = {name: None for name in used if name not in own and name in context.visible}
        types = ((_text(value.name), tensor_type(value.type)) for value in declared)
        return Graph(
            name=_text(proto.name),
            nodes=in_running_order(nodes, {*inputs, *weights, *captures}),
            inputs=inputs,
            outputs=outputs,
            weights=MappingProxyType(weights),
            types=MappingProxyType({name: kind for name, kind in types if kind}),
            captures=tuple(captures),
        )

    def _node(self, proto: onnx.NodeProto, context: Context) -> Node:
        node_id, name, domain = next(self._ids), _text(proto.name), canonical_domain(proto.domain)
        attributes = self._attributes(proto.attribute, context)
        function = None
        if callee := self._functions.get((domain, proto.op_type, proto.overload)):
            function = self.function(callee, replace(context, arguments=attributes))
        metadata = {entry.key: _text(entry.value) for entry in proto.metadata_props}
        inputs = tuple(map(_text, proto.input))
        captures = [n for a in attributes.values() if isinstance(a, Graph) for n in a.captures]
        return Node(
            id=node_id,
            name=name,
            op_type=_text(proto.op_type),
            domain=domain,
            inputs=inputs,
            outputs=tuple(map(_text, proto.output)),
            attributes=MappingProxyType(attributes),
            scope=scope_of(name, metadata),
            opset=context.opsets.get(domain, 0),
            source=source_of(metadata),
            function=function,
            reads=tuple(dict.fromkeys(filter(None, (*inputs, *captures)))),
        )

    def _attributes(self, protos: Iterable[AttributeProto], context: Context) -> dict[str, Any]:
        attributes = {}
        for proto in protos:
            if not proto.ref_attr_name:
                attributes[_text(proto.name)] = self._attribute(proto, context)
            elif proto.ref_attr_name in context.arguments:
                attributes[_text(proto.name)] = context.arguments[proto.ref_attr_name]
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
        return _text(proto.s)
    if proto.type == AttributeProto.STRINGS:
        return [_text(item) for item in proto.strings]
    return helper.get_attribute_value(proto)


def _text(raw: str | bytes) -> str:
    # Protobuf hands over a name that is not UTF-8 as bytes.
    return raw if isinstance(raw, str) else raw.decode(errors="backslashreplace")
