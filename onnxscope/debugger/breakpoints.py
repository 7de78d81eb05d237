"""Where and when a moving debugger stops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from onnxscope.errors import InputError
from onnxscope.model.program import Graph, Node
from onnxscope.text import printable, suggestion
from onnxscope.trace.steps import Step
from onnxscope.values import has_nan


@dataclass(frozen=True, eq=False, repr=False)
class Breakpoint:
    """Stops before any of `nodes`, or just after a step for which `condition` holds."""

    description: str
    nodes: frozenset[Node] = frozenset()
    condition: Callable[[Step], object] | None = None

    def __repr__(self) -> str:
        return printable(f"<breakpoint {self.description}>")


def before_nodes(graph: Graph, pattern: str | Node | None, op: str | None) -> Breakpoint:
    """Match nodes by name, glob or output name, and by operator. No match is an error."""
    if pattern is None and op is None:
        raise InputError("break_at needs a node's name, a glob, or op=.")
    nodes, words = list(graph.walk()), []
    if pattern is not None:
        nodes = _named(nodes, pattern)
        words.append(pattern.label if isinstance(pattern, Node) else pattern)
    if op is not None:
        present = {node.op_type for node in nodes}
        if op not in present:
            where = "The model" if pattern is None else repr(pattern)
            raise InputError(f"{where} has no {op!r} node.{suggestion(op, present)}")
        nodes = [node for node in nodes if node.op_type == op]
        words.append(f"every {op}")
    return Breakpoint(f"before {', '.join(words)}", frozenset(nodes))


def nan_is_born(graph: Graph) -> Callable[[Step], bool]:
    """Hold for a step that gives NaN without getting any from an earlier step."""

    def condition(step: Step) -> bool:
        given = () if step.frames else (*graph.inputs, *graph.weights)
        computed = (value for name, value in step.inputs.items() if name not in given)
        return any(map(has_nan, step.outputs.values())) and not any(map(has_nan, computed))

    return condition


def _named(nodes: list[Node], pattern: str | Node) -> list[Node]:
    if isinstance(pattern, Node):  # It may come from another load of the same model.
        found = [node for node in nodes if (node.id, node.name) == (pattern.id, pattern.name)]
    else:
        # Exact names come first, because names may hold brackets and stars.
        found = (
            [node for node in nodes if pattern in (node.name or node.label, node.label)]
            or [node for node in nodes if pattern and pattern in node.outputs]
            or [node for node in nodes if fnmatchcase(node.label, str(pattern))]
        )
    if not found:
        hint = suggestion(pattern, (node.label for node in nodes))
        if any(node.op_type == pattern for node in nodes):
            hint = f" For every such node, use op={pattern!r}."
        raise InputError(f"No node matches {pattern!r}.{hint}")
    return found
