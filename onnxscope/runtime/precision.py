"""Run a model with its floats in another type than the one it declares."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper

from onnxscope.device.base import Device
from onnxscope.errors import InputError
from onnxscope.model.passing import passes_values
from onnxscope.model.program import Graph, Node
from onnxscope.runtime.bodies import Control, Visible
from onnxscope.runtime.control import Driver
from onnxscope.runtime.dispatch import Plan, in_one_width
from onnxscope.runtime.exemptions import Exemptions
from onnxscope.runtime.outcome import Outcome
from onnxscope.runtime.selection import nodes_inside
from onnxscope.runtime.widths import HALVES, WIDTHS, constant_in_width, in_width, widest, widths_in
from onnxscope.runtime.wiring import CONSTANTS, RESULT_TYPES, Wire, Wiring
from onnxscope.trace.journal import Setup
from onnxscope.trace.steps import Frames
from onnxscope.values import FLOAT32, DType, Value, from_foreign, is_tensor, numpy_type

_TYPE_ATTRIBUTES = (*RESULT_TYPES, "precision", "softmax_precision", "stash_type")
_LOOPS = ("Loop", "Scan", "SequenceMap")


def checked_precision(precision: DTypeLike | None) -> DType | None:
    if precision is None:
        return None
    names = {dtype.name: dtype for dtype in WIDTHS}
    # NumPy would take "float" for float64, which in ONNX is float32.
    name = str(precision).lower().removeprefix("torch.")
    if isinstance(precision, type) and issubclass(precision, np.generic):
        with suppress(TypeError):
            name = np.dtype(precision).name
    if name not in names:
        raise InputError(
            f"precision is 'float16', 'bfloat16', 'float32' or 'float64', not {precision!r}."
        )
    return names[name]


class Precision:
    """Decides the type in which each node of one run reads and writes floats.

    Unless it `rounds`, it only widens, for recomputing a node from another run's values.
    """

    def __init__(self, setup: Setup, *, rounds: bool) -> None:
        assert setup.precision is not None
        self._dtype = setup.precision
        self._rounds = rounds
        self._wiring = Wiring(setup.program.graph)
        self._exempt = Exemptions(self._wiring, for_half=self._dtype in HALVES)
        self._kept = {node for node in self._wiring.operands if node.id in setup.keep_float32}
        self._unrounded: set[Wire] = set()
        if self._dtype in HALVES:
            self._keep_what_float32_needs()
        self._types = {node: self._type_of(node) for node in self._wiring.operands}
        self._plans: dict[tuple[Node, DType], Plan] = {}
        self._constants: dict[tuple[int, DType], tuple[Value, Value]] = {}

    def stored(self, graph: Graph, values: Mapping[str, Value]) -> Mapping[str, Value]:
        """Convert a graph's weights or inputs."""
        if not self._rounds:
            return values
        wires, stored = self._wiring.wires[graph], dict(values)
        for name, value in values.items():
            if (wire := wires[name]) not in self._exempt.values:
                dtype = FLOAT32 if wire in self._unrounded else self._dtype
                stored[name] = self._converted(wire, value, dtype)
        return stored

    def read(self, node: Node, operands: list[Value]) -> list[Value]:
        """Return the operands as the node sees them."""
        if not self._rounds or (dtype := self._types[node]) is None:
            return operands
        return [
            value if (node, i) in self._exempt.operands else self._converted(wire, value, dtype)
            for i, (wire, value) in enumerate(
                zip(self._wiring.operands[node], operands, strict=True)
            )
        ]

    def call(
        self,
        run: Callable[[Node, Plan, Sequence[Value], Frames], Outcome],
        node: Node,
        plan: Plan,
        operands: Sequence[Value],
        frames: Frames,
    ) -> Outcome:
        """Have `run` call a kernel on operands that have been `read`."""
        dtype = self._types[node]
        if dtype is None and not self._rounds and node.operator != "BitCast":
            operands = in_one_width(node, plan, operands)
        elif dtype is None or plan.is_foreign:
            operands = self._as_in_model(node, operands)
        else:
            wide = widest((dtype, *(() if self._rounds else widths_in(operands))))
            if not plan.kernel.exact and any(frame.node.op_type in _LOOPS for frame in frames):
                operands = self._constants_widened(node, operands, wide)
            operands = in_one_width(node, plan, operands, wide)
            plan = self._retyped(node, plan, wide)
        outcome = run(node, plan, operands, frames)
        return outcome._replace(results=self._written(node, outcome.results))

    def drive(
        self,
        driver: Driver,
        node: Node,
        operands: Sequence[Value],
        visible: Visible,
        device: Device,
    ) -> Control:
        """Run the driver of a node with a body."""
        attributes = {n: value for n, value in node.attributes.items() if n != "softmax_precision"}
        results = yield from driver(replace(node, attributes=attributes), operands, visible, device)
        return self._written(node, results)

    def replacement(self, graph: Graph, name: str, given: Any, old: Value) -> Any:
        """Give a user's floats the type of those they replace, from the model's or the run's."""
        if isinstance(old, list) and isinstance(given, list | tuple):
            first = old[0] if old else np.empty(0, self._dtype)
            return [self.replacement(graph, name, item, first) for item in given]
        wire, given = self._wiring.wires[graph][name], from_foreign(given)
        if widths_in([old]) and widths_in([given]) & {self._dtype, _model_type(wire)}:
            return self._converted(wire, given, old.dtype)
        return given

    def _keep_what_float32_needs(self) -> None:
        for node in self._wiring.operands:
            if node.op_type == "FlexAttention":  # Its bodies work on the kernel's own scores.
                self._kept.update(nodes_inside(node))
        waiting = [wire for node in self._kept for wire in self._wiring.operands[node]]
        while waiting:
            if (wire := waiting.pop()).is_constant and wire not in self._unrounded:
                self._unrounded.add(wire)
                waiting += wire.passed
                if wire.producer and not wire.passed:
                    self._kept.add(wire.producer)
                    waiting += self._wiring.operands[wire.producer]

    def _type_of(self, node: Node) -> DType | None:
        """Return the type of a node's floats, or None if it leaves them as they are."""
        if node in self._exempt.nodes:
            return None
        if node in self._kept:
            return FLOAT32
        if passes_values(node) and any(map(self._is_special, nodes_inside(node))):
            return None
        return self._dtype

    def _is_special(self, node: Node) -> bool:
        reads_spared = not self._exempt.values.isdisjoint(self._wiring.operands[node])
        return reads_spared or node in self._kept or node in self._exempt.nodes

    def _written(self, node: Node, results: Sequence[Value]) -> list[Value]:
        dtype = self._types[node]
        if dtype is None or not self._rounds:
            return list(results)
        if node.op_type == "DynamicQuantizeLinear" and dtype in HALVES:
            return list(results)  # Its one float is a scale.
        if node.operator == "Constant" and "value" in node.attributes:
            return [self._constant(node.attributes["value"], dtype)]
        convert = constant_in_width if node.operator in CONSTANTS else in_width
        return [convert(value, dtype) for value in results]

    def _converted(self, wire: Wire, value: Value, dtype: DType) -> Value:
        if wire.is_constant and is_tensor(value) and value.dtype != dtype:
            return self._constant(value, dtype)
        return in_width(value, dtype)

    def _constant(self, value: Value, dtype: DType) -> Value:
        """Convert it only once, however many nodes or iterations read it."""
        if (key := (id(value), dtype)) not in self._constants:
            self._constants[key] = value, constant_in_width(value, dtype)  # Holds on to the id.
        return self._constants[key][1]

    def _constants_widened(self, node: Node, operands: Sequence[Value], wide: DType) -> list[Value]:
        """Outside a loop, a wide copy of each weight would cost memory and save no time."""
        pairs = zip(self._wiring.operands[node], operands, strict=True)
        return [self._converted(w, value, wide) if w.is_constant else value for w, value in pairs]

    def _as_in_model(self, node: Node, operands: Sequence[Value]) -> list[Value]:
        pairs = zip(self._wiring.operands[node], operands, strict=True)
        return [self._converted(wire, value, _model_type(wire)) for wire, value in pairs]

    def _retyped(self, node: Node, plan: Plan, wide: DType) -> Plan:
        """Put `wide` wherever an attribute or the schema names a float type."""
        if (node, wide) not in self._plans:
            attributes = dict(plan.attributes)
            for name in attributes.keys() & _TYPE_ATTRIBUTES:
                if _names_a_width(attributes[name]):
                    attributes[name] = helper.np_dtype_to_tensor_dtype(wide)
            outputs = tuple(
                formal._replace(dtype=wide) if formal.dtype in WIDTHS else formal
                for formal in plan.signature.outputs
            )
            signature = replace(plan.signature, outputs=outputs)
            self._plans[node, wide] = plan._replace(attributes=attributes, signature=signature)
        return self._plans[node, wide]


def _model_type(wire: Wire) -> DType:
    return wire.dtype if wire.dtype is not None and wire.dtype in WIDTHS else FLOAT32


def _names_a_width(code: object) -> bool:
    if isinstance(code, str):  # Cast spells it so at opset 1.
        return code.upper() in ("FLOAT", "FLOAT16", "DOUBLE")
    return isinstance(code, int) and numpy_type(code) in WIDTHS
