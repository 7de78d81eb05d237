"""The nodes and wires that a chain goes through."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set
from typing import NamedTuple

from onnxscope.model.program import Node
from onnxscope.trace.steps import Frame, Frames, innermost
from onnxscope.why.element import Element


class Stretch(NamedTuple):
    """The part of a route that lies in one run of a graph."""

    nodes: Set[Node] = frozenset()
    reads: Set[tuple[str, Node | None]] = frozenset()
    """Each value with the node that reads it, or with None where it leaves the graph."""


class Route:
    def __init__(self) -> None:
        self._nodes: defaultdict[Frame | None, set[Node]] = defaultdict(set)
        self._reads: defaultdict[Frame | None, set[tuple[str, Node | None]]] = defaultdict(set)

    def within(self, frames: Frames) -> Stretch:
        run = innermost(frames)
        return Stretch(self._nodes.get(run, set()), self._reads.get(run, set()))

    def add(self, element: Element, above: Element | None) -> None:
        """`above` is the element that it is a term of."""
        for run, node in _way_to(element):
            self._nodes[run].add(node)
        own = innermost(element.frames)
        if above is None or (own and own not in above.frames):
            self._reads[own].add((element.name, None))
        else:  # A value that a body captures is also read by each node around that.
            for run, node in _way_to(above)[len(element.frames) :]:
                self._reads[run].add((element.name, node))


def maker_of(element: Element) -> Node | None:
    """Return the node that made an element in its own graph. A body's input has none."""
    return None if element.frames and element.node is element.frames[-1].node else element.node


def _way_to(element: Element) -> list[tuple[Frame | None, Node]]:
    """Return the nodes around an element and then its maker, each with the run that it is in."""
    nodes = (*(frame.node for frame in element.frames), maker_of(element))
    return [(run, node) for run, node in zip((None, *element.frames), nodes, strict=True) if node]
