"""The general method, for a node without a rule: change its operands, and see what matters.

It halves the changed elements again and again, and keeps to the half that moves the result most.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from onnxscope.ops.terms.query import (
    Index,
    Part,
    broadcast,
    differ,
    read,
    real,
    tensors_in,
    with_tensors,
)
from onnxscope.values import HostArray, Value, is_float, to_host

Reads: TypeAlias = Mapping[str, Value]
Compute: TypeAlias = Callable[[Reads], HostArray | None]
"""From what a node reads to the one element of its result, or None if it cannot run."""

_WORK = 2**25  # Elements that all runs together may read.
_MOST_RUNS = 2000
_STRENGTHS = (1 / 16, 2)  # Of a disturbance. A result that moves in steps may need the second.


class _Tensor(NamedTuple):
    operand: int
    item: Index
    array: HostArray


class _Span(NamedTuple):
    """Some elements of one tensor, in a row. They sort by their effect, the largest first."""

    rank: float
    tensor: int
    start: int
    stop: int
    effect: float


def probed(
    compute: Compute,
    names: Sequence[str],
    reads: Reads,
    index: Index,
    theirs: Reads | None = None,
) -> list[Part] | None:
    """Return the elements of the values `names` that matter most, or None if the node cannot run.

    With `theirs`, return those that make the result differ from what it is on those.
    """
    if (result := compute(reads)) is None:
        return None
    tensors = _tensors(names, reads)
    ours = [tensor.array for tensor in tensors]
    search = _Search(compute, names, reads, tensors)
    if theirs is not None:
        return search.parts([tensor.array for tensor in _tensors(names, theirs)], ours)
    if not np.isfinite(real(result)).all() and (parts := search.parts([*map(_cured, ours)], ours)):
        return parts
    for strength in _STRENGTHS:
        if parts := search.parts(ours, [_disturbed(x, strength) for x in ours]):
            return parts
    return guessed(names, reads, index)


def guessed(names: Sequence[str], reads: Reads, index: Index) -> list[Part]:
    """Return one element of each operand: a NaN, the one in the same place, or the largest."""
    parts = []
    for operand, item, x in _tensors(names, reads):
        if not x.size:
            continue
        sizes = np.abs(real(x))
        place = tuple(map(int, np.unravel_index(sizes.argmax(), x.shape)))
        fits = x.ndim <= len(index) and all(
            isinstance(at, int) and (at < size or size == 1)
            for at, size in zip(index[::-1], x.shape[::-1], strict=False)
        )
        if fits and not (np.isfinite(sizes[broadcast(x.shape, index)]) > np.isfinite(sizes[place])):
            place = broadcast(x.shape, index)
        parts.append(Part(operand, (*item, *place), "operand", read(x, place), np.ones(1), 1.0))
    return parts


class _Search:
    """Finds the elements that matter in going from one set of operands to another."""

    def __init__(
        self, compute: Compute, names: Sequence[str], reads: Reads, tensors: Sequence[_Tensor]
    ) -> None:
        self._compute, self._names, self._reads, self._tensors = compute, names, reads, tensors
        self._runs = 0
        self._budget = min(_WORK // max(sum(each.array.size for each in tensors), 1), _MOST_RUNS)

    def parts(self, before: Sequence[HostArray], after: Sequence[HostArray]) -> list[Part]:
        """Return the weightiest element, and as many more as the budget allows."""
        self._runs = 0
        if (start := self._result(before)) is None:
            return []
        changed = [differ(a, b).ravel() for a, b in zip(before, after, strict=True)]

        def tried(tensor: int, *bounds: tuple[int, int]) -> Iterator[_Span]:
            for low, high in bounds:
                if changed[tensor][low:high].any():
                    mixed = before[tensor].astype(_common(before[tensor], after[tensor]), "C")
                    mixed.reshape(-1)[low:high] = after[tensor].flat[low:high]
                    result = self._result([*before[:tensor], mixed, *before[tensor + 1 :]])
                    if result is not None and differ(result, start).any():
                        effect = (real(result) - real(start)).item() or 1.0
                        rank = -abs(effect) if effect == effect else -math.inf
                        yield _Span(rank, tensor, low, high, effect)

        spans = [s for tensor, x in enumerate(before) for s in tried(tensor, (0, x.size))]
        found: list[_Span] = []
        heapq.heapify(spans)
        while spans and (not found or self._runs < self._budget):
            halves = [heapq.heappop(spans)]
            while halves and (span := halves[0]).stop - span.start > 1:
                middle = (span.start + span.stop) // 2
                halves = sorted(tried(span.tensor, (span.start, middle), (middle, span.stop)))
                for lesser in halves[1:]:
                    heapq.heappush(spans, lesser)
            found += halves[:1]
            if self._runs > _MOST_RUNS:
                break
        return [self._part(span, before, after) for span in sorted(found)]

    def _part(self, span: _Span, before: Sequence[HostArray], after: Sequence[HostArray]) -> Part:
        operand, item, x = self._tensors[span.tensor]
        place = tuple(map(int, np.unravel_index(span.start, x.shape)))
        old, new = (real(read(side[span.tensor], place)) for side in (before, after))
        size = np.array([min(-span.rank, np.finfo(float).max)])
        return Part(
            operand, (*item, *place), "operand", read(x, place), size, span.effect / (new - old)
        )

    def _result(self, arrays: Sequence[HostArray]) -> HostArray | None:
        self._runs += 1
        waiting = iter(arrays)
        reads = {name: with_tensors(self._reads[name], waiting) for name in self._names}
        return self._compute({**self._reads, **reads})


def _tensors(names: Sequence[str], reads: Reads) -> list[_Tensor]:
    return [
        _Tensor(operand, item, to_host(tensor))
        for operand, name in enumerate(names)
        for item, tensor in tensors_in(reads[name])
    ]


def _common(a: HostArray, b: HostArray) -> np.dtype[np.generic]:
    return max(a.dtype, b.dtype, key=lambda dtype: dtype.itemsize)


def _cured(x: HostArray) -> HostArray:
    return np.where(np.isfinite(x), x, x.dtype.type(1)) if is_float(x.dtype) else x


def _disturbed(x: HostArray, strength: float) -> HostArray:
    """Return a tensor whose elements have each moved by a share of their size, up or down."""
    if x.dtype.kind in "bO":
        return np.asarray(~x if x.dtype.kind == "b" else x + "?", x.dtype)
    if x.dtype.kind == "c" or is_float(x.dtype):
        signs = np.random.default_rng(0).integers(0, 2, x.shape, np.int8) * 2 - 1
        sizes = np.nan_to_num(np.abs(real(x)), nan=0, posinf=0)
        steps = np.where(sizes > 0, sizes, (sizes.mean() if sizes.any() else 1) / 16) * strength
        return np.asarray(
            x.astype(complex if x.dtype.kind == "c" else float) + steps * signs
        ).astype(x.dtype)
    # Integers move towards 0, so that an index stays in range.
    wide = x.astype(np.uint64 if x.dtype == np.uint64 else np.int64)
    step = np.maximum(np.abs(wide) // 2, 1) if strength > 1 else 1
    return np.asarray(np.where(wide > 0, wide - step, wide + step)).astype(x.dtype)
