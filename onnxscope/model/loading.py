"""Load any form of model that the public functions take."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

import onnx
from onnx import helper

from onnxscope.errors import ModelError
from onnxscope.model import files
from onnxscope.model.lowering import Context, Lowering, canonical_domain, opsets_of
from onnxscope.model.program import Program
from onnxscope.model.tensors import TensorReader
from onnxscope.text import printable

Proto: TypeAlias = onnx.ModelProto | onnx.GraphProto | onnx.FunctionProto | onnx.NodeProto
Model: TypeAlias = str | os.PathLike[str] | bytes | Proto


def load(
    model: Model,
    *,
    opsets: Mapping[str, int] | None = None,
    functions: Iterable[onnx.FunctionProto] = (),
) -> Program:
    """Return the model as a frozen program. Inline weights are copied, external ones mapped.

    `opsets` and `functions` serve a bare graph or node.
    """
    path = Path(model).expanduser() if isinstance(model, str | os.PathLike) else None
    proto = files.read_file(path) if path else _in_memory(model)
    # A bare graph or node imports no opset, so it gets the newest.
    versions = {"": onnx.defs.onnx_opset_version()}
    if isinstance(proto, onnx.ModelProto):
        versions = opsets_of(proto.opset_import)
        functions = (*proto.functions, *functions)
        proto = proto.graph
    elif isinstance(proto, onnx.NodeProto):
        proto = _graph_around(proto)
    versions |= {canonical_domain(domain): version for domain, version in (opsets or {}).items()}

    lowering = Lowering(TensorReader(path), functions)
    context = Context(versions)
    try:
        if isinstance(proto, onnx.FunctionProto):
            graph = lowering.function(proto, context)
        else:
            graph = lowering.graph(proto, context)
    except ModelError as error:
        subject = repr(os.fspath(path)) if path else "the model"
        raise ModelError(f"Cannot load {subject}: {error}") from error.__cause__
    return Program(printable(path.name if path else graph.name or "model"), graph)


def _in_memory(model: object) -> Proto:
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


def _graph_around(node: onnx.NodeProto) -> onnx.GraphProto:
    def untyped(names: Iterable[str]) -> list[onnx.ValueInfoProto]:
        return [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name]

    return helper.make_graph([node], node.op_type, untyped(node.input), untyped(node.output))
