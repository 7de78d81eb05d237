"""The Breakpoints tab."""

from __future__ import annotations

from onnxscope.debugger.breakpoints import Breakpoint, from_text
from onnxscope.debugger.cursor import CONDITIONS
from onnxscope.text import printable
from onnxscope.view.panels.listing import Action, Column, Listing
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage

_COLUMNS: list[Column[Breakpoint]] = [
    Column("breakpoint", "text", 1, lambda point: printable(point.description)),
    Column(
        "nodes",
        "number",
        72,
        lambda point: f"{len(point.nodes):,}" if point.nodes else "",
        key=lambda point: len(point.nodes),
        hint="How many nodes it stops before. Each click on the row shows the next.",
    ),
]


class Breakpoints:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def tally(self) -> int:
        return len(self._stage.running()[0].breakpoints)

    def add(self, text: str) -> None:
        """Take "nan", "overflow", "mismatch", an operator, a node's name or glob, or a scope."""
        cursor, text = self._stage.running()[0], str(text).strip()
        if text.lower() in CONDITIONS:
            cursor.add_breakpoint(cursor.condition(text.lower()))
        else:
            cursor.add_breakpoint(from_text(cursor.journal.graph, text))

    def toggle(self, node_id: int) -> None:
        self._stage.running()[0].toggle_breakpoint(self._stage.pane.nodes[node_id])

    def remove(self, number: int) -> None:
        cursor = self._stage.running()[0]
        cursor.breakpoints = [point for point in cursor.breakpoints if point.number != number]

    def listing(self, scene: Scene) -> Listing[Breakpoint]:
        points = tuple(self._stage.running()[0].breakpoints)
        holding = (n for n, point in enumerate(points) if self._stage.node in point.nodes)

        def remove(point: Breakpoint) -> Action:
            label = f"Remove: {printable(point.description)}"
            return Action("remove", label, "remove_breakpoint", point.number)

        return Listing(
            items=points,
            columns=_COLUMNS,
            epoch=points,
            choose=self._show_next_node,
            selected=next(holding, None),
            noun="breakpoint",
            empty="No breakpoints. Add one above, or click to the left of a node in the graph.",
            action=remove,
        )

    def _show_next_node(self, point: Breakpoint) -> None:
        nodes, shown = sorted(point.nodes, key=lambda node: node.id), self._stage.node
        if nodes:
            after = nodes.index(shown) + 1 if shown and shown in point.nodes else 0
            self._stage.reveal(nodes[after % len(nodes)])
