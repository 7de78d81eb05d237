"""What all parts of the screen share: the run, the graph that is shown, and the selection."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

from onnxscope.debugger.cursor import Cursor
from onnxscope.errors import OnnxScopeError
from onnxscope.model.program import Graph, Node, Program
from onnxscope.ops.terms.query import Index
from onnxscope.trace.steps import Frames, Step, in_iteration
from onnxscope.view.controls.transport import Transport
from onnxscope.view.graph.inference import InferredTypes
from onnxscope.view.graph.pane import GraphPane
from onnxscope.view.scene import Scene
from onnxscope.view.why.chain import Chain
from onnxscope.view.wording import message_of

Commands: TypeAlias = Mapping[str, Callable[[Any], object]]

_LOG = logging.getLogger(__name__)


class Part(Protocol):
    """One part of the screen. The module of the same name in extension/src displays it."""

    commands: Commands
    """By action. Each is called with the command's target."""

    def render(self, scene: Scene) -> dict[str, Any]: ...


class Standpoint(NamedTuple):
    """What is shown and selected."""

    graph: Graph
    viewed: Frames
    node: Node | None
    value: str | None


class Stage:
    """Without a cursor, the model is only being looked at."""

    def __init__(self, program: Program, cursor: Cursor | None) -> None:
        self.program, self.cursor = program, cursor
        self.transport = Transport(cursor) if cursor else None
        self.pane = GraphPane(program)
        self.types = InferredTypes(program)
        self.node: Node | None = None
        self.value: str | None = None
        self.focus: Index | None = None
        """The element of that value to open at, if not the inspector's own choice."""
        self.chain: Chain | None = None
        """The answer to the latest "Why?"."""
        self.questions = 0
        """Counts the chains."""
        self.follows_difference = True
        """Whether "Why?" asks, in a comparison, what makes an element differ."""
        self.viewed: Frames = ()
        """The iterations that are shown. They are the cursor's until the user looks at others."""
        self.trail: list[Standpoint] = []
        """Where the user has followed links from, since the cursor moved."""
        self.instead_of_a_run: dict[str, Any] | None = None
        """The banner that says why there is no run to show."""
        self.call: int | None = None
        """Which call of a sequence the run is."""
        self.verdict: dict[str, Any] | None = None
        """The banner on that whole sequence, if it was compared."""
        self.kept: Mapping[Node, str] = {}
        """The nodes that a repair keeps in float32, each with a phrase that says why."""
        self.selections = 0
        """Counts them, so that a part can tell a new selection of the same thing."""
        self._followed: object = None
        self._error = ""

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Catch an error, so that it shows in the widget, where the user is looking."""
        try:
            yield
        except Exception as error:
            _LOG.debug("The widget caught an error", exc_info=True)
            self._error = self._error or message_of(error)

    def take_error(self) -> str:
        """Return the first error since the last call, or ""."""
        error, self._error = self._error, ""
        return error

    def running(self) -> tuple[Cursor, Transport]:
        if self.cursor is None or self.transport is None:
            raise OnnxScopeError("This model is not running. Open it with onnxscope.debug.")
        return self.cursor, self.transport

    def show_no_run(self, banner: dict[str, Any]) -> None:
        """Show the model alone, under a banner, until `cursor` is set again."""
        self.cursor, self.instead_of_a_run, self._followed = None, banner, None
        self.pane.highlight(())

    def scene(self) -> Scene:
        return Scene(self.pane.graph, self.pane.weights(), self.types, self.cursor, self.viewed)

    def lit_chain(self) -> Chain | None:
        """Return the chain, if the graph is to show its path."""
        chain = self.chain
        return chain if chain and chain.is_lit and not chain.lapse(self.cursor) else None

    def select(self, node: Node | None, value: str | None = None) -> None:
        """Select a node of the graph that is shown, and by default its most telling value."""
        self.node, self.selections = node, self.selections + 1
        self.value = self.scene().telling_value(node) if node and value is None else value
        chain = self.lit_chain()
        depth = chain.depth_of(self.value, self.scene().frames) if chain else None
        self.focus = chain.links[depth].element.index if chain and depth is not None else None

    def select_value(self, name: str) -> None:
        node, graph = self.node, self.pane.graph
        if node is None or name not in (*node.reads, *node.outputs):
            readers = iter(graph.readers.get(name, ()))
            node = next(readers, None) if name in graph.weights else graph.producers.get(name)
        self.select(node, name)

    def reveal(self, node: Node, value: str | None = None, previous: Step | None = None) -> None:
        """Select any node of the model, and bring it into view."""
        self.pane.reveal(node, previous.node if previous else None)
        self.select(node, value)

    def reveal_in(self, frames: Frames, node: Node, value: str | None = None) -> None:
        """Select a node in one run of its graph, without moving the cursor."""
        self.viewed = frames
        self.reveal(node, value)

    def go_to(self, place: Standpoint, terminal: str = "") -> None:
        """Without a node, it goes to the value's own box: by preference an "input" or "output"."""
        if place.node:
            self.reveal_in(place.viewed, place.node, place.value)
        else:
            self.viewed = place.viewed
            self.pane.show(place.graph)
            self.select(None, place.value)
            self.pane.point_at_value(place.value, terminal)

    def view_iteration(self, iteration: int) -> None:
        """Show another iteration of the shown body, without moving the cursor."""
        if frames := self.scene().frames:
            self.viewed = in_iteration(frames, max(int(iteration), 0))
            self.select(self.node, self.value)

    def visit(self, node: Node, frames: Frames | None = None, value: str | None = None) -> None:
        """Move the cursor to just after a run of a node, and select it there."""
        transport = self.running()[1]
        transport.run_past(node, frames)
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
        place = (cursor.journal, cursor.position, cursor.subject)
        if self.transport.moving or place == self._followed:
            return
        has_moved, self._followed = self._followed is not None, place
        self.viewed, self.trail = cursor.focus, []
        if cursor.subject:
            self.reveal(cursor.subject.node)
        elif cursor.stop:
            self.reveal(cursor.stop.node, previous=cursor.last)
        elif cursor.blame and (culprits := cursor.blame.culprits()):
            self.reveal_in(culprits[0].frames, culprits[0].node, culprits[0].value)
        else:
            self.pane.show_end(self.program.graph)
            self.select(None, next(iter(self.program.graph.outputs), None))
            if has_moved:  # A finished run is first shown from its top.
                self.pane.point_at_value(self.value, "output")
