"""The widget: it carries commands to the presenter, and screens back."""

from __future__ import annotations

import uuid
from typing import Any

import anywidget
import traitlets

from onnxscope.calls.opening import opened_calls
from onnxscope.display import Displayable
from onnxscope.errors import InputError
from onnxscope.jupyter import still
from onnxscope.jupyter.patches import rebased
from onnxscope.recorded import opened_subject
from onnxscope.report.page import to_html
from onnxscope.text import count
from onnxscope.view import modules
from onnxscope.view.presenter import Presenter, Screen
from onnxscope.why.element import Element
from onnxscope.writing import PathLike, checked_path, replacing


class Widget(anywidget.AnyWidget):  # type: ignore[misc]
    """Shows a model or a result. It is an ipywidgets widget, and composes with the others."""

    _esm = modules.widget_script()
    _css = modules.style_sheet()

    # One trait for each part of the screen, so that only the parts that changed are sent.
    _calls: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    _controls: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    _timeline: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    _graph: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    _inspector: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    _tables: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    # The parts that are large, and of which a step changes little.
    _calls_patch: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    _timeline_patch: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    _graph_patch: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    _tables_patch: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    _key = traitlets.Unicode().tag(sync=True)

    def __init__(self, subject: Any) -> None:
        subject = opened_subject(opened_calls(subject))
        self._result = subject if isinstance(subject, Displayable) else None
        self._presenter = Presenter(subject, self._publish)
        self._views = 0
        self._is_closed = False
        super().__init__(_key=uuid.uuid4().hex)
        self._still = still.Still(self._key)
        self._presenter.repaint()
        self.on_msg(self._receive)

    def to_svg(self) -> str:
        """Return the graph as it is shown now, as an SVG document that needs nothing else."""
        self._presenter.catch_up()
        return self._presenter.graph.to_svg()

    def to_graphviz(self) -> Any:
        """Return the graph, folded as it is now, as a `graphviz.Digraph`."""
        self._presenter.catch_up()
        return self._presenter.graph.to_graphviz()

    def save(self, path: PathLike) -> None:
        """Write `to_svg()` to an .svg file, or an interactive report to an .html file."""
        target = checked_path(path, "The file to save")
        render = {".svg": self.to_svg, ".html": self._to_html}.get(target.suffix.lower())
        if render is None:
            raise InputError(f"Cannot save {str(target)!r}: the name must end in .svg or .html.")
        content = render().encode()
        with replacing(target) as file:
            file.write(content)

    def open(self) -> None:
        """Put off connecting until `model_id` is read: the kernel holds a connected widget."""

    @property
    def model_id(self) -> str:
        """Connect to the front end, since the widget is being displayed or put into another."""
        if not self._is_closed:
            super().open()
        return str(super().model_id)

    def close(self) -> None:
        """Remove every view, and stop following the debugger."""
        if presenter := getattr(self, "_presenter", None):  # Also called if __init__ has failed.
            presenter.seen = False
        self._is_closed = True
        super().close()

    def __repr__(self) -> str:
        if self._result is not None:
            return repr(self._result)
        program = self._presenter.program
        return f"Graph of {program.name}: {count(len(program.graph.nodes), 'node')}"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = super()._repr_mimebundle_(**options)
        # These two are what a saved notebook shows where there is no kernel.
        text, picture = repr(self), self._presenter.picture()
        if not still.is_needed(options):
            return data | {"text/plain": text, "image/svg+xml": picture}, metadata
        self._still.publish(picture, self._summary())
        # This output is never updated, so it says nothing of the run.
        return data | {"text/plain": f"Widget of {self._presenter.program.name}"}, metadata

    def _to_html(self) -> str:
        with self._presenter.at_rest() as cursor:
            asked = self._result if isinstance(self._result, Element) else None
            presenter = self._presenter
            return to_html(presenter.program, cursor, self._summary(), asked, presenter.strip)

    def _summary(self) -> str:
        """Return the text that goes with a picture."""
        strip = self._presenter.strip
        return repr(self) + (f"\nThe graph shows call {strip.number}." if strip else "")

    def _publish(self, screen: Screen) -> None:
        if not self._is_closed:
            with self.hold_sync():
                for part, content in screen.items():
                    self._set_part(f"_{part}", content)

    def _set_part(self, trait: str, content: dict[str, Any]) -> None:
        if self.has_trait(f"{trait}_patch"):
            content, patch = rebased(getattr(self, trait), content)
            setattr(self, f"{trait}_patch", patch)
        setattr(self, trait, content)

    def _receive(self, _widget: Widget, command: dict[str, Any], _buffers: object) -> None:
        if "views" in command:
            # Each run of a cell leaves a widget behind, which must not slow every later step.
            self._views = max(self._views + command["views"], 0)
            self._presenter.catch_up()
            self._presenter.seen = self._views > 0
        elif "resting" in command:
            if self._still.is_published:
                self._still.update(self._presenter.picture(), self._summary())
        else:
            try:
                self._presenter.handle(command.get("action", ""), command.get("target"))
            except KeyboardInterrupt:
                self._presenter.handle("move", "pause")
