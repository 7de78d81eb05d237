"""The links from the selected value to its producer and its readers, and the way back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnxscope.text import printable
from onnxscope.trace.steps import Frames, in_iteration
from onnxscope.view.graph.links import Link, Links
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Commands, Stage, Standpoint

_LINKS_SHOWN = 200


class Navigator:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._links = stage, Links(stage.pane)
        self.commands: Commands = {"follow": self._follow, "go_back": self._go_back}

    def render(self, scene: Scene) -> dict[str, Any]:
        graph, name, trail = scene.graph, self._stage.value, self._stage.trail
        producers = self._offered(self._links.producers(graph, name), scene) if name else []
        readers = self._offered(self._links.readers(graph, name), scene) if name else []
        return {
            "from": [self._entry(link, scene, "input") for link in producers],
            "to": [self._entry(link, scene, "output") for link in readers[:_LINKS_SHOWN]],
            "unlisted": max(len(readers) - _LINKS_SHOWN, 0),
            "back": _label(trail[-1]) if trail else None,
        }

    def _offered(self, links: Iterator[Link], scene: Scene) -> list[Link]:
        """Leave out those that lead to an iteration which has not begun, or never was."""
        return [
            link
            for link in dict.fromkeys(links)
            if not link.iterations or not scene.frames or self._run_of(link, scene) is not None
        ]

    def _run_of(self, link: Link, scene: Scene) -> Frames | None:
        """Return the iterations to show at the link's end, or None if there are none such."""
        frames = scene.frames or ()
        if not (link.node and link.iterations and frames and scene.cursor):
            return frames or scene.viewed
        graph = self._stage.pane.graph_of(link.node)
        depth = next((n for n, frame in enumerate(frames, 1) if frame.graph is graph), len(frames))
        wanted = frames[depth - 1].iteration + link.iterations
        run = scene.cursor.run_of(graph, in_iteration(frames[:depth], wanted))
        return run if run and run[-1].iteration == wanted else None

    def _entry(self, link: Link, scene: Scene, terminal: str) -> dict[str, Any]:
        pane, node = self._stage.pane, link.node
        graph = pane.graph_of(node) if node else self._stage.program.graph
        if link.iterations:
            remark = "next iteration" if link.iterations > 0 else "previous iteration"
        elif node and graph is not scene.graph:
            remark = f"in {owner.label}" if (owner := pane.owner_of(graph)) else "main graph"
        else:
            remark = "" if node else terminal
        return {
            "label": node.label if node else printable(link.value),
            "remark": remark,
            "target": [node and node.id, link.value, link.iterations, terminal],
        }

    def _follow(self, target: list[Any]) -> None:
        stage, (node_id, value, iterations, terminal) = self._stage, target
        node = None if node_id is None else stage.pane.nodes[node_id]
        here = Standpoint(stage.pane.graph, stage.viewed, stage.node, stage.value)
        graph = stage.pane.graph_of(node) if node else stage.program.graph
        viewed = self._run_of(Link(node, value, iterations), stage.scene()) or stage.viewed
        if (there := Standpoint(graph, viewed, node, value)) != here:
            stage.trail.append(here)
        stage.go_to(there, terminal)

    def _go_back(self, _: object) -> None:
        if self._stage.trail:
            self._stage.go_to(self._stage.trail.pop())


def _label(place: Standpoint) -> str:
    return place.node.label if place.node else printable(place.value or "")
