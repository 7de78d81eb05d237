"""Find the values that leave a module of the exported program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from onnxscope.comparison.alignment.side import Side
from onnxscope.model.program import Node
from onnxscope.model.selection import module_path


class Scopes:
    """Looks scopes up as "/encoder/layer.0", or by PyTorch's path "encoder.layer.0"."""

    def __init__(self, side: Side) -> None:
        self._side = side

    @cached_property
    def nodes(self) -> Mapping[str, list[Node]]:
        """The nodes within each module, by its path."""
        nodes = defaultdict(list)
        for node in self._side.graph.nodes:
            for depth in range(1, len(node.scope) + 1):
                nodes[module_path(node.scope[:depth])].append(node)
        return dict(nodes)

    def find(self, name: str) -> str | None:
        """Return the module that the name stands for, even if a wrapper was exported around it."""
        path = module_path(tuple(filter(None, name.split("/"))))
        if path in self.nodes:
            return path
        wrapped = self._unwrapped.get(path, ())
        return wrapped[0] if len(wrapped) == 1 else None

    def exits(self, path: str) -> list[str]:
        """Return the float values that the module computes for others to read."""
        side, inside = self._side, set(self.nodes[path])
        leaving = [
            name
            for node in self.nodes[path]
            for name in node.outputs
            if name in side.outputs or not inside.issuperset(side.readers[name])
        ]
        varying = [name for name in leaving if name not in side.fixed] or leaving
        if len(varying) == 1:
            return varying
        return [name for name in varying if side.holds_floats(name) is not False]

    @cached_property
    def _unwrapped(self) -> Mapping[str, list[str]]:
        paths = defaultdict(list)
        for path in self.nodes:
            if "." in path:
                paths[path.partition(".")[2]].append(path)
        return paths
