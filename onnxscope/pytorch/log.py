"""What a call of a module did, as plain data. Tensors go by their numbers, in order of making."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from onnxscope.values import HostArray, Value

READS = frozenset(
    {"__bool__", "__float__", "__index__", "__int__", "__len__", "item", "numel", "numpy"}
    | {"__array__", "shape", "size", "tolist"}
)
"""The operations that turn a tensor or its shape into Python's values, which no export follows."""
UNSEEN = "code that cannot be seen"
"""The operation that stands for whatever made a tensor out of sight, as NumPy or C++ can."""
WHOLE_WEIGHT = 4096
"""Up to so many elements, a weight's fingerprint is the weight."""


class Line(NamedTuple):
    """A line of Python."""

    file: str
    number: int
    text: str
    indent: int = 0
    function: int = 0
    """The number of the first line of the function around it."""

    def __str__(self) -> str:
        return f"{self.file}:{self.number}: {self.text}".removesuffix(": ")


@dataclass(eq=False, slots=True)
class Operation:
    """One call of a function of PyTorch, or of a module whose inside cannot be seen."""

    name: str
    module: str
    """The path of the innermost module, as in `named_modules`."""
    line: Line
    operands: list[int]
    results: list[int]
    """The tensors that it has made, or changed in place."""
    numbers: tuple[float, ...]
    """Those among its arguments or, for one of `READS`, those that it returned."""


class Weight(NamedTuple):
    """A parameter or a buffer. A copy would take longer than the call, so it has a fingerprint."""

    name: str
    shape: tuple[int, ...]
    fingerprint: HostArray | None
    """Its elements if they are few, and else the products of its rows with `probes`."""
    tolerance: float
    """How far rounding can move the fingerprint, for its size."""


Kind: TypeAlias = Literal["result", "missing", "extra", "constant", "weight"]


@dataclass(frozen=True)
class Counterpart:
    """What PyTorch does in the place of a node. All but `module` and `lines` are for a culprit."""

    module: str
    lines: tuple[str, ...]
    """Those that can be at fault, as "model.py:23: x = x * 2", the likeliest first."""
    kind: Kind | None = None
    cause: str = ""
    parameter: str | None = None

    @property
    def source(self) -> str:
        return self.lines[0] if self.lines else ""


@cache
def probes(length: int, rank: int) -> HostArray:
    """Return fixed vectors. A filter gets two, whose ratio survives the folding of a BatchNorm."""
    turns = np.arange(1, length + 1) ** 2 * np.array([[0.6180339887], [0.4142135624]])
    return np.asarray(np.sin(2 * np.pi * (turns % 1))[: 1 + (rank > 2)], np.float32)


@dataclass(eq=False)
class Log:
    """The tensors and operations of one call."""

    title: str
    values: list[Value] = field(default_factory=list)
    """Each tensor as it was made. None for a weight, and for one that cannot be read."""
    weights: dict[int, Weight] = field(default_factory=dict)
    operations: list[Operation] = field(default_factory=list)
    inputs: dict[str, int] = field(default_factory=dict)
    settings: dict[str, int] = field(default_factory=dict)
    """The arguments that are Python's numbers. An export may or may not take them as inputs."""
    outputs: dict[str, int] = field(default_factory=dict)
    inner: dict[str, int] = field(default_factory=dict)
    """The inputs and outputs of the submodules."""
    notes: list[str] = field(default_factory=list)

    @cached_property
    def makers(self) -> dict[int, Operation]:
        return {tensor: each for each in self.operations for tensor in each.results}

    @cached_property
    def readers(self) -> dict[int, list[Operation]]:
        """For each tensor, the operations that make others of it."""
        readers: dict[int, list[Operation]] = {}
        for operation in self.operations:
            for tensor in dict.fromkeys(operation.operands) if operation.results else ():
                readers.setdefault(tensor, []).append(operation)
        return readers

    def upstream(self, tensors: Iterable[int], known: Container[int] = ()) -> set[int]:
        """Return some tensors with all that they were made of, short of the `known` ones."""
        found = set(waiting := [*tensors])
        while waiting:
            maker = self.makers.get(waiting.pop())
            new = [
                t for t in (maker.operands if maker else ()) if t not in found and t not in known
            ]
            found.update(new)
            waiting += new
        return found

    def downstream(self, tensors: Iterable[int]) -> set[int]:
        """Return some tensors with all that was made of them."""
        found = set(waiting := [*tensors])
        while waiting:
            readers = self.readers.get(waiting.pop(), ())
            new = {tensor for reader in readers for tensor in reader.results} - found
            found |= new
            waiting += new
        return found
