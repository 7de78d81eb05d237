"""Casts between the four float types that models compute in, and a plan of those for a model."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onnxscope.model.program import Graph, Node
from onnxscope.ops.cast import convert
from onnxscope.values import (
    BFLOAT16,
    FLOAT32,
    MASK_SIZED,
    DType,
    Items,
    Value,
    dtypes_in,
    freeze,
    from_foreign,
    is_tensor,
    limits_of,
    to_host,
)

HALVES: frozenset[DType] = frozenset({np.dtype(np.float16), BFLOAT16})
WIDTHS: frozenset[DType] = HALVES | {FLOAT32, np.dtype(np.float64)}
"""Narrower floats are quantized data, and are never converted."""
RESULT_TYPES = ("to", "dtype", "output_dtype", "output_datatype")
"""The attributes that name the type of a node's result."""


class Cast(NamedTuple):
    """The conversion of one value. In a constant, a mask saturates where data would overflow."""

    dtype: DType
    is_constant: bool = False


class NodeCasts(NamedTuple):
    """The types around one node. None leaves a value as it is."""

    dtype: DType | None
    """The type of its floats, or None if it computes as in the model."""
    reads: tuple[Cast | None, ...]
    writes: Cast | None
    declared: tuple[Cast, ...]
    """From each operand back to its type in the model."""
    is_in_loop: bool = False


@dataclass(frozen=True)
class PrecisionPlan:
    """All the casts that run a model in `dtype`. It is plain data, and holds no tensor."""

    dtype: DType
    nodes: Mapping[Node, NodeCasts]
    stored: Mapping[Graph, Mapping[str, Cast]]
    """For the weights and inputs of each graph, apart from those that stay as they are."""
    declared: Mapping[Graph, Mapping[str, Cast]]
    """From any value back to its type in the model."""


class Caster:
    """Applies a `PrecisionPlan` to values. It converts each of a model's `tensors` only once."""

    def __init__(self, plan: PrecisionPlan, tensors: Iterable[Value]) -> None:
        self.plan = plan
        self.lasting = {id(tensor) for tensor in tensors}
        """The ids of those tensors and of their conversions, all of which outlive this."""
        self._converted: dict[tuple[int, DType], Value] = {}

    def cast(self, value: Value, cast: Cast | None) -> Value:
        if cast is None:
            return value
        if not (cast.is_constant and is_tensor(value) and value.dtype != cast.dtype):
            return in_width(value, cast.dtype)
        if id(value) not in self.lasting:
            return _constant_in_width(value, cast.dtype)
        if (key := (id(value), cast.dtype)) not in self._converted:
            converted = self._converted.setdefault(key, _constant_in_width(value, cast.dtype))
            self.lasting.add(id(converted))
        return self._converted[key]

    def converted(self) -> list[Value]:
        return [*self._converted.values()]

    def stored(self, graph: Graph, values: Mapping[str, Value]) -> dict[str, Value]:
        """Convert a graph's weights or inputs."""
        casts = self.plan.stored[graph]
        return {name: self.cast(value, casts.get(name)) for name, value in values.items()}

    def read(self, node: Node, operands: Sequence[Value]) -> list[Value]:
        """Return the operands as the node sees them."""
        return [*map(self.cast, operands, self.plan.nodes[node].reads)]

    def written(self, node: Node, results: Sequence[Value]) -> list[Value]:
        """Return the results as the node hands them on."""
        return [self.cast(value, self.plan.nodes[node].writes) for value in results]

    def replacement(self, graph: Graph, name: str, given: Any, old: Value) -> Any:
        """Give a user's floats the type of those they replace, from the model's or the run's."""
        if isinstance(old, list) and isinstance(given, list | tuple):
            first = old[0] if old else np.empty(0, self.plan.dtype)
            return [self.replacement(graph, name, item, first) for item in given]
        declared, given = self.plan.declared[graph][name], from_foreign(given)
        if widths_in([old]) and widths_in([given]) & {self.plan.dtype, declared.dtype}:
            return self.cast(given, declared._replace(dtype=old.dtype))
        return given


def widths_in(values: Iterable[Value]) -> set[DType]:
    """Return the float types among values, those in sequences included."""
    return {*dtypes_in(values)} & WIDTHS


def widest(dtypes: Iterable[DType]) -> DType:
    """Return the type to compute a mix of floats in, which is at least float32."""
    return max((FLOAT32, *dtypes), key=lambda dtype: dtype.itemsize)


def in_width(value: Value, dtype: DType) -> Value:
    """Round or widen a float tensor, or those of a sequence. Return anything else as it is."""
    if isinstance(value, list):
        is_right = widths_in([value]) <= {dtype}
        return value if is_right else Items(in_width(item, dtype) for item in value)
    if not is_tensor(value) or value.dtype == dtype or value.dtype not in WIDTHS:
        return value
    if not isinstance(value, np.ndarray | np.generic):
        with value.device:
            return convert(sys.modules["cupy"], value, dtype)
    with np.errstate(all="ignore"):
        return freeze(np.asarray(convert(np, value, dtype)))


def _constant_in_width(value: Value, dtype: DType) -> Value:
    """Like `in_width`, except that a mask's extreme value saturates and does not overflow."""
    if is_tensor(value) and value.size and value.dtype in WIDTHS - {dtype}:
        largest = float(limits_of(dtype).max)
        if largest < float(limits_of(value.dtype).max):
            value = _saturated(to_host(value), largest)
    return in_width(value, dtype)


def _saturated(x: Value, largest: float) -> Value:
    with np.errstate(all="ignore"):
        if float(x.min()) > -MASK_SIZED and float(x.max()) < MASK_SIZED:
            return x
        x = x.astype(widest([x.dtype]), copy=False)
        is_mask = np.isfinite(x) & (np.abs(x) >= MASK_SIZED)
        return np.where(is_mask, np.clip(x, -largest, largest), x)
