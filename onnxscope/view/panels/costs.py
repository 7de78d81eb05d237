"""Time and memory by node, operator and scope, read once from each step of a growing run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from onnxscope.model.program import Node
from onnxscope.text import printable
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame, Frames, Step, innermost, results_of
from onnxscope.view.panels.summary import size_of

GROUPINGS = ("node", "operator", "scope")


@dataclass(eq=False, slots=True)
class Cost:
    """What some steps took. `size` is the bytes of their results."""

    name: str
    slowest: Node
    runs: int = 0
    seconds: float = 0.0
    compile_seconds: float = 0.0
    size: int = 0
    devices: frozenset[str] = frozenset()
    note: str = ""

    def add(self, other: Cost) -> None:
        self.runs += other.runs
        self.seconds += other.seconds
        self.compile_seconds += other.compile_seconds
        self.size += other.size
        self.devices |= other.devices
        self.note = self.note or other.note


@dataclass(eq=False)
class Ledger:
    """The costs in one grouping, in the order of their first steps."""

    costs: list[Cost] = field(default_factory=list)
    numbers: dict[object, int] = field(default_factory=dict)
    revisions: int = 0
    """Goes up when a cost that was listed before has changed."""
    most_seconds: float = 0.0
    most_size: int = 0

    def add(self, key: object, name: str, more: Cost) -> Cost:
        if key in self.numbers:
            self.revisions += 1
        else:
            self.numbers[key] = len(self.costs)
            self.costs.append(Cost(name, more.slowest))
        cost = self.costs[self.numbers[key]]
        cost.add(more)
        self.most_seconds = max(self.most_seconds, cost.seconds)
        self.most_size = max(self.most_size, cost.size)
        return cost


class Costs:
    """A node whose body was stepped through has only what its inner steps do not account for.

    That is no time, since its clock also ran while the debugger was paused inside it.
    """

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.ledgers = {grouping: Ledger() for grouping in GROUPINGS}
        self.total: Cost | None = None
        self.weights = sum(map(size_of, journal.graph.weights.values()))
        self.live = _LiveValues(journal)
        self._scopes: dict[Node, tuple[str, ...]] = {}
        self._read = 0

    def catch_up(self) -> None:
        batch: dict[Node, Cost] = {}
        for step in self.journal.steps[self._read :]:
            if (cost := batch.get(step.node)) is None:
                cost = batch[step.node] = Cost(step.node.label, step.node)
                self._scopes[step.node] = _scope(step.node, step.frames)
            self._count(step, cost)
            self._read += 1
        for node, cost in batch.items():
            self._book(node, cost)

    def number_of(self, grouping: str, node: Node) -> int | None:
        """Return the place in a ledger of a node, its operator or its innermost scope."""
        keys = {"node": node, "operator": node.operator, "scope": self._scopes.get(node)}
        return self.ledgers[grouping].numbers.get(keys[grouping])

    def _count(self, step: Step, cost: Cost) -> None:
        results = results_of(step)
        sizes = list(map(size_of, results))
        self.live.follow(step, sizes)
        if calls := self.journal.calls.get((innermost(step.frames), step.node)):
            inner = set(map(id, self.journal.values_in(calls[-1]).values()))
            cost.size += sum(size_of(result) for result in results if id(result) not in inner)
        else:
            cost.size += sum(sizes)
            cost.seconds += step.seconds
            cost.compile_seconds += step.compile_seconds
        cost.runs += 1
        cost.note = cost.note or step.note
        if step.device not in cost.devices:
            cost.devices |= {step.device}

    def _book(self, node: Node, more: Cost) -> None:
        nodes = self.ledgers["node"]
        own = nodes.add(node, node.label, more)
        for cost in self._groups(node, more):
            if own.seconds > nodes.costs[nodes.numbers[cost.slowest]].seconds:
                cost.slowest = node
        self.total = self.total or Cost("", node)
        self.total.add(more)

    def _groups(self, node: Node, more: Cost) -> Iterator[Cost]:
        """Add to the node's operator, and to each scope around it."""
        yield self.ledgers["operator"].add(node.operator, node.operator, more)
        scope = self._scopes[node]
        for path in [scope[: depth + 1] for depth in range(len(scope))] or [()]:
            yield self.ledgers["scope"].add(path, printable("/".join(path)) or "(no scope)", more)


class _LiveValues:
    """The computed values that a run would hold if it dropped each after its last reader."""

    def __init__(self, journal: Journal) -> None:
        self.peak = 0
        self.peak_node: Node | None = None
        self._graph = journal.graph
        self._size = 0
        self._scopes: list[tuple[Frame | None, dict[str, int]]] = [(None, {})]

    def follow(self, step: Step, sizes: list[int]) -> None:
        held, node = self._enter(step.frames), step.node
        for name, size in zip(node.outputs, sizes, strict=False):
            if name:
                self._size += size - held.get(name, 0)
                held[name] = size
        if self._size > self.peak:
            self.peak, self.peak_node = self._size, node
        graph = step.frames[-1].graph if step.frames else self._graph
        for name in graph.expiring.get(node, ()):
            self._size -= held.pop(name, 0)

    def _enter(self, frames: Frames) -> dict[str, int]:
        """Drop what the bodies that have finished held, and return what this one holds."""
        scopes = self._scopes
        while (depth := len(scopes) - 1) and scopes[-1][0] not in frames[depth - 1 : depth]:
            self._size -= sum(scopes.pop()[1].values())
        scopes += [(frame, {}) for frame in frames[len(scopes) - 1 :]]
        return scopes[-1][1]


def _scope(node: Node, frames: Frames) -> tuple[str, ...]:
    """A node of a body that has no scope of its own lies in that of the body's node."""
    if node.scope or not frames:
        return node.scope
    owner = frames[-1].node
    return (*_scope(owner, frames[:-1]), owner.label.rpartition("/")[2])
