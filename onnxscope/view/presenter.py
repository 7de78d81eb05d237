"""The one presenter: it takes the browser's commands, and renders all that is on screen.

All state lives here, so that every view of a widget shows the same, also after a page reload.
The browser keeps only pan, zoom and the open tab. Each part's module in extension/src types it.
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
from onnxscope.text import printable
from onnxscope.trace.trace import Trace, journal_of
from onnxscope.view.controls.part import Controls
from onnxscope.view.graph.part import GraphView
from onnxscope.view.inspector.part import Inspector
from onnxscope.view.panels.part import Panels
from onnxscope.view.stage import Part, Stage

Screen = dict[str, Any]

_LOG = logging.getLogger(__name__)


class Presenter:
    """Presents a model, `Trace`, `Comparison` or `Debugger`. `publish` receives each new screen."""

    def __init__(self, subject: Any, publish: Callable[[Screen], None]) -> None:
        self._publish = publish
        self._cursor = cursor = _cursor_for(subject)
        model = subject.model if isinstance(subject, Case) else subject
        self.program = cursor.journal.setup.program if cursor else load(model)
        self._stage = stage = Stage(self.program, cursor)
        self.graph = GraphView(stage)
        self._parts: dict[str, Part] = {
            "controls": Controls(stage),
            "graph": self.graph,
            "inspector": Inspector(stage),
            "tables": Panels(stage),
        }
        self._commands = {a: c for part in self._parts.values() for a, c in part.commands.items()}
        self._message = ""
        if cursor:
            cursor.listen(self.repaint)

    def handle(self, action: str, target: Any = None) -> None:
        """Carry out one command. An error shows in the widget, where the user is looking."""
        with self._cursor.changing() if self._cursor else contextlib.nullcontext():
            if action != "proceed":
                self._message = ""
            with self._reporting():
                if action not in self._commands:
                    raise OnnxScopeError(f"Unknown command {action!r}.")
                self._commands[action](target)
        if not self._cursor:
            self.repaint()

    def repaint(self) -> None:
        with self._cursor.lock if self._cursor else contextlib.nullcontext():
            with self._reporting():
                self._stage.follow_cursor()
            screen: Screen = {"controls": {}}
            scene = self._stage.scene()
            for name, part in self._parts.items():
                with self._reporting():
                    screen[name] = part.render(scene)
            screen["controls"]["message"] = self._message
            self._publish(screen)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OnnxScopeError as error:
            self._message = str(error)
        except Exception as error:
            _LOG.debug("The widget caught an error", exc_info=True)
            self._message = printable(f"{type(error).__name__}: {error}")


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
