"""The backend that runs our own kernels, on NumPy or CuPy.

Its precision policy: widen floats narrower than float32, compute, and round once to the declared
type. A `PrecisionPlan` puts another type in the place of the declared one.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy import ndarray
from onnx import helper

from onnxscope.dataflow import Dataflow
from onnxscope.device.base import CPU, Device
from onnxscope.device.cuda import CudaDevice
from onnxscope.model.program import Node
from onnxscope.ops.checks import check_fits
from onnxscope.ops.halves import to_half, widened
from onnxscope.ops.memo import NO_MEMO, Memo
from onnxscope.ops.registry import Kernel, has_trait
from onnxscope.runtime.backend import Backend, Call, Execution, Outcome
from onnxscope.runtime.casts import RESULT_TYPES, WIDTHS, Cast, Caster, in_width, widest, widths_in
from onnxscope.runtime.kernels import Kernels, NodeKernel
from onnxscope.trace.steps import Frames
from onnxscope.values import (
    FLOAT32,
    NARROW_FLOATS,
    DType,
    Items,
    Value,
    freeze,
    is_tensor,
    numpy_type,
    to_host,
)

_TYPE_ATTRIBUTES = (*RESULT_TYPES, "precision", "softmax_precision", "stash_type")
_SURELY_FITS = 2**20  # Bytes.
_SHAPE_SIZED = 64  # Elements.
_SHAPE_ARITHMETIC = "Shape arithmetic stays on the host."
_execution = cache(Execution)  # Nodes share them.


class ArrayBackend(Backend):
    """Binds nodes to kernels that take arrays. What a GPU cannot run stays on the host."""

    def __init__(
        self, device: Device, kernels: Kernels, seed: int | None, caster: Caster | None, memo: Memo
    ) -> None:
        super().__init__(device)
        self._kernels, self._seed, self._caster = kernels, seed, caster
        self._memo = memo if device is CPU else NO_MEMO  # A GPU's memory is too scarce.
        self._of_weights: set[str] = set()  # The names of the values that weights alone decide.

    def _bind(self, node: Node, operands: Sequence[Value], rounds: bool) -> Call:
        chosen, dtypes = self._kernels[node], [getattr(v, "dtype", None) for v in operands]
        is_constant = self._is_constant(node, chosen, operands)
        memo = NO_MEMO if is_constant else self._memo  # Its results are kept, so nothing else is.
        if self._caster or not rounds:
            call = self._with_casts(node, chosen, operands, dtypes, rounds, memo)
        else:
            call = self._placed(node, chosen, operands, dtypes, memo)
        if node.op_type == "Constant" and not chosen.is_foreign:  # Exporters make many of them.
            outcome = call(operands, (), False)
            return lambda operands, frames, timed: outcome
        return _once(call, self._memo) if is_constant else call

    def _is_constant(self, node: Node, chosen: NodeKernel, operands: Sequence[Value]) -> bool:
        """Whether weights alone seem to decide a node's results. The memo checks each call."""
        if self._memo is NO_MEMO or chosen.is_foreign or "random" in chosen.kernel.parameters:
            return False
        for name, value in zip(node.inputs, operands, strict=True):
            if name and name not in self._of_weights and not self._memo.is_weight(value):
                return False
        self._of_weights.update(node.outputs)
        return True

    def _with_casts(
        self,
        node: Node,
        chosen: NodeKernel,
        operands: Sequence[Value],
        dtypes: Sequence[DType | None],
        rounds: bool,
        memo: Memo,
    ) -> Call:
        """Bind a node whose operands are not all in the type that it is to compute in."""
        caster = self._caster
        planned = caster.plan.nodes[node] if caster else None
        casts: Sequence[Cast | None]
        if planned and planned.dtype is not None and not chosen.is_foreign:
            wide = widest((planned.dtype, *(() if rounds else widths_in(operands))))
            chosen = _retyped(chosen, wide)
            # Outside a loop, a wide copy of a weight pays only in later runs, through the memo.
            is_lasting = [planned.is_in_loop and each.is_constant for each in planned.declared]
            widths = zip(_one_width(node, chosen, operands, wide), is_lasting, strict=True)
            casts = [None if dtype is None else Cast(dtype, lasts) for dtype, lasts in widths]
        elif planned and (rounds or planned.dtype is not None or node.operator == "BitCast"):
            casts = planned.declared
        else:
            casts = [None if t is None else Cast(t) for t in _one_width(node, chosen, operands)]
        pairs = zip(dtypes, casts, strict=True)
        dtypes = [cast.dtype if cast and dtype in WIDTHS else dtype for dtype, cast in pairs]
        inner = self._placed(node, chosen, operands, dtypes, memo)
        convert = partial(_cast, caster, memo)

        def call(operands: Sequence[Value], frames: Frames, timed: bool) -> Outcome:
            results, execution = inner([*map(convert, operands, casts)], frames, timed)
            return caster.written(node, results) if caster and rounds else results, execution

        return call

    def _placed(
        self,
        node: Node,
        chosen: NodeKernel,
        operands: Sequence[Value],
        dtypes: Sequence[DType | None],
        memo: Memo,
    ) -> Call:
        """Bind a node to this device, or else to the host with a note that says why."""
        bound = chosen.signature.bind_types(operands, dtypes)
        results = tuple(chosen.signature.output_type(i, bound) for i in range(len(node.outputs)))
        on = partial(_KernelCall, node, chosen, dtypes, results, self._seed, memo)
        if self.device is CPU or (node.operator == "Constant" and not chosen.is_foreign):
            return on(CPU).run
        if chosen.host_reason or has_trait(node, "reads_shape"):
            return on(CPU, chosen.host_reason or _SHAPE_ARITHMETIC).run
        assert isinstance(self.device, CudaDevice)
        is_free_of_data = not any(wire.from_data for wire in self._dataflow.operands[node])
        on_gpu, on_host = on(self.device).run, on(CPU).run
        return _gpu_call(self.device, node, chosen, on_gpu, on_host, is_free_of_data)

    @cached_property
    def _dataflow(self) -> Dataflow:
        return Dataflow(self._kernels.program.graph)


class _KernelCall:
    """The call of one kernel on one device. Every node goes through `run`, so it is lean."""

    __slots__ = (
        "_conversions",
        "_downloads",
        "_draw",
        "_execution",
        "_function",
        "_outputs",
        "_result_types",
    )

    def __init__(
        self,
        node: Node,
        chosen: NodeKernel,
        dtypes: Sequence[DType | None],
        result_types: tuple[DType | None, ...],
        seed: int | None,
        memo: Memo,
        device: Device,
        note: str = "",
    ) -> None:
        kernel = chosen.kernel
        supplied = {"memo": memo} if "memo" in kernel.parameters else {}
        self._function = partial(kernel.function, device.xp, **chosen.attributes, **supplied)
        self._execution = _execution(device.name, kernel.name, note)
        self._outputs, self._result_types = node.outputs, result_types
        self._draw = partial(_generator, node, seed) if "random" in kernel.parameters else None
        reads_elements = chosen.is_foreign or not has_trait(node, "reads_shape")
        self._conversions = _conversions(kernel, dtypes, device, memo) if reads_elements else ()
        self._downloads = reads_elements and device is CPU

    def run(self, operands: Sequence[Value], frames: Frames, timed: bool) -> Outcome:
        for value in operands:
            if type(value) is not ndarray and self._downloads:
                operands = [*map(to_host, operands)]
                break
        if self._conversions:
            operands = [*operands]
            for position, convert in self._conversions:
                operands[position] = convert(operands[position])
        if self._draw:
            made = self._function(*operands, random=self._draw(frames))
        else:
            made = self._function(*operands)
        dtypes = self._result_types
        if type(made) is ndarray and len(dtypes) == 1:
            if made.dtype is not dtypes[0] or made.nbytes > _SURELY_FITS:
                made = _result(made, dtypes[0])
            made.setflags(False)
            return (made,), self._execution
        made = made if isinstance(made, tuple) else (made,)
        if any(self._outputs[len(made) :]):
            raise ValueError(f"it has {len(self._outputs)} outputs, but only {len(made)} exist")
        return [*map(_result, made, dtypes)], self._execution


def _once(call: Call, memo: Memo) -> Call:
    """Return a call that gives the same results again for the same weights."""

    def compute(*operands: Value) -> tuple[Any, ...]:
        results, execution = call(operands, (), False)
        return *results, execution

    def recall(operands: Sequence[Value], frames: Frames, timed: bool) -> Outcome:
        kept = memo.recall(compute, *operands)
        return (kept[:-1], kept[-1]) if kept else call(operands, frames, timed)

    return recall


def _gpu_call(
    gpu: CudaDevice,
    node: Node,
    chosen: NodeKernel,
    on_gpu: Call,
    on_host: Call,
    is_free_of_data: bool,
) -> Call:
    """Return a call that chooses between the two, since that depends on the operands' sizes."""

    def call(operands: Sequence[Value], frames: Frames, timed: bool) -> Outcome:
        note = ""
        if lacking := gpu.lacks(operands):
            note = f"CuPy has no {lacking}, so it ran on the host."
        elif is_free_of_data and all(map(_is_small, operands)) and _stays_small(node, operands):
            note = _SHAPE_ARITHMETIC
        if note:
            results, execution = on_host(operands, frames, timed)
            return results, execution._replace(note=note)
        with gpu.active():
            if not timed:
                return on_gpu(operands, frames, timed)
            for position, value in enumerate(operands):  # Uploads are not the node's time.
                if position not in chosen.kernel.numbers:
                    gpu.adopt(value)
            timer = gpu.timer(_variant(chosen, operands))
            with timer:
                results, execution = on_gpu(operands, frames, timed)
            gpu.count(results)
            if timer.may_have_compiled:
                with suppress(MemoryError), timer:
                    on_gpu(operands, frames, timed)
        return results, execution._replace(seconds=timer.seconds, compile_seconds=timer.compiling)

    return call


def _conversions(
    kernel: Kernel, dtypes: Sequence[DType | None], device: Device, memo: Memo
) -> tuple[tuple[int, Callable[[Value], Value]], ...]:
    """Return what turns operands into the kernel's arguments, by position and in order."""
    found: list[tuple[int, Callable[[Value], Value]]] = []
    for position, dtype in enumerate(dtypes):
        if position in kernel.numbers:
            found.append((position, _numbers))
            continue
        if device is not CPU:
            found.append((position, device.adopt))
        if not kernel.exact and dtype in NARROW_FLOATS:
            found.append((position, partial(memo, widened)))
    return tuple(found)


def _numbers(value: Value) -> Any:
    return None if value is None else to_host(value).tolist()


def _result(value: Value, dtype: DType | None) -> Value:
    """Make what a kernel returned a read-only value of the type that the schema gives."""
    if not hasattr(value, "dtype"):
        if isinstance(value, list):
            return value if isinstance(value, Items) else Items(_result(v, None) for v in value)
        if not isinstance(value, str):  # What indexing a tensor of strings down to one gives.
            return value
        value = np.array(value, object)
    elif isinstance(value, np.generic):
        value = np.asarray(value, object if isinstance(value, str) else None)
    if value.nbytes > _SURELY_FITS:
        check_fits(value.shape, value.dtype)  # A broadcast view costs nothing until it is read.
    if dtype is not None and value.dtype is not dtype and value.dtype != dtype:
        is_rounded = dtype == np.float16 and value.dtype == np.float32
        return _result(to_half(value) if is_rounded else value.astype(dtype), None)
    return freeze(value)


def _generator(node: Node, seed: int | None, frames: Frames) -> np.random.Generator:
    """Return a node's random numbers. With no state between nodes, a fork draws the same ones."""
    iterations = [frame.iteration for frame in frames]
    if "seed" in node.attributes:
        own = int.from_bytes(struct.pack("<d", node.attributes["seed"]))
        return np.random.default_rng([own, *iterations])
    return np.random.default_rng(None if seed is None else [seed, node.id, *iterations])


def _cast(caster: Caster | None, memo: Memo, value: Value, cast: Cast | None) -> Value:
    if cast is None or (type(value) is ndarray and value.dtype == cast.dtype):
        return value
    if caster and cast.is_constant:
        return caster.cast(value, cast)
    is_float = type(value) is ndarray and value.dtype in WIDTHS
    return memo(in_width, value, cast.dtype) if is_float else in_width(value, cast.dtype)


def _one_width(
    node: Node, chosen: NodeKernel, operands: Sequence[Value], least: DType = FLOAT32
) -> list[DType | None]:
    """Return for each operand the widest float type of all, or None where it is only moved."""
    numbers = chosen.kernel.numbers
    widths = widths_in(value for i, value in enumerate(operands) if i not in numbers)
    # There, the type of the scale is the precision of the division.
    divides_as_told = node.operator == "QuantizeLinear" and node.opset >= 23
    if chosen.kernel.exact and (len(widths) < 2 or divides_as_told):
        return [None] * len(operands)
    dtype = widest((*widths, least))
    return [None if i in numbers else dtype for i in range(len(operands))]


def _retyped(chosen: NodeKernel, wide: DType) -> NodeKernel:
    """Put `wide` wherever an attribute or the schema names a float type."""
    attributes, signature = dict(chosen.attributes), chosen.signature
    for name in attributes.keys() & _TYPE_ATTRIBUTES:
        if _names_a_width(attributes[name]):
            attributes[name] = helper.np_dtype_to_tensor_dtype(wide)
    if any(formal.dtype in WIDTHS for formal in signature.outputs):
        outputs = (f._replace(dtype=wide) if f.dtype in WIDTHS else f for f in signature.outputs)
        signature = replace(signature, outputs=tuple(outputs))
    return NodeKernel(chosen.kernel, signature, attributes, chosen.host_reason)


def _names_a_width(code: object) -> bool:
    if isinstance(code, str):  # Cast spells it so at opset 1.
        return code.upper() in ("FLOAT", "FLOAT16", "DOUBLE")
    return isinstance(code, int) and numpy_type(code) in WIDTHS


def _variant(chosen: NodeKernel, operands: Sequence[Value]) -> Hashable:
    """Return all that can make CuPy compile other code for a kernel."""
    layouts = ((v.dtype, v.shape, v.strides) for v in operands if is_tensor(v))
    settings = (repr(value) for value in chosen.attributes.values() if not is_tensor(value))
    return chosen.kernel.name, *layouts, *settings


def _is_small(value: Value) -> bool:
    if isinstance(value, list):
        return all(map(_is_small, value))
    return value is None or (isinstance(value, np.ndarray) and value.size <= _SHAPE_SIZED)


def _stays_small(node: Node, operands: Sequence[Value]) -> bool:
    """A few numbers can describe a large tensor, such as a mask, which is made on the device."""
    numbers = [value.ravel().tolist() for value in operands if isinstance(value, np.ndarray)]
    match node.operator, numbers:
        case "ConstantOfShape" | "Expand" | "Tile", [*_, sizes]:
            return bool(math.prod(sizes) <= _SHAPE_SIZED)
        case "Range", [[start], [limit], [delta]]:
            return bool(abs(limit - start) <= _SHAPE_SIZED * abs(delta))
    return True
