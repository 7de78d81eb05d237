"""Draw a layout as SVG. It is built as an element tree, so text from a model stays text.

An element with `data-action` and `data-target` sends that command when it is clicked.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from onnxscope.assets import BROWSER_CODE
from onnxscope.model.program import Node
from onnxscope.text import printable
from onnxscope.view.graph.diagram import ROW_HEIGHT, TITLE_HEIGHT, Box, Wire, shorten
from onnxscope.view.graph.folding import Group, nodes_of
from onnxscope.view.graph.labels import LABEL_LETTERS
from onnxscope.view.graph.layout import Layout, Rectangle, Route

_TOP_MARGIN, _SIDE_MARGIN = 32, 96  # Room for the breadcrumbs, and for the outermost labels.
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

_FAMILIES = {
    "layer": ("Conv", "Gemm", "MatMul", "Attention", "LSTM", "GRU", "Einsum"),
    "activation": ("elu", "Sigmoid", "Tanh", "Softmax", "Erf", "Clip", "Swish", "Softplus"),
    "reduction": ("Reduce", "Pool", "Normalization", "ArgM", "CumSum"),
    "layout": (
        "hape",
        "queeze",
        "Transpose",
        "Concat",
        "Split",
        "Slice",
        "Gather",
        "Expand",
        "Cast",
        "Flatten",
        "Pad",
        "Tile",
        "Identity",
    ),
}


@dataclass(frozen=True)
class Overlay:
    """What changes from step to step. None of it affects the layout."""

    marks: Mapping[Node, Set[str]]
    """Any of: pending, current, selected, breakpoint, failed, or a verdict."""
    selected_value: str | None
    type_of: Callable[[str], str]
    runnable: bool


def draw(layout: Layout, overlay: Overlay, *, standalone: bool = False) -> str:
    """Return the SVG. A `standalone` one carries its own style sheet."""
    width, height = layout.width + 2 * _SIDE_MARGIN, layout.height + 2 * _TOP_MARGIN
    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "class": "ox-graph"})
    svg.attrib |= _attributes(
        width=width,
        height=height,
        viewBox=f"{-_SIDE_MARGIN} {-_TOP_MARGIN} {width:.1f} {height:.1f}",
    )
    if standalone:
        svg.set("class", "ox-graph ox-standalone")
        SubElement(svg, "style").text = (BROWSER_CODE / "graph.css").read_text(encoding="utf-8")
    for group, place in layout.frames.items():
        _draw_frame(svg, group, place)
    for wire, route in layout.routes.items():
        _draw_wire(svg, wire, route, overlay)
    for box, place in layout.boxes.items():
        _draw_box(svg, box, place, overlay)
    return tostring(svg, encoding="unicode")


def _draw_frame(svg: Element, group: Group, place: Rectangle) -> None:
    frame = _add(svg, "g", "ox-frame", transform=f"translate({place.x:.1f} {place.y:.1f})")
    frame.set("data-key", f"g{group.id}")
    _add(frame, "rect", "ox-outline", width=place.width, height=place.height, rx=8)
    heading = _clickable(_add(frame, "g", "ox-heading"), "toggle", group.id, f"Close {group.label}")
    _add(heading, "rect", width=place.width, height=22, rx=8)
    _add(heading, "path", "ox-chevron", d="M9 9l4 4 4-4")
    _add(heading, "text", "ox-title", x=23, y=15).text = shorten(group.label)


def _draw_wire(svg: Element, wire: Wire, route: Route, overlay: Overlay) -> None:
    states = " ox-selected" * (wire.value == overlay.selected_value) + " ox-minor" * wire.minor
    element = _clickable(_add(svg, "g", f"ox-wire{states}"), "value", wire.value, wire.value)
    start, *rest = (f"{x:.1f} {y:.1f}" for x, y in route.curve)
    path = f"M{start}C{' '.join(rest)}"
    _add(element, "path", "ox-grip", d=path)
    _add(element, "path", "ox-line", d=path)
    (x, y), (tip_x, tip_y) = route.curve[-1], route.tip
    angle = math.degrees(math.atan2(tip_y - y, tip_x - x))
    turn = f"translate({x:.1f} {y:.1f}) rotate({angle:.0f})"
    _add(element, "path", "ox-arrow", d="M-1 -3.2L7 0L-1 3.2z", transform=turn)
    if route.label:
        (x, y), leftwards = route.label
        label = _add(
            element, "text", "ox-type ox-leftwards" if leftwards else "ox-type", x=x, y=y + 3
        )
        label.text = shorten(overlay.type_of(wire.value), LABEL_LETTERS, tail=False)


def _draw_box(svg: Element, box: Box, place: Rectangle, overlay: Overlay) -> None:
    marks = _marks_of(box, overlay)
    badge = next((name for name in _BADGES if name in marks), None)
    states = sorted(marks - _BADGES.keys() | ({badge} if badge else set()))
    classes = " ".join(f"ox-{name}" for name in ("box", box.kind, *states))
    element = _add(svg, "g", classes, transform=f"translate({place.x:.1f} {place.y:.1f})")
    element.set("data-key", box.key)
    if isinstance(box.item, Group):
        _clickable(element, "toggle", box.item.id, f"Open {box.item.label}")
        _add(element, "rect", "ox-stack", x=3, y=3, width=place.width, height=place.height, rx=6)
    elif box.item:
        _clickable(element, "node", box.item.id, box.item.label)
    else:
        _clickable(element, "value", box.value, box.value or "")
    _add(
        element, "rect", "ox-body", width=place.width, height=place.height, rx=6 if box.item else 13
    )

    title = _add(element, "text", "ox-title", x=24 if box.kind == "group" else 13, y=17.5)
    title.text = box.title
    if box.caption:
        _add(title, "tspan", "ox-caption", dx=8).text = box.caption
    if box.kind == "group":
        _add(element, "path", "ox-chevron", d="M12 9l4 4-4 4")
    elif isinstance(box.item, Node):
        family = f"ox-family ox-{_family(box.item.op_type)}"
        _add(element, "rect", family, x=4, y=5, width=3.5, height=place.height - 10, rx=1.5)
    else:
        title.attrib |= _attributes(x=place.width / 2)
    for index, row in enumerate(box.rows):
        selected = " ox-selected" if row.value and row.value == overlay.selected_value else ""
        line = _add(
            element, "text", f"ox-row{selected}", x=13, y=TITLE_HEIGHT + 9 + index * ROW_HEIGHT
        )
        line.text = row.text
        if row.value is not None:
            _clickable(line, "value", row.value, row.value)
    if badge:
        _add(element, "circle", "ox-badge", cx=place.width - 14, cy=13, r=7.5)
        _add(element, "text", "ox-badge-text", x=place.width - 14, y=16.8).text = _BADGES[badge]
    if isinstance(box.item, Node) and overlay.runnable:
        dot = _add(element, "circle", "ox-dot", cx=-9, cy=13, r=5)
        _clickable(dot, "toggle_breakpoint", box.item.id, "Set or remove a breakpoint")
    elif "breakpoint" in marks:
        _add(element, "circle", "ox-dot", cx=-9, cy=13, r=5)


def _marks_of(box: Box, overlay: Overlay) -> set[str]:
    if box.item is None:
        return {"selected"} if box.value == overlay.selected_value else set()
    each = [overlay.marks.get(node, frozenset()) for node in nodes_of(box.item)]
    marks = set[str]().union(*each)
    if "current" in marks or not all("pending" in own for own in each):
        marks.discard("pending")
    return marks


def _family(op_type: str) -> str:
    found = (name for name, parts in _FAMILIES.items() if any(part in op_type for part in parts))
    return next(found, "other")


def _clickable(element: Element, action: str, target: object, tooltip: str) -> Element:
    # As ASCII JSON, a target survives XML whatever characters a name holds.
    element.attrib |= {"data-action": action, "data-target": json.dumps(target)}
    SubElement(element, "title").text = printable(tooltip)
    return element


def _add(parent: Element, tag: str, classes: str = "", **attributes: float | str) -> Element:
    return SubElement(
        parent, tag, _attributes(**attributes) | ({"class": classes} if classes else {})
    )


def _attributes(**attributes: float | str) -> dict[str, str]:
    return {
        name: v if isinstance(v, str) else f"{round(v, 1):.10g}" for name, v in attributes.items()
    }
