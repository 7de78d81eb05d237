"""Place a diagram with Graphviz. The pygraphviz wheel bundles it, so no `dot` is needed."""

from __future__ import annotations

import json
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import graphviz
import pygraphviz

from onnxscope.errors import OnnxScopeError
from onnxscope.model.program import Node
from onnxscope.view.graph.diagram import Box, Diagram, Wire
from onnxscope.view.graph.folding import Group
from onnxscope.view.graph.labels import Label, LabelPlacer, Point
from onnxscope.view.graph.texts import sans_width, shorten
from onnxscope.writing import write_failure

_POINTS_PER_INCH = 72
_HEADROOM = 6  # Graphviz lets a frame nearly touch the box above it.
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
    label: Label | None
    """Where the type is written."""


@dataclass(frozen=True, eq=False)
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
    try:
        with _GRAPHVIZ_LOCK:
            placed = json.loads(pygraphviz.AGraph(string=source).draw(format="json0", prog="dot"))
    except OSError as error:
        raise OnnxScopeError(
            f"Drawing needs a temporary file, which cannot be written ({write_failure(error)}). "
            "Set TMPDIR to a folder with room for it."
        ) from error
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
            top -= _HEADROOM
            frames[group] = Rectangle(left, height - top, right - left, top - bottom)
    paths = {  # The arrow's tip, then the curve.
        diagram.wires[int(edge["id"])]: list(map(point, edge["pos"].removeprefix("e,").split()))
        for edge in placed.get("edges", ())
        if "pos" in edge
    }
    headings = [(x, y, _heading_width(group), 20) for group, (x, y, _, _) in frames.items()]
    curves = [path[1:] for path in paths.values()]
    labels = LabelPlacer([*boxes.values(), *headings], [*frames.values()], curves)
    for wire, (tip, *curve) in paths.items():
        routes[wire] = Route(curve, tip, labels.place(curve) if wire.labelled else None)
    return Layout(diagram, width, height, boxes, frames, routes)


def to_graphviz(diagram: Diagram, *, blank: bool = False) -> graphviz.Digraph:
    """Write the diagram as DOT. A `blank` one has only sizes, for `lay_out` to place."""
    dot = graphviz.Digraph(
        graph_attr={"nodesep": "0.5", "ranksep": "0.46", "labeljust": "l", "newrank": "true"},
        node_attr={"shape": "box", "style": "rounded", "fontname": "Helvetica", "fontsize": "11"},
        edge_attr={"arrowsize": "0.6"},
    )
    for box in diagram.boxes:
        if box.item is None:
            _add_box(dot, box, blank)
    _add_members(dot, diagram, diagram.folding.root, blank)
    for number, wire in enumerate(diagram.wires):
        weight = "1" if wire.minor or wire.skips else "16"  # Keep the data's path straight.
        dot.edge(wire.source.key, wire.target.key, weight=weight, id=str(number))
    return dot


def _add_members(dot: Any, diagram: Diagram, group: Group, blank: bool) -> None:
    for member in diagram.members(group):
        if isinstance(member, Node) or member not in diagram.opened:
            _add_box(dot, diagram.box_of[member], blank)
            continue
        with dot.subgraph(name=_cluster_name(member)) as cluster:
            label = _blank_heading(member) if blank else _literal(shorten(member.label))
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


def _heading_width(group: Group) -> float:
    return sans_width(shorten(group.label), 11) + 20


def _blank_heading(group: Group) -> str:
    size = f'fixedsize="true" width="{_heading_width(group):.0f}" height="{8 + _HEADROOM}"'
    return f'<<table border="0" cellspacing="0" {size}><tr><td></td></tr></table>>'


def _cluster_name(group: Group) -> str:
    return f"cluster_{group.id}"


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]
