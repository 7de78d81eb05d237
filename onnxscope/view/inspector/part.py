"""The inspector: the selected node, and the selected value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import is_
from typing import Any

import numpy as np

from onnxscope.comparison.finding import Finding
from onnxscope.errors import InputError
from onnxscope.ops.checks import check_fits
from onnxscope.text import printable
from onnxscope.values import Value, describe, is_tensor, to_host
from onnxscope.view.inspector import items
from onnxscope.view.inspector.close_up import CloseUp
from onnxscope.view.inspector.elements import parse_element
from onnxscope.view.inspector.expression import expression_for, is_in_scope
from onnxscope.view.inspector.node import node_details, ports
from onnxscope.view.inspector.viewpoint import Viewpoint
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Commands, Stage
from onnxscope.view.wording import error_text

_READ_WHEN_IDLE = 1 << 25  # Elements. The browser asks for these once the user has paused on them.
_NO_SUMMARY: dict[str, Any] = {"facts": [], "places": {}, "sampled": False, "histogram": None}


@dataclass
class _Opened:
    """The value on screen. It is kept, as finding its expected side can copy that from a GPU."""

    name: str
    item: Value
    """Our value or, of a sequence or a map, the item that is open."""
    keys: list[Any]
    finding: Finding | None
    track: object
    close_up: CloseUp | None


class Inspector:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._opened: _Opened | None = None
        self._selection = -1
        self._view = Viewpoint()
        self._path: list[int] = []
        self._first_item = 0
        self.commands: Commands = {
            "focus": self._moving(Viewpoint.focused_on),
            "plane": self._moving(lambda view, axes: view.along(*axes)),
            "magnify": self._moving(Viewpoint.zoomed_to),
            "channels": self._moving(lambda view, on: replace(view, shows_channels=bool(on))),
            "pick": self._moving(self._pick),
            "read_all": self._read_all,
            "open_item": self._open_item,
            "list_items": self._list_items,
            "set_element": lambda target: self._set(*target, fill=False),
            "fill": lambda target: self._set(*target, fill=True),
        }

    def render(self, scene: Scene) -> dict[str, Any]:
        node, name = self._stage.node, self._stage.value
        if name is None:
            self._opened = None
        return {
            "node": node and node_details(node, scene),
            "ports": ports(node, scene),
            "value": None if name is None else self._details(self._open(name, scene), scene),
        }

    def _open(self, name: str, scene: Scene) -> _Opened:
        old, finding = self._opened, scene.findings.get(name)
        if old is None or old.name != name:
            self._path, self._first_item = [], 0
        item, keys = items.follow(scene.value(name), self._path)
        del self._path[len(keys) :]
        now = item, finding, scene.track
        if old and old.name == name and all(map(is_, now, (old.item, old.finding, old.track))):
            opened = replace(old, keys=keys)
        else:
            close_up = None
            if is_tensor(item) and item.size:
                actual, expected = (item, None) if keys else scene.sides(name)
                others = {} if expected is None else {"expected": expected}
                close_up = CloseUp({"actual": actual, **others})
                self._view = self._view.fitted_to(item.shape)
            opened = _Opened(name, item, keys, finding, scene.track, close_up)
        is_new = self._selection != self._stage.selections or (old and old.finding is not finding)
        if is_new and (telling := _worst(opened) or _first_not_finite(opened)):
            self._view = self._view.focused_on(telling)
        self._opened, self._selection = opened, self._stage.selections
        return opened

    def _details(self, opened: _Opened, scene: Scene) -> dict[str, Any]:
        name, item, close_up, cursor = opened.name, opened.item, opened.close_up, scene.cursor
        subscripts, expression = items.subscripts(opened.keys), expression_for(name, scene)
        has_items = isinstance(item, list | dict) and len(item) > 0
        return {
            "name": name,
            "label": printable(name) + subscripts,
            "type": describe(item) if opened.keys else scene.type_of(name),
            "absent": None if close_up or has_items else _why_absent(opened, scene),
            "expression": expression and expression + subscripts,
            "watched": name in cursor.watches if cursor else None,
            "editable": bool(close_up and cursor and not cursor.history.sealed)
            and is_in_scope(name, scene),
            "finding": opened.finding and _finding_details(opened.finding),
            "worst": _worst(opened),
            "path": list(self._path),
            "items": items.listing(item, self._first_item) if has_items else None,
            "closeUp": close_up and close_up.render(self._view),
            "readsWhenIdle": bool(close_up and item.size <= _READ_WHEN_IDLE),
            **_summary(opened),
        }

    def _moving(self, move: Callable[[Viewpoint, Any], Viewpoint]) -> Callable[[Any], None]:
        def command(target: Any) -> None:
            self._view = move(self._view, target)

        return command

    def _pick(self, view: Viewpoint, target: Sequence[Any]) -> Viewpoint:
        close_up = self._opened and self._opened.close_up
        return close_up.pick(view, *target) if close_up else view

    def _read_all(self, name: str) -> None:
        """The name keeps a request that comes late from reading whatever is open by then."""
        if (opened := self._opened) and opened.name == name and opened.close_up:
            opened.close_up = CloseUp(opened.close_up.sides, read_all=True)

    def _open_item(self, path: Sequence[int]) -> None:
        closed = self._path[len(path) :]
        self._path, self._first_item = [int(position) for position in path], 0
        if closed:
            self._first_item = items.page_of(closed[0])

    def _list_items(self, first: int) -> None:
        self._first_item = int(first)

    def _set(self, name: str, text: str, *, fill: bool) -> None:
        stage, opened = self._stage, self._opened
        cursor, scene = stage.running()[0], stage.scene()
        if not (opened and opened.name == name and opened.close_up and is_in_scope(name, scene)):
            raise InputError(f"{name!r} is not in scope here, so it cannot be set.")
        old = opened.item
        element = parse_element(text, old.dtype)
        check_fits(old.shape, old.dtype)
        if fill:
            new = np.broadcast_to(element, old.shape)
        else:
            new = np.array(to_host(old))
            new[self._view.index] = element[()]
        node = stage.node
        cursor.set_value(name, items.replaced(scene.value(name), opened.keys, new))
        stage.follow_cursor()  # It goes to the new run's next node, but the user is here.
        stage.pane.show(scene.graph)
        stage.select(node, name)
        focus = self._view.index
        self._open(name, stage.scene())
        self._view = self._view.focused_on(focus)


def _summary(opened: _Opened) -> dict[str, Any]:
    return (opened.close_up and opened.close_up.summary) or _NO_SUMMARY


def _worst(opened: _Opened) -> list[int] | None:
    close_up, index = opened.close_up, opened.finding and opened.finding.worst_index
    if close_up is None or opened.keys or not index or len(index) != opened.item.ndim:
        return None
    return list(index)


def _first_not_finite(opened: _Opened) -> list[int] | None:
    places: dict[str, list[int]] = _summary(opened)["places"]
    return places.get("NaN") or places.get("inf")


def _why_absent(opened: _Opened, scene: Scene) -> str:
    if opened.item is not None:
        return "It has no elements." if is_tensor(opened.item) else "It has no items."
    if opened.name in scene.values:
        return "It is an optional that holds nothing."
    return "Not computed yet." if scene.cursor else "It has no value until the model runs."


def _finding_details(finding: Finding) -> dict[str, Any]:
    code = finding.optimization and finding.optimization.workaround
    errors = {
        "local error": finding.local_error,
        "total error": finding.total_error,
        "tolerance": finding.tolerance,
    }
    return {
        "verdict": finding.verdict,
        "explanation": printable(finding.explanation + (f" Workaround: {code}" if code else "")),
        "facts": [[name, error_text(e)] for name, e in errors.items() if not math.isnan(e)],
    }
