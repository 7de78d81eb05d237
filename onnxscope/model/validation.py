"""What ONNX's own checker and shape inference say of a model, by node."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import onnx

from onnxscope.model.lowering import opsets_of
from onnxscope.model.program import Graph, Node, Program
from onnxscope.model.tensors import external_tensors
from onnxscope.text import printable

Problems: TypeAlias = Iterator[tuple[Node | None, str]]

_TAG = re.compile(r"<node (\d+)>")
_BOILERPLATE = re.compile(
    r"\[\w+Error\] ?|Inference error\(s\): |\(op_type:[^,)]*(, node name: [^)]*)?\): "
    r"|\s*==> Context: .*|\(?<node \d+>\)? ?",
    re.DOTALL,
)
_FOLLOWS_ON = re.compile(r"expected to have (\w+ )?type|is null|[Nn]o type")
_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError)


def without_external_data(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a model for the checker. The loader checks such data, and follows a cache's links."""
    if any(external_tensors(model)):
        model = copy.copy(model)
        for tensor in list(external_tensors(model)):
            empty = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=[0])
            tensor.CopyFrom(empty)
    return model


def checker_context(ir_version: int, opsets: dict[str, int]) -> Any:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = ir_version, opsets
    return context


class Validation:
    """It renames the nodes of `model`, since messages tell them apart only by name."""

    def __init__(self, model: onnx.ModelProto, program: Program | None) -> None:
        self._model = model
        self._nodes: dict[int, Node] = {}
        # ONNX follows shapes as data by name alone, and so mixes up the branches of an If.
        made = [
            name
            for node in (program.graph.walk() if program else ())
            for name in node.outputs
            if name
        ]
        self._has_unique_names = len(made) == len({*made})
        if program:
            self._tag(model.graph, program.graph)
            self._inline_small_weights(program.graph)

    def checker_problems(self) -> Problems:
        """The checker stops at the first, so each node is also checked alone."""
        model = without_external_data(self._model)
        context = checker_context(model.ir_version, opsets_of(model.opset_import))
        blamed = set()
        for proto in _without_bodies(model.graph.node) if self._nodes else ():
            try:
                onnx.checker.check_node(proto, context)
            except _ERRORS as error:
                blamed.add(node := self._named_in(proto.name))
                yield node, self._plain(str(error))
        try:
            onnx.checker.check_model(model)
        except _ERRORS as error:
            if (node := self._named_in(str(error))) not in blamed:
                yield node, self._plain(str(error))

    def inference_problems(self) -> Problems:
        try:
            onnx.shape_inference.infer_shapes(self._model, True, True, self._has_unique_names)
        except _ERRORS as error:
            lines = re.split(r"\n(?=\(op_type:)", str(error))
            # A node that fails leaves its outputs untyped, and each reader then complains.
            for line in (lines[0], *(line for line in lines[1:] if not _FOLLOWS_ON.search(line))):
                yield self._named_in(line), self._plain(line)

    def _tag(self, proto: onnx.GraphProto, graph: Graph) -> None:
        in_file_order = sorted(graph.nodes, key=lambda node: node.id)
        for node_proto, node in zip(proto.node, in_file_order, strict=True):
            node_proto.name, self._nodes[node.id] = f"<node {node.id}>", node
            for attribute in node_proto.attribute:
                if isinstance(body := node.attributes.get(attribute.name), Graph):
                    self._tag(attribute.g, body)

    def _inline_small_weights(self, graph: Graph) -> None:
        """Inference reads shapes and axes from weights, but never from another file."""
        for tensor in self._model.graph.initializer:
            weight = graph.weights.get(tensor.name)
            if tensor.external_data and weight is not None and weight.size <= 1024:
                tensor.CopyFrom(onnx.numpy_helper.from_array(weight, tensor.name))

    def _named_in(self, text: str) -> Node | None:
        """Of a node with a body and one inside it, return the inner, whose id is higher."""
        return self._nodes.get(max(map(int, _TAG.findall(text)), default=-1))

    def _plain(self, message: str) -> str:
        bare = _BOILERPLATE.sub("", message) if self._nodes else message
        return printable(" ".join(bare.split()))


def _without_bodies(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        yield from () if bodies else [node]
        for body in bodies:
            yield from _without_bodies(body.node)
