"""What a rule is asked, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from onnxscope.model.program import Node
from onnxscope.values import Array, HostArray, Value, is_numeric, is_tensor, to_host

Index: TypeAlias = tuple[Any, ...]
"""Where an element is: the item of a sequence or the key of a map, and then its coordinates."""
Box: TypeAlias = tuple[Any, ...]
"""An `Index` in which some coordinates are ranges."""
Role: TypeAlias = Literal["moved", "candidate", "chooser", "term", "operand"]
Rule: TypeAlias = "Callable[[Query], list[Part] | None]"


@dataclass(slots=True)
class Part:
    """The elements of one operand that went into an element. Its arrays are flat."""

    operand: int
    box: Box
    role: Role
    numbers: HostArray
    sizes: HostArray
    """What a term adds to its sum, or how much an operand matters.

    The candidate that was chosen has 1, and the others less than 0 by how far they lost.
    """
    slopes: HostArray | float
    """How the result moves with each."""
    products: HostArray | None = None
    """For factors, which product each is in. Two parts with these share their `sizes`."""

    def index(self, number: int) -> Index:
        coordinates = []
        for span in reversed(self.box):
            if isinstance(span, range):
                number, place = divmod(number, len(span))
                span = span[place]
            coordinates.append(span)
        return tuple(coordinates[::-1])


@dataclass(slots=True)
class Query:
    """One element of a node's result, with all that the node was given and gave."""

    node: Node
    kernel: Any
    """The node's `Kernel`."""
    attributes: Mapping[str, Any]
    """As the kernel gets them, with their defaults."""
    operands: Sequence[Value]
    results: Sequence[Value]
    output: int
    index: Index
    others: Sequence[Value] | None = None
    """In a comparison, the other side's operands."""

    def has(self, operand: int) -> bool:
        return operand < len(self.operands) and self.operands[operand] is not None

    def shape(self, operand: int = 0) -> tuple[int, ...]:
        return tuple(self.operands[operand].shape)

    def setting(self, name: str, default: Any = None) -> Any:
        """Return an attribute, or as Python numbers the input that has taken its place."""
        if name in self.attributes or name not in (names := self.kernel.parameters):
            return self.attributes.get(name, default)
        position = names.index(name)
        return to_host(self.operands[position]).tolist() if self.has(position) else default

    def aligned(self, operand: int) -> Box:
        """Return the element of an operand that broadcasting puts at the index."""
        return broadcast(self.shape(operand), self.index)

    def read(self, operand: int, box: Box) -> HostArray:
        return read(self.operands[operand], box)

    def one(self, operand: int, box: Box, role: Role = "moved") -> Part:
        """Return elements that pass into the result as they are or, as a chooser, not at all."""
        numbers, weight = self.read(operand, box), float(role != "chooser")
        return Part(operand, box, role, numbers, np.zeros(numbers.size) + weight, weight)

    def run(self, operands: Sequence[Value], **attributes: Any) -> Value:
        """Return what the kernel makes of other operands, on the host and in their own types."""
        arguments = [
            value.tolist() if position in self.kernel.numbers and value is not None else value
            for position, value in enumerate(map(to_host, operands))
        ]
        made = self.kernel.function(np, *arguments, **{**self.attributes, **attributes})
        return made[self.output] if isinstance(made, tuple) else made


def broadcast(shape: Sequence[int], index: Index) -> Box:
    """Return the element of a tensor that broadcasting puts at an index."""
    own = index[len(index) - len(shape) :] if len(shape) <= len(index) else (0,) * len(shape)
    return tuple([0 if size == 1 else at for size, at in zip(shape, own, strict=True)])


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def read(value: Value, box: Box) -> HostArray:
    """Return some elements of a value, as a vector on the host. Only those leave a GPU."""
    while type(value) is not np.ndarray and not is_tensor(value):
        if isinstance(value, dict):
            return _as_array(value[box[0]]).ravel()
        value, box = value[box[0]], box[1:]
    cut = [_as_slice(span) if type(span) is range else span for span in box]
    piece: HostArray = to_host(value[*cut, ...])
    return piece.ravel()


def number_at(value: Value, index: Index) -> Any:
    """Return one element as a Python number, boolean or string."""
    return read(value, index).item()


def real(numbers: HostArray) -> HostArray:
    """Return elements as float64: a complex one by its magnitude, and a string as 0."""
    if is_numeric(numbers.dtype):
        return numbers.astype(np.float64)
    return np.abs(numbers).astype(float) if numbers.dtype.kind == "c" else np.zeros(numbers.shape)


def differ(a: HostArray, b: HostArray) -> HostArray:
    """Return which elements differ. NaN equals NaN."""
    if a.dtype != b.dtype and is_numeric(a.dtype):
        a, b = real(a), real(b)
    return np.asarray((a != b) & ((a == a) | (b == b)))


def tensors_in(value: Value) -> Iterator[tuple[Index, Array]]:
    """Yield the tensors of a value, each with what comes before its coordinates in an index."""
    if is_tensor(value):
        yield (), value
    elif isinstance(value, dict):
        yield from (((key,), _as_array(item)) for key, item in value.items())
    elif value is not None:
        for place, item in enumerate(value):
            yield from (((place, *rest), tensor) for rest, tensor in tensors_in(item))


def layout_of(value: Value) -> list[tuple[Index, tuple[int, ...]]]:
    """Return what two values must have in common for their elements to pair up."""
    return [(item, tensor.shape) for item, tensor in tensors_in(value)]


def with_tensors(value: Value, tensors: Iterator[Array]) -> Value:
    """Return a value with the next tensors in the places of those that `tensors_in` yields."""
    if isinstance(value, dict):
        return {key: next(tensors)[()] for key in value}
    if isinstance(value, list):
        return [with_tensors(item, tensors) for item in value]
    return None if value is None else next(tensors)


def _as_array(item: Any) -> HostArray:
    return np.asarray(item, object if isinstance(item, str) else None)


def _as_slice(span: range) -> slice:
    if not span:
        return slice(0)
    return slice(span.start, span.stop if span.stop >= 0 else None, span.step)
