"""Make a model that stands alone out of a few nodes of a program."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from onnxscope.model.declared import Declared, declared_type
from onnxscope.model.lowering import GRADIENT
from onnxscope.model.program import Graph, Node
from onnxscope.model.protos import ProtoWriter, value_infos
from onnxscope.values import HostArray, bits_of

_INLINE_LIMIT = 2**31 - 2**26  # Protobuf's limit, less some room for the nodes.
_SMALL = 1024  # Such a tensor may be a shape, and inference reads no external data.
_PAGE = 2**16  # A runtime can map a tensor that starts at a multiple of this, on Windows too.

# The IR version that brought each feature. The element types are the first of each batch.
_IR_OF_WEIGHTS, _IR_OF_FUNCTIONS = 4, 8
_IR_OF_CONTAINER = {"sequence_type": 6, "map_type": 6, "optional_type": 8}
_IR_OF_ELEMENT = {
    onnx.TensorProto.FLOAT8E4M3FN: 9,
    onnx.TensorProto.UINT4: 10,
    onnx.TensorProto.FLOAT4E2M1: 11,
    onnx.TensorProto.FLOAT8E8M0: 12,
    onnx.TensorProto.UINT2: 13,
    onnx.TensorProto.FLOAT6E2M3: 14,
}


class TensorWriter(ProtoWriter):
    """Writes the tensors of the file at `path`. If they are too large for it, they go beside it."""

    def __init__(self, path: Path, arrays: Iterable[HostArray], limit: int | None = None) -> None:
        self._data = path.with_name(f"{path.name}.data")
        self._overflows = sum(array.nbytes for array in arrays) > (limit or _INLINE_LIMIT)

    def tensor(self, array: HostArray, name: str = "") -> onnx.TensorProto:
        if not self._overflows or array.nbytes <= _SMALL or array.dtype == object:
            return super().tensor(array, name)
        data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).view(np.uint8).data
        if bits_of(array.dtype) < 8:  # Packed, which costs a copy.
            data = memoryview(super().tensor(array).raw_data)
        with self._data.open("ab") as file:
            file.write(bytes(-file.tell() % _PAGE))
            place = {"location": self._data.name, "offset": file.tell(), "length": file.write(data)}
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=element_type)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor


class Standalone(TensorWriter):
    """A graph that captures nothing, as a model to be saved at `path`.

    It imports the `opsets` given, and others as its nodes need. Weights of more than `limit`
    bytes in all are written at once, to a file beside it.
    """

    def __init__(
        self,
        graph: Graph,
        path: Path,
        opsets: Mapping[str, int] | None = None,
        limit: int | None = None,
    ) -> None:
        super().__init__(path, graph.tensors(), limit)
        self._path = path
        self._functions: dict[tuple[str, str], onnx.FunctionProto] = {}
        self._element_types: set[int] = set()
        proto = self.graph(graph)
        self.node_names = [node.name for node in proto.node]
        self._model = helper.make_model(
            proto,
            opset_imports=_imports(graph, opsets),
            functions=list(self._functions.values()),
            producer_name="onnxscope",
        )

    def inferred_outputs(self) -> dict[str, Declared | None]:
        """Return what ONNX's inference can tell of the outputs, which may be nothing."""
        try:
            inferred = onnx.shape_inference.infer_shapes(self._model, data_prop=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return {}
        return {output.name: declared_type(output.type) for output in inferred.graph.output}

    def rename(self, names: Iterable[str]) -> None:
        """Give the graph's nodes these names, in order."""
        for node, name in zip(self._model.graph.node, names, strict=False):
            node.name = name

    def annotate(self, types: Mapping[str, Declared]) -> None:
        """Declare the types of intermediate values."""
        graph = self._model.graph
        inputs = {value.name for value in graph.input}
        del graph.value_info[:]
        graph.value_info.extend(value_infos((name for name in types if name not in inputs), types))

    def copy_of(self, name: str) -> str:
        """Add an Identity node that reads a value, and return the name of its result."""
        copy = f"{name}/{uuid.uuid4().hex}"
        self._model.graph.node.append(helper.make_node("Identity", [name], [copy]))
        return copy

    def save(
        self, outputs: Mapping[str, Declared | None], name: str | None = None, least_ir: int = 0
    ) -> Path:
        """Write the file, with these outputs and the lowest IR version that serves.

        A `name` puts it in another file of the same folder.
        """
        graph = self._model.graph
        del graph.output[:]
        graph.output.extend(value_infos(outputs, outputs))
        self._model.ir_version = max(
            helper.find_min_ir_version_for(self._model.opset_import, ignore_unknown=True),
            least_ir,
            _IR_OF_FUNCTIONS if self._functions else _IR_OF_WEIGHTS,
            *map(_ir_of_element, self._element_types),
            *(_ir_of_type(value.type) for value in (*graph.input, *graph.output)),
        )
        path = self._path.with_name(name) if name else self._path
        path.write_bytes(self._model.SerializeToString())
        return path

    def tensor(self, array: HostArray, name: str = "") -> onnx.TensorProto:
        tensor = super().tensor(array, name)
        self._element_types.add(tensor.data_type)
        return tensor

    def node(self, node: Node) -> onnx.NodeProto:
        proto = super().node(node)
        if node.function and (node.domain, node.op_type) != GRADIENT:
            proto.op_type = self._define(node, node.function)
        return proto

    def _define(self, call: Node, body: Graph) -> str:
        """Return the name of a function with this body, in which the attributes are filled in."""
        function = helper.make_function(
            call.domain,
            call.op_type,
            body.inputs,
            body.outputs,
            self.nodes(body.nodes),
            _imports(body),
            attributes=list(call.attributes),
        )
        while self._functions.setdefault((call.domain, function.name), function) != function:
            function.name += f"_{call.id}"
        return function.name


def _imports(graph: Graph, given: Mapping[str, int] | None = None) -> list[onnx.OperatorSetIdProto]:
    """A function's body may have other opsets than the graph's own nodes, which come first."""
    versions: dict[str, int] = {}
    for node in (*graph.nodes, *graph.walk()):
        versions.setdefault(node.domain, max(node.opset, 1))
    if "" in versions:
        versions[""] = _defining_opset(
            {n.op_type for n in graph.walk() if not n.domain}, versions[""]
        )
    return [helper.make_opsetid(*entry) for entry in {**versions, **(given or {})}.items()]


def _defining_opset(op_types: Collection[str], own: int) -> int:
    """Return the first opset from `own` that defines each operator and changes none, if any does.

    ONNX Runtime's optimizer puts LayerNormalization into opsets that do not have it yet.
    """
    defined = {op_type: since for op_type in op_types if (since := _since(op_type, own))}
    for opset in range(own, onnx.defs.onnx_opset_version() + 1):
        found = {op_type: _since(op_type, opset) for op_type in op_types}
        if all(found.values()) and defined.items() <= found.items():
            return opset
    return own


def _since(op_type: str, opset: int) -> int | None:
    try:
        return onnx.defs.get_schema(op_type, opset).since_version
    except onnx.defs.SchemaError:
        return None


def _ir_of_element(element_type: int) -> int:
    return max((ir for first, ir in _IR_OF_ELEMENT.items() if element_type >= first), default=0)


def _ir_of_type(proto: onnx.TypeProto) -> int:
    kind = proto.WhichOneof("value")
    if kind not in _IR_OF_CONTAINER:
        return _ir_of_element(proto.tensor_type.elem_type)
    item = proto.map_type.value_type if kind == "map_type" else getattr(proto, kind).elem_type
    return max(_IR_OF_CONTAINER[kind], _ir_of_type(item))
