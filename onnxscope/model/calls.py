"""Find the body that a node calls, and guard against calls that multiply without bound."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set

import onnx

from onnxscope.errors import ModelError

MAX_DEPTH = 64
MAX_CALLED_NODES = 1_000_000

_Key = tuple[str, str, str]


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


class Functions:
    """A model's local functions, by domain, name and overload."""

    def __init__(self, functions: Iterable[onnx.FunctionProto]) -> None:
        self._protos = {(canonical_domain(f.domain), f.name, f.overload): f for f in functions}
        self._sizes: dict[_Key, int] = {}

    def called_by(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._protos.get(_key(node))

    def check_calls(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """Each call gets its own copy of the body, so count the copies before making them."""
        if self._protos and (size := self._called_nodes(nodes, ())) > MAX_CALLED_NODES:
            raise ModelError(
                f"its function calls expand to {size:,} nodes; the limit is {MAX_CALLED_NODES:,}."
            )

    def _called_nodes(self, nodes: Iterable[onnx.NodeProto], callers: tuple[_Key, ...]) -> int:
        total = 0
        for node in nodes:
            total += bool(callers)
            total += sum(self._called_nodes(a.g.node, callers) for a in node.attribute if a.g.node)
            if (key := _key(node)) in self._protos:
                total += self._size(key, callers)
        return total

    def _size(self, key: _Key, callers: tuple[_Key, ...]) -> int:
        if key in callers:
            cycle = " calls ".join(
                repr(name) for _, name, _ in (*callers[callers.index(key) :], key)
            )
            raise ModelError(f"a function is recursive, which ONNX forbids: {cycle}.")
        check_depth(len(callers), key[1])
        if key not in self._sizes:
            self._sizes[key] = self._called_nodes(self._protos[key].node, (*callers, key))
        return self._sizes[key]


def check_depth(depth: int, name: str) -> None:
    if depth > MAX_DEPTH:
        raise ModelError(f"{name!r} is nested over {MAX_DEPTH} deep, which is the limit.")


def nodes_between(
    nodes: Sequence[onnx.NodeProto], sources: Set[str], target: str
) -> list[onnx.NodeProto]:
    """Return the nodes that compute `target` from `sources`, in their own order."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needed, waiting = set(), [target]
    while waiting:
        name = waiting.pop()
        if name not in sources and name in producers and producers[name] not in needed:
            needed.add(producers[name])
            waiting += nodes[producers[name]].input
    return [nodes[index] for index in sorted(needed)]


def _key(node: onnx.NodeProto) -> _Key:
    return canonical_domain(node.domain), node.op_type, node.overload
