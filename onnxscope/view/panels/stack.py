"""The Stack tab: the calls and loops around the cursor, and the path that led to a failure."""

from __future__ import annotations

from typing import NamedTuple

from onnxscope.model.program import Node
from onnxscope.text import listing, printable
from onnxscope.trace.steps import Frames, Step, by_name, results_of
from onnxscope.values import describe
from onnxscope.view.panels.listing import Column, Listing
from onnxscope.view.panels.summary import glimpse
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage

_RESULTS_SHOWN = 4


class _Entry(NamedTuple):
    role: str
    node: Node
    frames: Frames
    step: Step | None = None


class Stack:
    """On arriving at a failure, it lights up the path in the graph."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._cursor = stage, stage.running()[0]
        self._failure: object = None
        self._path: list[Step] = []
        self._lit: frozenset[Node] = frozenset()
        self._follow_failure()
        # The presenter listens after this, so the graph is drawn with the new highlight.
        self._cursor.listen(self._follow_failure)

    def tally(self) -> int:
        return len(head.frames) if (head := self._head()) else 0

    def toggle_highlight(self, _: object) -> None:
        pane = self._stage.pane
        pane.highlight(() if pane.highlighted == self._lit else self._lit)

    def listing(self, scene: Scene) -> Listing[_Entry]:
        entries, program = self._entries(), self._stage.program
        columns: list[Column[_Entry]] = [
            Column("role", "text", 96, lambda entry: entry.role),
            Column("node", "name", 3, lambda entry: entry.node.label),
            Column("operator", "text", 104, lambda entry: printable(entry.node.op_type)),
            Column("in graph", "name", 2, lambda entry: _graph_text(entry.frames, program.name)),
        ]
        if any(_iteration(entry) >= 0 for entry in entries):
            columns.append(Column("iteration", "number", 80, _iteration_text, key=_iteration))
        if any(entry.step for entry in entries):
            columns.append(Column("gave", "text", 4, _results_text))
        is_lit = self._stage.pane.highlighted == self._lit
        return Listing(
            items=entries,
            columns=columns,
            epoch=entries,
            choose=lambda entry: self._stage.reveal_in(entry.frames, entry.node),
            selected=next((n for n, e in enumerate(entries) if e.node is self._stage.node), None),
            noun="node",
            empty="The run has ended. Go back, and this lists the calls and loops around a node.",
            note=self._inputs_note(entries) if self._failure else "",
            extras={"highlighted": is_lit} if self._path else {},
        )

    def _head(self) -> _Entry | None:
        """The node that the status names or, after the run, the last one of the shown body."""
        cursor, graph = self._cursor, self._stage.pane.graph
        if cursor.subject and not self._failure:
            return _Entry("just ran", cursor.subject.node, cursor.subject.frames, cursor.subject)
        if stop := cursor.stop:
            return _Entry("failed" if self._failure else "about to run", stop.node, stop.frames)
        if frames := cursor.run_of(graph, self._stage.viewed):
            last = graph.nodes[-1]
            return _Entry("ran last", last, frames, cursor.journal.step_of(last, frames))
        return None

    def _entries(self) -> list[_Entry]:
        if (head := self._head()) is None:
            return []
        frames = head.frames
        return [
            head,
            *(_Entry("inside", frames[n].node, frames[:n]) for n in reversed(range(len(frames)))),
            *(_Entry("fed by", step.node, step.frames, step) for step in self._path),
        ]

    def _inputs_note(self, entries: list[_Entry]) -> str:
        read = {
            name
            for entry in entries
            for name in entry.node.inputs
            if entry.role != "inside" and all(name in f.graph.captures for f in entry.frames)
        }
        reached = [name for name in self._stage.program.graph.required_inputs if name in read]
        return f"Inputs that the path reads: {listing(reached)}." if reached else ""

    def _follow_failure(self) -> None:
        cursor, pane = self._cursor, self._stage.pane
        if cursor.error is self._failure:
            return
        if pane.highlighted == self._lit:
            pane.highlight(())
        self._failure, self._path = cursor.error, cursor.failure_path()
        self._lit = frozenset(entry.node for entry in self._entries() if self._path)
        if self._lit:
            pane.highlight(self._lit)


def _graph_text(frames: Frames, model: str) -> str:
    if not frames:
        return printable(model)
    node = frames[-1].node
    body = next((name for name, graph in node.bodies.items() if graph is frames[-1].graph), "body")
    return f"{node.label}: {printable(body)}"


def _iteration(entry: _Entry) -> int:
    """Of the loop whose body the node is in, or -1."""
    frames = entry.frames
    return frames[-1].iteration if frames and frames[-1].node.is_loop else -1


def _iteration_text(entry: _Entry) -> str:
    return f"{_iteration(entry):,}" if _iteration(entry) >= 0 else ""


def _results_text(entry: _Entry) -> str:
    results = by_name(entry.node.outputs, results_of(entry.step)) if entry.step else {}
    return ", ".join(
        " = ".join(filter(None, (describe(value), glimpse(value))))
        for value in list(results.values())[:_RESULTS_SHOWN]
    )
