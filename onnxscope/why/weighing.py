"""Put the parts that a rule has found in order, and give each element its share."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from typing import NamedTuple, overload

import numpy as np

from onnxscope.ops.registry import RULES
from onnxscope.ops.terms.query import Index, Part, Query, differ, real, whole
from onnxscope.values import HostArray
from onnxscope.why.element import Element, Role
from onnxscope.why.wording import number_text, terms_text

_LARGEST = 1e300  # Of a rank that comes from a size. Those above are for causes.
_UNEXPLAINED = 0.02  # Of the terms' magnitudes. Rounding in any precision stays below it.
_WEIGHED = ("term", "operand")


class Weights(NamedTuple):
    """For the elements of some parts, end to end: what orders them, and their shares.

    One whose rank is -inf is no term.
    """

    ranks: HostArray
    shares: HostArray
    amounts: HostArray | None = None
    """In a sum, what each adds."""
    note: str = ""


_NONE = Weights(np.zeros(0), np.zeros(0))


class Terms(Sequence[Element]):
    """The terms of an element. A sum can have millions, so they are sorted and made when read."""

    def __init__(
        self, parts: Sequence[Part], weights: Weights, element: Callable[[int, Index], Element]
    ) -> None:
        self._parts, self._weights, self._element = parts, weights, element
        self._starts = [0, *accumulate(part.numbers.size for part in parts)]
        self._length = int(np.count_nonzero(weights.ranks > -math.inf))
        self._made: dict[int, Element] = {}

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, place: int) -> Element: ...
    @overload
    def __getitem__(self, place: slice) -> list[Element]: ...
    def __getitem__(self, place: int | slice) -> Element | list[Element]:
        if isinstance(places := range(self._length)[place], range):
            return [self[each] for each in places]
        return self._term(int(self._order[places] if places else self._weights.ranks.argmax()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and [*self] == [*other]

    def __repr__(self) -> str:
        return terms_text(self)

    @cached_property
    def _order(self) -> HostArray:
        return np.argsort(-self._weights.ranks, kind="stable")

    def _term(self, number: int) -> Element:
        if number not in self._made:
            which = bisect_right(self._starts, number) - 1
            part, own = self._parts[which], number - self._starts[which]
            term = self._made[number] = self._element(part.operand, part.index(own))
            term.share, term.role = float(self._weights.shares[number]) + 0.0, _role(part, own)
            if self._weights.amounts is not None:
                term.amount = float(self._weights.amounts[number])
            if part.products is not None:
                term._find_factor = partial(self._factor, which, part.products[own])
        return self._made[number]

    def _factor(self, which: int, product: int) -> Element | None:
        for other, part in enumerate(self._parts):
            if other != which and part.products is not None:
                for own in np.flatnonzero(part.products == product):
                    return self._term(self._starts[other] + int(own))
        return None


def _role(part: Part, own: int) -> Role:
    if part.role == "candidate":
        return "chosen" if part.sizes[own] > 0 else "rival"
    return part.role


def by_size(parts: Sequence[Part], result: float) -> Weights:
    """Weigh the parts of a result. If that is not finite, what made it so comes first."""
    if not parts:
        return _NONE
    sizes = _joined([part.sizes for part in parts])
    if parts[0].role not in _WEIGHED:
        return Weights(np.maximum(sizes, -_LARGEST), np.maximum(sizes, 0))
    ranks = np.fmin(np.abs(sizes), _LARGEST) if parts[0].role == "term" else _bounded(sizes)
    if not math.isfinite(result):
        numbers = _joined([real(part.numbers) for part in parts])
        # In a Softmax, a mask's -inf is the least likely cause.
        causes = np.isinf(numbers) * (1 + (numbers > 0)) + 3 * np.isnan(numbers) * math.isnan(
            result
        )
        if causes.any():
            return _by_cause(causes, ranks)
    if parts[0].role == "operand":
        return Weights(ranks, _shares(ranks))
    # Each product is in two parts.
    total = float(sum(part.sizes.sum() / (1 + (part.products is not None)) for part in parts))
    bulk = float(ranks.sum())
    is_explained = abs(total - result) <= _UNEXPLAINED * bulk or not math.isfinite(total)
    note = "" if is_explained else f"Its terms add up to {number_text(total)}."
    return Weights(ranks, sizes / (total or bulk or 1), sizes, note)


def between(parts: Sequence[Part], ours: Query, theirs: Query) -> list[Part]:
    """Return our parts with slopes that hold between the two sides' operands.

    With those, a product's difference adds up exactly. A chooser has one only if the two sides have
    chosen other elements, and then a setting such as a Slice's start is a chooser too.
    """
    rule = RULES[ours.node.domain, ours.node.op_type]
    try:
        sides = (
            rule(replace(ours, others=theirs.operands)),
            rule(replace(theirs, others=ours.operands)),
        )
    except (LookupError, ValueError, ArithmeticError):  # Their operands may not suit our node.
        sides = [*parts], None
    mine, others = (
        {(p.operand, p.box): p.slopes for p in side or () if p.role != "chooser"} for side in sides
    )
    has_other_choice = mine.keys() != others.keys()
    found = []
    for part in parts:
        if part.role == "chooser":
            slopes = np.where(part.sizes < 0, 1, 2) * has_other_choice
        else:
            own = mine.get(key := (part.operand, part.box), part.slopes)
            slopes = np.add(own, others.get(key, own), dtype=float) / 2
        found.append(replace(part, slopes=slopes))
    for operand in filter(ours.has, ours.kernel.numbers) if has_other_choice else ():
        found.append(replace(ours.one(operand, whole(ours.shape(operand)), "chooser"), slopes=1.0))
    return found


def by_difference(parts: Sequence[Part], theirs: Sequence[HostArray], gap: float) -> Weights:
    """Weigh the parts by what each adds to the `gap` between our result and theirs."""
    if not parts:
        return _NONE
    differs = _joined([*map(differ, (part.numbers for part in parts), theirs)])
    gaps = _joined(
        [real(part.numbers) - real(other) for part, other in zip(parts, theirs, strict=True)]
    )
    rates = _joined([np.broadcast_to(part.slopes, part.numbers.shape) for part in parts])
    amounts = np.where(differs, gaps * rates, 0)
    ranks = np.where(differs, _bounded(np.abs(amounts)), -math.inf)
    # Another choice outweighs all else. So does a NaN or infinity on one side, if it gets through.
    chooses = _joined([np.full(part.numbers.size, part.role == "chooser") for part in parts])
    gets_through = (rates != 0) | (not math.isfinite(gap))
    causes = differs * np.where(
        chooses, 3 * rates, (2 * np.isnan(gaps) + np.isinf(gaps)) * gets_through
    )
    if causes.any():
        return _by_cause(causes, ranks)
    if parts[0].role == "term" and math.isfinite(gap) and gap:
        return Weights(ranks, amounts / gap, amounts)
    return Weights(ranks, _shares(ranks))


def _by_cause(causes: HostArray, ranks: HostArray) -> Weights:
    is_worst = causes == causes.max()
    ranks = np.fmin(ranks, _LARGEST)
    ranks = np.where(causes > 0, _LARGEST * (1 + causes + _shares(ranks) / 2), ranks)
    return Weights(ranks, is_worst / is_worst.sum())


def _shares(ranks: HostArray) -> HostArray:
    """Share out 1 by rank or, where no element has any, among the first."""
    sizes = _bounded(ranks)
    if not (total := sizes.sum()):
        return np.asarray(np.arange(ranks.size) == ranks.argmax(), float)
    return np.asarray(sizes / total)


def _bounded(sizes: HostArray) -> HostArray:
    """Return sizes within 0 and `_LARGEST`, with 0 for NaN."""
    return np.asarray(np.fmin(np.fmax(sizes, 0), _LARGEST))


def _joined(arrays: Sequence[HostArray]) -> HostArray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
