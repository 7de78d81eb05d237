"""Rules that weigh operands by their influence: elementwise functions and normalisations."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from onnxscope.ops.terms.query import Box, Part, Query, differ, read, real
from onnxscope.ops.terms.sums import along_axis, reduced
from onnxscope.values import HostArray, is_float

_NUDGE = 1e-6
_STEPS = 1e4  # Of influence. Finer ones would part that of a quotient's two operands.
_BELOW_OWN = 0.999  # Keeps an element's own operand ahead of one that is as influential.


def elementwise(
    query: Query,
    boxes: Sequence[Box] | None = None,
    function: Callable[..., HostArray] | None = None,
) -> list[Part]:
    """The rule of an operator that reads one element of each operand.

    An operand's influence is how far the result moves if it grows by a small share. Give the
    `boxes` if they are not those of broadcasting, and a `function` of floats if the kernel does not
    take vectors.
    """
    present = [*filter(query.has, range(len(query.operands)))]
    boxes = boxes or [*map(query.aligned, present)]
    if len(present) == 1:
        return [query.one(0, boxes[0], "operand")]
    elements = [query.read(*each) for each in zip(present, boxes, strict=True)]
    operands = [real(x) if function or is_float(x.dtype) else x for x in elements]

    def results(changes: Sequence[HostArray]) -> HostArray:
        """Return the result as it is, and then with each operand changed in turn."""
        columns = [x.repeat(len(operands) + 1) for x in operands]
        for place, (column, changed) in enumerate(zip(columns, changes, strict=True), 1):
            column[place] = changed[0]
        return real(function(*columns) if function else query.run(columns))

    nudged = [*map(_nudged, operands)]
    for n, x in enumerate(operands) if query.others else ():  # A step has no slope, but a secant.
        other = read((query.others or ())[present[n]], boxes[n]).astype(x.dtype)
        nudged[n] = other if differ(x, other).any() else nudged[n]
    y, x = results(nudged), np.concatenate([*map(real, operands)])
    slopes = (y[1:] - y[0]) / (np.concatenate([*map(real, nudged)]) - x)
    slopes[(slopes == 0) & (y[1:] != y[0])] = np.finfo(float).tiny  # As a step to infinity has it.
    if not np.isfinite(x).all():
        sizes = (~np.isfinite(x)).astype(float)
    elif not np.isfinite(y[0]):  # The operand is at fault that is harmless as a 1.
        sizes = np.isfinite(results([*map(np.ones_like, operands)])[1:]).astype(float)
    else:
        sizes = np.fmax(np.abs(slopes * [o.dtype.kind != "f" or o.item() for o in operands]), 0)
        sizes = np.rint(sizes * (_STEPS / (sizes.max() or 1)))
    return [
        Part(operand, boxes[n], "operand", elements[n], sizes[n : n + 1], slopes[n : n + 1])
        for n, operand in enumerate(present)
    ]


def _nudged(x: HostArray) -> HostArray:
    if x.dtype.kind == "f":
        return x + _NUDGE * (abs(x.item()) or 1)
    if x.dtype.kind in "iu":  # Towards 0, but never to it, since it may be a divisor.
        return np.asarray([(n := x.item()) + (-1 if n > 1 or n == -1 else 1)], x.dtype)
    return ~x if x.dtype.kind == "b" else x


def place_in(box: Box, index: Sequence[int]) -> int:
    """Return the number of an element among those of a box."""
    place = 0
    for span, at in zip(box, index, strict=True):
        if isinstance(span, range):
            place = place * len(span) + span.index(at)
    return place


def from_axis_on(query: Query) -> Box:
    rank = len(query.shape())
    return reduced(query, range(query.setting("axis", -1) % rank, rank))


def softmax_terms(query: Query) -> list[Part]:
    """The rule of Softmax and LogSoftmax: an element's own score, and the others by probability."""
    box = along_axis(query) if query.node.opset >= 13 else from_axis_on(query)
    x, own = real(numbers := query.read(0, box)), place_in(box, query.index)
    shares = np.exp(x - x.max())
    shares /= shares.sum()
    sizes, slopes = shares * _BELOW_OWN, -shares
    sizes[own] = 1
    slopes[own] += 1
    return [Part(0, box, "operand", numbers, sizes, slopes)]


def normalised(
    query: Query,
    group: Box,
    scale: tuple[int, Box],
    bias: tuple[int, Box] | None = None,
    *,
    is_centred: bool = True,
    added: Sequence[int] = (),
) -> list[Part]:
    """Return the parts of `(x - mean) / deviation * scale + bias`, within a `group` of elements.

    x is the first operand, plus those that are `added` to it.
    """
    boxes = {operand: _broadcast_box(query.shape(operand), group) for operand in (0, *added)}
    found = {operand: query.read(operand, box) for operand, box in boxes.items()}
    addends = {operand: real(numbers) for operand, numbers in found.items()}
    x, own = np.sum([*addends.values()], axis=0), place_in(group, query.index)
    x = x - x.mean() if is_centred else x
    deviation = np.sqrt(x @ x / x.size + query.setting("epsilon", 0.0))
    x /= deviation
    gain = real(scales := query.read(*scale)).item()
    slopes = (x * x[own] + is_centred) / -x.size
    slopes[own] += 1
    # The others act through the deviation and the mean.
    pulls = (np.abs(x * x[own]) + is_centred) * np.abs(x) / x.size
    sizes = np.minimum(pulls, _BELOW_OWN * abs(x[own])) * abs(gain)
    sizes[own] = size = abs(gain * x[own])
    slopes *= gain / deviation
    largest = np.max(np.abs([*addends.values()]), axis=0) if added else None
    parts = []
    for operand, box in boxes.items():
        weights = sizes if largest is None else sizes * np.abs(addends[operand]) / largest
        parts.append(Part(operand, box, "operand", found[operand], weights, slopes))
    parts.append(Part(*scale, "operand", scales, np.array([size]), x[own]))
    if bias and query.has(bias[0]):
        shift = query.read(*bias)
        parts.append(Part(*bias, "operand", shift, np.abs(real(shift)), 1.0))
    return parts


def layer_normalised(query: Query, *, is_centred: bool = True) -> list[Part] | None:
    """The rule of LayerNormalization's first result, and of RMSNormalization's."""
    if query.output:
        return None
    bias = (2, query.aligned(2)) if query.has(2) else None
    return normalised(
        query, from_axis_on(query), (1, query.aligned(1)), bias, is_centred=is_centred
    )


def root_normalised(query: Query) -> list[Part] | None:
    return layer_normalised(query, is_centred=False)


def _broadcast_box(shape: tuple[int, ...], box: Box) -> Box:
    own = zip(shape, box[len(box) - len(shape) :], strict=True)
    return tuple([0 if size == 1 and not isinstance(span, range) else span for size, span in own])
