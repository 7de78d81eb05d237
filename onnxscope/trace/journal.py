"""The append-only record of one run. Going back in time is reading an earlier part of it."""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from onnxscope.device.base import Details, Device, Download
from onnxscope.device.memory import available_memory
from onnxscope.errors import NodeError
from onnxscope.model.program import Graph, Node, Program
from onnxscope.trace.events import Change, Event, EventLog, Hook
from onnxscope.trace.steps import (
    Frame,
    Frames,
    Step,
    by_name,
    in_branches,
    innermost,
    keeping_only,
    operands_of,
    results_of,
)
from onnxscope.trace.store import Store
from onnxscope.trace.unexposed import Unexposed
from onnxscope.values import DType, Value

MAX_EVENTS = 5_000_000
END = sys.maxsize
"""The position after all others."""
_ALONE = "It ran alone. The node around it has the results of the whole model's session."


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
    """Replace a value at a position or, with None, as soon as it exists."""

    name: str
    value: Value
    position: int | None = None


@dataclass(frozen=True, eq=False)
class Options:
    """How a model is run, whatever its inputs are. The user's options, checked."""

    devices: tuple[Device, ...]
    """Those that work, in order of preference."""
    device_details: Details = field(default_factory=dict)
    new_ops: Mapping[tuple[str, str], Callable[..., Any]] = field(default_factory=dict)
    seed: int | None = 0
    """With None, a random node that has no seed of its own draws anew each time."""
    precision: DType | None = None
    """The type of the run's floats, or None for those of the model."""
    keep_float32: frozenset[int] = frozenset()
    """The ids of the nodes that compute in float32 instead."""
    node_by_node: bool = False
    """Whether a runtime is to get each node as a model of its own, as it does with `new_ops`."""
    memory_limit: int | None = None
    max_events: int = MAX_EVENTS
    notes: tuple[str, ...] = ()
    """On the choice of the device, and on its settings."""
    recorded_on: str = ""
    """The device of a run that was read from a file. The CPU stands in for it."""

    @property
    def device(self) -> str:
        return self.recorded_on or self.devices[0].name

    @property
    def memory(self) -> int:
        """The memory limit in bytes: the user's, or else the default."""
        return available_memory() // 2 if self.memory_limit is None else self.memory_limit


class Journal(EventLog):
    """The record of one run: all that decides it, and every event, step and value so far."""

    def __init__(
        self,
        program: Program,
        options: Options,
        feeds: Mapping[str, Value],
        *,
        feeds_generated: bool = False,
        edits: Sequence[Edit] = (),
        keep: frozenset[str] | None = None,
        hooks: Iterable[Hook] = (),
    ) -> None:
        self.program, self.graph, self.options = program, program.graph, options
        self.feeds, self.feeds_generated = feeds, feeds_generated
        """The inputs as they were given, before any `precision` rounded them."""
        self.edits = edits
        self.keep = keep
        """The names of the values that it holds, if not all."""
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
        """The runs of each node's bodies, by the frame that the node itself ran in."""
        self.branches_with: dict[str, list[Frames]] = {}
        """For each name that the main graph lacks, the branches that define it and were entered."""
        self.in_session: set[Node] = set()
        """The nodes whose results come from a runtime's session of many nodes.

        Only a debugger enters their bodies, and what it computes there does not count. An If whose
        branch has had a session of its own is not among them, but the nodes of that branch are.
        """
        self.notes = list(options.notes)
        """What the user should know about how the device ran the model."""
        self.unexposed: Unexposed | None = None
        """How a runtime's run without exposed values differs from this one, once that is known."""
        self.ended = False
        self.error: NodeError | None = None
        # For each run of a graph and each name: the positions from which each value holds.
        self._history: dict[Frame | None, History] = defaultdict(dict)
        self.changes: list[tuple[str, list[tuple[int, Value]]]] = []
        """The name of each change, with its history."""
        # Look-ups that cost the same however long the run is. They catch up when they are asked.
        self._step_numbers: dict[tuple[Frame | None, Node], int] = {}
        self._stop_numbers: dict[tuple[Frame | None, Node], int] = {}
        self._stops_by_node: dict[Node, list[int]] = {}
        super().__init__((self.events.append, *hooks))
        for device in options.devices:
            device.lend_to(self)

    def keeps(self, name: str) -> bool:
        return self.keep is None or name in self.keep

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
        if in_branches(frames):
            for name in (*frames[-1].graph.weights, *frames[-1].graph.producers):
                if name not in self.graph.value_names:
                    self.branches_with.setdefault(name, []).append(frames)

    def ran(self, step: Step) -> None:
        if not (step.note or self.counts(step.frames)):
            step.note = _ALONE
        self.steps.append(step if self.keep is None else keeping_only(step, self.keep))
        super().ran(step)

    @cached_property
    def store(self) -> Store:
        """What keeps its values within the memory limit."""
        return Store(self.options.memory, (*self.graph.tensors(), *self.feeds.values()))

    def vacate(self, download: Download) -> None:
        self.relocate(partial(download, self.store))

    def relocate(self, move: Callable[[Value], Value], steps: int = 0, changes: int = 0) -> None:
        """Put `move(value)`, an equal value, in the place of each, but for the first so many."""
        self.feeds = {name: move(value) for name, value in self.feeds.items()}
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

    def step_of(self, node: Node, frames: Frames, position: int | None = None) -> Step | None:
        """Return a node's step in one run of its graph, if it has finished by `position`."""
        steps = self.steps
        for number in range(len(self._step_numbers), len(steps)):
            self._step_numbers[innermost(steps[number].frames), steps[number].node] = number
        done = len(steps) if position is None else self.steps_done(position)
        number = self._step_numbers.get((innermost(frames), node), done)
        return steps[number] if number < done else None

    def position_of(self, node: Node, frames: Frames) -> int | None:
        """Return the position before a node in one run of its graph, if the run has got there."""
        self._index_stops()
        return self._stop_numbers.get((innermost(frames), node))

    def positions_of(self, node: Node) -> list[int]:
        """Return the positions before each run of a node so far, in order."""
        self._index_stops()
        return self._stops_by_node.get(node, [])

    def counts(self, frames: Frames) -> bool:
        """Whether what is computed in these frames goes into the run's results."""
        return not self.in_session or self.in_session.isdisjoint(frame.node for frame in frames)

    def calls_of(self, node: Node, frame: Frame | None) -> list[Frame] | None:
        """Return the runs of a node's bodies, or None unless its results came from those."""
        return None if node in self.in_session else self.calls.get((frame, node))

    def values_in(self, frame: Frame, position: int = END) -> Mapping[str, Value]:
        """Return the latest value of each name that one run of a body has of its own."""
        return ValuesAt([self._history[frame]], position)

    def replacement(self, name: str, frame: Frame | None) -> list[Value]:
        """Return what the user put in place of a value of one run of a graph, or an empty list."""
        if frame is None:
            return [self.values[name]] if name in self.edited else []
        if all(edit.name != name for edit in self.edits):
            return []
        return [value for _, value in self._history[frame].get(name, [])[1:][-1:]]

    def is_replaced(self, name: str, frame: Frame | None, position: int) -> bool:
        """Whether the value that a name has at a position is one that the user put there."""
        if not self.replacement(name, frame):
            return False
        own = 1 + (frame is None and name in self.feeds and name in self.graph.weights)
        return bisect_right(self._history[frame][name], position, key=itemgetter(0)) > own

    def graph_of(self, frames: Frames) -> Graph:
        return frames[-1].graph if frames else self.graph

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

    def seen_by(self, step: Step) -> Mapping[str, Value]:
        """Return the values that were in scope for a step, before it rounded any."""
        return self.values_at(self.position_of(step.node, step.frames) or 0, step.frames)

    def reads_of(self, step: Step) -> dict[str, Value]:
        """Return a step's operands as it read them, and what its bodies capture."""
        reads = by_name(step.node.inputs, operands_of(step))
        if captured := [name for name in step.node.reads if name not in reads]:
            reads |= zip(captured, map(self.seen_by(step).get, captured), strict=True)
        return reads

    def failed_position(self) -> int | None:
        """Return the position just before the node that failed, if one did."""
        return runs[-1] if self.error and (runs := self.positions_of(self.error.node)) else None

    def _index_stops(self) -> None:
        for position in range(len(self._stop_numbers), len(self.stops)):
            node, frames, _ = self.stops[position]
            self._stops_by_node.setdefault(node, []).append(position)
            self._stop_numbers[innermost(frames), node] = position


History: TypeAlias = dict[str, list[tuple[int, Value]]]
"""Each value that a name has had in one run of a graph, with the position from which it holds.

Names are in the order of their first values.
"""


class ValuesAt(Mapping[str, Value]):
    """The value map as it was at one position. It copies nothing, so it is cheap to make."""

    def __init__(self, scopes: Sequence[History], position: int) -> None:
        """`scopes` begin with the outermost."""
        self._scopes, self._position = scopes, position

    def __getitem__(self, name: str) -> Value:
        for scope in reversed(self._scopes):
            versions = scope.get(name, ())
            if held := bisect_right(versions, self._position, key=itemgetter(0)):
                return versions[held - 1][1]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @cached_property
    def _names(self) -> list[str]:
        own = [self._bound_in(scope) for scope in self._scopes]
        return own[0] if len(own) == 1 else list(dict.fromkeys(chain(*own)))

    def _bound_in(self, scope: History) -> list[str]:
        names = list(scope)
        return names[: bisect_right(names, self._position, key=lambda name: scope[name][0][0])]
