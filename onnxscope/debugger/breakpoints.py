"""Where and when a moving debugger stops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count

from onnxscope.errors import InputError
from onnxscope.model.program import Graph, Node
from onnxscope.model.selection import Selection, entries, select, with_bodies
from onnxscope.text import printable
from onnxscope.trace.steps import Step


@dataclass(frozen=True, eq=False, repr=False)
class Breakpoint:
    """Stops before any of `nodes`, or just after a step for which `condition` holds."""

    description: str
    nodes: frozenset[Node] = frozenset()
    condition: Callable[[Step], object] | None = None
    number: int = field(default_factory=count().__next__)
    """What a widget knows it by. Its place in a list can change while a click is on its way."""

    def holds_for(self, step: Step) -> bool:
        try:
            return bool(self.condition and self.condition(step))
        except Exception as error:
            error.add_note(f"It was raised by {self} after {step.node}.")
            raise

    def without(self, node: Node) -> Breakpoint:
        if node not in self.nodes:
            return self
        description = f"{self.description}, but not {node.label}"
        return replace(self, description=description, nodes=self.nodes - {node})

    def __repr__(self) -> str:
        return printable(f"<breakpoint {self.description}>")


def before_nodes(
    graph: Graph, pattern: str | Node | None, op: str | None = None, scope: str | None = None
) -> Breakpoint:
    """Make the breakpoint before the nodes that match all that is given. No match is an error.

    A scope alone matches only the node at which the run enters it.
    """
    selections: list[Selection] = []
    words = []
    if isinstance(pattern, Node):  # It may come from another load of the same model.
        same = (node for node in graph.walk() if (node.id, node.name) == (pattern.id, pattern.name))
        selections.append(dict.fromkeys(same, ()))
        words.append(pattern.label)
    elif pattern is not None:
        selections.append(select(graph, str(pattern), names_first=True))
        words.append(str(pattern).removeprefix("scope:").strip())
    if op is not None:
        selections.append(select(graph, f"op:{op}"))
        words.append(f"every {op}")
    if scope is not None:
        selections.append(select(graph, f"scope:{scope}"))
    if not selections:
        raise InputError("break_at needs a node's name, a glob, op= or scope=.")

    first, *others = selections
    if not others and all(first.values()) and first:
        return Breakpoint(f"on entering {scope or words[0]}", frozenset(entries(graph, first)))
    nodes = set(first if others else entries(graph, first))
    for selection in others:
        nodes &= with_bodies(selection) if all(selection.values()) else set(selection)
    place = ", ".join(words) + ("" if scope is None else f" in {scope}")
    if not nodes:
        raise InputError(f"No node matches all of this: {printable(place)}.")
    return Breakpoint(f"before {place}", frozenset(nodes))


def from_text(graph: Graph, text: str) -> Breakpoint:
    """Make the breakpoint for what a user typed. An operator wins over a node of that name."""
    is_operator = any(node.op_type == text for node in graph.walk())
    return before_nodes(graph, None, text) if is_operator else before_nodes(graph, text)
