"""Find which of our values a saved one is, where its name does not say."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from functools import partial

from onnxscope.comparison.alignment.content import (
    MARGIN,
    Likeness,
    clear_pairs,
    clear_pairs_in_layouts,
    form_of,
    least_distances,
    sketches,
)
from onnxscope.comparison.alignment.layouts import (
    RESHAPED,
    Layouts,
    agree_somehow,
    first_copy,
    fit_somehow,
    readings,
)
from onnxscope.comparison.alignment.pairs import Match
from onnxscope.comparison.alignment.samples import RELATED, agree, distance, fit
from onnxscope.comparison.alignment.scopes import Scopes
from onnxscope.comparison.alignment.side import Side
from onnxscope.values import HostArray, is_float

_EXACT, _ROUNDING = 1e-2, 1e-5
_FEWEST_MISNAMED = 2
_UNFOLDED = 0.05  # How near a Conv has to be to show that no normalisation was folded into it.


class Search:
    """Looks among our values for those that a dump holds under other names."""

    def __init__(self, ours: Side, theirs: Mapping[str, HostArray], layouts: Layouts) -> None:
        self._ours, self._theirs, self._layouts = ours, theirs, layouts
        weightlike = ours.converted | ours.constants.keys()
        names = (*ours.graph.required_inputs, *ours.graph.producers)
        found = ((name, ours.tensor(name)) for name in names if name not in weightlike)
        self._tensors = {name: tensor for name, tensor in found if tensor is not None}

    def finds_renumbering(self, matches: Mapping[str, Match]) -> bool:
        """Whether several values clearly belong to others than their namesakes."""
        named = {name for name, match in matches.items() if match.by == "name"}
        doubted = {name for name in named & self._theirs.keys() if not self._agrees(name)}
        # A node that does nothing repeats a value that is where it belongs.
        sound = named - doubted
        sides = (self._tensors, self._theirs)
        misnamed = [
            pair
            for pair in self._clear_pairs(side[n] for side in sides for n in doubted & side.keys())
            if sound.isdisjoint(pair.ours)
            and set(pair.ours).isdisjoint(pair.theirs)
            and not doubted.isdisjoint(pair.ours + pair.theirs)
        ]
        if sum(not self._fits(name) for name in doubted) < _FEWEST_MISNAMED:
            misnamed = [pair for pair in misnamed if pair.distance < _EXACT]
        return len(misnamed) >= _FEWEST_MISNAMED

    def bears_out(self, name: str) -> bool:
        """Whether a name can be believed even in a renumbered dump."""
        at_an_end = name in self._ours.outputs or name in self._ours.graph.required_inputs
        test = fit_somehow if at_an_end else agree_somehow
        return test(self._ours.tensor(name), self._theirs.get(name))

    def by_content(
        self, foreign: Set[str], matches: dict[str, Match], leaving_out: Iterable[str] = ()
    ) -> None:
        used = {match.name for match in matches.values()}
        for pair in self._clear_pairs((self._theirs[n] for n in foreign - used), leaving_out):
            if matches.keys().isdisjoint(pair.ours) and used.isdisjoint(pair.theirs):
                other = pair.theirs[0]
                fitting = [n for n in pair.ours if fit(self._tensors[n], self._theirs[other])]
                matches |= dict.fromkeys(self._compared(fitting), Match(other, "content"))

    def in_layouts(self, foreign: Set[str], matches: dict[str, Match]) -> None:
        """Pair by content what is left, in any other layout."""
        used = {match.name for match in matches.values()}
        left = {n: tensor for n, tensor in self._theirs.items() if n in foreign and n not in used}
        for pair, layout in clear_pairs_in_layouts(self._tensors, left):
            other = pair.theirs[0]
            if matches.keys().isdisjoint(pair.ours) and used.isdisjoint(pair.theirs):
                names = self._compared(pair.ours)
            elif pair.distance < _ROUNDING:  # A copy of a paired value, in an output's shape.
                outputs = filter(self._ours.outputs.__contains__, pair.ours)
                names = [name for name in outputs if name not in matches and layout == RESHAPED]
            else:
                continue
            for name in names:
                matches[name] = Match(other, "content")
                self._layouts.settle(name, layout)
                used.update(pair.theirs)

    def by_scope(self, foreign: Set[str], matches: dict[str, Match]) -> None:
        """Pair a module's path with the value that leaves it, unless content points elsewhere."""
        scopes, links = Scopes(self._ours), []
        for other, tensor in self._theirs.items():
            is_open = other in foreign and is_float(tensor.dtype)
            if (
                is_open
                and (path := scopes.find(other))
                and (found := self._exit(scopes.exits(path), tensor))
            ):
                name, reading = found
                links.append((name, other, reading, distance(self._tensors[name], reading)))
        # One related value shows that the paths mean what they say, also behind a gross fault.
        if not any(gap < RELATED for *_, gap in links):
            return
        used = {match.name for match in matches.values()}
        links = [link for link in links if link[0] not in matches and link[1] not in used]
        wanted = {other: reading for _, other, reading, _ in links}
        forms = set(map(form_of, wanted.values()))
        least = least_distances(sketches(self._tensors, forms), sketches(wanted, forms))
        for name, other, _, gap in links:
            folded = self._ours.graph.producers[name].op_type == "Conv" and not gap < _UNFOLDED
            outdone = gap > max(MARGIN * least.get(other, gap), _ROUNDING)
            if not (folded or outdone):
                matches.setdefault(name, Match(other, "content"))

    def _exit(self, exits: list[str], tensor: HostArray) -> tuple[str, HostArray] | None:
        """Return the one exit of a module that a tensor can be, and the tensor in its shape."""
        if fitting := [name for name in exits if fit(self._tensors.get(name), tensor)]:
            is_clear = len(fitting) == 1 and fitting[0] in self._tensors
            return (fitting[0], tensor) if is_clear else None
        if len(known := [name for name in exits if name in self._tensors]) != 1:
            return None
        mine = self._tensors[known[0]]
        # Copies that differ are a fault, such as positions that the export gives all rows alike.
        found = [*readings(mine.shape, tensor).values(), first_copy(mine.shape, tensor)]
        possible = [reading for reading in found if reading is not None]
        return (known[0], min(possible, key=partial(distance, mine))) if possible else None

    def _compared(self, copies: list[str]) -> list[str]:
        """Later copies are recomputed from the first. An output has to be compared itself."""
        return [*copies[:1], *filter(self._ours.outputs.__contains__, copies)]

    def _clear_pairs(
        self, like: Iterable[HostArray], leaving_out: Iterable[str] = ()
    ) -> list[Likeness]:
        forms = set(map(form_of, like))
        ours = sketches(self._tensors, forms)
        for name in leaving_out:
            ours.pop(name, None)
        return list(clear_pairs(ours, sketches(self._theirs, forms)))

    def _fits(self, name: str) -> bool:
        return fit(self._ours.tensor(name), self._theirs.get(name))

    def _agrees(self, name: str) -> bool:
        return agree(self._ours.tensor(name), self._theirs.get(name))
