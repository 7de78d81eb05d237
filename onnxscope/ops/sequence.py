"""Sequences, which are lists that never change, and optionals, which are their value or None."""

from __future__ import annotations

import numpy as np
import onnx

from onnxscope.ops.axes import along, only_number
from onnxscope.ops.cast import element_type
from onnxscope.ops.checks import checked_axis
from onnxscope.ops.join import concat, cut
from onnxscope.ops.registry import Ints, op
from onnxscope.ops.terms.moves import in_order, moved
from onnxscope.ops.terms.query import Part, Query, whole
from onnxscope.values import Array, ArrayModule, HostArray, Items, Value, compute_type, type_text


@op("SequenceEmpty")
def sequence_empty(xp: ArrayModule, *, dtype: int | None = None) -> list[Array]:
    if dtype is not None:
        element_type(dtype, "dtype")
    return []


@op(
    "SequenceConstruct",
    exact=True,
    traits=["never_rounds"],
    terms=lambda query: [query.one(query.index[0], query.index[1:])],
)
def sequence_construct(xp: ArrayModule, *tensors: Array) -> list[Array]:
    return list(tensors)


@op("SequenceLength", exact=True, traits=["never_rounds", "selects"])
def sequence_length(xp: ArrayModule, sequence: list[Array]) -> HostArray:
    return np.array(len(sequence), np.int64)


def _position(query: Query, default: int = -1) -> int:
    position: int = only_number(query.setting("position", default), "position")
    return position + len(query.operands[0]) if position < 0 else position


def _at_terms(query: Query) -> list[Part]:
    return [
        query.one(0, (_position(query), *query.index)),
        query.one(1, whole(query.shape(1)), "chooser"),
    ]


def _erase_terms(query: Query) -> list[Part]:
    item, *rest = query.index
    return [query.one(0, (item + (item >= _position(query)), *rest))]


def _insert_terms(query: Query) -> list[Part]:
    (item, *rest), position = query.index, _position(query, len(query.operands[0]))
    if item == position:
        return [query.one(1, tuple(rest))]
    return [query.one(0, (item - (item > position), *rest))]


@op(
    "SequenceAt",
    numbers=["position"],
    exact=True,
    traits=["never_rounds", "selects"],
    terms=_at_terms,
)
def sequence_at(xp: ArrayModule, sequence: list[Array], position: Ints | int) -> Array:
    return sequence[_checked_position(position, len(sequence))]


@op(
    "SequenceErase",
    numbers=["position"],
    exact=True,
    traits=["never_rounds", "selects"],
    terms=_erase_terms,
)
def sequence_erase(
    xp: ArrayModule, sequence: list[Array], position: Ints | int | None = None
) -> list[Array]:
    index = _checked_position(-1 if position is None else position, len(sequence))
    return Items.spliced(sequence, index, index + 1, [])


@op(
    "SequenceInsert", numbers=["position"], exact=True, traits=["never_rounds"], terms=_insert_terms
)
def sequence_insert(
    xp: ArrayModule, sequence: list[Array], tensor: Array, position: Ints | int | None = None
) -> list[Array]:
    # Half precision may meet float32 when a node is recomputed from another runtime's values.
    if sequence and compute_type(sequence[0].dtype) != compute_type(tensor.dtype):
        held, given = type_text(sequence[0].dtype, None), type_text(tensor.dtype, None)
        raise TypeError(f"a sequence of {held} cannot take a tensor of {given}")
    index = len(sequence) if position is None else only_number(position, "position")
    if index != len(sequence):
        index = _checked_position(index, len(sequence))
    return Items.spliced(sequence, index, index, [tensor])


def _checked_position(position: Ints | int, length: int) -> int:
    index: int = only_number(position, "position")
    if not -length <= index < length:
        raise IndexError(f"position {index} is out of range for a sequence of length {length}")
    return index % length


@op("SplitToSequence", numbers=["split"], exact=True, traits=["never_rounds"], terms=moved)
def split_to_sequence(
    xp: ArrayModule, x: Array, split: Ints | int | None = None, *, axis: int, keepdims: int
) -> list[Array]:
    axis = checked_axis(axis, x.ndim)
    size = x.shape[axis]
    # `keepdims` is to be ignored beside `split`, but PyTorch exports `unbind` as a split of 1.
    if split is None or split == 1:
        return [x[along(axis, slice(i, i + 1) if keepdims else i)] for i in range(size)]
    if not isinstance(split, int):
        return cut(x, split, axis)
    if split < 1:
        raise ValueError(f"a scalar split must be positive, not {split}")
    return cut(x, [min(split, size - start) for start in range(0, size, split)], axis)


@op("ConcatFromSequence", traits=["never_rounds"], terms=moved)
def concat_from_sequence(
    xp: ArrayModule, sequence: list[Array], *, axis: int, new_axis: int
) -> Array:
    if not sequence:
        raise ValueError("the sequence is empty")
    if not new_axis:
        return concat(xp, *sequence, axis=axis)
    shape = sequence[0].shape
    if others := [item.shape for item in sequence if item.shape != shape]:
        raise ValueError(f"shapes {shape} and {others[0]} do not stack")
    return xp.stack(sequence, axis=checked_axis(axis, len(shape) + 1))


@op("Optional", exact=True, traits=["never_rounds"], terms=in_order)
def optional(xp: ArrayModule, value: Value = None, *, type: onnx.TypeProto | None = None) -> Value:
    return value


@op("OptionalHasElement", exact=True, traits=["never_rounds", "selects"])
def optional_has_element(xp: ArrayModule, value: Value = None) -> HostArray:
    return np.array(value is not None)


@op("OptionalGetElement", exact=True, traits=["never_rounds"], terms=in_order)
def optional_get_element(xp: ArrayModule, value: Value) -> Value:
    if value is None:
        raise ValueError("the optional is empty")
    return value
