"""Einstein summation, as a chain of matrix products.

`numpy.einsum` keeps integers, and in older releases batched products, away from BLAS.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxscope.ops.checks import check_fits
from onnxscope.ops.linear import matmul
from onnxscope.ops.reduce import reduce_sum
from onnxscope.ops.registry import op
from onnxscope.ops.terms.query import Part, Query
from onnxscope.ops.terms.sums import Factors, products, terms
from onnxscope.values import Array, ArrayModule

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_FIRST_ELLIPSIS_LABEL = 0x100  # The axes under an ellipsis get labels that no equation can use.


class _Factor(NamedTuple):
    array: Array
    labels: str


def _einsum_terms(query: Query) -> list[Part] | None:
    """It covers one operand or two, without diagonals, that share the axes which are summed."""
    shapes = [*map(query.shape, range(len(query.operands)))]
    labelled, output = _parse(query.setting("equation"), [*map(len, shapes)])
    at = dict(zip(output, query.index, strict=True))
    sizes = [dict(zip(*each, strict=True)) for each in zip(labelled, shapes, strict=True)]
    summed = [{label: n for label, n in own.items() if label not in at} for own in sizes]
    if len(shapes) > 2 or summed[0] != summed[-1] or [*map(len, sizes)] != [*map(len, shapes)]:
        return None
    boxes = [
        tuple(min(at[label], n - 1) if label in at else range(n) for label, n in own.items())
        for own in sizes
    ]
    if len(boxes) == 1:
        return [terms(query, 0, boxes[0])]
    order = np.arange(math.prod(summed[1].values())).reshape([*summed[1].values()])
    turned = order.transpose([[*summed[1]].index(label) for label in summed[0]])
    return products(query, Factors(0, boxes[0], turned), Factors(1, boxes[1]))


@op("Einsum", traits=["bilinear", "product"], terms=_einsum_terms)
def einsum(xp: ArrayModule, *operands: Array, equation: str) -> Array:
    terms, output = _parse(equation, [operand.ndim for operand in operands])
    factors = [_diagonal(*pair) for pair in zip(operands, terms, strict=True)]
    sizes = _sizes(factors)
    factors = [_without_broadcast_axes(factor, sizes) for factor in factors]

    def still_needed(*chosen: int) -> set[str]:
        others = (factor.labels for i, factor in enumerate(factors) if i not in chosen)
        return set(output).union(*others) & set().union(*(factors[i].labels for i in chosen))

    def product_size(pair: tuple[int, int]) -> int:
        return math.prod(sizes[label] for label in still_needed(*pair))

    factors = [_summed(xp, factor, still_needed(i)) for i, factor in enumerate(factors)]
    while len(factors) > 1:
        i, j = min(itertools.combinations(range(len(factors)), 2), key=product_size)
        factors[i] = _product(xp, factors[i], factors[j], still_needed(i, j), sizes)
        del factors[j]
    array, labels = factors[0]
    return array.transpose([labels.index(label) for label in output])


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Return a label for each axis of each operand, and of the output."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if not all(map(_TERM.fullmatch, (*terms, output))):
        raise ValueError(f"the equation {equation!r} is malformed")
    if len(terms) != len(ranks):
        raise ValueError(f"the equation has {len(terms)} terms for {len(ranks)} operands")
    if not arrow:
        once = (label for label in left if label.isalpha() and left.count(label) == 1)
        output = "..." + "".join(sorted(once))
    pairs = list(zip(terms, ranks, strict=True))
    span = max((rank - len(t.replace("...", "")) for t, rank in pairs if "..." in t), default=0)
    hidden = "".join(chr(_FIRST_ELLIPSIS_LABEL + axis) for axis in range(span))
    for term, rank in pairs:
        if len(term.replace("...", hidden)) != rank:
            note = f", where an ellipsis stands for {len(hidden)} axes" if "..." in term else ""
            raise ValueError(f"the term {term!r} does not fit an operand of rank {rank}{note}")
    for label in output.replace("...", ""):
        if output.count(label) > 1 or label not in left:
            raise ValueError(f"the output label {label!r} is repeated, or in no operand")
    return [term.replace("...", hidden) for term in terms], output.replace("...", hidden)


def _diagonal(array: Array, labels: str) -> _Factor:
    """Merge the axes that share a label."""
    for label in dict.fromkeys(labels):
        while (first := labels.index(label)) != (last := labels.rindex(label)):
            if array.shape[first] != array.shape[last]:
                raise ValueError(f"the diagonal {label!r} is not square in shape {array.shape}")
            array = array.diagonal(0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    return _Factor(array, labels)


def _sizes(factors: Sequence[_Factor]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for array, labels in factors:
        for label, size in zip(labels, array.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = label if label.isascii() else "..."
                raise ValueError(f"the label {name!r} has the sizes {sizes[label]} and {size}")
    return sizes


def _without_broadcast_axes(factor: _Factor, sizes: dict[str, int]) -> _Factor:
    axes = zip(factor.labels, factor.array.shape, strict=True)
    own = {label: size for label, size in axes if size == sizes[label]}
    return _Factor(factor.array.reshape(tuple(own.values())), "".join(own))


def _summed(xp: ArrayModule, factor: _Factor, kept: set[str]) -> _Factor:
    array, labels = factor
    if axes := tuple(axis for axis, label in enumerate(labels) if label not in kept):
        array = reduce_sum(xp, array, axes).squeeze(axes).astype(array.dtype, copy=False)
    return _Factor(array, "".join(label for label in labels if label in kept))


def _product(
    xp: ArrayModule, a: _Factor, b: _Factor, kept: set[str], sizes: dict[str, int]
) -> _Factor:
    """Multiply two factors, summing over the labels that they share and that are not kept."""
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def stacked(factor: _Factor, *groups: list[str]) -> Array:
        order = [factor.labels.index(label) for group in groups for label in group]
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return factor.array.transpose(order).reshape(shape)

    labels = "".join(batch + rows + columns)
    shape = [sizes[label] for label in labels]
    check_fits(shape, a.array.dtype)
    left, right = stacked(a, batch, rows, inner), stacked(b, batch, inner, columns)
    return _Factor((matmul(xp, left, right) if inner else left * right).reshape(shape), labels)
