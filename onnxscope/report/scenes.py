"""A report has no cursor, so it shows each graph as one of its runs left it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from onnxscope.comparison.finding import Finding
from onnxscope.model.program import Graph, Node
from onnxscope.trace.steps import Frames
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage


class Scenes:
    """A body shows the run that failed, or else that of the first highlight, or else its last."""

    def __init__(self, stage: Stage, highlights: list[tuple[Node, Frames]]) -> None:
        self._stage = stage
        self._runs: dict[Graph, Frames] = {stage.program.graph: ()}
        self._latest: tuple[object, Scene] | None = None
        if cursor := stage.cursor:
            last = (stop.frames for stop in reversed(cursor.journal.stops))
            for frames in (cursor.frames, *(frames for _, frames in highlights), *last):
                for depth, frame in enumerate(frames, 1):
                    self._runs.setdefault(frame.graph, frames[:depth])

    def run_of(self, graph: Graph) -> Frames | None:
        return self._runs.get(graph)

    def enter(self, graph: Graph, frames: Frames | None = None) -> Scene:
        """Show a graph on the stage, in the given run or in its usual one."""
        stage, frames = self._stage, self.run_of(graph) if frames is None else frames
        stage.pane.show(graph)
        if self._latest is None or self._latest[0] != (graph, frames):
            self._latest = (graph, frames), replace(stage.scene(), viewed=frames or ())
        return self._latest[1]


def culprits_of(stage: Stage) -> list[Finding]:
    return stage.cursor.blame.culprits() if stage.cursor and stage.cursor.blame else []


def graphs_of(stage: Stage) -> Iterator[Graph]:
    """Yield the main graph, and then every body and function call."""
    yield stage.program.graph
    for node in stage.pane.nodes.values():
        yield from node.bodies.values()
