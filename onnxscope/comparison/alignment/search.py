"""Find which of our values a saved one is, where its name does not say."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set

from onnxscope.comparison.alignment.content import (
    MARGIN,
    Likeness,
    clear_pairs,
    form_of,
    least_distances,
    sketches,
)
from onnxscope.comparison.alignment.layouts import first_copy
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

    def __init__(self, ours: Side, theirs: Mapping[str, HostArray]) -> None:
        self._ours, self._theirs = ours, theirs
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
        graph = self._ours.graph
        at_an_end = name in graph.required_inputs or name in graph.outputs
        return self._fits(name) if at_an_end else self._agrees(name)

    def by_content(
        self, foreign: Set[str], matches: dict[str, Match], leaving_out: Iterable[str] = ()
    ) -> None:
        used = {match.name for match in matches.values()}
        for pair in self._clear_pairs((self._theirs[n] for n in foreign - used), leaving_out):
            if matches.keys().isdisjoint(pair.ours) and used.isdisjoint(pair.theirs):
                other = pair.theirs[0]
                fitting = [n for n in pair.ours if fit(self._tensors[n], self._theirs[other])]
                # Later copies are recomputed from the first. An output has to be compared itself.
                outputs = (name for name in fitting if name in self._ours.graph.outputs)
                matches |= dict.fromkeys((*fitting[:1], *outputs), Match(other, "content"))

    def by_scope(self, foreign: Set[str], matches: dict[str, Match]) -> None:
        """Pair a module's path with the value that leaves it, unless content points elsewhere."""
        scopes, links = Scopes(self._ours), []
        for other, tensor in self._theirs.items():
            if other in foreign and is_float(tensor.dtype) and (path := scopes.find(other)):
                known = [name for name in scopes.exits(path) if name in self._tensors]
                exits = [n for n in scopes.exits(path) if fit(self._tensors.get(n), tensor)]
                if len(exits) == 1 and exits[0] in self._tensors:
                    links.append((exits[0], other, distance(self._tensors[exits[0]], tensor)))
                elif not exits and len(known) == 1:
                    mine = self._tensors[known[0]]
                    if (first := first_copy(mine.shape, tensor)) is not None:
                        links.append((known[0], other, distance(mine, first)))
        # One related value shows that the paths mean what they say, also behind a gross fault.
        if not any(gap < RELATED for _, _, gap in links):
            return
        used = {match.name for match in matches.values()}
        links = [link for link in links if link[0] not in matches and link[1] not in used]
        wanted = {other: self._theirs[other] for _, other, _ in links}
        forms = set(map(form_of, wanted.values()))
        least = least_distances(sketches(self._tensors, forms), sketches(wanted, forms))
        for name, other, gap in links:
            folded = self._ours.graph.producers[name].op_type == "Conv" and not gap < _UNFOLDED
            outdone = gap > max(MARGIN * least.get(other, gap), _ROUNDING)
            if not (folded or outdone):
                matches.setdefault(name, Match(other, "content"))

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
