"""What the inspector would say about each node and value."""

from __future__ import annotations

import math
from typing import Any

from onnxscope.model.program import Node
from onnxscope.report.archive import Archive
from onnxscope.trace.steps import innermost
from onnxscope.view.inspector.node import node_details, ports
from onnxscope.view.inspector.part import Inspector
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage
from onnxscope.view.wording import frames_text

_SMALL = 256  # Elements. Such a tensor is always shown up close.
_MAGNIFIED = 32  # Rows and columns around the element in focus.
_NEEDS_PYTHON = {"expression": None, "watched": None, "editable": False, "readsWhenIdle": False}


class Details:
    def __init__(self, stage: Stage, archive: Archive) -> None:
        self._stage, self._archive = stage, archive
        self._values: dict[object, int] = {}

    def of_node(self, node: Node | None, scene: Scene) -> int:
        """Without a node, the inspector lists the graph's inputs and outputs."""
        details = node and node_details(node, scene)
        if details:
            page = self._archive.add(details["documentation"])
            details |= {"breakpoint": None, "documentation": page}
        return self._archive.add({"node": details, "ports": ports(node, scene)})

    def known(self, name: str, scene: Scene) -> int | None:
        return self._values.get(_key(name, scene))

    def of_value(
        self, name: str, scene: Scene, *, up_close: bool = False, extremes: bool = False
    ) -> int:
        """`up_close` adds heat maps and exact numbers, and `extremes` those at min, max and NaN."""
        if (piece := self.known(name, scene)) is not None:
            return piece
        inspector = Inspector(self._stage)
        self._stage.select(None, name)

        def after(action: str, target: Any) -> dict[str, Any]:
            inspector.commands[action](target)
            return _inert(inspector.render(scene)["value"], scene)

        def magnified(value: dict[str, Any]) -> dict[str, Any]:
            return after("magnify", window) if (window := _window(value["closeUp"])) else value

        value, views = _inert(inspector.render(scene)["value"], scene), []
        if up_close and value["closeUp"]:
            value = magnified(after("read_all", name))
            for index in dict.fromkeys(map(tuple, value["places"].values()) if extremes else ()):
                view = magnified(after("focus", index))["closeUp"]
                views.append([index, self._archive.add(view)])
        elif value["closeUp"] and math.prod(value["closeUp"]["shape"]) > _SMALL:
            value["closeUp"] = None
        else:
            value = magnified(value)
        if not views:
            value["places"] = {}
        piece = self._values[_key(name, scene)] = self._archive.add(value | {"views": views})
        return piece


def _key(name: str, scene: Scene) -> object:
    return scene.graph, innermost(scene.frames or ()), name


def _inert(value: dict[str, Any], scene: Scene) -> dict[str, Any]:
    """Take away what only Python could answer."""
    value = value | _NEEDS_PYTHON
    if scene.frames:
        value["label"] += f" in {frames_text(scene.frames)}"
    if items := value["items"]:
        rows = [row | {"opens": False} for row in items["rows"]]
        value["items"] = items | {"rows": rows}
    return value


def _window(close_up: dict[str, Any] | None) -> list[list[int]] | None:
    if not (close_up and close_up["picture"]):
        return None
    centres = (0 if axis is None else close_up["index"][axis] for axis in close_up["axes"][1:])
    starts = (
        max(min(centre - _MAGNIFIED // 2, size - _MAGNIFIED), 0)
        for centre, size in zip(centres, close_up["picture"]["sizes"][1:], strict=True)
    )
    return [[start, start + _MAGNIFIED] for start in starts]
