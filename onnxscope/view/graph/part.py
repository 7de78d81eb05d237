"""The graph pane as a part of the screen."""

from __future__ import annotations

from typing import Any

from onnxscope.debugger.cursor import Cursor
from onnxscope.view.graph.diagram import shorten
from onnxscope.view.graph.layout import to_graphviz
from onnxscope.view.graph.pane import GraphPane
from onnxscope.view.graph.svg import Overlay, draw
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Commands, Stage


class GraphView:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._pane = stage, stage.pane
        self.commands: Commands = {
            "toggle": self._pane.toggle,
            "node": self._choose_node,
            "value": stage.select_value,
            "body": self._open_body,
        }

    def render(self, scene: Scene) -> dict[str, Any]:
        pane = self._pane
        return {
            "svg": draw(pane.layout(), self._overlay(scene)),
            "crumbs": _crumbs(self._stage.program.name, pane, scene.cursor),
            "spotlight": pane.spotlight,
            "spotlights": pane.spotlights,
        }

    def to_svg(self) -> str:
        return draw(self._pane.layout(), self._overlay(self._stage.scene()), standalone=True)

    def to_graphviz(self) -> Any:
        return to_graphviz(self._pane.layout().diagram)

    def _choose_node(self, node_id: int) -> None:
        self._pane.point_at(node := self._pane.nodes[node_id])
        self._stage.select(node)

    def _open_body(self, target: list[int] | None) -> None:
        """The target is a node's id and the body's position, or None for the main graph."""
        if target is None:
            self._pane.show(self._stage.program.graph)
        else:
            self._pane.show([*self._pane.nodes[target[0]].bodies.values()][target[1]])
        self._stage.select(None)

    def _overlay(self, scene: Scene) -> Overlay:
        marks = scene.marks()
        if self._stage.node:
            marks[self._stage.node].add("selected")
        for constant, host in self._pane.folding.hosts.items():
            marks[host] |= marks[constant] - {"pending", "match", "unchecked"}
        return Overlay(marks, self._stage.value, scene.type_of, scene.cursor is not None)


def _crumbs(model: str, pane: GraphPane, cursor: Cursor | None) -> list[dict[str, Any]]:
    """The way from the main graph, through bodies and groups, down to the revealed node."""
    iterations = {frame.node: frame.iteration for frame in cursor.frames} if cursor else {}
    trail: list[tuple[str, str, object]] = [(model, "body", None)]
    for node, body in pane.path():
        loops = node in iterations and node.op_type in ("Loop", "Scan", "SequenceMap")
        label = f"{node.label}: {f'iteration {iterations[node]}' if loops else body}"
        trail.append((label, "body", [node.id, list(node.bodies).index(body)]))
    trail += [(group.label, "toggle", group.id) for group in pane.revealing]
    return [
        {"label": shorten(label), "action": action, "target": target}
        for label, action, target in trail
    ]
