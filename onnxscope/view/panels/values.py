"""The Values tab: the value map of the shown graph at the cursor, and the watched values."""

from __future__ import annotations

from itertools import islice
from typing import Any

from onnxscope.debugger.cursor import Cursor, Sighting
from onnxscope.text import bytes_text, printable
from onnxscope.values import Value, describe
from onnxscope.view.panels.listing import Action, Column, Listing, Sort
from onnxscope.view.panels.summary import TINY, glimpse, size_of, summary
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage
from onnxscope.view.wording import frames_text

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
        names, has_run = list(values), scene.frames is not None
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
            note = "" if has_run else "This graph has not run, so it has only its weights."
        return Listing(
            items=names,
            columns=columns,
            epoch=(cursor and cursor.journal, scene.graph, scene.frames),
            choose=self.show,
            selected=names.index(selected) if selected in values and selected else None,
            noun="value" if has_run else "weight",
            empty="No value exists yet." if has_run else "This graph has no weights.",
            sort=Sort("", descending=has_run),
            action=(lambda name: _watch_action(cursor, name)) if cursor else None,
            note=note,
            extras={"watches": self._watches(scene, cursor)} if cursor else {},
        )

    def show(self, name: str) -> None:
        """Select a value, and bring the node that made it, or else one that reads it, into view."""
        stage = self._stage
        if stage.cursor and name in stage.cursor.watches and (seen := _seen(name, stage.scene())):
            stage.viewed = seen.frames or stage.viewed
            stage.pane.show(seen.frames[-1].graph if seen.frames else stage.program.graph)
        graph = stage.pane.graph
        readers = iter(graph.readers.get(name, ()))
        if node := graph.producers.get(name) or next(readers, None):
            stage.reveal(node, name)
        else:
            stage.select_value(name)

    def _watches(self, scene: Scene, cursor: Cursor) -> list[dict[str, Any]]:
        summaries, watches = {}, []
        for name in islice(cursor.watches, _WATCHES_SHOWN):
            watch: dict[str, Any] = {"name": name, "label": printable(name)}
            if seen := _seen(name, scene):
                value, known = seen.value, self._summaries.get(name)
                summaries[name] = known if known and known[0] is value else (value, summary(value))
                inside = f" in {frames_text(seen.frames)}" if seen.frames else ""
                watches.append(
                    watch | {"type": describe(value) + inside, "summary": summaries[name][1]}
                )
            else:
                watches.append(watch | {"type": "", "summary": None})
        self._summaries = summaries
        return watches


def _seen(name: str, scene: Scene) -> Sighting | None:
    """Return the shown graph's value of a watched name, or else the latest one."""
    assert scene.cursor
    if scene.frames is not None and name in scene.values:
        owner, _ = scene.cursor.journal.versions(name, scene.frames)
        return Sighting(scene.values[name], owner)
    return scene.cursor.last_seen(name, scene.frames or ())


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
