"""The inspector: the selected node, and the selected value."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from onnxscope.comparison.finding import Finding
from onnxscope.model.program import Graph, Node
from onnxscope.text import printable
from onnxscope.values import Value, describe, is_tensor
from onnxscope.view.inspector import tensors
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Commands, Stage
from onnxscope.view.wording import error_text

_PORTS_SHOWN = 32


class Inspector:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._focus: tuple[int, Sequence[int]] | None = None
        """The element in focus, and the selection that it was chosen in."""
        self._summarised: tuple[Value, dict[str, Any]] | None = None
        self.commands: Commands = {"focus": self._focus_on}

    def render(self, scene: Scene) -> dict[str, Any]:
        node, value = self._stage.node, self._stage.value
        return {
            "node": node and _node_details(node, scene),
            "ports": _ports(node, scene),
            "value": None if value is None else self._value_details(value, scene),
        }

    def _focus_on(self, index: Sequence[int]) -> None:
        self._focus = self._stage.selections, [int(i) for i in index]

    def _value_details(self, name: str, scene: Scene) -> dict[str, Any]:
        (actual, expected), finding = scene.sides(name), scene.findings.get(name)
        worst = finding.worst_index if finding else None
        focus = self._focus[1] if self._focus and self._focus[0] == self._stage.selections else None
        if self._summarised is None or self._summarised[0] is not actual:
            self._summarised = actual, tensors.overview(actual)
        absent = None
        if actual is None and name not in scene.values:
            absent = (
                "Not computed yet." if scene.cursor else "It has no value until the model runs."
            )
        return {
            "name": name,
            "label": printable(name),
            "type": scene.type_of(name),
            "absent": absent,
            "worst": worst and list(worst),
            "finding": finding and _finding_details(finding),
            "closeUp": tensors.close_up(actual, expected, focus or worst),
            **self._summarised[1],
        }


def _finding_details(finding: Finding) -> dict[str, Any]:
    return {
        "verdict": finding.verdict,
        "explanation": printable(finding.explanation),
        "facts": [
            ["local error", error_text(finding.local_error)],
            ["total error", error_text(finding.total_error)],
            ["tolerance", error_text(finding.tolerance)],
        ],
    }


def _node_details(node: Node, scene: Scene) -> dict[str, Any]:
    facts = [
        [printable(name), _attribute_text(value)]
        for name, value in node.attributes.items()
        if not isinstance(value, Graph)
    ]
    ran = None
    if step := scene.step_of(node):
        ran = f"{step.seconds * 1e3:.3g} ms on {step.device}"
    elif scene.cursor and scene.cursor.error and node is scene.current:
        ran = "failed"
    return {
        "id": node.id,
        "label": node.label,
        "opType": printable(node.op_type),
        "facts": facts,
        "source": printable(node.source),
        "ran": ran,
        "bodies": [[printable(name), index] for index, name in enumerate(node.bodies)],
        "runnable": scene.cursor is not None,
    }


def _ports(node: Node | None, scene: Scene) -> list[dict[str, Any]]:
    """List a node's inputs and outputs or, with none selected, the graph's."""

    def side(direction: str, names: Iterable[str]) -> list[dict[str, Any]]:
        return [
            {
                "direction": direction,
                "name": name,
                "label": printable(name),
                "type": scene.type_of(name),
                "known": scene.value(name) is not None,
            }
            for name in list(filter(None, names))[:_PORTS_SHOWN]
        ]

    if node:
        return side("in", node.reads) + side("out", node.outputs)
    return side("in", scene.graph.required_inputs) + side("out", scene.graph.outputs)


def _attribute_text(value: Any) -> str:
    if is_tensor(value):
        return describe(value)
    if isinstance(value, list):
        more = ", …" if len(value) > 16 else ""
        return f"[{', '.join(map(_attribute_text, value[:16]))}{more}]"
    return tensors.element_text(value)
