"""The scope that each node is drawn in: what the exporter recorded, mended where it misleads."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import TypeAlias

from onnxscope.model.program import Graph, Node

Path: TypeAlias = tuple[str, ...]

_DEEPEST_SCOPE = 24
_LATER_CALL = re.compile(r"(.+)(_\d+)")


def paths_of(graph: Graph, drawn: Sequence[Node]) -> dict[Node, Path]:
    paths = {node: node.scope[:_DEEPEST_SCOPE] for node in drawn}
    if any(paths.values()):
        calls = _by_call({path for node, path in paths.items() if node.name.startswith("/")})
        paths = {node: calls.get(path, path) for node, path in paths.items()}
        _fill_in(graph, paths)
    return paths


def _by_call(paths: set[Path]) -> dict[Path, Path]:
    """Tell apart the calls of a shared module, as in ALBERT.

    PyTorch's TorchScript exporter numbers only the innermost scope, so "attention/query_5" belongs
    in "attention_5". A scope that has others inside it has its number as a part of its name.
    """
    outer = {path[:depth] for path in paths for depth in range(1, len(path))}
    mended = {}
    for path in paths - outer:
        if path and (match := _LATER_CALL.fullmatch(path[-1])):
            numbered = [(*path[:n], name + match[2]) for n, name in enumerate(path[:-1])]
            around = [
                call[-1] if call in paths and call not in outer else name
                for call, name in zip(numbered, path, strict=False)
            ]
            if (*around, path[-1]) != path:
                mended[path] = (*around, path[-1])
    return mended


def _fill_in(graph: Graph, paths: dict[Node, Path]) -> None:
    """Give a node whose scope an optimiser dropped the one that its neighbours share."""
    readers: dict[str, list[Node]] = {}
    for node in paths:
        for name in node.reads:
            readers.setdefault(name, []).append(node)
    # Left at the top, a node from the middle of a block would tie that block into a cycle.
    for node in reversed(paths):
        if not node.scope and not node.name.startswith("/"):
            before = [graph.producers[name] for name in node.reads if name in graph.producers]
            after = [reader for name in node.outputs for reader in readers.get(name, ())]
            known = [paths[other] for other in (*before, *after) if paths.get(other)]
            if any(paths[reader] for reader in after):
                levels = itertools.takewhile(
                    lambda names: len(set(names)) == 1, zip(*known, strict=False)
                )
                paths[node] = tuple(names[0] for names in levels)
