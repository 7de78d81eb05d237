"""What the inspector would say about each node and value."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscope.model.program import Node
from onnxscope.ops.terms.query import Index
from onnxscope.report.archive import Archive
from onnxscope.trace.steps import innermost
from onnxscope.view.inspector.node import node_details, ports
from onnxscope.view.inspector.part import Inspector
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage
from onnxscope.view.wording import frames_text

_SMALL = 256  # Elements. Such a tensor is always shown up close.
_FEW = 16  # Elements. Up close, each of them can be put in focus.
_MAGNIFIED = 32  # Rows and columns around the element in focus.
_NEEDS_PYTHON = {
    "copies": None,
    "watched": None,
    "editable": False,
    "explains": False,
    "readsWhenIdle": False,
}


class Details:
    """A view is the inspector's lower half, with one element in focus and one error drawn."""

    def __init__(self, stage: Stage, archive: Archive) -> None:
        self._stage, self._archive = stage, archive
        self._values: dict[object, int] = {}
        self._worst: defaultdict[object, dict[str, _Element]] = defaultdict(dict)
        """For each value that is shown up close, and each error, the element that it opens on."""
        self._operands: defaultdict[object, dict[str, dict[str, int]]] = defaultdict(dict)

    def of_node(self, node: Node | None, scene: Scene) -> int:
        """Without a node, the inspector lists the graph's inputs and outputs."""
        details = node and node_details(node, scene)
        if details:
            page = self._archive.add(details["documentation"])
            details |= {"breakpoint": None, "documentation": page}
        piece: dict[str, Any] = {
            "node": details,
            "ports": ports(node, scene),
            "operands": [],
            "values": [],
        }
        if node and (operands := self._operands.get(_key(node, scene))):
            known = ((name, self.known(name, scene)) for name in (*node.inputs, *node.outputs))
            piece |= {"operands": [*operands.items()], "values": [*known]}
        return self._archive.add(piece)

    def known(self, name: str, scene: Scene) -> int | None:
        return self._values.get(_key(name, scene))

    def of_value(self, name: str, scene: Scene) -> int:
        """Only a small tensor gets its heat maps and exact numbers."""
        if (piece := self.known(name, scene)) is None:
            look = _Look(self._stage, name, scene, self._archive)
            if math.prod(look.shape) > _SMALL:
                absent = "This report has only the statistics of this value."
                view = look.value | {"closeUp": None, "error": None, "absent": absent}
            else:
                view = look.view()
            piece = self._values[_key(name, scene)] = self._archive.add(view | {"views": []})
        return piece

    def of_element(self, name: str, index: Index | None, scene: Scene, *, drawn: bool) -> int:
        """Add the numbers around one element and, if it is `drawn`, the heat maps through it."""
        look = _Look(self._stage, name, scene, self._archive, index)
        if drawn:
            look.do("read_all", name)
        elif close_up := look.value["closeUp"]:
            look.value |= {"closeUp": close_up | {"picture": None}, "error": None}
        return self._archive.add(look.view() | {"worst": None, "path": [], "views": []})

    def look_closely(self, name: str, scene: Scene, *, extremes: bool = False) -> None:
        """Add the heat maps and numbers at a value's worst element.

        A culprit's result has those of its local error too. `extremes` adds min, max and NaN.
        """
        if self.known(name, scene) is not None:
            return
        look, key = _Look(self._stage, name, scene, self._archive), _key(name, scene)
        look.do("read_all", name)
        first, others = look.view(), []
        if look.value["closeUp"]:
            self._worst[key]["total"] = look.element
            places = [*look.value["places"].values()] if extremes else []
            if math.prod(look.shape) <= _FEW:
                places = [*np.ndindex(*look.shape)]
            others = [look.view_at(index) for index in dict.fromkeys(map(tuple, places))]
            finding, error = look.value["finding"], look.value["error"]
            if error and "local" in error["choices"] and finding["verdict"] == "culprit":
                look.do("error", "local")
                look.do("read_all", name)
                others.append(look.view())
                self._worst[key]["local"] = look.element
        views = [*map(self._archive.add, others)]
        self._values[key] = self._archive.add(first | {"views": views})

    def look_at_operand(self, node: Node, name: str, scene: Scene) -> None:
        """Add the numbers of an operand that lie where the worst element of the result does."""
        self.look_closely(name, scene)
        look = _Look(self._stage, name, scene, self._archive)
        if look.value["closeUp"]:
            look.do("read_all", name)
            worst = self._worst[_key(scene.telling_value(node), scene)]
            self._operands[_key(node, scene)][name] = {
                error: self._archive.add(look.view_at(element.counterpart_in(look.shape)))
                for error, element in worst.items()
            }


@dataclass(frozen=True)
class _Element:
    index: Sequence[int]
    shape: Sequence[int]

    def counterpart_in(self, shape: Sequence[int]) -> list[int]:
        """Line the axes up as broadcasting does. One of another length gets its first element.

        That is the very operand of an elementwise node, and the row or the column of a MatMul's.
        """
        own = dict(
            enumerate(zip(self.index, self.shape, strict=True), len(shape) - len(self.shape))
        )
        return [own[a][0] if a in own and own[a][1] == n else 0 for a, n in enumerate(shape)]


class _Look:
    """An inspector that is open at one value, with the `focus` on one element if that is given."""

    def __init__(
        self, stage: Stage, name: str, scene: Scene, archive: Archive, focus: Index | None = None
    ) -> None:
        self._inspector, self._scene, self._archive = Inspector(stage), scene, archive
        stage.select(None, name)
        stage.focus = focus
        self.value = _inert(self._inspector.render(scene)["value"], scene)
        self.shape: list[int] = self.value["closeUp"]["shape"] if self.value["closeUp"] else []

    @property
    def element(self) -> _Element:
        return _Element(self.value["closeUp"]["index"], self.shape)

    def do(self, action: str, target: Any) -> None:
        self._inspector.commands[action](target)
        self.value = _inert(self._inspector.render(self._scene)["value"], self._scene)

    def view_at(self, index: Sequence[int]) -> dict[str, Any]:
        self.do("focus", index)
        return self.view()

    def view(self) -> dict[str, Any]:
        """The whole map is a piece of its own, which all views of one plane share."""
        if not (window := _window(self.value["closeUp"])):
            return self.value
        self.do("magnify", window)
        close_up = self.value["closeUp"]
        picture = close_up["picture"] | {"whole": self._archive.add(close_up["picture"]["whole"])}
        return self.value | {"closeUp": close_up | {"picture": picture}}


def _key(subject: str | Node | None, scene: Scene) -> object:
    return scene.graph, innermost(scene.frames or ()), subject


def _inert(value: dict[str, Any], scene: Scene) -> dict[str, Any]:
    """Take away what only Python could answer."""
    value = value | _NEEDS_PYTHON
    if scene.frames:
        value["label"] += f" in {frames_text(scene.frames)}"
    if items := value["items"]:
        rows = [row | {"opens": False} for row in items["rows"]]
        value["items"] = items | {"rows": rows, "page": items["total"]}
        if (listed := len(rows)) < items["total"]:
            value["absent"] = f"This report has the first {listed} of {items['total']:,} items."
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
