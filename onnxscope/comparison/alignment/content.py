"""Pair tensors by what they hold, where that leaves no doubt."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from itertools import dropwhile
from typing import NamedTuple, TypeAlias

import numpy as np

from onnxscope.comparison.alignment.samples import SAMPLE_SIZE, is_sampled, sample
from onnxscope.values import HostArray, is_float

MARGIN = 3.0
"""How many times further than the nearest tensor the next one has to be."""

_FURTHEST = 0.4
_LEANING, _SEPARATION = 0.2, 0.5
_NOISE = 1e-6  # Distances below this are all rounding.
_FEWEST_VALUES = 5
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


def least_distances(ours: Mapping[str, Sketch], theirs: Mapping[str, Sketch]) -> dict[str, float]:
    """Return how far each of theirs is from the nearest of ours, if any has its form."""
    least: dict[str, float] = {}
    for form in {s.form for s in theirs.values()} & {s.form for s in ours.values()}:
        group = {name: found for name, found in theirs.items() if found.form == form}
        mine = _stacked(found for found in ours.values() if found.form == form)
        least.update(zip(group, _distances(mine, _stacked(group.values())).min(0), strict=True))
    return least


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
    distances = _distances(mine, others)
    for column, row in enumerate(distances.argmin(axis=0)):
        a, b, nearest = mine[row], others[column], float(distances[row, column])
        variety = min(len(np.unique(a)), len(np.unique(b)))
        furthest = min(_FURTHEST, _CHANCE ** (1 / variety)) if floats else _NOISE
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
    squares = np.add.outer(np.square(ours).sum(1), np.square(theirs).sum(1)) - 2 * ours @ theirs.T
    spreads = np.add.outer(ours.var(1), theirs.var(1)) * (ours.shape[1] / 2)
    return np.where(spreads > 0, np.sqrt(np.abs(squares) / spreads), np.inf)
