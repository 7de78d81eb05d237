"""Run a few of our nodes on their values, to see what follows from believing a pair."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import TypeAlias

import numpy as np

from onnxscope.comparison.alignment.layouts import AS_OURS
from onnxscope.comparison.alignment.pairs import Alignment
from onnxscope.comparison.alignment.side import Side
from onnxscope.model.program import Node
from onnxscope.values import HostArray, Value, compute_type, is_float, is_tensor

Evaluate: TypeAlias = Callable[[Node, Callable[[str], Value]], Mapping[str, Value]]
"""Gives a node's results from the values of its operands, or nothing if it cannot run on them."""

_REACH = 24  # Nodes in a row. A scale passes a bias, a few reshapes and perhaps a product.
_MOST_TRIALS = 8  # Of one node, so that many faults take linear time.


class Replay:
    """Our nodes on their nearest values, so that a fault further upstream makes no difference."""

    def __init__(
        self, side: Side, values: Mapping[str, Value], alignment: Alignment, evaluate: Evaluate
    ) -> None:
        self.side, self.matches = side, dict(alignment.matches)
        self._values, self._evaluate = values, evaluate
        self._layouts = deepcopy(alignment.layouts)  # The comparison decides them in its own order.
        self.trials = Counter[Node]()
        self._made: dict[str, Value] = {}

    def theirs(self, name: str) -> HostArray | None:
        """Return their tensor for one of our names, in our layout."""
        if name not in self.matches or (ours := self.side.tensor(name)) is None:
            return None
        value = self._layouts.arranged(name, ours, self._values.get(self.matches[name].name))
        return np.asarray(value) if is_tensor(value) else None

    def is_laid_out_as_ours(self, name: str) -> bool:
        return self._layouts.chosen.get(name) == AS_OURS

    def given(self, name: str) -> Value:
        """Return their value or, where they have none, what our nodes make of those before it."""
        if (theirs := self.theirs(name)) is not None:
            return self.as_operand(name, theirs)
        is_computed = name in self.side.graph.producers and name not in self.side.fixed
        return self.made(name) if is_computed else self.side.values.get(name)

    def made(self, name: str) -> Value:
        """Return what the region that ends in a value makes of their values, or None."""
        graph = self.side.graph
        nodes, waiting = set(), [] if name in self._made else [name]
        while waiting:
            if (node := graph.producers.get(waiting.pop())) and node not in nodes:
                nodes.add(node)
                waiting += filter(self._is_open, node.reads)
        for node in sorted(nodes, key=graph.order.__getitem__):
            self._made |= dict.fromkeys(node.outputs) | self.run(node, {})
        return self._made.get(name)

    def run(self, node: Node, known: Mapping[str, Value]) -> dict[str, Value]:
        """Return a node's results, with `known` values in the place of those that are given."""
        reads = {name: known[name] if name in known else self.given(name) for name in node.reads}
        if any(value is None for value in reads.values()):
            return {}
        return dict(self._evaluate(node, reads.__getitem__))

    def as_operand(self, name: str, tensor: HostArray) -> HostArray:
        ours = self.side.tensor(name)
        if ours is None or not (is_float(ours.dtype) and is_float(tensor.dtype)):
            return tensor
        return tensor.astype(compute_type(ours.dtype), copy=False)

    def forget(self, names: Iterable[str]) -> None:
        """Have these values made anew, since the pairs before them have changed."""
        for name in names:
            self._made.pop(name, None)

    def _is_open(self, name: str) -> bool:
        return not (name in self._made or name in self.side.fixed) and self.theirs(name) is None


class Trial:
    """The nodes downstream of one value, run twice: with our version of it, and with theirs.

    Iterating yields the results in execution order. It goes on past those that are `follow`ed.
    """

    def __init__(self, replay: Replay, name: str, ours: Value, theirs: HostArray) -> None:
        self._replay, self._graph = replay, replay.side.graph
        self.with_ours: dict[str, Value] = {name: ours}
        self.with_theirs: dict[str, Value] = {name: replay.as_operand(name, theirs)}
        self._depths = {name: 0}
        self._waiting: list[int] = []
        self._queued: set[Node] = set()
        self.follow(name)

    def follow(self, name: str, *, anew: bool = False) -> None:
        """Go on to the readers of a value. With `anew`, the trial's reach counts from here."""
        if anew:
            self._depths[name] = 0
        replay = self._replay
        for node in replay.side.data_readers(name) if self._depths[name] < _REACH else ():
            if node not in self._queued and replay.trials[node] < _MOST_TRIALS:
                replay.trials[node] += 1
                self._queued.add(node)
                self._depths |= dict.fromkeys(node.outputs, self._depths[name] + 1)
                heapq.heappush(self._waiting, self._graph.order[node])

    def drop(self, name: str) -> None:
        """Let later nodes read a value as it is given."""
        del self.with_ours[name], self.with_theirs[name]

    def __iter__(self) -> Iterator[str]:
        while self._waiting:
            node = self._graph.nodes[heapq.heappop(self._waiting)]
            ours, theirs = (self._replay.run(node, v) for v in (self.with_ours, self.with_theirs))
            for name in node.outputs:
                if is_tensor(ours.get(name)):
                    self.with_ours[name], self.with_theirs[name] = ours[name], theirs.get(name)
                    yield name
