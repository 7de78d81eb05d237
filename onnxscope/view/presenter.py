"""The one presenter: it takes the browser's commands, and renders all that is on screen.

All state lives here, so that every view of a widget shows the same, also after a page reload.
The browser keeps only pan, zoom and sizes. Each part's module in extension/src types it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any

from onnxscope.calls.result import Calls
from onnxscope.calls.verdict import CallsComparison
from onnxscope.cases.case import Case
from onnxscope.comparison.result import Comparison, blame_of
from onnxscope.comparison.why import blame_behind
from onnxscope.debugger.cursor import Cursor, at_the_end
from onnxscope.debugger.session import Debugger, cursor_of
from onnxscope.errors import OnnxScopeError
from onnxscope.model.loading import load
from onnxscope.model.program import Program
from onnxscope.recorded import Trace, journal_of
from onnxscope.repairing.result import Repair, outcome_of
from onnxscope.runtime.run import Run
from onnxscope.sweeping.result import Sweep
from onnxscope.view.calls import Strip
from onnxscope.view.controls.banner import repaired
from onnxscope.view.controls.part import Controls
from onnxscope.view.controls.timeline import Timeline
from onnxscope.view.graph.colouring import BY_KIND
from onnxscope.view.graph.part import GraphView
from onnxscope.view.inspector.part import Inspector
from onnxscope.view.panels.kept import Kept
from onnxscope.view.panels.listing import Tab
from onnxscope.view.panels.part import Panels
from onnxscope.view.panels.samples import sweep_tabs
from onnxscope.view.sampler import Sampler
from onnxscope.view.stage import Part, Stage
from onnxscope.view.why.asking import present, visit
from onnxscope.view.why.chain import Chain
from onnxscope.why.element import Element
from onnxscope.why.tracer import tracer_of

Screen = dict[str, Any]

# The browser sends these by itself, so they must not take a message away before it is read.
_UNASKED = frozenset({"proceed", "fill_in", "index", "read_all", "scroll_rows", "magnify"})
_PAGE_WIDTH = 960  # Pixels. A notebook shrinks a picture to fit, and its text with it.


class Presenter:
    """Presents a model or any result. `publish` receives each new screen.

    A `sealed` trace can be stepped through, but neither edited nor run any further. `file` holds
    the subject where there is no kernel, so that copied code can read it.
    """

    def __init__(
        self,
        subject: Any,
        publish: Callable[[Screen], None],
        *,
        sealed: bool = False,
        file: Path | None = None,
    ) -> None:
        self._publish, self._file = publish, file
        self._message = ""
        """Why the latest command failed."""
        self._heard = 0
        """Counts the commands, so that each changes the screen and the browser sees an answer."""
        self.seen = True
        """Whether anything displays the screens. If not, a move is spared the repaint."""
        self._sampler = Sampler(subject, self._present) if isinstance(subject, Sweep) else None
        self._outcome = outcome_of(subject) if isinstance(subject, Repair) else None
        is_sequence = isinstance(subject, Calls | CallsComparison)
        self.strip = Strip(subject, self._present, sealed=sealed) if is_sequence else None
        self._cursors: dict[Program, Cursor] = {}
        """The latest of each program that has been on screen, for its breakpoints and watches."""
        if cursor := None if self.strip else _cursor_for(subject, sealed):
            self.program = cursor.journal.program
        elif self.strip:
            self.program = self.strip.program
        elif self._sampler:
            self.program = self._sampler.overview.program
        elif self._outcome:
            self.program = self._outcome.program
        else:
            self.program = load(
                subject.model if isinstance(subject, Case) else subject, lazily=True
            )
        stage = self._arrange(cursor)
        if self.strip:
            self.strip.open(self.strip.number)
        elif self._sampler:
            with stage.reporting():
                self._sampler.open_worst()
            self._message = stage.take_error()
        elif self._outcome:
            stage.kept = self._outcome.kept
            stage.show_no_run(repaired(self._outcome))
            if first := next(filter(None, map(stage.pane.stand_in, stage.kept)), None):
                stage.pane.point_at_box_of(first)
        elif isinstance(subject, Element):
            stage.follow_cursor()
            present(stage, Chain(subject).extend())
            visit(stage, subject)

    def _arrange(self, cursor: Cursor | None) -> Stage:
        self._cursor = cursor
        self._stage = stage = Stage(self.program, cursor)
        self.graph = GraphView(stage)
        self._timeline = timeline = Timeline(stage)
        self._controls = Controls(stage, timeline)
        self._parts: dict[str, Part] = {
            "timeline": timeline,
            "controls": self._controls,
            "graph": self.graph,
            "inspector": Inspector(stage, self._file),
            "tables": Panels(stage, self._own_tabs(stage)),
            **({"calls": self.strip} if self.strip else {}),
        }
        self._commands = {a: c for part in self._parts.values() for a, c in part.commands.items()}
        if cursor:
            cursor.listen(self._follow)
        return stage

    def _own_tabs(self, stage: Stage) -> dict[str, Tab]:
        if self._sampler:
            return sweep_tabs(stage, self._sampler)
        return {"Kept": Kept(stage, self._outcome)} if self._outcome else {}

    def _present(self, run: Cursor | None) -> Stage:
        """Show another run. Within one program, folds, colours and tables stay as set."""
        if run is None:
            return self._stage
        if self._cursor and run.journal.program is self.program:
            self._cursor.take_over(run)
            self._stage.cursor = self._cursor
            return self._stage
        self.program = run.journal.program
        if earlier := self._cursors.get(self.program):
            run.breakpoints, run.watches = earlier.breakpoints, earlier.watches
        self._cursors[self.program] = run
        return self._arrange(run)

    def handle(self, action: str, target: Any = None) -> None:
        """Carry out one command. An error shows in the widget, where the user is looking."""
        cursor, stage = self._cursor, self._stage  # A sample or a call can replace both.
        with cursor.changing() if cursor else contextlib.nullcontext():
            self._heard += 1
            if action not in _UNASKED:
                self._message = ""
            with stage.reporting():
                if action not in self._commands:
                    raise OnnxScopeError(f"Unknown command {action!r}.")
                self._commands[action](target)
            self._message = stage.take_error() or self._message
        if not cursor:
            self.repaint()

    def catch_up(self) -> None:
        """Show the moves that were made while nothing displayed them."""
        if not self.seen:
            self.repaint()

    def picture(self) -> str:
        """Return the graph as SVG for a page, where nobody can zoom or choose a colouring.

        A wide one is cut down to the selection's surroundings. It marks what the banner would name.
        """
        self.catch_up()
        cursor = self._cursor
        with cursor.lock if cursor else contextlib.nullcontext():
            marks_births = cursor and not cursor.blame and self._timeline.births
            return self.graph.to_svg(_PAGE_WIDTH, "NaN" if marks_births else BY_KIND)

    @contextlib.contextmanager
    def at_rest(self) -> Iterator[Cursor | None]:
        """Finish looking for the culprit, and lend a cursor of its own at the run's known end."""
        if self._stage.cursor is None:
            yield None
            return
        cursor, transport = self._stage.running()
        with cursor.changing():
            while transport.looking_ahead:
                cursor.look_ahead(monotonic() + 1)
            cursor.history.judge()
            lent = at_the_end(Run(cursor.journal, sealed=True), cursor.blame)
            lent.looks_ahead, lent.caption = False, cursor.caption
            lent.history.judge()
            yield lent

    def _follow(self) -> None:
        if self.seen:
            self.repaint()

    def repaint(self) -> None:
        """A part that fails to render stays as it was. The controls always come, to say why."""
        stage = self._stage
        with self._cursor.lock if self._cursor else contextlib.nullcontext():
            with stage.reporting():
                stage.follow_cursor()
            screen: Screen = {"controls": self._controls.blank()}
            scene = stage.scene()
            for name, part in self._parts.items():
                with stage.reporting():
                    screen[name] = part.render(scene)
            screen["controls"]["heard"] = self._heard
            screen["controls"]["message"] = stage.take_error() or self._message
            with stage.reporting():
                self._publish(screen)
            if unsent := stage.take_error():
                self._publish({"controls": screen["controls"] | {"message": unsent}})


def _cursor_for(subject: Any, sealed: bool) -> Cursor | None:
    """A finished run is shown as a debugger that stands at its end."""
    if isinstance(subject, Debugger):
        return cursor_of(subject)
    if isinstance(subject, Comparison):
        return at_the_end(Run(blame_of(subject).journal), blame_of(subject))
    if isinstance(subject, Trace):
        return at_the_end(Run(journal_of(subject), sealed=sealed), None)
    if isinstance(subject, Element):
        # A run that has not ended is a debugger's, and only that may go on with it.
        tracer = tracer_of(subject)
        run = Run(tracer.journal, sealed=not tracer.journal.ended)
        cursor = at_the_end(run, blame_behind(tracer))
        cursor.looks_ahead = not run.sealed
        return cursor
    return None
