"""Events, and the log that hands them to hooks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

from onnxscope.errors import checked_items
from onnxscope.model.program import Node
from onnxscope.text import printable
from onnxscope.trace.steps import Frames, Step
from onnxscope.values import DType, Value, type_text

Change: TypeAlias = Literal["add", "replace", "remove"]


class Event(NamedTuple):
    """A change to the value map, or a finished dispatch. It holds no tensor.

    A change has `name`, `dtype` and `shape`; a dispatch has `node`, `seconds`, `device` and
    `kernel`. The other fields are None.
    """

    action: Change | Literal["run_node"]
    frames: Frames
    name: str | None = None
    dtype: DType | None = None
    shape: tuple[int, ...] | None = None
    node: Node | None = None
    seconds: float | None = None
    device: str | None = None
    kernel: str | None = None

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that apply, ready for JSON."""
        fields: dict[str, Any]
        if self.node:
            fields = {"node": self.node.name, "node_id": self.node.id, "op_type": self.node.op_type}
            fields |= {"seconds": self.seconds, "device": self.device, "kernel": self.kernel}
        else:
            dtype = None if self.dtype is None else self.dtype.name
            shape = None if self.shape is None else list(self.shape)
            fields = {"name": self.name, "dtype": dtype, "shape": shape}
        frames = [
            {"node": frame.node.name, "node_id": frame.node.id, "iteration": frame.iteration}
            for frame in self.frames
        ]
        return {"action": self.action, **fields, "frames": frames}

    def __repr__(self) -> str:
        if self.node:
            return f"{self.action} {self.node} on {self.device}"
        return f"{self.action} {printable(self.name or '')}: {type_text(self.dtype, self.shape)}"


_event = partial(tuple.__new__, Event)  # Twice as fast as the constructor.

Hook: TypeAlias = Callable[[Event], object]


def events_from(fields: Iterable[Any]) -> list[Event]:
    """Make events of their fields, given one after another."""
    return list(map(_event, zip(*[iter(fields)] * len(Event._fields), strict=True)))


def checked_hooks(hooks: Iterable[Hook]) -> list[Hook]:
    return checked_items(hooks, Callable, "hooks", "functions")


class EventLog:
    """Turns what the interpreter reports into events, and calls each hook with each of them."""

    def __init__(self, hooks: Iterable[Hook]) -> None:
        self._hooks = tuple(hooks)

    def changed(self, action: Change, name: str, value: Value, frames: Frames) -> None:
        dtype, shape = getattr(value, "dtype", None), getattr(value, "shape", None)
        event = _event((action, frames, name, dtype, shape, None, None, None, None))
        for hook in self._hooks:
            hook(event)

    def driving(self, node: Node, frames: Frames) -> None:
        """The interpreter is about to run a node's bodies, any number of times."""

    def entered(self, frames: Frames) -> None:
        """A body is about to run. That is no event: the events inside it carry its frames."""

    def ran(self, step: Step) -> None:
        how = step.node, step.seconds, step.device, step.kernel
        event = _event(("run_node", step.frames, None, None, None, *how))
        for hook in self._hooks:
            hook(event)
