"""Call each node's kernel under the one precision policy.

The policy: widen floats narrower than float32, compute, and round once to the declared type.
A `Precision` puts another type in the place of the declared one.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onnxscope.device.base import CPU, Device
from onnxscope.errors import InputError
from onnxscope.model.program import Node
from onnxscope.ops.halves import widened
from onnxscope.ops.registry import Kernel
from onnxscope.runtime.foreign.interface import Runtime
from onnxscope.runtime.foreign.nodes import NodeSessions
from onnxscope.runtime.outcome import Outcome
from onnxscope.runtime.placement import READS_ONLY_SHAPES, Placement
from onnxscope.runtime.shortcut import Shortcut, as_result, shortcut_for
from onnxscope.runtime.signature import OPEN, Signature
from onnxscope.runtime.widths import HALVES, in_width, widest, widths_in
from onnxscope.text import listing
from onnxscope.trace.steps import Frames
from onnxscope.values import FLOAT32, NARROW_FLOATS, DType, Value, is_tensor

if TYPE_CHECKING:
    from onnxscope.runtime.planning import Planner
    from onnxscope.runtime.precision import Precision


class Plan(NamedTuple):
    kernel: Kernel
    signature: Signature
    attributes: dict[str, Any]
    host_reason: str
    """Why it cannot run on a GPU, or "" if it can."""

    @property
    def is_foreign(self) -> bool:
        return self.signature is OPEN


def foreign_plan(node: Node, run: Callable[..., Sequence[Value]], name: str, reason: str) -> Plan:
    """Plan a kernel that is not ours. It runs on the host, and gets its operands as they are."""
    if captured := [read for read in node.reads if read not in node.inputs]:
        raise NotImplementedError(f"{name} cannot be given {listing(captured)}, which a body reads")
    kernel = Kernel(name, lambda xp, *operands: tuple(run(*operands)), exact=True)
    return Plan(kernel, OPEN, {}, reason)


def checked_seed(seed: object) -> int:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"seed must be an integer of at least 0, not {seed!r}.")
    return int(seed)


class Dispatcher:
    """Runs single nodes on one device, with our kernels or with a runtime's own.

    Unless `strict`, floats of any widths may mix. They are computed in the widest, and at least in
    float32, and the result is not rounded.

    With `seed=None`, a random node that has no seed of its own draws anew each time.
    """

    def __init__(
        self,
        device: Device,
        planner: Planner,
        *,
        seed: int | None = None,
        strict: bool = True,
        precision: Precision | None = None,
    ) -> None:
        self.device = device
        self.planner = planner
        self.precision = precision
        self._seed = seed
        self._strict = strict
        self._placement = Placement(planner.program.graph)
        self.shortcuts: dict[Node, Shortcut | None] = {}
        """For the nodes that have run more than once, if they can have one."""
        self._sessions = None
        if isinstance(device, Runtime):
            self._sessions = NodeSessions(device, planner.program, seed)

    def call(
        self, node: Node, operands: Sequence[Value], frames: Frames = (), *, timed: bool = False
    ) -> Outcome:
        """With `timed`, wait for a GPU to finish, and tell its time."""
        if self._sessions and (node.domain, node.op_type) not in self.planner.new_ops:
            return self._sessions.run(node, operands if self._strict else _unmixed(operands))
        plan = self.planner.plan(node)
        if self.precision:
            run = partial(self._call, timed=timed)
            return self.precision.call(run, node, plan, operands, frames)
        if not self._strict:
            operands = in_one_width(node, plan, operands)
        elif self.device is CPU:
            is_repeated = node in self.shortcuts
            self.shortcuts[node] = shortcut_for(node, plan, operands) if is_repeated else None
        return self._call(node, plan, operands, frames, timed)

    def _call(
        self, node: Node, plan: Plan, operands: Sequence[Value], frames: Frames, timed: bool
    ) -> Outcome:
        device, note = self.device, None
        if device is not CPU:
            note = self._placement.why_on_host(device, node, plan, operands)
        if device is CPU or note is not None:
            with CPU.active():
                results = self._compute(CPU, node, plan, operands, frames)
            return Outcome(results, CPU.name, plan.kernel.name, note or "")

        compute = partial(self._compute, device, node, plan, operands, frames)
        with device.active():
            if not timed:
                return Outcome(compute(), device.name, plan.kernel.name)
            for position, value in enumerate(operands):  # Uploads are not the node's time.
                if position not in plan.kernel.numbers:
                    device.adopt(value)
            results, seconds, compiling = device.timed(compute, _variant(plan, operands))
        return Outcome(results, device.name, plan.kernel.name, "", seconds, compiling)

    def _compute(
        self, device: Device, node: Node, plan: Plan, operands: Sequence[Value], frames: Frames
    ) -> Sequence[Value]:
        kernel, signature = plan.kernel, plan.signature
        types = signature.bind_types(operands)
        arguments = operands
        if node.op_type not in READS_ONLY_SHAPES or plan.is_foreign:
            arguments = [_argument(kernel, device, i, value) for i, value in enumerate(operands)]
        returned = kernel.function(device.xp, *arguments, **self._keywords(plan, node, frames))
        made = returned if isinstance(returned, tuple) else (returned,)
        if any(node.outputs[len(made) :]):
            raise ValueError(f"it has {len(node.outputs)} outputs, but only {len(made)} exist")
        return [
            as_result(value, signature.output_type(position, types))
            for position, value in enumerate(made[: len(node.outputs)])
        ]

    def _keywords(self, plan: Plan, node: Node, frames: Frames) -> dict[str, Any]:
        if "random" not in plan.kernel.parameters:
            return plan.attributes
        return {**plan.attributes, "random": self._generator(node, frames)}

    def _generator(self, node: Node, frames: Frames) -> np.random.Generator:
        """It keeps no state between nodes, so a fork or a recomputation draws the same numbers."""
        iterations = [frame.iteration for frame in frames]
        if "seed" in node.attributes:
            own = int.from_bytes(struct.pack("<d", node.attributes["seed"]))
            return np.random.default_rng([own, *iterations])
        key = None if self._seed is None else [self._seed, node.id, *iterations]
        return np.random.default_rng(key)


def in_one_width(
    node: Node, plan: Plan, operands: Sequence[Value], least: DType = FLOAT32
) -> Sequence[Value]:
    """Widen the float operands to the widest of them and `least`, unless they are only moved."""
    numbers = plan.kernel.numbers
    widths = widths_in(value for i, value in enumerate(operands) if i not in numbers)
    # There, the type of the scale is the precision of the division.
    divides_as_told = node.operator == "QuantizeLinear" and node.opset >= 23
    if plan.kernel.exact and (len(widths) < 2 or divides_as_told):
        return operands
    dtype = widest((*widths, least))
    return [value if i in numbers else in_width(value, dtype) for i, value in enumerate(operands)]


def _unmixed(operands: Sequence[Value]) -> Sequence[Value]:
    """Another run's float32 may meet a weight of half precision, which no runtime takes."""
    if len(widths_in(operands)) < 2:
        return operands
    return [in_width(v, FLOAT32) if widths_in([v]) <= HALVES else v for v in operands]


def _variant(plan: Plan, operands: Sequence[Value]) -> Hashable:
    """Return all that can make CuPy compile other code for a kernel."""
    layouts = ((v.dtype, v.shape, v.strides) for v in operands if is_tensor(v))
    settings = (repr(value) for value in plan.attributes.values() if not is_tensor(value))
    return plan.kernel.name, *layouts, *settings


def _argument(kernel: Kernel, device: Device, position: int, value: Value) -> Value:
    if value is None:
        return None
    if position in kernel.numbers:
        return CPU.adopt(value).tolist()
    value = device.adopt(value)
    if not kernel.exact and getattr(value, "dtype", None) in NARROW_FLOATS:
        return widened(value)
    return value
