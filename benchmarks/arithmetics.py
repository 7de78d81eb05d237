"""Runs in the arithmetic of another device: ONNX Runtime's, rounded, or PyTorch's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from benchmarks.ort_dumps import Values, plain_session

Operands = Sequence[NDArray[Any]]
Miscalculation = Callable[[Operands], NDArray[Any]]
"""What a faulty node makes of its operands, before that is rounded."""

_PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")


class Arithmetic(NamedTuple):
    """How a device rounds."""

    results: str = "float32"
    """The type that inputs, weights and results are rounded to."""
    is_declared: bool = False
    """Whether results are given in that type, or widened to float32."""
    has_tf32: bool = False
    sums_in_half: bool = False
    """Whether products may add up their terms in float16. Only a GPU does."""
    torch_device: str | None = None
    """Where PyTorch computes the nodes that round. With None, the arithmetic is emulated."""

    def is_tf32(self, node: onnx.NodeProto) -> bool:
        return self.has_tf32 and node.op_type in _PRODUCTS

    def roundoff(self, node: onnx.NodeProto) -> float:
        """The largest relative error of one rounding in this node."""
        return 2**-11 if self.is_tf32(node) else float(ml_dtypes.finfo(self.results).eps) / 2


ARITHMETICS = {
    "float32": Arithmetic(),
    "tf32": Arithmetic(has_tf32=True),
    "float16": Arithmetic("float16", is_declared=True),
    "hidden-float16": Arithmetic("float16"),
    "bfloat16": Arithmetic("bfloat16", is_declared=True),
    "hidden-bfloat16": Arithmetic("bfloat16"),
    "float16-sums": Arithmetic("float16", is_declared=True, sums_in_half=True),
}


class Emulator:
    """A float32 model, run node by node. Only what a fault reaches is run again.

    Every float is rounded, so the model must not work out its shapes in floats, nor have bodies.
    """

    def __init__(self, path: Path, inputs: Values, arithmetic: Arithmetic) -> None:
        model = onnx.load(path)
        self.arithmetic = arithmetic
        self._limit = float(ml_dtypes.finfo(arithmetic.results).max)
        # Copies, since a node keeps its whole model in memory.
        self.nodes = [onnx.NodeProto.FromString(n.SerializeToString()) for n in model.graph.node]
        self._opset = next(each.version for each in model.opset_import if not each.domain)
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        weights = {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}
        self.weights = {n: widened(self.stored(self._clamped(w))) for n, w in weights.items()}
        self._given = {**self.weights, **{n: self.stored(x) for n, x in inputs.items()}}
        self.sound: Values = {}
        for node in self.nodes:
            results = self.compute(node, self.operands(node, self.sound))
            self.sound.update((name, self.stored(value)) for name, value in results.items())

    def run(self, faults: Mapping[str, Miscalculation]) -> Values:
        """Return the dump of a run in which the named values are miscalculated."""
        dump, changed = dict(self.sound), set(faults)
        for node in self.nodes:
            if not changed.isdisjoint((*node.input, *node.output)):
                changed.update(filter(None, node.output))
                operands = self.operands(node, dump)
                for name, value in self.compute(node, operands).items():
                    result = faults[name](operands) if name in faults else value
                    dump[name] = self.stored(result)
        return dump

    def overflows(self, name: str, dump: Values) -> bool:
        """Whether a value is beyond its type, other than by a mask that was at its limit."""
        if dump[name].dtype.kind in "biu" or not np.isinf(widened(dump[name])).any():
            return False
        operands = self.operands(self.producers[name], dump)
        return all((np.abs(operand) < self._limit).all() for operand in operands)

    def operands(self, node: onnx.NodeProto, dump: Values) -> Operands:
        """Return what a node reads, without its omitted inputs."""
        return [widened(dump[n] if n in dump else self._given[n]) for n in node.input if n]

    def compute(self, node: onnx.NodeProto, operands: Operands) -> Values:
        """Return a node's results before they are rounded."""
        if self.arithmetic.torch_device:
            from benchmarks import torch_kernels

            if torch_kernels.computes(node, operands):
                return {node.output[0]: torch_kernels.compute(node, operands, self.arithmetic)}
        elif self.arithmetic.is_tf32(node):  # A bias is added in float32.
            operands = [*map(_tf32, operands[:2]), *operands[2:]]
        results = _run_alone(node, operands, self._opset)
        if node.op_type in ("Constant", "ConstantOfShape"):
            results = [self._clamped(result) for result in results]
        return dict(zip(filter(None, node.output), results, strict=True))

    def stored(self, value: NDArray[Any]) -> NDArray[Any]:
        """Return a result as the device keeps it."""
        if value.dtype != np.float32:
            return value
        rounded = _cast(value, self.arithmetic.results)
        return rounded if self.arithmetic.is_declared else widened(rounded)

    def _clamped(self, constant: NDArray[Any]) -> NDArray[Any]:
        """Keep a mask finite, as converters do."""
        if constant.dtype != np.float32:
            return constant
        return np.where(np.isinf(constant), constant, constant.clip(-self._limit, self._limit))


def _tf32(value: NDArray[Any]) -> NDArray[Any]:
    """Round to 10 bits of mantissa, with ties away from zero as NVIDIA's conversion has them."""
    if value.dtype != np.float32:
        return value
    bits = value.view(np.uint32) + np.uint32(0x1000)
    bits &= np.uint32(0xFFFFE000)
    return bits.view(np.float32)


def widened(value: NDArray[Any]) -> NDArray[Any]:
    return _cast(value, np.float32) if value.dtype in (np.float16, ml_dtypes.bfloat16) else value


def _cast(value: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    if np.float16 not in (value.dtype, np.dtype(dtype)):
        return value.astype(dtype, copy=False)
    # NumPy converts float16 many times more slowly.
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return _run_alone(helper.make_node("Cast", ["x"], ["y"], to=to), [value], 13)[0]


def _run_alone(node: onnx.NodeProto, operands: Operands, opset: int) -> list[NDArray[Any]]:
    # Without its names, a node shares one session with all that are like it.
    inputs = [name and f"x{position}" for position, name in enumerate(node.input)]
    outputs = [name and f"y{position}" for position, name in enumerate(node.output)]
    bare = onnx.NodeProto(
        op_type=node.op_type, input=inputs, output=outputs, attribute=node.attribute
    )
    feeds = dict(zip(filter(None, inputs), operands, strict=True))
    dtypes = tuple((name, value.dtype) for name, value in feeds.items())
    return _session(bare.SerializeToString(), dtypes, opset).run(None, feeds)


@cache
def _session(serialized: bytes, dtypes: tuple[tuple[str, np.dtype[Any]], ...], opset: int) -> Any:
    node = onnx.NodeProto.FromString(serialized)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
        for name, dtype in dtypes
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], "node", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    # Hundreds of these stay open, so none may keep threads or memory.
    return plain_session(model, intra_op_num_threads=1, enable_cpu_mem_arena=False)
