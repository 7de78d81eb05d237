"""Lay the run over a diagram: decide how each of its boxes and wires looks now."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

from onnxscope.model.declared import TensorType
from onnxscope.model.program import Node
from onnxscope.text import listing, printable
from onnxscope.values import is_tensor
from onnxscope.view.graph.colouring import COLOURINGS
from onnxscope.view.graph.diagram import Box, Diagram, Wire
from onnxscope.view.graph.folding import nodes_of
from onnxscope.view.graph.looks import BoxLook, TypeText, WireLook
from onnxscope.view.graph.readings import Readings
from onnxscope.view.graph.roles import KINDS, kind_of
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage
from onnxscope.view.why.route import Stretch

_UNREMARKABLE = frozenset({"match", "unchecked"})
_UNKNOWN_SIZE = 16  # More than a shape has elements, and less than most data.


class Overlay:
    """A group stands for the worst of its nodes, and a node for those hidden in it too."""

    def __init__(
        self, diagram: Diagram, stage: Stage, scene: Scene, readings: Readings, *, downstream: bool
    ) -> None:
        self._diagram, self._scene, self._readings = diagram, scene, readings
        self._selected_value = stage.value
        self._states: defaultdict[Box, set[str]] = defaultdict(set)
        for node, state in _marks(scene, stage.node):
            if (box := diagram.box_of.get(node)) and not (
                state in _UNREMARKABLE and node in diagram.hosts
            ):
                self._states[box].add(state)

        self._lit, self._downstream = stage.pane.highlighted, downstream
        self._lit_boxes = {diagram.box_of[node] for node in self._lit if node in diagram.box_of}
        self._lit_wires = set(filter(self._is_lit, diagram.wires)) if self._lit_boxes else set()
        self._lit_boxes |= {end for wire in self._lit_wires for end in (wire.source, wire.target)}

        self._traced: defaultdict[Box, set[str]] = defaultdict(set)
        """For each box on a chain's path, the values by which the path enters it."""
        if (chain := stage.lit_chain()) and scene.frames is not None:
            self._trace(chain.route.within(scene.frames))

        self._colouring = COLOURINGS.get(readings.colouring)
        measured = readings.of(readings.colouring, scene)
        self._scale = readings.scale(measured)
        self._worst = self._worst_by_box(measured)
        self._remarks = {
            kind: self._worst_by_box(readings.of(kind, scene)) for kind in ("elsewhere", "mistyped")
        }
        self._reasons = stage.kept
        self._kept: defaultdict[Box, list[Node]] = defaultdict(list)
        for node in stage.kept:
            if (shown := stage.pane.stand_in(node)) and shown in diagram.box_of:
                self._kept[diagram.box_of[shown]].append(node)

    def box(self, box: Box) -> BoxLook:
        states = set(self._states[box])
        if box.item is None and box.value == self._selected_value:
            states.add("selected")
        if "current" not in states and self._is_pending(box):
            states.add("pending")
        if self._lit_boxes:
            states.add("lit" if box in self._lit_boxes else "dimmed")
        if box in self._traced:
            states.add("traced")
        figure = explanation = ""
        if self._scale is None:
            states.add("by-kind")
        elif box in self._worst:
            reading, node = self._worst[box]
            if shade := self._scale.shade(reading):
                states.add(f"shade-{shade}")
                figure = self._scale.figure(reading)
                what = figure if node is box.item else f"the worst here is {node.label}"
                explanation = f"{self._readings.colouring}: {what}"
        if kept := self._kept.get(box):
            states.add("kept")
            if kept == [box.item]:
                figure, explanation = "kept", f"Kept in float32 {printable(self._reasons[kept[0]])}"
            else:
                figure = f"{len(kept):,} kept"
                explanation = f"Kept in float32: {listing([node.label for node in kept])}"
        remarks = tuple(
            (kind, text if node is box.item else f"{node.label}: {text}")
            for kind, by_box in self._remarks.items()
            if box in by_box
            for text, node in [by_box[box]]
        )
        shown = [row.value for row in box.rows]
        return BoxLook(
            frozenset(states),
            figure,
            explanation,
            remarks,
            tuple(self._type(name) if name else TypeText() for name in shown),
            self._selected_value if self._selected_value in shown else None,
            frozenset(self._traced.get(box, ())),
        )

    def wire(self, wire: Wire) -> WireLook:
        states = {"selected"} if self._selected_value in wire.values else set()
        if self._lit_boxes:
            states.add("lit" if wire in self._lit_wires else "dimmed")
        if wire.target in self._traced and not self._traced[wire.target].isdisjoint(wire.values):
            states.add("traced")
        name = max(wire.values, key=self._extent) if len(wire.values) > 1 else wire.values[0]
        return WireLook(name, self._type(name), frozenset(states))

    def legend(self) -> dict[str, Any]:
        marks = [["ox-path", "path of Why"]] if self._traced else []
        marks += [["ox-kept", "kept in float32"]] if self._kept else []
        if self._colouring is None or self._scale is None:
            present = {kind_of(name) for name in self._diagram.folding.root.operators}
            return {"swatches": [[f"ox-{k}", k] for k in KINDS if k in present] + marks, "note": ""}
        note = ""
        if steps := self._readings.unmeasured:
            note = f"Measuring: {steps:,} to go"
        elif not any(reading for reading, _ in self._worst.values()):
            note = f"{self._colouring.note} so far"
        elif self._scene.sums_up and any(frame.node.is_loop for frame in self._scene.frames or ()):
            note = "The worst of all iterations"
        swatches = [[f"ox-shade-{shade}", label] for shade, label in self._scale.labels.items()]
        return {"swatches": swatches + marks, "note": note}

    def _type(self, name: str) -> TypeText:
        return self._readings.type_text(name, self._scene)

    def _extent(self, name: str) -> float:
        """Count a value's elements or, until it exists, guess them from its type."""
        scene = self._scene
        if (value := scene.values.get(name)) is not None:
            return value.size if is_tensor(value) else _UNKNOWN_SIZE
        declared = scene.types.of(scene.graph, name)
        if not isinstance(declared, TensorType) or declared.shape is None:
            return _UNKNOWN_SIZE
        return math.prod(n if isinstance(n, int) else _UNKNOWN_SIZE for n in declared.shape)

    def _is_pending(self, box: Box) -> bool:
        current, graph = self._scene.current, self._scene.graph
        if current is None or box.item is None:
            return False
        return box.starts_at > graph.order[current]

    def _is_lit(self, wire: Wire) -> bool:
        """A highlight reaches the outputs if it runs downstream, and otherwise the inputs."""
        producers, is_selected = self._scene.graph.producers, self._selected_value in wire.values
        if wire.source.item is None:
            names = set(wire.values if is_selected or not self._downstream else ())
        else:
            names = {name for name in wire.values if producers[name] in self._lit}
        if not names or wire.target.item is None:
            return bool(names) and (is_selected or self._downstream)
        readers = nodes_of(wire.target.item)
        return any(node in self._lit and not names.isdisjoint(node.reads) for node in readers)

    def _trace(self, stretch: Stretch) -> None:
        box_of, read = self._diagram.box_of, {name for name, _ in stretch.reads}
        self._traced |= {box_of[node]: set() for node in stretch.nodes if node in box_of}
        for name, reader in stretch.reads:
            if reader and reader in box_of:
                self._traced[box_of[reader]].add(name)
        for box in self._diagram.boxes:
            if box.kind == "input" and box.value in read:
                self._traced[box] = set()
            elif box.kind == "output" and box.value and (box.value, None) in stretch.reads:
                self._traced[box] = {box.value}

    def _worst_by_box(self, readings: Mapping[Node, Any]) -> dict[Box, tuple[Any, Node]]:
        box_of = self._diagram.box_of
        return {box_of[n]: (worst, n) for n, worst in sorted(readings.items(), key=itemgetter(1))}


def _marks(scene: Scene, selected: Node | None) -> Iterator[tuple[Node, str]]:
    if selected:
        yield selected, "selected"
    if scene.cursor is None:
        return
    if scene.current:
        yield scene.current, "failed" if scene.cursor.error else "current"
    yield from ((f.node, f.verdict) for f in scene.findings.values() if f.verdict != "unobserved")
    for point in scene.cursor.breakpoints:
        yield from ((node, "breakpoint") for node in point.nodes)
