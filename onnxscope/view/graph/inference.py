"""The type of every value before a run, from ONNX's shape inference.

The model that it is given has no large tensor, and each function call is written out in place.
"""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxscope.model.declared import (
    Declared,
    OptionalType,
    TensorType,
    declared_type,
    type_of,
    type_proto,
)
from onnxscope.model.lowering import GRADIENT
from onnxscope.model.program import Graph, Node, Program
from onnxscope.model.protos import attribute_proto
from onnxscope.values import HostArray, Value, is_float, is_tensor

_SHAPE_SIZED = 64  # Inference reads the contents only of tensors that may be shapes or axes.
_LONGEST_LIST = 4096  # The trees of a forest are weights in all but name.
# Reshape follows a computed shape only from opset 14, and little else sets these apart from it.
_NEARLY_14 = range(11, 14)
_INPUTS_IN_14 = {
    ("Squeeze", "axes"),
    ("Unsqueeze", "axes"),
    ("ReduceSum", "axes"),
    ("Split", "split"),
}

_Names = MutableMapping[str, str]


class InferredTypes:
    """Until `infer` is called, and wherever inference cannot tell, the declared types stand."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._names: dict[Graph, _Names] = {}
        self._found: dict[str, onnx.TypeProto] = {}
        self._parsed: dict[tuple[Graph, str], Declared | None] = {}
        self.inferred = False

    def infer(self) -> None:
        if self.inferred:
            return
        self.inferred = True
        try:
            outline = _Outline(self._program)
            self._found = dict(_types_in(_inferred(outline.model).graph))
            self._names, self._parsed = outline.names, {}
        except Exception:  # Whatever is wrong with a model, its graph must still show.
            return

    def of(self, graph: Graph, name: str) -> Declared | None:
        if (graph, name) not in self._parsed:
            proto = self._found.get(self._names.get(graph, {}).get(name, ""))
            found = _without_made_up_names(declared_type(proto)) if proto else None
            self._parsed[graph, name] = found or graph.types.get(name)
        return self._parsed[graph, name]


def disagrees(value: Value, inferred: Declared | None, *, any_float: bool) -> bool:
    """Whether a value has another dtype, rank or size. A named dimension fits any size.

    With `any_float`, the run has a precision of its own, so all float types count as one.
    """
    if isinstance(inferred, OptionalType):
        inferred = inferred.item
    if value is None or inferred is None:
        return False
    if not isinstance(inferred, TensorType) or not is_tensor(value):
        return isinstance(inferred, TensorType) != is_tensor(value)
    dtype, shape = inferred.dtype, inferred.shape
    fits = (
        dtype is None
        or dtype == value.dtype
        or (any_float and is_float(dtype) and is_float(value.dtype))
    )
    if not fits:
        return True
    return shape is not None and (
        len(shape) != value.ndim
        or any(isinstance(a, int) and a != b for a, b in zip(shape, value.shape, strict=True))
    )


class _Outline:
    """A program as a protobuf in which each value has a name of its own, a number."""

    def __init__(self, program: Program) -> None:
        self.model = onnx.ModelProto(ir_version=onnx.IR_VERSION)
        self.names: dict[Graph, _Names] = {}
        self._numbers = map(str, itertools.count())
        self._opsets = {"": onnx.defs.onnx_opset_version(), **program.opsets}
        self._upgrades = self._opsets[""] in _NEARLY_14
        if self._upgrades:
            self._opsets[""] = 14
        self._graph(self.model.graph, program.graph, {})
        self.model.opset_import.extend(helper.make_opsetid(*e) for e in self._opsets.items())

    def _graph(self, proto: onnx.GraphProto, graph: Graph, outer: _Names) -> None:
        own = dict(zip(graph.inputs, self._numbers, strict=False))
        for name, number in own.items():
            proto.input.add(name=number, type=type_proto(graph.types.get(name)))
        names = self._fill(proto, graph, ChainMap(own, outer) if outer else own)
        for name in graph.outputs:
            # Inference passes on only the types of outputs that a node of the graph makes.
            number = next(self._numbers)
            proto.node.add(op_type="Identity", input=[names[name]], output=[number])
            proto.output.add(name=number)

    def _fill(self, proto: onnx.GraphProto, graph: Graph, names: _Names) -> _Names:
        self.names[graph] = names
        for name, weight in graph.weights.items():
            if name not in graph.inputs or name not in graph.types:  # A feed may replace a default.
                names[name] = self._constant(proto, weight)
        for node in graph.nodes:
            self._node(proto, node, names)
        for name, declared in graph.types.items():
            if name in graph.producers and graph.producers[name].op_type != "Constant":
                proto.value_info.add(name=names[name], type=type_proto(declared))
        return names

    def _node(self, graph: onnx.GraphProto, node: Node, names: _Names) -> None:
        inputs = [name and names[name] for name in node.inputs]
        if node.function and (node.domain, node.op_type) != GRADIENT:
            body = node.function
            arguments = dict.fromkeys(body.inputs, "") | dict(
                zip(body.inputs, inputs, strict=False)
            )
            inner = self._fill(graph, body, arguments)
            names.update(zip(node.outputs, map(inner.__getitem__, body.outputs), strict=False))
            return
        if node.op_type == "Constant" and node.outputs:
            tensor = next(iter(node.attributes.values()), None)
            if isinstance(tensor, np.ndarray):
                names[node.outputs[0]] = self._constant(graph, tensor)
                return
        outputs = [name and next(self._numbers) for name in node.outputs]
        if not any(map(_is_large, node.attributes.values())):
            self._opsets.setdefault(node.domain, node.opset)
            proto = graph.node.add(
                op_type=node.op_type, domain=node.domain, input=inputs, output=outputs
            )
            for name, value in node.attributes.items():
                if isinstance(value, Graph):
                    attribute = proto.attribute.add(name=name, type=onnx.AttributeProto.GRAPH)
                    self._graph(attribute.g, value, names)
                elif self._upgrades and (node.op_type, name) in _INPUTS_IN_14:
                    proto.input.append(self._constant(graph, np.array(value, np.int64)))
                else:
                    proto.attribute.append(attribute_proto(name, value))
        names.update(zip(node.outputs, outputs, strict=True))

    def _constant(self, graph: onnx.GraphProto, array: HostArray) -> str:
        number = next(self._numbers)
        if array.size <= _SHAPE_SIZED:
            graph.initializer.append(numpy_helper.from_array(array, number))
        else:
            self.model.graph.input.add(name=number, type=type_proto(type_of(array)))
        return number


def _is_large(attribute: Any) -> bool:
    if isinstance(attribute, list):
        return len(attribute) > _LONGEST_LIST or any(map(_is_large, attribute))
    return isinstance(attribute, np.ndarray) and attribute.size > _LONGEST_LIST


def _inferred(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    except onnx.shape_inference.InferenceError:  # Following shapes as data forgives no bad node.
        return onnx.shape_inference.infer_shapes(model)


def _types_in(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TypeProto]]:
    for tensor in graph.initializer:
        yield tensor.name, helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    for value in (*graph.input, *graph.value_info):
        if value.type.WhichOneof("value"):
            yield value.name, value.type
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from _types_in(attribute.g)


def _without_made_up_names(declared: Declared | None) -> Declared | None:
    if not isinstance(declared, TensorType) or not declared.shape:
        return declared
    shape = (None if str(size).startswith("unk__") else size for size in declared.shape)
    return TensorType(declared.dtype, tuple(shape))
