"""Load any form of model that the public functions take."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import onnx
from onnx import helper
from onnx.model_container import ModelContainer

from onnxscope.errors import InputError, ModelError
from onnxscope.model import files
from onnxscope.model.calls import Functions, canonical_domain
from onnxscope.model.folders import MayRead
from onnxscope.model.lowering import Context, Lowering, opsets_of
from onnxscope.model.program import Program
from onnxscope.model.tensors import TensorReader
from onnxscope.text import printable
from onnxscope.writing import checked_path

Proto: TypeAlias = onnx.ModelProto | onnx.GraphProto | onnx.FunctionProto | onnx.NodeProto
Model: TypeAlias = str | os.PathLike[str] | bytes | Proto | ModelContainer | Program

# ONNX Runtime runs operators of these domains in models that do not import them.
IMPLIED_OPSETS = {
    "ai.onnx.ml": onnx.defs.onnx_ml_opset_version(),
    "ai.onnx.preview": 1,
    "ai.onnx.preview.training": 1,
    "com.microsoft": 1,
}


def load(
    model: Model,
    *,
    opsets: Mapping[str, int] | None = None,
    functions: Iterable[onnx.FunctionProto] = (),
    attributes: Sequence[onnx.AttributeProto] = (),
    may_read: MayRead | None = None,
    lazily: bool = False,
    tensors: TensorReader | None = None,
    ids: Mapping[tuple[str, str], Sequence[int]] | None = None,
) -> Program:
    """Return the model as a frozen program. It has its own copy of every weight.

    `opsets` and `functions` serve a bare graph or node, and `attributes` a function. `lazily` is
    for a model that is only looked at: its large external weights are copied at their first use.
    `tensors` reads them in another way. `ids` numbers the nodes that have some operator and first
    output, in the file's order, so that they draw the random numbers of another model's.
    """
    if isinstance(model, Program):
        return model
    path = path_of(model)
    held = model.large_initializers if isinstance(model, ModelContainer) else {}
    tensors = tensors or TensorReader(path, held, may_read, lazily)  # Now the file must not change.
    proto = files.read_skeleton_or_file(path) if path else in_memory(model)
    versions = _imported_opsets(proto)
    try:
        versions |= {canonical_domain(d): operator.index(v) for d, v in (opsets or {}).items()}
    except (AttributeError, TypeError) as error:
        raise InputError(
            f"opsets maps domains to versions, as {{'': 21}} does, not {opsets!r}."
        ) from error
    ir_version = getattr(proto, "ir_version", None)
    if isinstance(proto, onnx.ModelProto):
        functions = (*proto.functions, *functions)
        proto = proto.graph
    elif isinstance(proto, onnx.NodeProto):
        proto = _graph_around(proto)

    local = Functions(functions)
    lowering = Lowering(tensors, local, ids or {})
    context = Context(IMPLIED_OPSETS | versions)
    try:
        local.check_calls(proto.node)
        if isinstance(proto, onnx.FunctionProto):
            graph = lowering.function(proto, context, lowering.attributes(attributes, context))
        else:
            graph = lowering.graph(proto, context)
    except ModelError as error:
        subject = repr(os.fspath(path)) if path else "the model"
        raise ModelError(f"Cannot load {subject}: {error}") from error.__cause__
    tensors.check()
    name = printable(path.name if path else graph.name or "model")
    return Program(name, graph, versions, path and path.absolute(), tensors.sources, ir_version)


def path_of(model: Model) -> Path | None:
    return checked_path(model, "A model") if isinstance(model, str | os.PathLike) else None


def in_memory(model: object) -> Proto:
    """Return the protobuf of a model that is not a path."""
    if isinstance(model, ModelContainer):
        model = model.model_proto
    if isinstance(model, bytes | bytearray | memoryview):
        return files.parse(bytes(model), "The bytes object")
    if isinstance(model, onnx.ModelProto) and not model.HasField("graph"):
        raise ModelError("The ModelProto holds no graph.")
    if isinstance(model, Proto):
        return model
    raise ModelError(
        "A model is a path, bytes, or a ModelProto, GraphProto, FunctionProto or NodeProto, "
        f"not {type(model).__name__}."
    )


def _imported_opsets(proto: Proto) -> dict[str, int]:
    if isinstance(proto, onnx.ModelProto):
        # Opset imports came with version 3 of the file format.
        return opsets_of(proto.opset_import) or ({"": 1} if proto.ir_version in (1, 2) else {})
    own = opsets_of(proto.opset_import) if isinstance(proto, onnx.FunctionProto) else {}
    return {"": onnx.defs.onnx_opset_version()} | own


def _graph_around(node: onnx.NodeProto) -> onnx.GraphProto:
    def untyped(names: Iterable[str]) -> list[onnx.ValueInfoProto]:
        return [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name]

    inputs = untyped((*node.input, *_captured(node)))
    return helper.make_graph([node], node.op_type, inputs, untyped(node.output))


def _captured(node: onnx.NodeProto) -> Iterable[str]:
    """Yield the names that a node's bodies take from outside it."""
    for body in (attribute.g for attribute in node.attribute):
        own = {value.name for value in body.input} | {weight.name for weight in body.initializer}
        own |= {name for inner in body.node for name in inner.output}
        used = [name for inner in body.node for name in (*inner.input, *_captured(inner))]
        yield from (n for n in (*used, *(value.name for value in body.output)) if n not in own)
