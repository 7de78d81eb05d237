"""Follow the sequence axis from a model's inputs through a run, to tell it from others as long."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnxscope.comparison.alignment.layouts import Shape
from onnxscope.model.declared import TensorType
from onnxscope.model.passing import passed_in, passed_out
from onnxscope.model.program import Graph, Node
from onnxscope.ops.registry import has_trait
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame, Frames, Step, innermost, operands_of, results_of
from onnxscope.values import Value, to_host

_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_BROADCASTING = (
    *("Add", "And", "Div", "Equal", "Expand", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("Max", "Mean", "Min", "Mod", "Mul", "Or", "Pow", "Sub", "Sum", "Where", "Xor"),
)


class Axes(NamedTuple):
    """The shape of a value that depends on the inputs, and which of its axes are the sequence."""

    shape: Shape
    sequence: frozenset[int] | None
    """None if nothing upstream has shown the sequence."""


class SequenceAxes:
    """Says which axes of a run's values are the sequence, alone or merged with the batch.

    `symbol` is what the model calls the sequence's length, if it is known to have a name.
    """

    def __init__(self, journal: Journal, batch: int, length: int, symbol: str | None) -> None:
        self._journal, self._symbol = journal, symbol
        self._batch, self._length = batch, length
        self._steps_read = 0
        self._in_frames: dict[tuple[Frame | None, str], Axes] = {}
        self._by_name: dict[tuple[str, Shape], frozenset[int]] = {}
        for name, value in journal.feeds.items():
            if hasattr(value, "shape"):
                self._note((), name, value.shape, self._of_input(journal.graph, name, value.shape))

    def of(self, name: str, shape: Shape) -> frozenset[int]:
        for step in self._journal.steps[self._steps_read :]:
            self._read(step)
            self._steps_read += 1
        return self._by_name.get((name, shape), frozenset())

    def likeliest(self, shape: Shape) -> set[int]:
        """Return the axis that the shape suggests: the first that fits, as features come last."""
        if shape[:1] == (self._batch * self._length,) and shape[:2] != (self._batch, self._length):
            return {0}
        return {*[axis for axis, size in enumerate(shape) if axis and size == self._length][:1]}

    def _of_input(self, graph: Graph, name: str, shape: Shape) -> set[int] | None:
        """Return an input's sequence axes, or None if its shape leaves them in doubt."""
        declared, fitting = _declared(graph, name, shape), self.likeliest(shape)
        open_axes = {a for a, size in enumerate(declared) if not isinstance(size, int)}
        if self._symbol and declared:  # A fixed size cannot follow the sequence's.
            named = {a for a in open_axes if declared[a] == self._symbol}
            possible = tuple(s if a in open_axes or not a else 0 for a, s in enumerate(shape))
            return named or self.likeliest(possible)
        features = {len(shape) - 1} - open_axes if len(shape) > 2 else set()
        return fitting - features or None

    def _note(self, frames: Frames, name: str, shape: Shape, axes: Iterable[int] | None) -> None:
        sizes = self._length, self._batch * self._length
        found = frozenset(a for a in axes or () if 0 <= a < len(shape) and shape[a] in sizes)
        self._in_frames[innermost(frames), name] = Axes(shape, None if axes is None else found)
        # Two bodies can use one name for two things.
        self._by_name[name, shape] = self._by_name.get((name, shape), found) & found

    def _known(self, frames: Frames, name: str) -> Axes | None:
        while (found := self._in_frames.get((innermost(frames), name))) is None and frames:
            (*outer, frame), graph = frames, frames[-1].graph
            name = name if name in graph.captures else passed_in(frame.node, graph).get(name, "")
            frames = tuple(outer)
        return found

    def _read(self, step: Step) -> None:
        node, frames = step.node, step.frames
        reads = {name: found for name in node.reads if (found := self._known(frames, name))}
        if not reads or has_trait(node, "reads_shape"):
            return
        values = operands_of(step)
        shapes = [getattr(value, "shape", ()) for value in values]
        operands = [
            Axes(
                shape,
                known.sequence if (known := reads.get(name)) and known.shape == shape else None,
            )
            for name, shape in zip(node.inputs, shapes, strict=False)
        ]
        graph = frames[-1].graph if frames else self._journal.graph
        is_reached = any(read.sequence is not None for read in reads.values())
        for name, result in zip(node.outputs, results_of(step), strict=False):
            shape, axes = getattr(result, "shape", ()), None
            if inner := self._from_body(step, name, shape):
                axes = inner.sequence
            elif is_reached and not node.bodies:
                axes = frozenset(_followed(node, operands, values, shape))
            if axes is None or (not axes and _may_add_axes(node, operands, shape)):
                axes = self._guessed(shape, axes)
            if self._symbol in (declared := _declared(graph, name, shape)) and self._symbol:
                axes = frozenset(a for a, size in enumerate(declared) if size == self._symbol)
            self._note(frames, name, shape, axes)

    def _guessed(self, shape: Shape, otherwise: frozenset[int] | None) -> frozenset[int] | None:
        starts_so = len(shape) > 2 and shape[:2] == (self._batch, self._length)
        return frozenset([1]) if starts_so else otherwise

    def _from_body(self, step: Step, name: str, shape: Shape) -> Axes | None:
        for call in (self._journal.calls_of(step.node, innermost(step.frames)) or [])[-1:]:
            inner = self._known(
                (*step.frames, call), passed_out(step.node, call.graph).get(name, "")
            )
            return inner if inner and inner.shape == shape else None
        return None


def _followed(
    node: Node, operands: Sequence[Axes], values: Sequence[Value], shape: Shape
) -> Iterator[int]:
    """Yield the axes of a result that the operands' sequence axes become."""
    kind, rank = node.op_type, len(shape)
    for position, (old, axes) in enumerate(operands):
        for axis in axes or ():
            from_end = axis - len(old)
            if kind in _BROADCASTING:
                yield rank + from_end
            elif kind == "Einsum":
                yield from _by_letter(node, position, from_end, rank)
            elif "MatMul" in kind or kind == "Gemm":
                second = position > 0
                turned = node.attributes.get("transB" if second else "transA") and from_end >= -2
                from_end = -3 - from_end if turned else from_end
                if from_end != (-2 if second else -1) and rank >= len(old) > 1:
                    yield rank + from_end
            elif kind == "Gather":
                at = node.attributes.get("axis", 0) % len(operands[0].shape)
                if position or axis != at:
                    yield at + axis if position else axis if axis < at else rank + from_end
            elif position and kind != "Concat":
                continue
            elif kind == "Transpose":
                yield list(node.attributes.get("perm", range(rank)[::-1])).index(axis)
            elif kind in _RESHAPES:
                step = math.prod(old[axis + 1 :])
                yield from (a for a in range(rank) if math.prod(shape[a + 1 :]) == step)
            elif rank == len(old):
                yield axis
            elif kind.startswith(("Reduce", "Arg")):
                gone = {each % len(old) for each in _reduced(node, values)}
                if axis not in gone:
                    yield axis - sum(each < axis for each in gone)
            elif shape.count(old[axis]) == 1 and rank > len(old):
                yield shape.index(old[axis])


def _may_add_axes(node: Node, operands: Sequence[Axes], shape: Shape) -> bool:
    """Whether an operator that `_followed` does not know gives the sequence more axes."""
    is_known = node.op_type in (*_RESHAPES, *_BROADCASTING, "Einsum", "Gather")
    return (
        not is_known
        and bool(operands and operands[0].sequence)
        and len(shape) > len(operands[0].shape)
    )


def _by_letter(node: Node, position: int, from_end: int, rank: int) -> Iterator[int]:
    terms, _, result = str(node.attributes["equation"]).replace(" ", "").partition("->")
    letters, kept = (term.rpartition(".")[2] for term in (terms.split(",")[position], result))
    if -from_end <= len(letters) and letters[from_end] in kept:
        yield rank - len(kept) + kept.index(letters[from_end])


def _reduced(node: Node, values: Sequence[Value]) -> Iterable[int]:
    given = to_host(values[1]) if len(values) > 1 else None
    spelled = node.attributes.get("axes", node.attributes.get("axis", 0))
    return map(int, np.ravel(spelled if given is None else given))


def _declared(graph: Graph, name: str, shape: Shape) -> tuple[int | str | None, ...]:
    declared = graph.types.get(name)
    sizes = declared.shape if isinstance(declared, TensorType) else None
    return sizes if sizes and len(sizes) == len(shape) else ()
