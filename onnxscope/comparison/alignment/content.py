"""Pair tensors by what they hold, where that leaves no doubt."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import cache
from itertools import dropwhile
from operator import itemgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from onnxscope.comparison.alignment.layouts import AS_OURS, Shape, ShapeIndex, readings
from onnxscope.comparison.alignment.samples import (
    SAMPLE_SIZE,
    agree,
    is_sampled,
    rounding_of,
    sample,
)
from onnxscope.values import HostArray, is_float

MARGIN = 3.0
"""How many times further than the nearest tensor the next one has to be."""

_FURTHEST = 0.4
_LEANING, _SEPARATION = 0.2, 0.5
_NOISE = 1e-6  # Distances below this are all rounding.
_FEWEST_VALUES = 5
_ROWS = 32  # Of distances at a time, so that the temporaries stay in the cache.
_CHANCE = 1e-9  # That n unrelated numbers lie within a distance d is about d ** n.

Form: TypeAlias = tuple[tuple[int, ...], bool]
"""A shape without leading ones, and whether the elements are floats."""


class Sketch(NamedTuple):
    """As much of a tensor as pairing needs, so that a dequantized weight need not be kept."""

    form: Form
    sample: HostArray
    load: Callable[[], HostArray]


class Copies(NamedTuple):
    """The names of tensors that are equal, in the order given."""

    names: list[str]
    sample: HostArray


class Likeness(NamedTuple):
    ours: list[str]
    theirs: list[str]
    distance: float


def form_of(tensor: HostArray) -> Form:
    return tuple(dropwhile(lambda size: size == 1, tensor.shape)), is_float(tensor.dtype)


def sketch(load: Callable[[], HostArray]) -> Sketch | None:
    """Return None for a tensor that is too small to prove anything."""
    tensor = load()
    if not is_sampled(tensor) or tensor.size < _FEWEST_VALUES:
        return None
    return Sketch(form_of(tensor), sample(tensor), load)


def sketches(tensors: Mapping[str, HostArray], forms: Set[Form]) -> dict[str, Sketch]:
    """Sketch the tensors that have one of these forms."""
    wanted = ((n, sketch(tensor.view)) for n, tensor in tensors.items() if form_of(tensor) in forms)
    return {name: found for name, found in wanted if found}


def clear_pairs(ours: Mapping[str, Sketch], theirs: Mapping[str, Sketch]) -> Iterator[Likeness]:
    """Yield the tensors that are by far each other's nearest, each with its equal copies.

    Include those that have a partner: a tensor that resembles one of them must not settle for the
    second best.
    """
    our_groups = _copies_by_form(ours)
    for form, group in _copies_by_form(theirs).items():
        if form in our_groups:
            yield from _mutually_nearest(our_groups[form], group, floats=form[1])


def clear_pairs_in_layouts(
    ours: Mapping[str, HostArray], theirs: Mapping[str, HostArray]
) -> Iterator[tuple[Likeness, str]]:
    """Yield the clear pairs whose tensor of theirs has another layout, with it, nearest first."""
    mine, others, found = _by_shape(ours), _by_shape(theirs), []
    index = ShapeIndex(others)
    for shape, group in mine.items():
        laid_out = defaultdict[str, dict[str, HostArray]](dict)
        for fitting in index.theirs_for(shape):
            for name, tensor in others[fitting].items():
                for layout, reading in readings(shape, tensor).items():
                    laid_out[layout][name] = reading
        laid_out.pop(AS_OURS, None)
        forms = {form_of(t) for tensors in laid_out.values() for t in tensors.values()}
        sketched = sketches(group, forms)
        for layout, tensors in laid_out.items():
            found += [(pair, layout) for pair in clear_pairs(sketched, sketches(tensors, forms))]
    # Of copies in several shapes, the first is the one that a node computes.
    order = {name: position for position, name in enumerate(ours)}
    yield from sorted(found, key=lambda f: (max(f[0].distance, _NOISE), order[f[0].ours[0]]))


class Catalogue:
    """Tensors that can be searched for one that agrees, without a look at each."""

    def __init__(self, tensors: Mapping[str, HostArray]) -> None:
        self._by_shape = _by_shape(tensors)
        self._index = ShapeIndex(self._by_shape)
        self._sorted = cache(self._sort)

    def holds(self, tensor: HostArray) -> bool:
        """Whether any of them agrees with the tensor, in any layout."""
        return any(
            self._holds(shape, reading)
            for shape in self._index.ours_for(tensor.shape)
            for reading in readings(shape, tensor).values()
        )

    def _holds(self, shape: Shape, tensor: HostArray) -> bool:
        sizes, tensors, rounding = self._sorted(shape)
        size, share = _size(tensor), max(rounding, rounding_of(tensor))
        near = range(
            bisect_left(sizes, size * (1 - share)), bisect_right(sizes, size * (1 + share))
        )
        return any(agree(tensors[position], tensor) for position in near)

    def _sort(self, shape: Shape) -> tuple[list[float], list[HostArray], float]:
        sized = sorted(((_size(t), t) for t in self._by_shape[shape].values()), key=itemgetter(0))
        tensors = [tensor for _, tensor in sized]
        return [size for size, _ in sized], tensors, rounding_of(*tensors)


def _size(tensor: HostArray) -> float:
    """Return a figure in which tensors that agree differ by no more than their rounding."""
    return float(np.abs(sample(tensor)).sum()) if is_sampled(tensor) else 0.0


def _by_shape(tensors: Mapping[str, HostArray]) -> dict[Shape, dict[str, HostArray]]:
    groups = defaultdict[Shape, dict[str, HostArray]](dict)
    for name, tensor in tensors.items():
        groups[tensor.shape][name] = tensor
    return groups


def least_distances(ours: Mapping[str, Sketch], theirs: Mapping[str, Sketch]) -> dict[str, float]:
    """Return how far each of theirs is from the nearest of ours, if any has its form."""
    least: dict[str, float] = {}
    mine, others = _by_form(ours), _by_form(theirs)
    for form in mine.keys() & others.keys():
        distances = _distances(_stacked(mine[form].values()), _stacked(others[form].values()))
        least.update(zip(others[form], distances.min(0), strict=True))
    return least


def _by_form(sketched: Mapping[str, Sketch]) -> dict[Form, dict[str, Sketch]]:
    groups = defaultdict[Form, dict[str, Sketch]](dict)
    for name, found in sketched.items():
        groups[found.form][name] = found
    return groups


def _copies_by_form(sketched: Mapping[str, Sketch]) -> dict[Form, list[Copies]]:
    groups = defaultdict[Form, list[Copies]](list)
    first: dict[tuple[Form, bytes], Copies] = {}
    for name, (form, picked, load) in sketched.items():
        twin = first.get(key := (form, picked.tobytes()))
        if twin and _equal(sketched[twin.names[0]].load(), load()):
            twin.names.append(name)
        else:
            groups[form].append(Copies([name], picked))
            first.setdefault(key, groups[form][-1])
    return groups


def _equal(a: HostArray, b: HostArray) -> bool:
    b = b.reshape(a.shape)
    return bool(((a == b) | ((a != a) & (b != b))).all())


def _mutually_nearest(ours: list[Copies], theirs: list[Copies], floats: bool) -> Iterator[Likeness]:
    mine, others = _stacked(ours), _stacked(theirs)
    distances = _distances(others, mine).T
    for column, row in enumerate(distances.argmin(axis=0)):
        a, b, nearest = mine[row], others[column], float(distances[row, column])
        if nearest > _FURTHEST:
            continue
        variety = min(len(np.unique(a)), len(np.unique(b)))
        furthest = _CHANCE ** (1 / variety) if floats else _NOISE
        if variety < _FEWEST_VALUES or nearest > furthest:
            continue
        our_rivals, their_rivals = (
            line < MARGIN * max(nearest, _NOISE) for line in (distances[:, column], distances[row])
        )
        our_rivals[row] = their_rivals[column] = False
        if _ignores(b, a, mine[our_rivals]) and _ignores(a, b, others[their_rivals]):
            yield Likeness(ours[row].names, theirs[column].names, nearest)


def _ignores(point: HostArray, nearest: HostArray, rivals: HostArray) -> bool:
    """Whether a sample is off from its nearest in a direction that leads to none of the rivals.

    Behind a fault, a value is hardly nearer to its partner than to that before a bias was added.
    But the fault's noise is spread over all directions, so little of it lies along the bias.
    """
    if len(rivals) and len(point) < SAMPLE_SIZE:  # Few directions leave too much to chance.
        return False
    offset, ways = point - nearest, rivals - nearest
    lengths = np.square(ways).sum(1)
    apart = lengths > _SEPARATION**2 * np.square(offset).sum()
    return bool((apart & (ways @ offset < _LEANING * lengths)).all())


def _stacked(sampled: Iterable[Copies | Sketch]) -> HostArray:
    return np.stack([item.sample for item in sampled])


@np.errstate(all="ignore")
def _distances(ours: HostArray, theirs: HostArray) -> HostArray:
    """`samples.distance` between each row of `ours` and each of `theirs`, as one product."""
    # |a - b|² is the product of (-2a, |a|², 1) and (b, 1, |b|²).
    left = np.column_stack([-2 * ours, np.square(ours).sum(1), np.ones(len(ours))])
    right = np.column_stack([theirs, np.ones(len(theirs)), np.square(theirs).sum(1)]).T
    mine, others = (side.var(1) * (ours.shape[1] / 2) for side in (ours, theirs))
    distances = np.empty((len(ours), len(theirs)), np.float32)
    for start in range(0, len(ours), _ROWS):
        rows = slice(start, start + _ROWS)
        distances[rows] = left[rows] @ right / np.add.outer(mine[rows], others)
    np.sqrt(np.abs(distances, out=distances), out=distances)
    return np.fmin(distances, np.inf, out=distances)  # Without a spread, it is NaN.
