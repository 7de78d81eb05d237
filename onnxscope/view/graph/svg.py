"""Draw a layout as SVG. Each piece is built as an element tree, so text from a model stays text.

An element with `data-action` and `data-target` sends that command when it is clicked.
"""

from __future__ import annotations

import cmath
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from onnxscope.assets import BROWSER_CODE
from onnxscope.model.program import Node
from onnxscope.text import count
from onnxscope.view.graph.diagram import ROW_HEIGHT, TITLE_HEIGHT, Box, Wire
from onnxscope.view.graph.folding import Group
from onnxscope.view.graph.layout import Layout, Rectangle
from onnxscope.view.graph.looks import BoxLook, WireLook
from onnxscope.view.graph.overlay import Overlay
from onnxscope.view.graph.roles import KINDS, kind_of
from onnxscope.view.graph.texts import mono_width, sans_width, shorten

_TOP_MARGIN, _SIDE_MARGIN = 16, 110  # Room for the outermost marks and labels.
_LONGEST_TOOLTIP = 400
_ARROW = (-1 - 3.2j, 7, -1 + 3.2j)
_BADGES = {
    "failed": "✕",
    "culprit": "!",
    "discontinuous": "≠",
    "random": "?",
    "amplified": "≈",
    "inherited": "≈",
    "match": "✓",
    "unchecked": "=",
}
"""Worst first. A group wears the worst badge of its nodes."""
_REMARKS = {
    "elsewhere": "M-3 -1.5h5l-2 -2M3 1.5h-5l2 2",
    "mistyped": "M-3 -1.4h6M-3 1.4h6M1.5 -3.5l-3 7",
}


class Painter:
    """Draws one layout again and again, and builds only the pieces whose look has changed.

    Each piece has a line of its own, so that the browser can replace just those too.
    """

    def __init__(self, layout: Layout, *, runnable: bool) -> None:
        self.layout, self._runnable = layout, runnable
        self._frames = [_text(_frame(group, place)) for group, place in layout.frames.items()]
        self._titles = [_text(_title(group, place)) for group, place in layout.frames.items()]
        ancestors = layout.diagram.folding.ancestors
        self._grounds = [
            _text(_ground(place, len(ancestors(group)))) for group, place in layout.frames.items()
        ]
        self._pieces: dict[Box | Wire, tuple[object, str]] = {}

    def draw(
        self,
        overlay: Overlay,
        *,
        standalone: bool = False,
        widest: float = math.inf,
        around: Node | None = None,
    ) -> str:
        """A `standalone` picture carries its own style sheet. A wide one is cut `around` a node."""
        width, height = self.layout.width + 2 * _SIDE_MARGIN, self.layout.height + 2 * _TOP_MARGIN
        left: float = -_SIDE_MARGIN
        if width > widest and around and (box := self.layout.diagram.box_of.get(around)):
            place = self.layout.boxes[box]
            centred = place.x + (place.width - widest) / 2
            left, width = max(left, min(centred, left + width - widest)), widest
        classes = "ox-graph ox-standalone" if standalone else "ox-graph"
        lines = [
            f'<svg xmlns="http://www.w3.org/2000/svg" class="{classes}"'
            f' width="{width:.1f}" height="{height:.1f}"'
            f' viewBox="{left:g} {-_TOP_MARGIN} {width:.1f} {height:.1f}">'
        ]
        if standalone:
            style = Element("style")
            style.text = (BROWSER_CODE / "graph.css").read_text(encoding="utf-8")
            lines.append(_text(style))
        lines += self._grounds
        lines += self._frames  # Under the wires, which get the clicks where they cross a heading.
        lines += (self._piece(wire, overlay.wire(wire), self._wire) for wire in self.layout.routes)
        lines += self._titles  # Above the wires, so that none strikes one through.
        lines += (self._piece(box, overlay.box(box), self._box) for box in self.layout.boxes)
        return "\n".join((*lines, "</svg>"))

    def _piece(self, item: Box | Wire, look: object, build: Callable[[Any, Any], Element]) -> str:
        if item not in self._pieces or self._pieces[item][0] != look:
            self._pieces[item] = (look, _text(build(item, look)))
        return self._pieces[item][1]

    def _wire(self, wire: Wire, look: WireLook) -> Element:
        route, name, others = self.layout.routes[wire], look.value, len(wire.values) - 1
        element = _group("wire", look.type.state, *sorted(look.states), *["minor"] * wire.minor)
        more = f", and {count(others, 'more value')}" if others else ""
        _clickable(element, "value", name, f"{_typed(name, look.type.full)}{more}")
        start, *rest = (f"{x:.1f} {y:.1f}" for x, y in route.curve)
        path = f"M{start}C{' '.join(rest)}"
        _add(element, "path", "ox-grip", d=path)
        _add(element, "path", "ox-line", d=path)
        _add(element, "path", "ox-arrow", d=_arrow(complex(*route.curve[-1]), complex(*route.tip)))
        if route.label:
            x, y, leftwards, letters = route.label
            classes = "ox-type ox-leftwards" if leftwards else "ox-type"
            _add(element, "text", classes, x=x, y=y + 3).text = look.type.brief(letters)
        return element

    def _box(self, box: Box, look: BoxLook) -> Element:
        place = self.layout.boxes[box]
        badge = next((name for name in _BADGES if name in look.states), None)
        states = sorted(look.states - _BADGES.keys() | ({badge} if badge else set()))
        kind = [kind_of(box.item.op_type)] if isinstance(box.item, Node) else []
        element = _placed(_group("box", box.kind, *states, *kind), box.key, place)
        size = {"width": place.width, "height": place.height}
        if isinstance(box.item, Group):
            _clickable(element, "toggle", box.item.id, f"Open {box.item.label}")
            _add(element, "rect", "ox-stack", x=3, y=3, rx=6, **size)
        elif box.item:
            _clickable(element, "node", box.item.id, box.item.label)
        else:
            _clickable(element, "value", box.value, box.value or "")
        _add(element, "rect", "ox-body", rx=6 if box.item else 13, **size)

        x = {"group": 25, "node": 13}.get(box.kind, place.width / 2)
        title = _add(element, "text", "ox-title", x=x, y=17.5)
        title.text = box.title
        if box.caption:
            _add(title, "tspan", "ox-caption", dx=8).text = box.caption
        if isinstance(box.item, Group):
            _add(element, "path", "ox-chevron", d="M14 9l4 4-4 4")
        if box.item and "by-kind" in look.states:
            for name, top, height in _stripe(box.item, place.height - 10):
                _add(
                    element,
                    "rect",
                    f"ox-stripe ox-{name}",
                    x=4,
                    y=5 + top,
                    width=3.5,
                    height=height,
                )
        _add_rows(element, box, look)
        _add_marks(element, place.width, look, badge)
        if isinstance(box.item, Node) and self._runnable:
            dot = _add(element, "circle", "ox-dot", cx=-9, cy=13, r=5)
            _clickable(dot, "toggle_breakpoint", box.item.id, "Set or remove a breakpoint")
        elif "breakpoint" in look.states:
            _add(element, "circle", "ox-dot", cx=-9, cy=13, r=5)
        return element


def _arrow(base: complex, tip: complex) -> str:
    """It is turned here, since each `transform` costs the browser time in every frame."""
    turn = cmath.rect(1, cmath.phase(tip - base))
    corners = (base + turn * corner for corner in _ARROW)
    return f"M{'L'.join(f'{corner.real:.1f} {corner.imag:.1f}' for corner in corners)}z"


def _ground(place: Rectangle, depth: int) -> Element:
    """Nested groups take turns between two shades, so that no depth gets dark."""
    ground = _group("ground", *["inset"] * (depth % 2))
    _add(ground, "rect", rx=8, **place._asdict())
    return ground


def _frame(group: Group, place: Rectangle) -> Element:
    frame = _placed(_group("frame"), f"g{group.id}", place)
    _add(frame, "rect", "ox-outline", width=place.width, height=place.height, rx=8)
    heading = _clickable(_add(frame, "g", "ox-heading"), "toggle", group.id, f"Close {group.label}")
    width = min(sans_width(shorten(group.label), 11) + 30, place.width)
    _add(heading, "rect", width=width, height=22, rx=8)
    return frame


def _title(group: Group, place: Rectangle) -> Element:
    title, x, y = _group("frame-title"), place.x, place.y
    _add(title, "path", "ox-chevron", d=f"M{x + 9:.1f} {y + 9:.1f}l4 4 4-4")
    _add(title, "text", "ox-title", x=x + 23, y=y + 15).text = shorten(group.label)
    return title


def _stripe(item: Node | Group, length: float) -> Iterator[tuple[str, float, float]]:
    """Share a stripe among the kinds of operator. Yield each with its start and its length."""
    operators = item.operators if isinstance(item, Group) else {item.op_type: 1}
    kinds: Counter[str] = Counter()
    for op_type, number in operators.items():
        kinds[kind_of(op_type)] += number
    kinds = Counter({k: n for k, n in kinds.items() if k not in ("layout", "other")}) or kinds
    start = 0.0
    for kind in filter(kinds.get, KINDS):
        yield kind, start, (share := length * kinds[kind] / kinds.total())
        start += share


def _add_rows(element: Element, box: Box, look: BoxLook) -> None:
    for index, (row, kind) in enumerate(zip(box.rows, look.row_types, strict=True)):
        is_selected = row.value is not None and row.value == look.selected_value
        classes = "ox-row" + " ox-selected" * is_selected + " ox-opens" * (row.body is not None)
        classes += " ox-traced" * (row.value in look.traced_values)
        line = _add(element, "text", classes, x=13, y=TITLE_HEIGHT + 9 + index * ROW_HEIGHT)
        line.text = row.text
        if row.value is not None:
            _clickable(line, "value", row.value, _typed(row.value, kind.full))
        elif row.body is not None and box.item:
            _clickable(line, "body", [box.item.id, row.body], "Open it")


def _add_marks(element: Element, width: float, look: BoxLook, badge: str | None) -> None:
    if badge:
        _add(element, "circle", "ox-badge", cx=width - 14, cy=13, r=7.5)
        _add(element, "text", "ox-badge-text", x=width - 14, y=16.8).text = _BADGES[badge]
    if look.figure:
        room = mono_width(look.figure, 9) + 8
        figure = _titled(_add(element, "g", "ox-figure"), look.explanation)
        _add(figure, "rect", x=width - 16, y=-8, width=room, height=12, rx=6)
        _add(figure, "text", x=width - 16 + room / 2, y=1.2).text = look.figure
    for index, (kind, tooltip) in enumerate(look.remarks):
        place = f"translate({2 + 14 * index} -1)"
        remark = _titled(_add(element, "g", f"ox-remark ox-{kind}", transform=place), tooltip)
        _add(remark, "circle", r=6.5)
        _add(remark, "path", d=_REMARKS[kind])


def _typed(name: str, kind: str) -> str:
    return f"{name}: {kind}" if kind else name


def _group(*classes: str) -> Element:
    return Element("g", {"class": " ".join(f"ox-{name}" for name in classes)})


def _placed(element: Element, key: str, place: Rectangle) -> Element:
    element.attrib |= {"data-key": key, "transform": f"translate({place.x:.1f} {place.y:.1f})"}
    return element


def _clickable(element: Element, action: str, target: object, tooltip: str) -> Element:
    # As ASCII JSON, a target survives XML whatever characters a name holds.
    element.attrib |= {"data-action": action, "data-target": json.dumps(target)}
    return _titled(element, tooltip)


def _titled(element: Element, tooltip: str) -> Element:
    SubElement(element, "title").text = shorten(tooltip, _LONGEST_TOOLTIP, tail=False)
    return element


def _add(parent: Element, tag: str, classes: str = "", **attributes: float | str) -> Element:
    texts = {n: v if isinstance(v, str) else f"{round(v, 1):.10g}" for n, v in attributes.items()}
    return SubElement(parent, tag, texts | ({"class": classes} if classes else {}))


def _text(element: Element) -> str:
    return tostring(element, encoding="unicode")
