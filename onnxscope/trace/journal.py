"""The append-only record of one run. Going back in time is reading an earlier part of it."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnxscope.device.base import Details, Device
from onnxscope.errors import NodeError
from onnxscope.model.program import Node, Program
from onnxscope.trace.events import Change, Event, EventLog, Hook
from onnxscope.trace.moment import History, ValuesAt
from onnxscope.trace.steps import (
    Frame,
    Frames,
    Step,
    innermost,
    keeping_only,
    operands_of,
    results_of,
)
from onnxscope.values import DType, Value

MAX_EVENTS = 5_000_000


class Stop(NamedTuple):
    """The moment before a node runs. A position in a run is an index into its stops."""

    node: Node
    frames: Frames
    steps_done: int


class Binding(NamedTuple):
    """A name gets a value."""

    action: str
    frames: Frames
    name: str
    value: Value


class Edit(NamedTuple):
    """Replace a value at a position or, with None, as soon as the main graph has it."""

    name: str
    value: Value
    position: int | None = None


@dataclass(frozen=True, eq=False)
class Setup:
    """All that decides a run, and so all that is needed to run it again."""

    program: Program
    feeds: Mapping[str, Value]
    feeds_generated: bool
    devices: tuple[Device, ...]
    """Those that work, in order of preference."""
    device_details: Details
    new_ops: Mapping[tuple[str, str], Callable[..., Any]]
    seed: int
    edits: tuple[Edit, ...] = ()
    precision: DType | None = None
    """The type of the run's floats, or None for those of the model. `feeds` are not rounded."""
    keep_float32: frozenset[int] = frozenset()
    """The ids of the nodes that compute in float32 instead."""
    notes: tuple[str, ...] = ()
    """On the choice of the device, and on its settings."""
    memory_limit: int | None = None
    max_events: int = MAX_EVENTS
    keep: frozenset[str] | None = None
    """The names of the values that the journal holds, if not all."""
    recorded_on: str = ""
    """The device of a run that was read from a file. The CPU stands in for it."""

    @property
    def device(self) -> str:
        return self.recorded_on or self.devices[0].name


class Journal(EventLog):
    """An event log that also keeps every step and value."""

    def __init__(self, setup: Setup, hooks: Iterable[Hook] = ()) -> None:
        self.setup = setup
        self.graph = setup.program.graph
        self.events: list[Event] = []
        self.steps: list[Step] = []
        """In order of completion: a Loop's step follows those of its body."""
        self.stops: list[Stop] = []
        """In order of entry: a Loop's stop precedes those of its body."""
        self.values: dict[str, Value] = {}
        """The latest value of each top-level name."""
        self.edited: set[str] = set()
        """The top-level names whose value the user replaced."""
        self.calls: dict[tuple[Frame | None, Node], list[Frame]] = {}
        """The runs of each node's bodies, by the frame that the node itself ran in.

        It lacks a node that a runtime ran as a whole.
        """
        self.notes = list(setup.notes)
        """What the user should know about how the device ran the model."""
        self.ended = False
        self.error: NodeError | None = None
        # For each run of a graph and each name: the positions from which each value holds.
        self._history: dict[Frame | None, History] = defaultdict(dict)
        self.changes: list[tuple[str, list[tuple[int, Value]]]] = []
        """The name of each change, with its history."""
        super().__init__((self.events.append, *hooks))
        for device in setup.devices:
            device.lend_to(self)

    def keeps(self, name: str) -> bool:
        return self.setup.keep is None or name in self.setup.keep

    def changed(self, action: Change, name: str, value: Value, frames: Frames) -> None:
        if action == "remove":  # The interpreter lets go of it, but the journal does not.
            return
        if self.keeps(name):
            history = self._history[innermost(frames)].setdefault(name, [])
            history.append((len(self.stops), value))
            self.changes.append((name, history))
            if not frames:
                self.values[name] = value
        super().changed(action, name, value, frames)

    def driving(self, node: Node, frames: Frames) -> None:
        self.calls[innermost(frames), node] = []

    def entered(self, frames: Frames) -> None:
        self.calls[innermost(frames[:-1]), frames[-1].node].append(frames[-1])

    def ran(self, step: Step) -> None:
        self.steps.append(step if self.setup.keep is None else keeping_only(step, self.setup.keep))
        super().ran(step)

    def relocate(self, move: Callable[[Value], Value], steps: int = 0, changes: int = 0) -> None:
        """Put `move(value)`, an equal value, in the place of each, but for the first so many."""
        for step in self.steps[steps:]:
            for values in (operands_of(step), results_of(step)):
                values[:] = map(move, values)
        for name, history in self.changes[changes:]:
            history[:] = [(position, move(value)) for position, value in history]
            if history is self._history[None].get(name):
                self.values[name] = history[-1][1]

    def in_order(self) -> Iterator[Stop | Binding | Step]:
        """Yield all that was logged, as it happened. An event stands for a value not kept."""
        changes, seen = iter(self.changes), Counter[int]()
        steps, stops = enumerate(self.steps), deque(enumerate(self.stops))
        for event in self.events:
            if event.name is None:
                done, step = next(steps)
                while stops and stops[0][1].steps_done <= done:
                    yield stops.popleft()[1]
                yield step
            elif not self.keeps(event.name):
                yield Binding(event.action, event.frames, event.name, event)
            else:
                _, history = next(changes)
                position, value = history[seen[id(history)]]
                seen[id(history)] += 1
                while stops and stops[0][0] < position:
                    yield stops.popleft()[1]
                yield Binding(event.action, event.frames, event.name, value)
        yield from (stop for _, stop in stops)

    def steps_done(self, position: int) -> int:
        """Count the steps completed at a position. The one after the last stop is the end."""
        return self.stops[position].steps_done if position < len(self.stops) else len(self.steps)

    def values_in(self, frame: Frame) -> dict[str, Value]:
        """Return the latest value of each name that one run of a body has of its own."""
        return {name: history[-1][1] for name, history in self._history[frame].items()}

    def replacement(self, name: str, frame: Frame | None) -> list[Value]:
        """Return what the user put in place of a value of one run of a graph, or an empty list."""
        if frame is None:
            return [self.values[name]] if name in self.edited else []
        if all(edit.name != name for edit in self.setup.edits):
            return []
        return [value for _, value in self._history[frame].get(name, [])[1:][-1:]]

    def versions(self, name: str, frames: Frames) -> tuple[Frames, list[Value]]:
        """Return where a name that is seen from `frames` is defined, and each value it has had."""
        while frames and name not in self._history[frames[-1]]:
            frames = frames[:-1]
        return frames, [value for _, value in self._history[innermost(frames)].get(name, ())]

    def values_at(self, position: int, frames: Frames) -> Mapping[str, Value]:
        """Return the values that the graph running in `frames` can see at a position."""
        scopes: list[Frame | None] = [None]
        for frame in frames:  # A function sees nothing of its caller.
            scopes = [frame] if frame.node.function else [*scopes, frame]
        return ValuesAt([self._history[scope] for scope in scopes], position)

    def failed_position(self) -> int | None:
        """Return the position just before the node that failed, if one did."""
        if self.error:
            for position in reversed(range(len(self.stops))):
                if self.stops[position].node is self.error.node:
                    return position
        return None
