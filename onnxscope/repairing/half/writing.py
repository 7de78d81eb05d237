"""Write a model's protobuf in half precision, with a Cast wherever two types meet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnxscope.dataflow import Wire
from onnxscope.model.calls import Functions, canonical_domain
from onnxscope.model.draft import Draft, copied
from onnxscope.model.passing import carried, passes_values
from onnxscope.model.program import Graph, Node
from onnxscope.ops.registry import has_trait
from onnxscope.repairing.half.layout import Layout
from onnxscope.repairing.half.masks import narrowed
from onnxscope.repairing.protos import unique
from onnxscope.runtime.casts import RESULT_TYPES
from onnxscope.trace.extents import written_in
from onnxscope.values import HostArray, as_text

_Body: TypeAlias = onnx.GraphProto | onnx.FunctionProto
_FOR_CASTS = helper.make_opsetid("", 13)  # For a model that has no standard operators.


class Types(NamedTuple):
    """The nodes that compute in float32, and the values that are made or stored in it."""

    kept: Set[Node]
    wide: Set[Wire]
    wide_outputs: Set[Wire]
    """The model's outputs that it gives in float32."""


class Writer:
    """Makes drafts of one model. It rounds each weight only once."""

    def __init__(self, original: Draft, layout: Layout) -> None:
        self._original, self._layout = original, layout
        self._rounded: dict[Wire, HostArray] = {}

    def draft(self, types: Types) -> Draft:
        return _Edit(self._original.copy(), self._layout, types, self._rounded).draft


class _Names:
    """The names under which one graph has each value, in either type."""

    def __init__(self, outer: _Names | None = None) -> None:
        self.known: dict[tuple[str, bool], str] = {}
        """By the value's own name, and whether it is float32."""
        self.outer = outer
        self.nodes: list[onnx.NodeProto] = []
        """The graph's new nodes so far."""

    def owner(self, name: str) -> _Names:
        is_own = (name, True) in self.known or (name, False) in self.known
        return self if is_own or self.outer is None else self.outer.owner(name)


class _Edit:
    def __init__(
        self, draft: Draft, layout: Layout, types: Types, rounded: dict[Wire, HostArray]
    ) -> None:
        self.draft, self._layout, self._types, self._rounded = draft, layout, types, rounded
        self._flow, self._half = layout.flow, helper.np_dtype_to_tensor_dtype(layout.dtype)
        model, graph = draft.proto, layout.graph
        self._taken = _names_in(graph)
        self._functions = Functions(model.functions)
        self._unused = {_identity(function): function for function in model.functions}
        self._function_names = {function.name for function in model.functions}
        self._variants: dict[bytes, onnx.FunctionProto] = {}
        """Each function as some call needs it, by its contents."""
        imported = (entry for entry in model.opset_import if not canonical_domain(entry.domain))
        self._opset = next(imported, _FOR_CASTS).version
        self._import_cast(model)
        outputs = [wire in types.wide_outputs for wire in layout.outputs]
        self._graph(model.graph, graph, _Names(), outputs)
        functions = [*self._variants.values(), *map(copied, self._unused.values())]
        del model.functions[:]
        model.functions.extend(functions)

    def _import_cast(self, proto: onnx.ModelProto | onnx.FunctionProto) -> None:
        if all(canonical_domain(entry.domain) for entry in proto.opset_import):
            proto.opset_import.add(domain="", version=self._opset)

    def _graph(self, proto: _Body, graph: Graph, names: _Names, outputs: Sequence[bool]) -> None:
        """Convert a graph, whose `outputs` say whether each is to be float32."""
        wires, floats, wide = self._flow.wires[graph], self._layout.floats, self._types.wide
        wanted = dict(zip(graph.outputs, outputs, strict=True))
        for name in (*graph.inputs, *graph.weights):
            names.known[name, self._flow.given[graph][name] in wide] = name
        if isinstance(proto, onnx.GraphProto):
            self._weights(proto, graph)
        protos = {(*map(as_text, each.output),): each for each in proto.node}
        for node in graph.nodes:
            self._node(
                protos[node.outputs], node, names, wanted if graph is self._layout.graph else {}
            )
        results = [
            self._read(name, wires[name], is_wide, names, is_result=True)
            for name, is_wide in zip(graph.outputs, outputs, strict=True)
        ]
        origins = dict(zip(results, graph.outputs, strict=True))
        nodes = [*map(copied, names.nodes)]
        del proto.node[:]
        proto.node.extend(nodes)
        declared = [*proto.value_info]
        if isinstance(proto, onnx.GraphProto):
            for output, name in zip(proto.output, results, strict=True):
                output.name = name
            declared += [*proto.input, *proto.output]
        else:
            proto.output[:] = results
        for value in declared:  # A body can declare the values that it captures, too.
            name = origins.get(value.name, value.name)
            if (
                wires.get(name) in floats
                and names.owner(name).known.get((name, False)) == value.name
            ):
                _retype(value.type, self._half)

    def _weights(self, proto: onnx.GraphProto, graph: Graph) -> None:
        given = self._flow.given[graph]
        for tensor in proto.initializer:
            if self._is_rounded(wire := given[as_text(tensor.name)]):
                self.draft.store(tensor, self._constant(wire))
        for values in (sparse.values for sparse in proto.sparse_initializer):
            if self._is_rounded(given[as_text(values.name)]):
                self.draft.store(values, narrowed(self.draft.array(values), self._layout.dtype))

    def _is_rounded(self, wire: Wire) -> bool:
        return wire in self._layout.constants and wire not in self._types.wide

    def _constant(self, wire: Wire) -> HostArray:
        if wire not in self._rounded:
            self._rounded[wire] = narrowed(self._layout.constants[wire], self._layout.dtype)
        return self._rounded[wire]

    def _node(
        self, proto: onnx.NodeProto, node: Node, names: _Names, outputs: Mapping[str, bool]
    ) -> None:
        layout, wide = self._layout, self._types.wide
        operands, results = self._flow.operands[node], self._flow.results[node]
        is_half = node in layout.halved and node not in self._types.kept
        slots = self._slots(node)
        for place, (name, wire) in enumerate(zip(node.inputs, operands, strict=True)):
            is_wide = not is_half or (node, place) in layout.wide_operands
            takes_either = node.operator in ("Cast", "CastLike") and place == 0
            if takes_either or has_trait(node, "reads_shape") or passes_values(node):
                is_wide = slots.get(place, wire) in wide
            if name:
                proto.input[place] = self._read(name, wire, is_wide, names)
        self._bodies(proto, node, names)
        if results and self._is_rounded(results[0]):
            self._set_value(proto, self._constant(results[0]))
        elif is_half and layout.halved[node]:
            self._set_type(proto, node)
        names.nodes.append(proto)
        for place, (name, wire) in enumerate(zip(node.outputs, results, strict=True)):
            is_wide = wire in wide
            names.known[name, is_wide] = name
            if wire in layout.floats and outputs.get(name, is_wide) != is_wide:
                # An output's name goes to the value that has the output's type.
                proto.output[place] = names.known[name, is_wide] = self._new(name, is_wide)
                self._cast(name, name, not is_wide, names)

    def _slots(self, node: Node) -> dict[int, Wire]:
        """Return the value of a body that each operand of a node becomes, by its position."""
        for body in node.bodies.values() if passes_values(node) else ():
            inner = body.inputs[: len(node.inputs)]
            skipped = int(node.operator == "Scan" and node.opset < 9)
            return {place + skipped: self._flow.given[body][n] for place, n in enumerate(inner)}
        return {}

    def _bodies(self, proto: onnx.NodeProto, node: Node, names: _Names) -> None:
        wide = self._types.wide
        if node.function and (function := self._functions.called_by(proto)):
            outputs = [self._flow.wires[node.function][n] in wide for n in node.function.outputs]
            variant = copied(function)
            _pass_graphs(
                variant, {a.name: a for a in (*function.attribute_proto, *proto.attribute)}
            )
            # A function has its own names, so two calls that are alike get the same ones.
            outer, self._taken = self._taken, _names_in(node.function)
            self._graph(variant, node.function, _Names(), outputs)
            self._taken = outer
            proto.op_type = self._registered(variant)
            return
        for attribute in proto.attribute:
            if body := node.bodies.get(attribute.name):
                outputs = [True] * len(body.outputs)
                if passes_values(node):
                    slots = dict(enumerate(self._flow.results[node], node.operator == "Loop"))
                    given = self._flow.given[body]
                    slots |= {n: given[name] for n, name in enumerate(carried(node, body))}
                    outputs = [slots.get(place) in wide for place in range(len(outputs))]
                self._graph(attribute.g, body, _Names(names), outputs)

    def _registered(self, function: onnx.FunctionProto) -> str:
        """Return the name of a function as one call needs it. The first form keeps its own."""
        self._import_cast(function)
        if (key := function.SerializeToString(deterministic=True)) not in self._variants:
            if self._unused.pop(_identity(function), None) is None:
                function.name = unique(function.name, self._function_names)
            self._variants[key] = function
        return self._variants[key].name

    def _read(
        self, name: str, wire: Wire, is_wide: bool, names: _Names, *, is_result: bool = False
    ) -> str:
        """Return the name of a value in one type. A Cast goes into the graph that has the value."""
        if wire not in self._layout.floats:
            return name
        owner = names.owner(name)
        if (name, is_wide) not in owner.known:
            self._cast(name, self._new(name, is_wide), is_wide, owner)
        if is_result and owner is not names:  # A body's result is its own.
            names.known[name, is_wide] = unique(name, self._taken)
            names.nodes.append(
                helper.make_node(
                    "Identity", [owner.known[name, is_wide]], [names.known[name, is_wide]]
                )
            )
            return names.known[name, is_wide]
        return owner.known[name, is_wide]

    def _cast(self, name: str, result: str, is_wide: bool, names: _Names) -> None:
        source, to = names.known[name, not is_wide], TensorProto.FLOAT if is_wide else self._half
        label = unique(f"{result}_Cast", self._taken)
        names.nodes.append(helper.make_node("Cast", [source], [result], label, to=to))
        names.known[name, is_wide] = result

    def _new(self, name: str, is_wide: bool) -> str:
        return unique(f"{name}_{'float32' if is_wide else self._layout.dtype.name}", self._taken)

    def _set_type(self, proto: onnx.NodeProto, node: Node) -> None:
        """Make half the results whose type an attribute gives, or its default."""
        named = [name for name in RESULT_TYPES if name in node.attributes]
        if has_trait(node, "constant"):
            value = written_in(node)
            self._set_value(
                proto,
                narrowed(np.zeros(1, np.float32) if value is None else value, self._layout.dtype),
            )
        elif named or node.operator == "SequenceEmpty":
            _replace(proto, helper.make_attribute(next(iter(named), "dtype"), self._half))
        for attribute in proto.attribute:
            if attribute.HasField("tp"):
                _retype(attribute.tp, self._half)

    def _set_value(self, proto: onnx.NodeProto, value: HostArray) -> None:
        del proto.attribute[:]
        self.draft.store(proto.attribute.add(name="value", type="TENSOR").t, value)


def _names_in(graph: Graph) -> set[str]:
    values = (name for each in graph.graphs() for name in each.value_names)
    return {*values, *(node.name for node in graph.walk())}


def _identity(function: onnx.FunctionProto) -> tuple[str, str, str]:
    return function.domain, function.name, function.overload


def _pass_graphs(body: _Body, arguments: Mapping[str, onnx.AttributeProto]) -> None:
    """Write a call's graphs into its function, where they can be converted like any other."""
    for attribute in (attribute for node in body.node for attribute in node.attribute):
        given = arguments.get(attribute.ref_attr_name)
        if given is None:
            _pass_graphs(attribute.g, arguments)
        elif given.HasField("g"):
            attribute.ClearField("ref_attr_name")
            attribute.g.CopyFrom(given.g)


def _replace(proto: onnx.NodeProto, attribute: onnx.AttributeProto) -> None:
    others = [copied(each) for each in proto.attribute if each.name != attribute.name]
    del proto.attribute[:]
    proto.attribute.extend([*others, attribute])


def _retype(declared: onnx.TypeProto, code: int) -> None:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        _retype(getattr(declared, kind).elem_type, code)
    elif kind in ("tensor_type", "sparse_tensor_type"):
        getattr(declared, kind).elem_type = code
