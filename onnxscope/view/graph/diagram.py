"""The boxes and wires that a folding shows when some of its groups are open."""

from __future__ import annotations

import unicodedata
from collections.abc import Set
from dataclasses import dataclass, field
from typing import Literal

from onnxscope.model.program import Node
from onnxscope.text import count, printable
from onnxscope.values import Value, describe, is_numeric, is_tensor
from onnxscope.view.graph.folding import Folding, Group

_WIDEST_FAN_OUT = 4  # A value that feeds more boxes would tangle the picture and slow the layout.
_MOST_ROWS = 6
_MOST_TERMINALS = 16
_LONGEST_TEXT = 34

TITLE_HEIGHT, ROW_HEIGHT = 26, 15


@dataclass(frozen=True)
class Row:
    """A line inside a box: a weight, a constant, or the stub of a wire that is not drawn."""

    text: str
    value: str | None = None


@dataclass(eq=False)
class Box:
    key: str
    kind: Literal["node", "group", "input", "output"]
    title: str
    caption: str = ""
    item: Node | Group | None = None
    value: str | None = None
    rows: list[Row] = field(default_factory=list)

    @property
    def width(self) -> float:
        # Estimated, not measured, so that the layout is the same whatever fonts a machine has.
        heading = (
            text_width(self.title, 7.8) + text_width(self.caption, 6.2) + 8 * bool(self.caption)
        )
        margins = {"node": 48, "group": 58}.get(self.kind, 24)
        return max([heading + margins, 88, *(text_width(r.text, 6.1) + 24 for r in self.rows)])

    @property
    def height(self) -> float:
        return TITLE_HEIGHT + ROW_HEIGHT * len(self.rows) + 4 * bool(self.rows)


@dataclass(frozen=True, eq=False)
class Wire:
    source: Box
    target: Box
    value: str
    labelled: bool
    """Only the first wire of a value shows its type."""
    minor: bool = False
    """It carries a shape, not data."""


class Diagram:
    def __init__(self, folding: Folding, opened: Set[Group]) -> None:
        self.folding = folding
        self.opened = opened
        self.boxes: list[Box] = []
        self.wires: list[Wire] = []
        self.box_of: dict[Node | Group, Box] = {}
        """For a node in a closed group, that is the group's box."""
        self._add_members(folding.root)
        self._connect()

    def _add_members(self, group: Group) -> None:
        for member in group.members:
            if isinstance(member, Node):
                box = _node_box(member, self.folding.captions.get(member, ""))
            elif member in self.opened:
                self._add_members(member)
                continue
            else:
                box = _group_box(member)
                self.box_of |= dict.fromkeys(member.nodes, box)
            self.box_of[member] = box
            self.boxes.append(box)

    def _connect(self) -> None:
        graph, shape_arithmetic = self.folding.graph, self.folding.shape_arithmetic
        sources = {
            name: self.box_of[node] for name, node in graph.producers.items() if node in self.box_of
        }
        for name in (*graph.required_inputs, *graph.captures)[:_MOST_TERMINALS]:
            sources.setdefault(name, self._terminal("input", name))
        targets: dict[str, dict[Box, bool]] = {}  # Whether the box takes only the value's shape.
        for node in graph.nodes:
            for name in node.reads:
                if (box := self.box_of[node]) is not sources.get(name):
                    readers = targets.setdefault(name, {})
                    readers[box] = readers.get(box, True) and node in shape_arithmetic

        joined: set[tuple[Box, Box]] = set()
        for name, boxes in targets.items():
            is_shape = graph.producers.get(name) in shape_arithmetic
            data_first = sorted(boxes, key=boxes.__getitem__)
            wired = 0 if name not in sources else 1 if len(boxes) > _WIDEST_FAN_OUT else len(boxes)
            for box in data_first[wired:]:
                self._add_row(box, name)
            for box in data_first[:wired]:
                if (sources[name], box) not in joined:
                    joined.add((sources[name], box))
                    minor = is_shape or boxes[box]
                    labelled = box is data_first[0] and not minor
                    self.wires.append(Wire(sources[name], box, name, labelled, minor))
        for name in graph.outputs[:_MOST_TERMINALS]:
            box = self._terminal("output", name)
            if name in sources:
                self.wires.append(Wire(sources[name], box, name, True))

    def _terminal(self, kind: Literal["input", "output"], name: str) -> Box:
        self.boxes.append(Box(f"t{len(self.boxes)}", kind, shorten(name), value=name))
        return self.boxes[-1]

    def _add_row(self, box: Box, name: str) -> None:
        graph = self.folding.graph
        source = graph.producers.get(name)
        if name in graph.weights or source in self.folding.hosts:
            if box.kind == "group":
                return
            constant = next(iter(source.attributes.values()), "") if source else graph.weights[name]
            text = _constant_text("" if source else name, constant)
        else:
            text = f"← {shorten(name, _LONGEST_TEXT - 2)}"
        if len(box.rows) < _MOST_ROWS:
            box.rows.append(Row(text, name))
        else:
            box.rows[-1] = Row("and more")


def shorten(text: str, limit: int = _LONGEST_TEXT, *, tail: bool = True) -> str:
    """Cut text to a length. Names differ at their ends, so the tail is kept by default."""
    text = printable(text)
    if len(text) <= limit:
        return text
    return f"…{text[1 - limit :]}" if tail else f"{text[: limit - 1]}…"


def text_width(text: str, per_letter: float) -> float:
    return per_letter * sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def _group_box(group: Group) -> Box:
    summary = shorten(f"{count(len(group.nodes), 'node')}: {group.summary()}", tail=False)
    return Box(f"g{group.id}", "group", shorten(group.label), item=group, rows=[Row(summary)])


def _node_box(node: Node, scope: str) -> Box:
    leaf = node.name.rpartition("/")[2].removeprefix("node_")
    says_nothing = leaf.rstrip("0123456789").replace("_", "").lower() == node.op_type.lower()
    caption = scope or ("" if says_nothing else leaf)
    return Box(f"n{node.id}", "node", shorten(node.op_type), shorten(caption, 22), item=node)


def _constant_text(name: str, constant: Value) -> str:
    if not is_tensor(constant):
        return shorten(f"= {constant}", tail=False)
    if constant.size <= 6 and constant.ndim <= 1 and is_numeric(constant.dtype):
        items = ", ".join(
            f"{x:.4g}" if isinstance(x, float) else str(x) for x in constant.ravel().tolist()
        )
        return shorten(f"= [{items}]" if constant.ndim else f"= {items}", tail=False)
    leaf = name.rpartition(".")[2].removeprefix("onnx::")
    return f"{shorten(leaf, 14)} {describe(constant)}".strip()
