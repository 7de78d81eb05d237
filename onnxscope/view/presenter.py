"""The one presenter: it takes the browser's commands, and renders all that is on screen.

All state lives here, so that every view of a widget shows the same, also after a page reload.
The browser keeps only pan, zoom and the open tab. extension/src/screen.js types the screen.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

from onnxscope.cases.case import Case
from onnxscope.comparison.result import Comparison, blame_of
from onnxscope.debugger.cursor import Cursor
from onnxscope.debugger.session import Debugger, cursor_of
from onnxscope.errors import OnnxScopeError
from onnxscope.model.loading import load
from onnxscope.model.program import Node
from onnxscope.text import count, printable
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace, journal_of
from onnxscope.view import panels
from onnxscope.view.graph_pane import GraphPane
from onnxscope.view.inspector import Inspector
from onnxscope.view.layout import to_graphviz
from onnxscope.view.scene import Scene
from onnxscope.view.svg import Overlay, draw
from onnxscope.view.transport import Transport

Screen = dict[str, Any]

_LOG = logging.getLogger(__name__)


class Presenter:
    """Presents a model, `Trace`, `Comparison` or `Debugger`. `publish` receives each new screen."""

    def __init__(self, subject: Any, publish: Callable[[Screen], None]) -> None:
        self._publish = publish
        self._cursor = cursor = _cursor_for(subject)
        model = subject.model if isinstance(subject, Case) else subject
        self.program = cursor.journal.setup.program if cursor else load(model)
        self._transport = Transport(cursor) if cursor else None
        self._pane = GraphPane(self.program)
        self._inspector = Inspector()
        self._query = ""
        self._message = ""
        self._spotlight = ""  # The key of the box that the browser should bring into view.
        self._spotlights = 0
        self._followed: object = None
        if cursor:
            cursor.listen(self.repaint)

    def handle(self, action: str, target: Any = None) -> None:
        """Carry out one command. An error shows in the widget, where the user is looking."""
        with self._cursor.changing() if self._cursor else contextlib.nullcontext():
            if action != "proceed":
                self._message = ""
            with self._reporting():
                self._obey(action, target)
        if not self._cursor:
            self.repaint()

    def repaint(self) -> None:
        with self._cursor.lock if self._cursor else contextlib.nullcontext():
            panes: Screen = {}
            with self._reporting():
                self._follow_cursor()
                panes = self._render_panes()
            self._publish({**panes, "controls": self._render_controls()})

    def to_svg(self) -> str:
        return draw(self._pane.layout(), self._overlay(self._scene()), standalone=True)

    def to_graphviz(self) -> Any:
        return to_graphviz(self._pane.layout().diagram)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OnnxScopeError as error:
            self._message = str(error)
        except Exception as error:
            _LOG.debug("The widget caught an error", exc_info=True)
            self._message = printable(f"{type(error).__name__}: {error}")

    def _obey(self, action: str, target: Any) -> None:
        match action:
            case "toggle":
                self._spot(self._pane.toggle(target))
            case "node":
                node = self._pane.nodes[target]
                self._pane.point_at(node)
                self._inspector.select(node, self._scene().telling_value(node))
            case "value":
                self._select_value(target)
            case "focus":
                self._inspector.focus = [int(i) for i in target]
            case "filter":
                self._query = target
            case "body":
                owner = None if target is None else self._pane.nodes[target[0]]
                self._pane.show(
                    [*owner.bodies.values()][target[1]] if owner else self.program.graph
                )
                self._inspector.select(None, None)
            case _:
                self._drive(action, target)

    def _drive(self, action: str, target: Any) -> None:
        cursor, transport = self._cursor, self._transport
        if cursor is None or transport is None:
            raise OnnxScopeError("This model is not running. Open it with onnxscope.debug.")
        match action:
            case "move":
                transport.move(target)
            case "proceed":
                transport.proceed()
            case "seek":
                cursor.goto(max(int(target), 0))
            case "run_past":
                transport.run_past(self._pane.nodes[target])
                self._followed = None
            case "finding":
                assert cursor.blame
                finding = cursor.blame.findings[target]
                transport.run_past(finding.node, finding.frames)
                if finding.frames and not transport.moving and cursor.frames != finding.frames:
                    cursor.back()  # After its last node a body's values are gone, so stop before.
                self._followed = None
                self._follow_cursor()
                self._select(finding.node, finding.value)
            case "toggle_breakpoint":
                transport.toggle_breakpoint(self._pane.nodes[target])
            case "add_breakpoint":
                transport.add_breakpoint(target)
            case "remove_breakpoint":
                del cursor.breakpoints[target]
            case _:
                raise OnnxScopeError(f"Unknown command {action!r}.")

    def _follow_cursor(self) -> None:
        """Once the cursor has come to rest somewhere new, select what matters there."""
        cursor = self._cursor
        if cursor is None or self._transport is None:
            return
        if cursor.blame:
            cursor.blame.catch_up()
        place = (cursor.journal, cursor.position)
        if self._transport.moving or place == self._followed:
            return
        self._followed = place
        culprits = cursor.blame.culprits() if cursor.blame else []
        if cursor.subject:
            self._select(cursor.subject)
        elif cursor.stop:
            self._select(cursor.stop.node, previous=cursor.last)
        elif culprits:
            self._select(culprits[0].node, culprits[0].value)
        else:
            self._pane.show(self.program.graph)
            self._inspector.select(None, next(iter(self.program.graph.outputs), None))

    def _select(self, node: Node, value: str | None = None, previous: Step | None = None) -> None:
        self._spot(self._pane.reveal(node, previous.node if previous else None))
        self._inspector.select(node, value or self._scene().telling_value(node))

    def _select_value(self, name: str) -> None:
        node = self._inspector.node
        if node is None or name not in (*node.reads, *node.outputs):
            readers = (other for other in self._pane.graph.nodes if name in other.reads)
            is_weight = name in self._pane.graph.weights
            node = next(readers, None) if is_weight else self._pane.graph.producers.get(name)
        self._inspector.select(node, name)

    def _spot(self, key: str) -> None:
        self._spotlight, self._spotlights = key, self._spotlights + 1

    def _scene(self) -> Scene:
        return Scene(self._pane.graph, self._pane.weights(), self._cursor)

    def _overlay(self, scene: Scene) -> Overlay:
        marks = scene.marks()
        if self._inspector.node:
            marks[self._inspector.node].add("selected")
        for constant, host in self._pane.folding.hosts.items():
            marks[host] |= marks[constant] - {"pending", "match", "unchecked"}
        return Overlay(marks, self._inspector.value, scene.type_of, self._cursor is not None)

    def _render_controls(self) -> Screen:
        cursor, transport = self._cursor, self._transport
        return {
            "title": f"{self.program.name} · {count(len(self.program.graph.nodes), 'node')}",
            "position": cursor and panels.position(cursor),
            "banner": cursor and panels.banner(cursor),
            "moving": bool(transport and transport.moving),
            "busy": bool(transport and transport.busy),
            "message": self._message,
            "slices": transport.slices if transport else 0,
        }

    def _render_panes(self) -> Screen:
        cursor, scene = self._cursor, self._scene()
        return {
            "graph": {
                "svg": draw(self._pane.layout(), self._overlay(scene)),
                "crumbs": panels.crumbs(self.program.name, self._pane, cursor),
                "spotlight": self._spotlight,
                "spotlights": self._spotlights,
            },
            "inspector": self._inspector.render(scene),
            "tables": {
                "findings": cursor and panels.findings(cursor, scene.frames, self._query),
                "values": panels.values(scene, self._query),
                "breakpoints": cursor and panels.breakpoints(cursor),
                "query": self._query,
                "selected": self._inspector.value,
            },
        }


def _cursor_for(subject: Any) -> Cursor | None:
    """A finished run is shown as a debugger that stands at its end."""
    if isinstance(subject, Debugger):
        return cursor_of(subject)
    if isinstance(subject, Comparison):
        cursor = Cursor(blame_of(subject).journal)
        cursor.blame = blame_of(subject)
    elif isinstance(subject, Trace):
        cursor = Cursor(journal_of(subject))
    else:
        return None
    cursor.position = len(cursor.journal.stops) - (not cursor.journal.ended)
    return cursor
