"""The inspector: the selected node, and the selected value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import is_
from pathlib import Path
from typing import Any

from onnxscope.comparison.finding import Finding
from onnxscope.errors import InputError
from onnxscope.text import printable
from onnxscope.values import describe, is_tensor
from onnxscope.view.inspector import items
from onnxscope.view.inspector.close_up import CloseUp
from onnxscope.view.inspector.copies import Offer
from onnxscope.view.inspector.elements import edited
from onnxscope.view.inspector.expression import expression_in
from onnxscope.view.inspector.node import node_details, ports
from onnxscope.view.inspector.opened import Opened, open_value
from onnxscope.view.inspector.viewpoint import Viewpoint
from onnxscope.view.navigator import Navigator
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Commands, Stage
from onnxscope.view.why.asking import ask
from onnxscope.view.wording import error_text

_READ_WHEN_IDLE = 1 << 25  # Elements. The browser asks for these once the user has paused on them.
_NO_SUMMARY: dict[str, Any] = {"facts": [], "places": {}, "sampled": False, "histogram": None}


class Inspector:
    """With a `file`, there is no kernel, and copied code reads that file."""

    def __init__(self, stage: Stage, file: Path | None = None) -> None:
        self._stage, self._file = stage, file
        self._copied: set[Offer] = set()
        self._error = "total"
        self._opened: Opened | None = None
        self._selection = -1
        self._view = Viewpoint()
        self._path: list[int] = []
        self._first_item = 0
        self._navigator = Navigator(stage)
        self.commands: Commands = {
            **self._navigator.commands,
            "focus": self._moving(Viewpoint.focused_on),
            "plane": self._moving(lambda view, axes: view.along(*axes)),
            "magnify": self._moving(Viewpoint.zoomed_to),
            "channels": self._moving(
                lambda view, on: replace(view, shows_channels=bool(on), wants_colour=False)
            ),
            "rgb": self._moving(
                lambda view, on: replace(view, shows_channels=False, wants_colour=bool(on))
            ),
            "error": self._choose_error,
            "why": lambda target: self._ask_why(*target),
            "copy": self._copy,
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
            "node": node and node_details(node, scene, self._stage.kept.get(node)),
            "ports": ports(node, scene),
            "links": self._navigator.render(scene),
            "value": None if name is None else self._details(self._open(name, scene), scene),
        }

    def _open(self, name: str, scene: Scene) -> Opened:
        old, finding = self._opened, scene.findings.get(name)
        if old is None or old.name != name:
            self._path, self._first_item = [], 0
        is_new, wanted = self._selection != self._stage.selections, None
        if is_new and self._stage.focus is not None:
            self._path, wanted = items.locate(scene.value(name), self._stage.focus)
            self._error = "total"  # A chain has each side's own numbers.
        item, keys = items.follow(scene.value(name), self._path)
        if wanted is not None and len(keys) < len(self._path):  # A map's number does not open.
            self._first_item = items.page_of(self._path[len(keys)])
        del self._path[len(keys) :]
        now = item, finding, scene.track
        is_same = (
            old and old.name == name and all(map(is_, now, (old.item, old.finding, old.track)))
        )
        if old and is_same and (old.error == self._error or self._error not in old.errors):
            opened = replace(old, keys=keys)
        else:
            opened = open_value(name, item, keys, scene, self._error)
            if opened.close_up:
                self._view = self._view.fitted_to(item.shape)
        is_new |= bool(old and (old.finding is not finding or old.error != opened.error))
        if wanted is not None and opened.close_up and self._view.has(wanted):
            self._view = self._view.focused_on(wanted)
        elif is_new and (telling := _worst(opened) or _first_not_finite(opened)):
            self._view = self._view.focused_on(telling)
        self._opened, self._selection = opened, self._stage.selections
        return opened

    def _details(self, opened: Opened, scene: Scene) -> dict[str, Any]:
        name, item, close_up, cursor = opened.name, opened.item, opened.close_up, scene.cursor
        has_items = isinstance(item, list | dict) and len(item) > 0
        return {
            "name": name,
            "label": items.label(name, opened.keys),
            "type": describe(item) if opened.keys else scene.type_of(name),
            "absent": None if close_up or has_items else _why_absent(opened, scene),
            "copies": self._copies(opened, scene),
            "watched": name in cursor.watches if cursor else None,
            "editable": bool(is_tensor(item) and cursor and not cursor.history.sealed)
            and _is_in_scope(name, scene),
            "explains": bool(scene.frames is not None and name in scene.values),
            "finding": opened.finding and _finding_details(opened.finding),
            "worst": _worst(opened),
            "error": _error_details(opened, scene),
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

    def _choose_error(self, error: str) -> None:
        self._error = error

    def _ask_why(self, name: str, position: int | None) -> None:
        """Ask about the element in focus or, with a `position`, about a number in a map."""
        opened, frames = self._opened, self._stage.scene().frames
        if not opened or opened.name != name or frames is None:
            raise InputError("The value on screen has changed. Ask again.")
        within = self._view.index if position is None else [items.key_at(opened.item, position)]
        ask(self._stage, name, (*opened.keys, *within), frames)

    def _copies(self, opened: Opened, scene: Scene) -> dict[str, Any] | None:
        """Return an expression for each side, and the subscripts that take a part of it."""
        sides = {side: offer.expression for side, offer in opened.offers.items()}
        if self._file:
            whole = expression_in(self._file, self._stage, opened.name, scene)
            sides = {"actual": whole + items.subscripts(opened.keys)} if whole else {}
        view, parts = self._view, {"all": ""}
        if opened.close_up and view.shape:
            parts |= {"slice": view.slice_subscript(), "element": str(list(view.index))}
        return {"sides": sides, "parts": parts} if sides else None

    def _copy(self, expression: str) -> None:
        """Keep the value behind the text that the browser has put on the clipboard."""
        if self._file:
            return
        offers = self._opened.offers.values() if self._opened else ()
        if not (found := {offer for offer in offers if repr(offer.key) in expression}):
            raise InputError("The value on screen changed as it was copied. Copy it again.")
        self._copied |= found

    def _read_all(self, name: str) -> None:
        """The name keeps a request that comes late from reading whatever is open by then."""
        if (opened := self._opened) and opened.name == name and opened.close_up:
            opened.close_up = CloseUp(opened.close_up.sides, opened.close_up.worst, read_all=True)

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
        if not (
            opened and opened.name == name and is_tensor(opened.item) and _is_in_scope(name, scene)
        ):
            raise InputError(f"{name!r} is not in scope here, so it cannot be set.")
        new = edited(opened.item, text, None if fill else self._view.index)
        node = stage.node
        cursor.set_value(name, items.replaced(scene.value(name), opened.keys, new))
        stage.follow_cursor()  # It goes to the new run's next node, but the user is here.
        stage.pane.show(scene.graph)
        stage.select(node, name)
        view = self._view
        self._open(name, stage.scene())
        if self._view.shape == view.shape:
            self._view = view


def _is_in_scope(name: str, scene: Scene) -> bool:
    """Whether a name means the same at the cursor, which may stand in a body of the scene."""
    if scene.cursor is None or not scene.is_running or name not in scene.values:
        return False
    inner = scene.cursor.frames[len(scene.frames or ()) :]
    return not any(frame.node.function or name in frame.graph.value_names for frame in inner)


def _summary(opened: Opened) -> dict[str, Any]:
    return (opened.close_up and opened.close_up.summary) or _NO_SUMMARY


def _worst(opened: Opened) -> list[int] | None:
    worst = opened.close_up and opened.close_up.worst
    return list(worst) if worst else None


def _error_details(opened: Opened, scene: Scene) -> dict[str, Any] | None:
    if not (opened.close_up and opened.errors and scene.cursor and scene.cursor.blame):
        return None
    meaning = "Each side's own values."
    if opened.error == "local":
        ours, theirs = scene.cursor.blame.criteria.oriented("actual", "expected")
        meaning = f"The {ours} side is recomputed from the {theirs} inputs."
    elif opened.finding and opened.finding.optimization:
        meaning = "The run's values with and without the optimisation."
    return {"drawn": opened.error, "choices": opened.errors, "meaning": meaning}


def _first_not_finite(opened: Opened) -> list[int] | None:
    places: dict[str, list[int]] = _summary(opened)["places"]
    return places.get("NaN") or places.get("inf")


def _why_absent(opened: Opened, scene: Scene) -> str:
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
