"""Send each node to the first device that can run it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnxscope.device.base import CPU, Device, is_out_of_memory
from onnxscope.errors import warn
from onnxscope.model.program import Node
from onnxscope.runtime.dispatch import Dispatcher
from onnxscope.runtime.foreign.interface import Runtime
from onnxscope.runtime.outcome import Outcome
from onnxscope.text import printable
from onnxscope.trace.steps import Frames
from onnxscope.values import Value

if TYPE_CHECKING:
    from onnxscope.runtime.planning import Planner
    from onnxscope.runtime.precision import Precision


class Router:
    """A node moves on only if it is unsupported or out of memory. Other failures are bugs to see.

    The options are those of each device's `Dispatcher`.
    """

    def __init__(
        self,
        devices: Sequence[Device],
        planner: Planner,
        *,
        seed: int | None = None,
        strict: bool = True,
        precision: Precision | None = None,
    ) -> None:
        self.planner, self.precision = planner, precision
        self.body_device = CPU if isinstance(devices[0], Runtime) else devices[0]
        """Where loops slice and stack their values."""
        self._dispatchers = [
            Dispatcher(device, planner, seed=seed, strict=strict, precision=precision)
            for device in devices
        ]
        self.shortcuts = self._dispatchers[0].shortcuts
        self._warns = strict  # A recomputation has no news for the user.
        self._warned: set[tuple[str, str]] = set()

    def call(
        self, node: Node, operands: Sequence[Value], frames: Frames = (), *, timed: bool = False
    ) -> Outcome:
        refusals = []
        for dispatcher in self._dispatchers:
            device = dispatcher.device
            try:
                outcome = _with_room(dispatcher, node, operands, frames, timed)
                break
            except Exception as error:
                unsupported = isinstance(error, NotImplementedError)
                if dispatcher is self._dispatchers[-1]:
                    if (explained := device.explained(error)) is error:
                        raise
                    raise explained from error
                if not (unsupported or is_out_of_memory(error)):
                    raise
                why = "does not support it" if unsupported else "ran out of memory"
                refusals.append(f"{device.name} {why} ({printable(str(error)).rstrip('.')})")
        if not refusals:
            return outcome
        note = f"It moved to {device.name}: {'; '.join(refusals)}."
        if self._warns and (kind := (node.operator, device.name)) not in self._warned:
            self._warned.add(kind)
            warn(f"Node {node}: {note} The steps of any such nodes after it say so in `note`.")
        return outcome._replace(note=note)


def _with_room(
    dispatcher: Dispatcher, node: Node, operands: Sequence[Value], frames: Frames, timed: bool
) -> Outcome:
    try:
        return dispatcher.call(node, operands, frames, timed=timed)
    except Exception as error:
        if not (dispatcher.device.can_make_room and is_out_of_memory(error)):
            raise
    # Only here has the error let go of what the kernel had allocated.
    dispatcher.device.make_room()
    return dispatcher.call(node, operands, frames, timed=timed)
