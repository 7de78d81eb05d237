"""The Values tab: the value map of the shown graph at the cursor, and the watched values."""

from __future__ import annotations

from typing import Any

from onnxscope.debugger.cursor import Cursor
from onnxscope.text import printable
from onnxscope.values import Value, describe
from onnxscope.view.panels.listing import Action, Column, Listing, Sort
from onnxscope.view.panels.summary import TINY, glimpse, size_of, summary
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage
from onnxscope.view.wording import bytes_text

_WATCHES_SHOWN = 64


class ValueMap:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._summaries: dict[str, tuple[Value, str]] = {}
        """By watched name. Values never change, so each is read once."""

    def tally(self) -> int:
        return len(self._stage.cursor.watches) if self._stage.cursor else 0

    def toggle_watch(self, name: str) -> None:
        cursor = self._stage.running()[0]
        (cursor.unwatch if name in cursor.watches else cursor.watch)(name)

    def listing(self, scene: Scene) -> Listing[str]:
        cursor, values, selected = scene.cursor, scene.values, self._stage.value
        names, is_running = list(values), scene.frames is not None
        columns: list[Column[str]] = [
            Column("value", "name", 3, printable),
            Column("from", "text", 112, lambda name: _origin(scene, name)),
            Column("type", "text", 150, lambda name: describe(values[name])),
            Column(
                "content",
                "text",
                2,
                lambda name: glimpse(values[name]),
                hint=f"Of tensors with up to {TINY} elements. Watch a larger one for its range.",
            ),
            Column(
                "size",
                "number",
                72,
                lambda name: bytes_text(size_of(values[name])),
                key=lambda name: size_of(values[name]),
            ),
        ]
        if cursor is None:
            note = "Open the model with onnxscope.debug to see the values that it computes."
        else:
            note = "" if is_running else "This graph is not running, so it has only its weights."
        return Listing(
            items=names,
            columns=columns,
            epoch=(cursor and cursor.journal, scene.graph, scene.frames),
            choose=self.show,
            selected=names.index(selected) if selected in values and selected else None,
            noun="value" if is_running else "weight",
            empty="No value exists yet." if is_running else "This graph has no weights.",
            sort=Sort("", descending=is_running),
            action=(lambda name: _watch_action(cursor, name)) if cursor else None,
            note=note,
            extras={"watches": self._watches(scene, cursor)} if cursor else {},
        )

    def show(self, name: str) -> None:
        """Select a value, and bring the node that made it, or else one that reads it, into view."""
        graph = self._stage.pane.graph
        readers = (node for node in graph.nodes if name in node.reads)
        if node := graph.producers.get(name) or next(readers, None):
            self._stage.reveal(node, name)
        else:
            self._stage.select_value(name)

    def _watches(self, scene: Scene, cursor: Cursor) -> list[dict[str, Any]]:
        names = cursor.watches[:_WATCHES_SHOWN]
        # The shown graph decides what a name means. But a look at another must not blank the list.
        at_cursor = cursor.values() if any(name not in scene.values for name in names) else {}
        summaries, watches = {}, []
        for name in names:
            watch: dict[str, Any] = {
                "name": name,
                "label": printable(name),
                "type": "",
                "summary": None,
            }
            if name in (values := scene.values if name in scene.values else at_cursor):
                value, known = values[name], self._summaries.get(name)
                summaries[name] = known if known and known[0] is value else (value, summary(value))
                watch |= {"type": describe(value), "summary": summaries[name][1]}
            watches.append(watch | {"shown": name in scene.values})
        self._summaries = summaries
        return watches


def _origin(scene: Scene, name: str) -> str:
    if node := scene.graph.producers.get(name):
        return printable(node.op_type)
    if name in scene.graph.required_inputs:
        return "input"
    return "weight" if name in scene.weights else "outer graph"


def _watch_action(cursor: Cursor, name: str) -> Action:
    if name in cursor.watches:
        return Action("watched", f"Stop watching {printable(name)}", "watch", name)
    return Action("watch", f"Watch {printable(name)}", "watch", name)
