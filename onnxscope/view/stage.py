"""What all parts of the screen share: the run, the graph that is shown, and the selection."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias

from onnxscope.debugger.cursor import Cursor
from onnxscope.errors import OnnxScopeError
from onnxscope.model.program import Node, Program
from onnxscope.text import printable
from onnxscope.trace.steps import Frames, Step
from onnxscope.view.controls.transport import Transport
from onnxscope.view.graph.inference import InferredTypes
from onnxscope.view.graph.pane import GraphPane
from onnxscope.view.scene import Scene

Commands: TypeAlias = Mapping[str, Callable[[Any], object]]

_LOG = logging.getLogger(__name__)


class Part(Protocol):
    """One part of the screen. The module of the same name in extension/src displays it."""

    commands: Commands
    """By action. Each is called with the command's target."""

    def render(self, scene: Scene) -> dict[str, Any]: ...


class Stage:
    """Without a cursor, the model is only being looked at."""

    def __init__(self, program: Program, cursor: Cursor | None) -> None:
        self.program, self.cursor = program, cursor
        self.transport = Transport(cursor) if cursor else None
        self.pane = GraphPane(program)
        self.types = InferredTypes(program)
        self.node: Node | None = None
        self.value: str | None = None
        self.selections = 0
        """Counts them, so that a part can tell a new selection of the same thing."""
        self._followed: object = None
        self._error = ""

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Catch an error, so that it shows in the widget, where the user is looking."""
        try:
            yield
        except OnnxScopeError as error:
            self._error = self._error or str(error)
        except Exception as error:
            _LOG.debug("The widget caught an error", exc_info=True)
            lines = f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())
            self._error = self._error or "\n".join(map(printable, lines))

    def take_error(self) -> str:
        """Return the first error since the last call, or ""."""
        error, self._error = self._error, ""
        return error

    def running(self) -> tuple[Cursor, Transport]:
        if self.cursor is None or self.transport is None:
            raise OnnxScopeError("This model is not running. Open it with onnxscope.debug.")
        return self.cursor, self.transport

    def scene(self) -> Scene:
        return Scene(self.pane.graph, self.pane.weights(), self.types, self.cursor)

    def select(self, node: Node | None, value: str | None = None) -> None:
        """Select a node of the graph that is shown, and by default its most telling value."""
        self.node, self.selections = node, self.selections + 1
        self.value = self.scene().telling_value(node) if node and value is None else value

    def select_value(self, name: str) -> None:
        node, graph = self.node, self.pane.graph
        if node is None or name not in (*node.reads, *node.outputs):
            readers = (other for other in graph.nodes if name in other.reads)
            node = next(readers, None) if name in graph.weights else graph.producers.get(name)
        self.select(node, name)

    def reveal(self, node: Node, value: str | None = None, previous: Step | None = None) -> None:
        """Select any node of the model, and bring it into view."""
        self.pane.reveal(node, previous.node if previous else None)
        self.select(node, value)

    def visit(self, node: Node, frames: Frames | None = None, value: str | None = None) -> None:
        """Move the cursor to just after a run of a node, and select it there."""
        cursor, transport = self.running()
        transport.run_past(node, frames)
        if frames and not transport.moving and cursor.frames != frames:
            cursor.back()  # After its last node a body's values are gone, so stop before.
        self._followed = None
        self.follow_cursor()
        if not transport.moving:
            self.reveal(node, value)

    def follow_cursor(self) -> None:
        """Once the cursor has come to rest somewhere new, select what matters there."""
        cursor = self.cursor
        if cursor is None or self.transport is None:
            return
        self.transport.judge_a_few()
        place = (cursor.journal, cursor.position)
        if self.transport.moving or place == self._followed:
            return
        has_moved, self._followed = self._followed is not None, place
        if cursor.subject:
            self.reveal(cursor.subject)
        elif cursor.stop:
            self.reveal(cursor.stop.node, previous=cursor.last)
        elif cursor.blame and (culprits := cursor.blame.culprits()):
            self.reveal(culprits[0].node, culprits[0].value)
        else:
            self.pane.show_end(self.program.graph)
            self.select(None, next(iter(self.program.graph.outputs), None))
            if has_moved:  # A finished run is first shown from its top.
                self.pane.point_at_output(self.value)
