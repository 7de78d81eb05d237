"""What the inspector says about a node: its attributes, how it ran, and its inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnxscope.model.program import Graph, Node
from onnxscope.text import printable
from onnxscope.trace.steps import Step
from onnxscope.view.inspector.documentation import documentation, formal_names
from onnxscope.view.inspector.elements import attribute_text
from onnxscope.view.scene import Scene, counterpart_of
from onnxscope.view.wording import seconds_text

_PORTS_SHOWN, _LINES_SHOWN = 32, 3


def node_details(node: Node, scene: Scene, why_kept: str | None = None) -> dict[str, Any]:
    cursor, step = scene.cursor, scene.step_of(node)
    twin = step and scene.twin_of(node)
    failed = cursor and cursor.error and node is scene.current
    ours, theirs = step.note if step else "", twin.note if twin else ""
    kept = why_kept and f"Kept in float32 {why_kept}."
    notes = ours, theirs and theirs != ours and f"The other run: {theirs}", kept
    return {
        "id": node.id,
        "label": node.label,
        "opType": printable(node.op_type),
        "facts": [
            [printable(name), attribute_text(value)]
            for name, value in node.attributes.items()
            if not isinstance(value, Graph)
        ],
        "source": printable(node.source),
        "pytorch": _in_pytorch(node, scene),
        "ran": "failed" if failed else step and _ran(step),
        "dispatch": _dispatch(step, twin) if step else [],
        "notes": [printable(note) for note in notes if note],
        "documentation": documentation(node),
        "bodies": [[printable(name), index] for index, name in enumerate(node.bodies)],
        "breakpoint": cursor and any(node in point.nodes for point in cursor.breakpoints),
    }


def _in_pytorch(node: Node, scene: Scene) -> dict[str, Any] | None:
    """Return the module and the line that do a node's work, or a culprit's likeliest lines."""
    blame = scene.cursor.blame if scene.cursor else None
    if not blame or scene.frames or not (found := counterpart_of(blame, node)):
        return None
    lines = found.lines[:_LINES_SHOWN]
    return {"module": printable(found.module), "lines": [*map(printable, lines)]}


def ports(node: Node | None, scene: Scene) -> dict[str, Any]:
    """List a node's inputs and outputs or, with none selected, the graph's."""
    graph = scene.graph
    inputs: Iterable[tuple[str, str]] = ((name, "") for name in graph.required_inputs)
    outputs: Iterable[tuple[str, str]] = ((name, "") for name in graph.outputs)
    if node:
        formal_inputs, formal_outputs = formal_names(node)
        given = set(node.inputs)
        captured = ((name, "captured") for name in node.reads if name not in given)
        inputs = *zip(node.inputs, formal_inputs, strict=True), *captured
        outputs = zip(node.outputs, formal_outputs, strict=True)
    sides = {"in": [p for p in inputs if p[0]], "out": [p for p in outputs if p[0]]}
    return {
        "rows": [
            {
                "direction": direction,
                "formal": formal,
                "name": name,
                "label": printable(name),
                "type": scene.type_of(name),
                "known": name in scene.values or scene.value(name) is not None,
            }
            for direction, side in sides.items()
            for name, formal in side[:_PORTS_SHOWN]
        ],
        "unlisted": sum(max(len(side) - _PORTS_SHOWN, 0) for side in sides.values()),
    }


def _dispatch(step: Step, twin: Step | None) -> list[list[str]]:
    facts = [["kernel", printable(step.kernel)]]
    if step.compile_seconds:
        facts.append(["compiled in", seconds_text(step.compile_seconds)])
    if twin:
        facts.append(["other run", _ran(twin)])
    return facts


def _ran(step: Step) -> str:
    """A node that a runtime has fused has no time of its own."""
    return f"{seconds_text(step.seconds) if step.seconds else 'ran'} on {printable(step.device)}"
