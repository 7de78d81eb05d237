"""One dispatch, and the calls and loops around it."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from onnxscope.errors import UnknownNameError
from onnxscope.model.program import Graph, Node
from onnxscope.text import listing, printable, suggestion
from onnxscope.values import Value, at_hand, describe, for_user


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """One run of a body or function. `iteration` counts from 0, and stays 0 outside loops."""

    node: Node
    iteration: int
    graph: Graph = field(repr=False)


Frames: TypeAlias = tuple[Frame, ...]


def innermost(frames: Frames) -> Frame | None:
    """Return what tells one run of a graph from all others. The main graph's is None."""
    return frames[-1] if frames else None


def in_iteration(frames: Frames, iteration: int) -> Frames:
    """Return frames that stand for another iteration of the innermost loop, to look it up by."""
    return (*frames[:-1], replace(frames[-1], iteration=iteration))


def owner_of(name: str, frames: Frames) -> Frames:
    """Return the run of the graph that defines a name which is seen from `frames`."""
    while frames and name not in frames[-1].graph.value_names:
        frames = frames[:-1]
    return frames


def frames_in_words(frames: Frames) -> str:
    """Return words such as " in iteration 3 of loop", or "" for the main graph."""
    return "".join(
        f" in iteration {frame.iteration} of {frame.node.label}"
        if frame.node.is_loop
        else f" in {frame.node.label}"
        for frame in reversed(frames)
    )


def in_branches(frames: Frames) -> bool:
    """Whether only Ifs, if anything, lie around a graph, which then runs once at most."""
    return all(frame.node.is_if for frame in frames)


class Values(Mapping[str, Value]):
    """Values by name, read-only. One that lies on a GPU is copied to the host when it is read."""

    def __init__(
        self, values: Mapping[str, Value], read: Callable[[Value], Value] = for_user
    ) -> None:
        self._values, self._read = values, read

    def __getitem__(self, name: str) -> Value:
        if name not in self._values:
            raise UnknownNameError(self._why_missing(name))
        return self._read(self._values[name])

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def held(self, name: str) -> Value:
        """Return a value, but leave a tensor that lies on a GPU there."""
        return at_hand(self._values[name])

    def get(self, name: str, default: Value = None, /) -> Value:
        return self._read(self._values.get(name, default))  # A miss needs no suggestions.

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        if len(self) > 8:
            return f"<values {listing(self)}>"
        return "{" + ", ".join(f"{n!r}: {describe(v)}" for n, v in self._values.items()) + "}"

    def _why_missing(self, name: str) -> str:
        return f"There is no value {name!r} here.{suggestion(name, self)}"


@dataclass(slots=True, eq=False, repr=False)  # Frozen, it would take longer than a small node.
class Step:
    """One dispatch of a node. The time of a node with a body includes the steps inside it."""

    node: Node
    frames: Frames
    device: str
    kernel: str
    seconds: float
    _operands: list[Value]
    _results: list[Value]
    note: str = ""
    """Why it did not run on the device that was asked for, or else ""."""
    compile_seconds: float = 0.0
    """The time that went into compiling kernels for it. `seconds` leaves that out."""
    _kept: Container[str] | None = None
    """The names whose values it holds, if not all. The others are None."""

    @property
    def inputs(self) -> Mapping[str, Value]:
        return Values(self._held(self.node.inputs, self._operands))

    @property
    def outputs(self) -> Mapping[str, Value]:
        return Values(self._held(self.node.outputs, self._results))

    def __repr__(self) -> str:
        results = self._held(self.node.outputs, self._results).items()
        made = ", ".join(f"{printable(name)}: {describe(value)}" for name, value in results)
        return f"{self.node} -> {made}" if made else str(self.node)

    def _held(self, names: Sequence[str], values: Sequence[Value]) -> dict[str, Value]:
        named, kept = by_name(names, values), self._kept
        return named if kept is None else {n: value for n, value in named.items() if n in kept}


def keeping_only(step: Step, kept: Container[str]) -> Step:
    def only(names: Sequence[str], values: Sequence[Value]) -> list[Value]:
        return [value if name in kept else None for name, value in zip(names, values, strict=False)]

    operands = only(step.node.inputs, step._operands)
    results = only(step.node.outputs, step._results)
    return replace(step, _operands=operands, _results=results, _kept=kept)


def operands_of(step: Step) -> list[Value]:
    """Return a step's operands by position, on whichever device they lie."""
    return step._operands


def results_of(step: Step) -> list[Value]:
    """Return a step's results by position, on whichever device they lie."""
    return step._results


def values_of(step: Step) -> tuple[dict[str, Value], dict[str, Value]]:
    """Return all of a step's `inputs` and `outputs` as dictionaries, with a GPU's still there."""
    inputs = step._held(step.node.inputs, [*map(at_hand, step._operands)])
    return inputs, step._held(step.node.outputs, [*map(at_hand, step._results)])


def by_name(names: Sequence[str], values: Sequence[Value]) -> dict[str, Value]:
    """Pair a node's inputs or outputs with their values, leaving out the omitted ones."""
    return {name: value for name, value in zip(names, values, strict=False) if name}
