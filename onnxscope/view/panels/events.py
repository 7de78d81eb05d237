"""The Events tab: the event log up to the cursor."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

from onnxscope.model.program import Graph, Node
from onnxscope.text import printable
from onnxscope.trace.events import Event
from onnxscope.trace.journal import Journal, Stop
from onnxscope.values import tensor_type_text
from onnxscope.view.panels.listing import Action, Column, Listing
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage
from onnxscope.view.targets import item_at
from onnxscope.view.wording import frames_text, seconds_text

_Subject: TypeAlias = Node | tuple[Graph, str | None]

# A filter or a sort asks for it for every event, and neighbours share it.
_frames_text = lru_cache(16)(frames_text)


class Events:
    """Its items are indices into the journal's events."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._log: _Log | None = None
        self._arrival: tuple[object, int] = None, 0
        """Where the cursor was last seen, and the selection that it brought."""

    def tally(self) -> int:
        return 0

    def visit(self, number: int) -> None:
        """Move to just after the node that an event comes from."""
        log = self._caught_up()
        event = item_at(log.journal.events, number, "event")
        if node := log.node_of(event):
            self._stage.visit(node, event.frames, event.name)

    def listing(self, scene: Scene) -> Listing[int]:
        cursor, log = self._stage.running()[0], self._caught_up()
        events, length = log.journal.events, log.length_at(cursor.position)

        def text(of: Callable[[Event], str]) -> Callable[[int], str]:
            return lambda number: of(events[number])

        def action(number: int) -> Action | None:
            label = f"Go back to event {number:,}"
            return Action("go", label, "event", number) if events[number].node else None

        inside = Column("inside", "name", 2, text(lambda event: _frames_text(event.frames)))
        return Listing(
            items=range(length),
            columns=[
                Column("#", "number", 32 + 7 * len(f"{length:,}"), "{:,}".format, key=int),
                Column("action", "text", 76, text(lambda event: event.action)),
                Column("value or node", "name", 4, text(_subject_text)),
                Column("type or operator", "text", 132, text(_kind_text)),
                *[inside] * bool(log.journal.calls),
                Column("device", "text", 64, text(lambda event: printable(event.device or ""))),
                Column("kernel", "name", 2, text(_kernel_text)),
                Column("time", "number", 68, text(_time_text), lambda n: events[n].seconds or 0),
            ],
            epoch=(log, bool(log.journal.calls)),
            choose=self._choose,
            selected=self._selected(scene, log, length),
            noun="event",
            empty="Nothing has happened yet. Step, and the log fills.",
            action=action,
        )

    def _selected(self, scene: Scene, log: _Log, length: int) -> int | None:
        """After a move that is the newest event, and after a click the newest of its subject."""
        stage = self._stage
        if self._arrival[0] != (place := (log, stage.running()[0].position)):
            self._arrival = place, stage.selections
        if self._arrival[1] == stage.selections:
            return length - 1 if length else None
        if stage.node and stage.value in (None, *stage.node.outputs):
            return log.latest(stage.node, length)
        return log.latest((scene.graph, stage.value), length)

    def _choose(self, number: int) -> None:
        stage, log = self._stage, self._caught_up()
        event = log.journal.events[number]
        if node := log.node_of(event):
            stage.reveal_in(event.frames, node, event.name)
        elif event.name:
            stage.viewed = event.frames
            stage.pane.show(log.graph_of(event))
            stage.select_value(event.name)

    def _caught_up(self) -> _Log:
        journal = self._stage.running()[0].journal
        if self._log is None or self._log.journal is not journal:
            self._log = _Log(journal)
        self._log.catch_up()
        return self._log


class _Log:
    """An index of a journal's events, which reads each of them once."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._runs: list[int] = []
        """The number of each step's event."""
        self._numbers: dict[_Subject, list[int]] = defaultdict(list)
        self._read = 0

    def catch_up(self) -> None:
        for number, event in enumerate(self.journal.events[self._read :], self._read):
            self._numbers[event.node or (self.graph_of(event), event.name)].append(number)
            if event.node:
                self._runs.append(number)
            self._read += 1

    def graph_of(self, event: Event) -> Graph:
        return event.frames[-1].graph if event.frames else self.journal.graph

    def node_of(self, event: Event) -> Node | None:
        return event.node or self.graph_of(event).producers.get(event.name or "")

    def latest(self, subject: _Subject, length: int) -> int | None:
        numbers = self._numbers.get(subject, [])
        return numbers[before - 1] if (before := bisect_left(numbers, length)) else None

    def length_at(self, position: int) -> int:
        """Count the events up to the last finished step, and the inputs that were bound since."""
        events, stops = self.journal.events, self.journal.stops
        if position >= len(stops):
            return len(events)
        stop = stops[position]
        length = self._runs[stop.steps_done - 1] + 1 if stop.steps_done else 0
        while length < len(events) and not _comes_of(events[length], stop):
            length += 1
        return length


def _comes_of(event: Event, stop: Stop) -> bool:
    """Whether an event belongs to the run of the node that is about to run."""
    depth = len(stop.frames)
    if event.frames[:depth] != stop.frames:
        return False
    if len(event.frames) > depth:
        return event.frames[depth].node is stop.node
    return event.node is stop.node or event.name in stop.node.outputs


def _subject_text(event: Event) -> str:
    return event.node.label if event.node else printable(event.name or "")


def _kind_text(event: Event) -> str:
    if event.node:
        return printable(event.node.op_type)
    return "" if event.dtype is None else tensor_type_text(event.dtype, event.shape)


def _kernel_text(event: Event) -> str:
    return printable((event.kernel or "").removeprefix("onnxscope.").removeprefix("ops."))


def _time_text(event: Event) -> str:
    return "" if event.seconds is None else seconds_text(event.seconds)
