"""Rules for sums and products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onnxscope.ops.axes import as_tuple
from onnxscope.ops.terms.query import Box, Part, Query, Rule, broadcast, real
from onnxscope.values import HostArray


class Factors(NamedTuple):
    """The elements that one operand puts into a sum of products."""

    operand: int
    box: Box
    products: HostArray | None = None
    """Which product each is in, unless they are in order."""
    zero: float = 0.0
    """What is taken off each first."""


def terms(query: Query, operand: int, box: Box, factor: float = 1.0) -> Part:
    """Return elements that are added up, each times one factor."""
    numbers = query.read(operand, box)
    return Part(operand, box, "term", numbers, real(numbers) * factor, factor)


def products(query: Query, a: Factors, b: Factors, factor: float = 1.0) -> list[Part]:
    """Return both sides of a sum of products. `b` is in each, and where `a` is not, it is 0."""
    left, right = query.read(a.operand, a.box), query.read(b.operand, b.box)
    order = np.arange(right.size)
    ours = order if a.products is None else a.products.ravel()
    theirs = order if b.products is None else b.products.ravel()
    x, y = np.zeros((2, right.size))
    x[ours], y[theirs] = real(left) - a.zero, real(right) - b.zero
    sizes = x * y * factor
    return [
        Part(a.operand, a.box, "term", left, sizes[ours], y[ours] * factor, ours),
        Part(b.operand, b.box, "term", right, sizes[theirs], x[theirs] * factor, theirs),
    ]


def added(query: Query, factors: Sequence[float] | None = None) -> list[Part]:
    """The rule of an operator that adds its operands, element by element."""
    factors = factors or [1.0] * len(query.operands)
    return [terms(query, n, query.aligned(n), factor) for n, factor in enumerate(factors)]


def subtracted(query: Query) -> list[Part]:
    return added(query, (1.0, -1.0))


def averaged(query: Query) -> list[Part]:
    return added(query, [1 / len(query.operands)] * len(query.operands))


def multiplied(query: Query) -> list[Part]:
    return products(query, Factors(0, query.aligned(0)), Factors(1, query.aligned(1)))


def matrix_product(query: Query, zeros: tuple[float, float] = (0.0, 0.0)) -> list[Part] | None:
    """The rule of MatMul, and of Gemm with its transposes, factors and third operand."""
    if query.setting("transBatchA") or query.setting("transBatchB"):
        return None
    (a, b), batch = map(query.shape, (0, 1)), [*query.index]
    column, row = (batch.pop() if len(shape) > 1 else None for shape in (b, a))

    def line(shape: tuple[int, ...], at: int | None, is_row: bool) -> Box:
        if at is None:
            return (range(shape[0]),)
        own = (at, range(shape[-1])) if is_row else (range(shape[-2]), at)
        return *broadcast(shape[:-2], tuple(batch)), *own

    left = Factors(0, line(a, row, not query.setting("transA")), zero=zeros[0])
    right = Factors(1, line(b, column, bool(query.setting("transB"))), zero=zeros[1])
    parts = products(query, left, right, query.setting("alpha", 1.0))
    if query.has(2) and (beta := query.setting("beta")):
        parts.append(terms(query, 2, query.aligned(2), beta))
    return parts


def reduced(query: Query, axes: Sequence[int] | None = None) -> Box:
    """Return the elements of the first operand that a reduction takes together."""
    shape = query.shape()
    if axes is None:
        axes = () if (given := query.setting("axes")) is None else as_tuple(given)
        if not axes and not query.setting("noop_with_empty_axes"):
            axes = range(len(shape))
    chosen, index = {axis % len(shape) for axis in axes}, [*query.index]
    if len(index) < len(shape):
        for axis in sorted(chosen):
            index.insert(axis, 0)
    return tuple([range(n) if axis in chosen else index[axis] for axis, n in enumerate(shape)])


def along_axis(query: Query) -> Box:
    return reduced(query, [query.setting("axis")])


def over_space(query: Query) -> Box:
    return reduced(query, range(2, len(query.shape())))


def sum_over(group: Callable[[Query], Box], *, is_mean: bool = False) -> Rule:
    """Return the rule of an operator that adds up some elements of its operand."""

    def rule(query: Query) -> list[Part]:
        box = group(query)
        size = math.prod(len(span) for span in box if isinstance(span, range))
        return [terms(query, 0, box, 1 / max(size, 1) if is_mean else 1.0)]

    return rule


def norm(power: int, *, takes_root: bool = False) -> Rule:
    """Return the rule of a reduction that adds up a power of its operand's magnitudes."""

    def rule(query: Query) -> list[Part]:
        x = real(numbers := query.read(0, box := reduced(query)))
        sizes, slopes = np.abs(x) ** power, power * np.sign(x) * np.abs(x) ** (power - 1)
        if takes_root and 0 < (root := sizes.sum() ** (1 / power)) < math.inf:
            sizes, slopes = sizes / root ** (power - 1), slopes / (power * root ** (power - 1))
        return [Part(0, box, "term", numbers, sizes, slopes)]

    return rule
