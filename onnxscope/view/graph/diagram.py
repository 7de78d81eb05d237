"""The boxes and wires that a folding shows when some of its groups are open."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from onnxscope.model.program import Node
from onnxscope.text import count
from onnxscope.values import HostArray, describe
from onnxscope.view.graph.folding import Folding, Group, nodes_of
from onnxscope.view.graph.roles import KINDS, kind_of, role_of, telling_attributes
from onnxscope.view.graph.texts import (
    LONGEST_TEXT,
    constant_text,
    mono_width,
    sans_width,
    shared_module,
    shorten,
)

_WIDEST_FAN_OUT = 4  # A value that feeds more boxes would tangle the picture and slow the layout.
_LONGEST_BRANCH = 20  # In rows of boxes. The way around an attention block is shorter.
_MOST_ROWS = 6
_MOST_TERMINALS, _MOST_ALIKE = 16, 4
_LONGEST_CAPTION = 22

TITLE_HEIGHT, ROW_HEIGHT = 26, 15


class Row(NamedTuple):
    """A line inside a box: an attribute, a weight, a constant, a body, or the stub of a wire."""

    text: str
    value: str | None = None
    body: int | None = None
    """The position of a body among its node's."""


@dataclass(eq=False)
class Box:
    key: str
    kind: Literal["node", "group", "input", "output"]
    title: str
    caption: str = ""
    item: Node | Group | None = None
    value: str | None = None
    rows: list[Row] = field(default_factory=list)
    starts_at: int = 0
    """The place in the running order of its first node that computes anything from the inputs."""
    _rows_added: int = 0

    @cached_property
    def width(self) -> float:
        # Estimated, not measured, so that the layout is the same whatever fonts a machine has.
        heading = sans_width(self.title, 12) + sans_width(self.caption, 10) + 8 * bool(self.caption)
        margins = {"node": 48, "group": 58}.get(self.kind, 24)
        return max([heading + margins, 88, *(mono_width(r.text, 10) + 24 for r in self.rows)])

    @property
    def height(self) -> float:
        return TITLE_HEIGHT + ROW_HEIGHT * len(self.rows) + 4 * bool(self.rows)

    def add(self, row: Row) -> None:
        self._rows_added += 1
        if len(self.rows) < _MOST_ROWS:
            self.rows.append(row)
        else:
            self.rows[-1] = Row(f"and {self._rows_added - _MOST_ROWS + 1:,} more")


@dataclass(eq=False)
class Wire:
    source: Box
    target: Box
    values: list[str]
    """All that pass between the two boxes. The first is data, if any is."""
    minor: bool = False
    """It carries only shapes."""
    labelled: bool = False
    """Only the first wire of a value shows its type."""
    skips: bool = False
    """It passes other boxes by."""


class Diagram:
    def __init__(self, folding: Folding, opened: Set[Group], *, hide_shapes: bool = False) -> None:
        self.folding = folding
        self.opened = opened
        self.hosts = folding.hosts_without_shapes if hide_shapes else folding.hosts
        self.boxes: list[Box] = []
        self.wires: list[Wire] = []
        self.box_of: dict[Node | Group, Box] = {}
        """For a node in a closed group, that is the group's box; for a hidden one, its host's."""
        self._add_members(folding.root)
        self.box_of |= {node: self.box_of[host] for node, host in self.hosts.items()}
        self._connect()

    def members(self, group: Group) -> list[Group | Node]:
        """Return those that are not hidden."""
        return [
            member
            for member in group.members
            if member not in self.hosts
            and (isinstance(member, Node) or not all(map(self.hosts.__contains__, member.nodes)))
        ]

    def _add_members(self, group: Group) -> None:
        for member in self.members(group):
            if isinstance(member, Node):
                box = _node_box(member, self.folding.captions.get(member, ""))
            elif member in self.opened:
                self._add_members(member)
                continue
            else:
                box = _group_box(member, self.folding.weights)
                self.box_of |= dict.fromkeys(member.nodes, box)
            nodes, order = nodes_of(member), self.folding.graph.order
            varying = [node for node in nodes if node not in self.folding.constant]
            box.starts_at = min(map(order.__getitem__, varying or nodes))
            self.box_of[member] = box
            self.boxes.append(box)

    def _connect(self) -> None:
        graph = self.folding.graph
        sources = {
            name: self.box_of[node]
            for name, node in graph.producers.items()
            if node not in self.hosts
        }
        captures = (name for name in graph.captures if name not in self.folding.weights)
        for place, name in _with_boxes([*graph.required_inputs, *captures]).items():
            sources.setdefault(name, self._terminal(f"i{place}", "input", name))
        readers, rank = self._readers(sources)

        wires: dict[tuple[Box, Box], Wire] = {}
        unwired: dict[Box, dict[str, None]] = {}
        for name, boxes in readers.items():
            source, data_readers = sources.get(name), len(boxes) - sum(boxes.values())
            nearest_first = sorted(boxes, key=lambda box: (boxes[box], rank[box]))
            longest = math.inf if len(boxes) <= 2 else _LONGEST_BRANCH  # Two: a skip connection.
            for place, box in enumerate(nearest_first):
                is_first = place == 0
                is_tangle = (len(boxes) if boxes[box] else data_readers) > _WIDEST_FAN_OUT
                if source is None or (
                    not is_first and (is_tangle or rank[box] - rank.get(source, 0) > longest)
                ):
                    unwired.setdefault(box, {})[name] = None
                    continue
                minor = boxes[box] or graph.producers.get(name) in self.folding.shape_arithmetic
                wire = wires.setdefault((source, box), Wire(source, box, [], minor=True))
                if wire.minor and not minor:
                    wire.values.insert(0, name)
                    wire.minor, wire.labelled = False, is_first
                else:
                    wire.values.append(name)
                wire.skips = not is_first and rank[box] > rank[nearest_first[0]]
        self.wires += wires.values()
        for box, names in unwired.items():
            for name in box.item.reads if isinstance(box.item, Node) else names:
                if name in names:
                    self._add_row(box, name)
        self._add_outputs(sources)

    def _add_outputs(self, sources: dict[str, Box]) -> None:
        outputs, weights = self.folding.graph.outputs, self.folding.weights
        with_boxes = _with_boxes(outputs)
        for place, name in enumerate(outputs):
            source = sources.get(name)
            if source and source.item and place not in with_boxes:
                source.add(Row(f"→ {shorten(name, LONGEST_TEXT - 8)}", name))
            elif place in with_boxes:
                box = self._terminal(f"o{place}", "output", name)
                if source:
                    self.wires.append(Wire(source, box, [name], labelled=True))
                elif name in weights:
                    box.caption = shorten(f"weight {describe(weights[name])}", tail=False)

    def _readers(
        self, sources: dict[str, Box]
    ) -> tuple[dict[str, dict[Box, bool]], dict[Box, int]]:
        """Return the boxes that read each value, with whether they take only its shape.

        Also return about which row of the picture each box will be in.
        """
        readers: dict[str, dict[Box, bool]] = {}
        rank = dict.fromkeys(self.boxes, 0)
        for node in self.folding.graph.nodes:
            if node in self.hosts:
                continue
            box = self.box_of[node]
            for name in node.reads:
                if (source := sources.get(name)) is not box:
                    boxes = readers.setdefault(name, {})
                    boxes[box] = boxes.get(box, True) and node in self.folding.shape_arithmetic
                    if source:
                        rank[box] = max(rank[box], rank[source] + 1)
        return readers, rank

    def _terminal(self, key: str, kind: Literal["input", "output"], name: str) -> Box:
        self.boxes.append(Box(key, kind, shorten(name), value=name))
        return self.boxes[-1]

    def _add_row(self, box: Box, name: str) -> None:
        source, weights = self.folding.graph.producers.get(name), self.folding.weights
        if box.kind == "group" and (name in weights or source in self.hosts):
            return
        role = role_of(box.item, name) if isinstance(box.item, Node) else ""
        if source in self.folding.hosts and source:
            text = constant_text("", role, next(iter(source.attributes.values()), ""))
        elif source in self.hosts:
            text = f"{role} (computed)".lstrip()
        elif name in weights:
            text = constant_text(name, role, weights[name])
        else:
            text = f"← {shorten(name.removesuffix('_output_0') or name, LONGEST_TEXT - 8)}"
        box.add(Row(text, name))


def _with_boxes(names: Sequence[str]) -> dict[int, str]:
    """Choose among many inputs or outputs. Numbered ones, such as a cache's, give way together."""
    chosen = [*enumerate(names)]
    if len(names) > _MOST_TERMINALS:
        families = [re.sub(r"\d+", "", name) for name in names]
        sizes = Counter(families)
        chosen = [(n, name) for n, name in chosen if not n or sizes[families[n]] <= _MOST_ALIKE]
    return dict(chosen[:_MOST_TERMINALS])


def _group_box(group: Group, weights: Mapping[str, HostArray]) -> Box:
    """It names its most telling operators: layers before layout, and then the commonest."""
    operators = group.operators
    ranks = {kind: rank for rank, kind in enumerate(KINDS)} | {"other": 2}
    telling = sorted(operators, key=lambda name: (ranks[kind_of(name)], -operators[name]))
    summary, caption = shorten(telling[0], 20, tail=False), ""
    if group.is_region:  # Its label tells its size, but not what it is. Its weights may.
        read = (name for node in group.nodes for name in node.reads if name in weights)
        caption = shared_module((n for n in read if weights[n].size > 8), _LONGEST_CAPTION)
    else:
        summary = f"{count(len(group.nodes), 'node')}: {summary}"
    for name in telling[1:4]:
        if len(longer := f"{summary}, {name}") > LONGEST_TEXT - 4:
            break
        summary = shorten(longer)
    return Box(f"g{group.id}", "group", shorten(group.label), caption, group, rows=[Row(summary)])


def _node_box(node: Node, scope: str) -> Box:
    leaf = node.name.rpartition("/")[2].removeprefix("node_")
    says_nothing = leaf.rstrip("0123456789").replace("_", "").lower() == node.op_type.lower()
    caption = shorten(scope or ("" if says_nothing else leaf), _LONGEST_CAPTION)
    box = Box(f"n{node.id}", "node", shorten(node.op_type), caption, node)
    for name in telling_attributes(node):
        box.add(Row(constant_text("", name, node.attributes[name])))
    for position, (name, body) in enumerate(node.bodies.items()):
        box.add(Row(f"› {shorten(name, 16)}: {count(len(body.nodes), 'node')}", body=position))
    return box
