"""Rules for the operators that move elements, or choose among them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np

from onnxscope.ops.terms.query import (
    Box,
    Part,
    Query,
    Rule,
    number_at,
    read,
    real,
    tensors_in,
    whole,
    with_tensors,
)
from onnxscope.values import HostArray, is_tensor

_ONLY_JUST = 1e-300  # How far a candidate loses that ties with the chosen one.


def in_order(query: Query) -> list[Part]:
    """The rule of an operator that keeps the elements of its first operand in their order."""
    index, result = query.index, query.results[query.output]
    if is_tensor(result) and (shape := query.shape()) != result.shape:
        place, coordinates = 0, []
        for size, at in zip(result.shape, index, strict=True):
            place = place * size + at
        for size in reversed(shape):
            place, at = divmod(place, size)
            coordinates.append(at)
        index = tuple(coordinates[::-1])
    return [query.one(0, index)]


def moved(query: Query, data: Sequence[int] = (0,), **attributes: object) -> list[Part]:
    """The rule of any operator that moves the elements of its `data` operands.

    It runs the kernel on their coordinates, one axis at a time, so that those take no memory. An
    element that the kernel fills in with 0 comes from none.
    """
    tensors = [
        (operand, item, tensor.shape)
        for operand in data
        if query.has(operand)
        for item, tensor in tensors_in(query.operands[operand])
    ]

    def traced(labels: Sequence[HostArray], axis: int) -> int:
        """Return the label that arrives, if each tensor has its own along an axis."""
        spread = (
            _along(each, shape, axis) for each, (*_, shape) in zip(labels, tensors, strict=True)
        )
        operands = [
            with_tensors(value, spread) if position in data else value
            for position, value in enumerate(query.operands)
        ]
        return int(number_at(query.run(operands, **attributes), query.index))

    numbers = _counting(len(tensors) + 1)
    if not (number := traced([numbers[n + 1 : n + 2] for n in range(len(tensors))], -1)):
        return []
    operand, item, shape = tensors[number - 1]
    coordinates = []
    for axis, size in enumerate(shape):
        labels = [(own := _counting(size))[:1]] * len(tensors)
        labels[number - 1] = own
        coordinates.append(traced(labels, axis) if size > 1 else 0)
    return [query.one(operand, (*item, *coordinates))]


def joined(query: Query) -> list[Part]:
    """The rule of an operator that moves the elements of all its operands."""
    return moved(query, range(len(query.operands)))


def moved_by(chooser: int, data: Sequence[int] = (0,)) -> Rule:
    """Return the rule of a mover in which any element of one operand can decide what moves."""

    def rule(query: Query) -> list[Part] | None:
        if query.setting("reduction", "none") != "none":
            return None
        parts = moved(query, data)
        if not query.has(chooser):
            return parts
        choosers = query.one(chooser, whole(shape := query.shape(chooser)), "chooser")
        if len(data) > 1 and parts[0].operand == data[-1]:
            # An update's own index comes first. Any other could have taken its place.
            pairs = zip(parts[0].box, shape, query.shape(data[-1]), strict=False)
            own = [at for at, *_ in takewhile(lambda each: each[1] == each[2], pairs)]
            choosers.sizes -= 1
            choosers.sizes.reshape(shape)[*own] = 0
        return [*parts, choosers]

    return rule


def chosen_from(candidates: Callable[[Query], Box]) -> Rule:
    """Return the rule of an operator whose first result is one of some elements of its operand."""
    return lambda query: choice(query, [(0, candidates(query))])


def chosen_operand(query: Query) -> list[Part]:
    """The rule of an operator whose result is one of its operands, element by element."""
    operands = filter(query.has, range(len(query.operands)))
    return choice(query, [(operand, query.aligned(operand)) for operand in operands])


def choice(query: Query, boxes: Sequence[tuple[int, Box]], winner: int | None = None) -> list[Part]:
    """Return candidates. Unless the `winner` among them is given, the result shows which it is."""
    pieces = [query.read(operand, box) for operand, box in boxes]
    numbers = np.concatenate(pieces)
    if not numbers.size:
        return []
    best = read(query.results[0], query.index) if winner is None else numbers[winner : winner + 1]
    is_best = (numbers == best) | ((numbers != numbers) & (best != best))
    gaps = np.where(is_best, 0, np.fmin(np.abs(real(numbers) - real(best)), math.inf) + _ONLY_JUST)
    sizes = -_ONLY_JUST - gaps
    sizes[gaps.argmin() if winner is None else winner] = 1
    parts = []
    for (operand, box), piece in zip(boxes, pieces, strict=True):
        own, sizes = sizes[: piece.size], sizes[piece.size :]
        parts.append(Part(operand, box, "candidate", piece, own, own > 0))
    return parts


def _counting(size: int) -> HostArray:
    return np.arange(size, dtype=np.min_scalar_type(size))


def _along(labels: HostArray, shape: tuple[int, ...], axis: int) -> HostArray:
    """Return a view in which a vector runs along one axis, or its only element is everywhere."""
    strides = [0] * len(shape)
    if labels.size > 1:
        strides[axis] = labels.itemsize
    return np.ndarray(shape, labels.dtype, labels, 0, strides)
