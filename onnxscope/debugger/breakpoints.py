"""Where and when a moving debugger stops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TypeAlias

from onnxscope.errors import InputError
from onnxscope.model.program import Graph, Node
from onnxscope.runtime.selection import nodes_inside
from onnxscope.text import printable, suggestion
from onnxscope.trace.steps import Step

_Scope: TypeAlias = tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Breakpoint:
    """Stops before any of `nodes`, or just after a step for which `condition` holds."""

    description: str
    nodes: frozenset[Node] = frozenset()
    condition: Callable[[Step], object] | None = None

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
    graph: Graph, pattern: str | Node | None, op: str | None, scope: str | None = None
) -> Breakpoint:
    """Match nodes by name, glob or output name, by operator and by scope. No match is an error.

    A scope alone matches only the node at which the run enters it.
    """
    if pattern is None and op is None:
        if scope is None:
            raise InputError("break_at needs a node's name, a glob, op= or scope=.")
        entries = _entries(graph, _scopes(graph, scope))
        return Breakpoint(f"on entering {scope}", frozenset(entries))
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
    description = f"before {', '.join(words)}"
    if scope is not None:
        inside = set(_inside(graph, _scopes(graph, scope)))
        if not (nodes := [node for node in nodes if node in inside]):
            raise InputError(f"No such node lies in the scope {scope!r}.")
        description += f" in {scope}"
    return Breakpoint(description, frozenset(nodes))


def from_text(graph: Graph, text: str) -> Breakpoint:
    """Take an operator, a node's name or glob, or a scope, which "scope:" may introduce."""
    if text.startswith("scope:"):
        return before_nodes(graph, None, None, text.removeprefix("scope:").strip())
    if any(node.op_type == text for node in graph.walk()):
        return before_nodes(graph, None, text)
    try:
        return before_nodes(graph, text, None)
    except InputError:
        with suppress(InputError):
            return before_nodes(graph, None, None, text)
        raise


def _scopes(graph: Graph, pattern: str) -> set[_Scope]:
    """Return the scopes whose path ends as the pattern does, with slashes or with dots."""
    paths = {node.scope for node in graph.walk()}
    spellings = {
        path[:depth]: {glue.join(path[start:depth]) for glue in "/." for start in range(depth)}
        for path in paths
        for depth in range(1, len(path) + 1)
    }
    wanted = str(pattern).strip("/")
    found = {scope for scope, names in spellings.items() if wanted in names} or {
        scope for scope, names in spellings.items() if any(fnmatchcase(n, wanted) for n in names)
    }
    if not found:
        hint = suggestion(wanted, sorted(set().union(*spellings.values())))
        none = "" if spellings else " The model's nodes record no scopes."
        raise InputError(f"No scope matches {pattern!r}.{hint}{none}")
    return found


def _outermost(node: Node, scopes: set[_Scope]) -> _Scope:
    """Return the outermost of these scopes that a node lies in, or an empty one."""
    around = (node.scope[:depth] for depth in range(1, len(node.scope) + 1))
    return next((scope for scope in around if scope in scopes), ())


def _entries(graph: Graph, scopes: set[_Scope]) -> Iterator[Node]:
    entered = set()
    for node in graph.nodes:
        if not (scope := _outermost(node, scopes)):
            for body in node.bodies.values():
                yield from _entries(body, scopes)
        elif scope not in entered:
            entered.add(scope)
            yield node


def _inside(graph: Graph, scopes: set[_Scope]) -> Iterator[Node]:
    for node in graph.walk():
        if _outermost(node, scopes):
            yield from (node, *nodes_inside(node))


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
