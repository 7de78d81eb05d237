"""Find the nodes that a pattern stands for. Every option that selects nodes uses this grammar.

A pattern is a node's name, an operator, a scope or an output's name, or a glob over those. Exact
matches come before globs, since names may hold brackets and stars. A prefix such as "scope:" allows
only one of the readings.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal, TypeAlias

from onnxscope.errors import InputError
from onnxscope.model.program import Graph, Node
from onnxscope.text import suggestion

ScopePath: TypeAlias = tuple[str, ...]
Selection: TypeAlias = Mapping[Node, ScopePath]
"""Each node, with the outermost scope that selected it, or () if it matched by itself."""
Reading: TypeAlias = Literal["name", "op", "path", "scope", "output"]
"""A "path" spells a scope from the top. A "scope" spells any end of that path."""

_Attempt: TypeAlias = tuple[bool, Collection[Reading]]  # Whether as a glob, and how it is read.
_READINGS: Sequence[Collection[Reading]] = [["name", "op", "path"], ["scope"], ["output"]]
_ANYTHING: Sequence[_Attempt] = [(glob, each) for glob in (False, True) for each in _READINGS]
_NAMES_FIRST: Sequence[_Attempt] = [(False, ["name"]), (False, ["output"]), (True, ["name"])]
_PREFIXES: Mapping[str, Reading] = {"op": "op", "scope": "scope"}


def select(graph: Graph, pattern: str, *, names_first: bool = False, option: str = "") -> Selection:
    """Return `matching`, or raise an error if that is empty. `option` is what had the pattern."""
    if found := matching(graph, pattern, names_first=names_first):
        return found
    raise InputError(_why_no_match(list(graph.walk()), *_parsed(pattern), option))


def matching(graph: Graph, pattern: str, *, names_first: bool = False) -> Selection:
    """Return the nodes that match, those of bodies included.

    With `names_first`, a node that is called "Relu" hides the other nodes of that operator.
    """
    attempts = [*_NAMES_FIRST, *_ANYTHING] if names_first else _ANYTHING
    pattern, only = _parsed(pattern)
    if only:
        attempts = [(False, [only]), (True, [only])]
    nodes = list(graph.walk())
    for is_glob, readings in attempts:
        if found := _matching(nodes, readings, pattern, is_glob):
            return found
    return {}


def with_bodies(nodes: Iterable[Node]) -> set[Node]:
    return {inner for node in nodes for inner in node.walk()}


def entries(graph: Graph, selection: Selection) -> Iterator[Node]:
    """Yield the nodes that matched by themselves, and the first node of each selected scope."""
    entered = set()
    for node in graph.nodes:
        scope = selection.get(node)
        if scope == () or (scope and scope not in entered):
            entered.add(scope)
            yield node
        for body in () if scope else node.bodies.values():
            yield from entries(body, selection)


def module_path(scope: ScopePath) -> str:
    """Return a scope as PyTorch's `named_modules` spells it."""
    # The legacy exporter spells the child "0" of a Sequential "layer1" as "layer1/layer1.0".
    pairs = zip(("", *scope), scope, strict=False)
    return ".".join(name.removeprefix(f"{outer}.") for outer, name in pairs)


def _parsed(pattern: str) -> tuple[str, Reading | None]:
    prefix, colon, rest = pattern.partition(":")
    return (rest.strip(), _PREFIXES[prefix]) if colon and prefix in _PREFIXES else (pattern, None)


def _matching(
    nodes: Sequence[Node], readings: Collection[Reading], pattern: str, is_glob: bool
) -> Selection:
    if "scope" in readings:
        pattern = pattern.strip("/")
    matches: Callable[[str], bool] = (
        partial(fnmatchcase, pat=pattern) if is_glob else pattern.__eq__
    )
    dotted = module_path(tuple(filter(None, pattern.split("/"))))
    scopes = {
        path
        for path in _scopes(nodes)
        if any(matches(name) or name == dotted for name in _spellings(path, readings))
    }
    found: dict[Node, ScopePath] = {}
    for node in nodes:
        if any(map(matches, _names(node, readings))):
            found[node] = ()
        elif scopes and (scope := next(filter(scopes.__contains__, _around(node.scope)), None)):
            found[node] = scope
    return found


def _names(node: Node, readings: Collection[Reading]) -> Iterator[str]:
    if "name" in readings:
        yield from (node.name or node.label, node.label)
    if "op" in readings:
        yield from (node.op_type, node.operator)
    if "output" in readings:
        yield from filter(None, node.outputs)


def _spellings(scope: ScopePath, readings: Collection[Reading]) -> Iterator[str]:
    starts = len(scope) if "scope" in readings else int("path" in readings)
    for end in (scope[start:] for start in range(starts)):
        for path in ("/".join(end), ".".join(end), module_path(end)):
            yield path
            if "path" in readings:
                yield from (f"/{path}", f"{path}/", f"/{path}/")
    if "scope" in readings and (unwrapped := module_path(scope).partition(".")[2]):
        yield unwrapped  # A module is often exported inside a wrapper.


def _around(scope: ScopePath) -> Iterator[ScopePath]:
    """Yield the scopes that enclose a node, outermost first."""
    return (scope[:depth] for depth in range(1, len(scope) + 1))


def _scopes(nodes: Sequence[Node]) -> set[ScopePath]:
    return {path for scope in {node.scope for node in nodes} for path in _around(scope)}


def _why_no_match(nodes: Sequence[Node], pattern: str, only: Reading | None, option: str) -> str:
    readings: Collection[Reading] = [only] if only else ["name", "op", "scope", "output"]
    known = {name for node in nodes for name in _names(node, readings)}
    known.update(name for path in _scopes(nodes) for name in _spellings(path, readings))
    hint = suggestion(pattern, sorted(known))
    if option:
        return f"{option} has {pattern!r}, which matches no node, scope or operator.{hint}"
    if only == "op":
        return f"The model has no {pattern!r} node.{hint}"
    if only == "scope":
        hint = hint if known else " The model's nodes record no scopes."
        return f"No scope matches {pattern!r}.{hint}"
    return f"No node matches {pattern!r}, by its name, operator, scope or output.{hint}"
