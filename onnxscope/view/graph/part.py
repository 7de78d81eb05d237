"""The graph pane as a part of the screen."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

from onnxscope.errors import OnnxScopeError
from onnxscope.model.program import Node
from onnxscope.view.graph.colouring import BY_KIND, COLOURINGS
from onnxscope.view.graph.index import SearchIndex
from onnxscope.view.graph.layout import to_graphviz
from onnxscope.view.graph.overlay import Overlay
from onnxscope.view.graph.pane import GraphPane
from onnxscope.view.graph.readings import Readings
from onnxscope.view.graph.roles import reach
from onnxscope.view.graph.svg import Painter
from onnxscope.view.graph.texts import shorten
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Commands, Stage
from onnxscope.view.why.chain import Chain

_WITH_A_REPAINT, _SLICE = 0.005, 0.15  # Seconds for taking readings.
_PAINTERS_KEPT = 8  # A run often goes back and forth between a few groups.


class GraphView:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._pane = stage, stage.pane
        self._readings = Readings(stage)
        self._index = SearchIndex(self._pane)
        self._page: int | None = 0
        self._slices = 0
        self._painter = lru_cache(_PAINTERS_KEPT)(Painter)
        self._reach: str | None = None
        self._reached: tuple[object, frozenset[Node]] = (None, frozenset())
        self.commands: Commands = {
            "toggle": self._pane.toggle,
            "fold": self._fold,
            "node": self._choose_node,
            "value": stage.select_value,
            "body": self._open_body,
            "iteration": stage.view_iteration,
            "hide_shapes": self._hide_shapes,
            "colour": self._colour,
            "reach": self._set_reach,
            "index": self._send_page,
            "find": self._find,
            "fill_in": self._fill_in,
        }

    def render(self, scene: Scene) -> dict[str, Any]:
        pane, readings = self._pane, self._readings
        start, self._page = self._page, None
        readings.advance(_WITH_A_REPAINT)
        self._follow_selection()
        painter, overlay = self._paint(scene)
        legend = overlay.legend()
        if self._reach and not pane.highlighted:
            legend["note"] = f"Select a node to see what lies {self._reach}"
        return {
            "svg": painter.draw(overlay),
            "crumbs": _crumbs(self._stage.program.name, pane, scene),
            "spotlight": pane.spotlight,
            "spotlights": pane.spotlights,
            "tools": {
                "colouring": readings.colouring,
                "colourings": [[name, readings.lacking(name)] for name in (BY_KIND, *COLOURINGS)],
                "legend": legend,
                "shapesHidden": pane.shapes_hidden if pane.folding.shape_arithmetic else None,
                "reach": self._reach,
                "iteration": _iteration(scene),
                "highlighted": bool(pane.highlighted or self._stage.lit_chain()),
            },
            "index": None if start is None else self._index.page(start),
            "backlog": self._slices if readings.unfinished or self._growing_chain() else None,
        }

    def to_svg(self, widest: float = math.inf, colouring: str = BY_KIND) -> str:
        """Return a picture that needs nothing else, with any types and colours still missing.

        It is cut to `widest` around the selection. `colouring` applies if the user has chosen none.
        """
        readings, chosen = self._readings, self._readings.colouring
        try:
            readings.colour_by(colouring if chosen == BY_KIND else chosen)
            readings.types.infer()
            readings.advance(math.inf)
            painter, overlay = self._paint(self._stage.scene())
            return painter.draw(overlay, standalone=True, widest=widest, around=self._stage.node)
        finally:
            readings.colouring = chosen

    def to_graphviz(self) -> Any:
        return to_graphviz(self._pane.layout().diagram)

    def _paint(self, scene: Scene) -> tuple[Painter, Overlay]:
        layout = self._pane.layout()
        downstream = self._reach == "downstream"
        overlay = Overlay(layout.diagram, self._stage, scene, self._readings, downstream=downstream)
        return self._painter(layout, runnable=scene.cursor is not None), overlay

    def _choose_node(self, node_id: int) -> None:
        node = self._pane.nodes[node_id]
        if self._pane.graph_of(node) is self._pane.graph:
            self._pane.point_at(node)
            self._stage.select(node)
        else:  # The view has moved on since the click.
            self._stage.reveal(node)

    def _fold(self, _: object) -> None:
        pane, node = self._pane, self._stage.node
        pane.fold()
        if node and node in pane.graph.order:
            pane.point_at_box_of(node)
        else:
            pane.point_at_value(self._stage.value)

    def _open_body(self, target: list[int] | None) -> None:
        """The target is a node's id and the body's position, or None for the main graph."""
        left = [node for node, _ in self._pane.path()]
        if target is None:
            graph = self._stage.program.graph
        else:
            graph = [*self._pane.nodes[target[0]].bodies.values()][target[1]]
        if owner := next((node for node in left if self._pane.graph_of(node) is graph), None):
            self._stage.reveal(owner)
        else:
            self._pane.show(graph)
            self._stage.select(None)

    def _hide_shapes(self, hidden: bool) -> None:
        self._pane.shapes_hidden = bool(hidden)
        node = self._stage.node
        if node and self._pane.spotlight.startswith("n") and node in self._pane.graph.order:
            self._pane.reveal(node)

    def _colour(self, colouring: str) -> None:
        self._readings.colour_by(colouring)
        self._readings.advance(_SLICE)

    def _set_reach(self, way: str | None) -> None:
        if way not in ("upstream", "downstream", None):
            raise OnnxScopeError(f"A highlight goes upstream or downstream, not {way!r}.")
        if way is None and self._reach is None and self._stage.chain:
            self._stage.chain.is_lit = False
        self._reach, self._reached = way, (None, frozenset())
        self._pane.highlight(())

    def _follow_selection(self) -> None:
        pane, stage, (origin, nodes) = self._pane, self._stage, self._reached
        if pane.highlighted is not nodes and pane.highlighted:
            self._reach = None  # Another part has something to show.
        if self._reach is None:
            return
        if origin != (selection := (pane.graph, stage.node, stage.value)):
            nodes = frozenset(reach(*selection, self._reach))
            self._reached = (selection, nodes)
        pane.highlight(nodes)

    def _send_page(self, start: int) -> None:
        self._page = start

    def _find(self, target: list[Any]) -> None:
        """The target is a node's id, and None or the position of a value in its index entry."""
        node, position = self._pane.nodes[target[0]], target[1]
        self._stage.reveal(
            node, None if position is None else self._index.values_of(node)[position]
        )

    def _fill_in(self, slices: int) -> None:
        if slices == self._slices:  # Each view of the widget asks for the same slice.
            self._slices += 1
            self._readings.types.infer()
            self._readings.advance(_SLICE)
            if chain := self._growing_chain():
                chain.extend(_SLICE)

    def _growing_chain(self) -> Chain | None:
        chain = self._stage.chain
        return chain if chain and chain.unfinished and not chain.lapse(self._stage.cursor) else None


def _iteration(scene: Scene) -> list[int] | None:
    """Of a loop's body, return the iteration that is shown and the last one that has begun."""
    if not (scene.cursor and scene.frames and scene.frames[-1].node.is_loop):
        return None
    last = scene.cursor.run_of(scene.graph, scene.frames[:-1]) or scene.frames
    return [scene.frames[-1].iteration, last[-1].iteration]


def _crumbs(model: str, pane: GraphPane, scene: Scene) -> list[dict[str, Any]]:
    """The way from the main graph, through bodies and groups, down to the revealed node."""
    frames = scene.frames or scene.viewed
    iterations = {frame.node: frame.iteration for frame in frames}
    trail: list[tuple[str, str, object]] = [(model, "body", None)]
    for node, body in pane.path():
        loops = node in iterations and node.is_loop
        label = f"{node.label}: {f'iteration {iterations[node]}' if loops else body}"
        trail.append((label, "body", [node.id, list(node.bodies).index(body)]))
    trail += [(group.label, "toggle", group.id) for group in pane.revealing]
    return [
        {"label": shorten(label), "action": action, "target": target}
        for label, action, target in trail
    ]
