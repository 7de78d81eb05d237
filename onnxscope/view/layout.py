"""Place a diagram with Graphviz. The pygraphviz wheel bundles it, so no `dot` is needed."""

from __future__ import annotations

import json
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import graphviz
import pygraphviz

from onnxscope.model.program import Node
from onnxscope.view.diagram import Box, Diagram, Wire, shorten, text_width
from onnxscope.view.folding import Group

Point: TypeAlias = tuple[float, float]

_POINTS_PER_INCH = 72
LABEL_WIDTH = 124  # Types appear as the run goes on. Room is kept, so that nothing moves then.
_GRAPHVIZ_LOCK = threading.Lock()  # It keeps its state in globals.


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Route(NamedTuple):
    curve: list[Point]
    """A start, then three points for each cubic segment."""
    tip: Point
    label: Point | None


@dataclass(frozen=True)
class Layout:
    """In pixels, from the top left. Open groups come outermost first."""

    diagram: Diagram
    width: float
    height: float
    boxes: dict[Box, Rectangle]
    frames: dict[Group, Rectangle]
    routes: dict[Wire, Route]


def lay_out(diagram: Diagram) -> Layout:
    source = to_graphviz(diagram, blank=True).source
    with _GRAPHVIZ_LOCK:
        placed = json.loads(pygraphviz.AGraph(string=source).draw(format="json0", prog="dot"))
    *_, width, height = _numbers(placed["bb"])

    def point(text: str) -> Point:
        x, y = _numbers(text)
        return x, height - y

    objects = {item["name"]: item for item in placed.get("objects", ())}
    boxes, frames, routes = {}, {}, {}
    for box in diagram.boxes:
        x, y = point(objects[box.key]["pos"])
        boxes[box] = Rectangle(x - box.width / 2, y - box.height / 2, box.width, box.height)
    for group in diagram.folding.groups:
        if cluster := objects.get(_cluster_name(group)):
            left, bottom, right, top = _numbers(cluster["bb"])
            frames[group] = Rectangle(left, height - top, right - left, top - bottom)
    for edge in placed.get("edges", ()):
        if "pos" in edge:
            tip, *curve = edge["pos"].removeprefix("e,").split()
            label = point(edge["lp"]) if "lp" in edge else None
            routes[diagram.wires[int(edge["id"])]] = Route(
                list(map(point, curve)), point(tip), label
            )
    return Layout(diagram, width, height, boxes, frames, routes)


def to_graphviz(diagram: Diagram, *, blank: bool = False) -> graphviz.Digraph:
    """Write the diagram as DOT. A `blank` one has only sizes, for `lay_out` to place."""
    dot = graphviz.Digraph(
        graph_attr={"nodesep": "0.3", "ranksep": "0.22", "labeljust": "l", "newrank": "true"},
        node_attr={"shape": "box", "style": "rounded", "fontname": "Helvetica", "fontsize": "11"},
        edge_attr={"arrowsize": "0.6"},
    )
    for box in diagram.boxes:
        if box.item is None:
            _add_box(dot, box, blank)
    _add_members(dot, diagram, diagram.folding.root, blank)
    for number, wire in enumerate(diagram.wires):
        label = _blank_label(LABEL_WIDTH, 12) if blank and wire.labelled else None
        dot.edge(wire.source.key, wire.target.key, label=label, id=str(number))
    return dot


def _add_members(dot: Any, diagram: Diagram, group: Group, blank: bool) -> None:
    for member in group.members:
        if isinstance(member, Node) or member not in diagram.opened:
            _add_box(dot, diagram.box_of[member], blank)
            continue
        with dot.subgraph(name=_cluster_name(member)) as cluster:
            title = shorten(member.label)
            label = _blank_label(text_width(title, 7.8) + 24, 12) if blank else _literal(title)
            cluster.attr(label=label, margin="12")
            _add_members(cluster, diagram, member, blank)


def _add_box(dot: Any, box: Box, blank: bool) -> None:
    if blank:
        width, height = (f"{size / _POINTS_PER_INCH:.3f}" for size in (box.width, box.height))
        dot.node(box.key, label="", fixedsize="true", width=width, height=height)
    else:
        lines = [f"{box.title} {box.caption}".strip(), *(row.text for row in box.rows)]
        dot.node(box.key, label=_literal(*lines))


def _literal(*lines: str) -> str:
    """Return a label in which Graphviz reads no HTML, entity or escape sequence."""
    escaped = (graphviz.escape(line.replace("&", "&amp;")) for line in lines)
    label: str = graphviz.nohtml("\\n".join(escaped))
    return label


def _blank_label(width: float, height: float) -> str:
    size = f'fixedsize="true" width="{width:.0f}" height="{height:.0f}"'
    return f'<<table border="0" cellspacing="0" {size}><tr><td></td></tr></table>>'


def _cluster_name(group: Group) -> str:
    return f"cluster_{group.id}"


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]
