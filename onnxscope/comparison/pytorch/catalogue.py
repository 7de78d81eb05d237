"""Look the tensors of a captured call up by what they hold."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from onnxscope.comparison.alignment.samples import is_sampled, sample
from onnxscope.difference.magnitude import norm
from onnxscope.pytorch.log import Log
from onnxscope.values import HostArray, compute_type, is_float, to_host

NOISE = 1e-6
"""Gaps below it are all float32's rounding."""
_TIE = 1.5  # Times the least gap.
_FEWEST_VALUES = 5
_MASK = 1e15
_ORDINARY = 0.75  # The share of a tensor's elements that are taken not to be huge.
_OF_THE_SPREAD = 0.3  # Unrelated tensors with one large mean are near, but not by their spread.


class Near(NamedTuple):
    tensor: int
    gap: float


class Catalogue:
    """The tensors of a log. Those of one size are compared in row-major order, whatever shape."""

    def __init__(self, log: Log, tolerance: float) -> None:
        self._log, self.tolerance = log, tolerance
        self._by_size: dict[tuple[int, bool], list[int]] = defaultdict(list)
        made = {*log.makers, *log.inputs.values(), *log.outputs.values()}
        for tensor in sorted(made):
            if is_sampled(value := log.values[tensor]):
                self._by_size[value.size, is_float(value.dtype)].append(tensor)
        self._samples = cache(self._sampled)

    def nearest(self, ours: HostArray, accepts: Callable[[Near], bool] | None = None) -> list[Near]:
        """Return the tensors that ours is within the tolerance of, and as near as to any other.

        It returns none for a tensor that says too little to rule out chance, such as a mask.
        """
        if not (is_float(ours.dtype) and (tensors := self._by_size.get((ours.size, True)))):
            return []
        picked, (samples, squares) = sample(ours), self._samples(ours.size, True)
        if not (size := picked @ picked):
            return []
        gaps = np.sqrt(np.abs(squares - 2 * (samples @ picked) + size) / size)
        if not (places := np.flatnonzero(gaps <= self.tolerance)).size:
            return []
        if (variety := len(set(picked.tolist()))) < min(_FEWEST_VALUES, ours.size):
            return []
        limit = _OF_THE_SPREAD * picked.std() * math.sqrt(picked.size / size)
        limit = max(limit, 10 * NOISE) if variety >= _FEWEST_VALUES else 10 * NOISE
        # A few huge activations, which language models have, must not hide all the others.
        sizes = np.abs(picked)
        ranked = np.sort(sizes[sizes > 0])
        sizes = np.maximum(sizes, ranked[int(_ORDINARY * (ranked.size - 1))])
        evened = np.linalg.norm((samples[places] - picked) / sizes, axis=1) / norm(picked / sizes)
        found = [
            Near(tensors[n], max(gaps[n], gap))
            for n, gap in zip(places, evened, strict=True)
            if gaps[n] <= limit and gap <= self.tolerance
        ]
        found = _tied([*filter(accepts, found)])
        if len({_memory(self._log.values[near.tensor]) for near in found}) > 1:
            # A sample misses a write to a few elements.
            whole = [Near(t, gap_between(ours, self._log.values[t])) for t, _ in found]
            tied = {near.tensor for near in _tied(whole)}
            found = [near for near in found if near.tensor in tied]
        return found

    def equal(self, ours: HostArray) -> Iterator[int]:
        """Yield the tensors that have the very elements and shape of ours."""
        if tensors := self._by_size.get(kind := (ours.size, is_float(ours.dtype))):
            for place in np.flatnonzero((self._samples(*kind)[0] == sample(ours)).all(axis=1)):
                if np.array_equal(ours, to_host(self._log.values[tensors[place]])):
                    yield tensors[place]

    def _sampled(self, size: int, floats: bool) -> tuple[HostArray, HostArray]:
        samples = np.stack(
            [sample(to_host(self._log.values[t])) for t in self._by_size[size, floats]]
        )
        return samples, np.square(samples).sum(axis=1)


def is_as_near(gap: float, least: float) -> bool:
    return gap <= _TIE * least + NOISE


@np.errstate(all="ignore")
def gap_between(ours: HostArray | None, theirs: HostArray | None) -> float:
    """Return the relative L2 difference of two tensors of one size, or else infinity."""
    if ours is None or theirs is None or not (is_sampled(ours) and is_sampled(theirs)):
        return math.inf
    if ours.size != theirs.size:
        return math.inf
    a, b = (
        x.astype(compute_type(x.dtype) if is_float(x.dtype) else float, copy=False)
        for x in (to_host(ours), to_host(theirs))
    )
    a, b = a.ravel(), b.ravel()
    gaps = a - b
    squares = gaps @ gaps, b @ b
    if not np.isfinite(squares).all():  # A mask or a NaN would swamp all else.
        both = (np.abs(a) < _MASK) & (np.abs(b) < _MASK)
        if ((np.abs(a) < _MASK) != (np.abs(b) < _MASK)).any():
            return math.inf
        gaps, b = gaps[both].astype(float), b[both].astype(float)
        squares = gaps @ gaps, b @ b
    return math.sqrt(squares[0] / squares[1]) if squares[1] else math.inf if squares[0] else 0.0


def _tied(found: Sequence[Near]) -> list[Near]:
    least = min((near.gap for near in found), default=0)
    return [near for near in found if is_as_near(near.gap, least)]


def _memory(value: HostArray) -> tuple[int, bool]:
    """Return what the views have in common that hold the same elements in the same order."""
    value = to_host(value)
    return (value.ctypes.data, True) if value.flags.c_contiguous else (id(value), False)
