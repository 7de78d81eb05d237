"""What a name alone stands for in a run: a value in scope, or one of an If's branch that ran."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from onnxscope.model.places import Place, is_in_branches, places_of, why_unreachable
from onnxscope.text import printable, suggestion
from onnxscope.trace.journal import END, Journal
from onnxscope.trace.steps import Frames, Values, innermost, owner_of
from onnxscope.values import Value


class ByName(Mapping[str, Value]):
    """The values `in_scope`, and those that only one of the branches has made by a position.

    A name of the main graph always means the main graph's value. It iterates over the scope alone.
    """

    def __init__(
        self, journal: Journal, in_scope: Mapping[str, Value], position: int = END
    ) -> None:
        self._journal, self._in_scope, self._position = journal, in_scope, position

    def __getitem__(self, name: str) -> Value:
        if name not in self._in_scope and len(found := self._in_branches(name)) == 1:
            return self._journal.values_at(self._position, found[0])[name]
        return self._in_scope[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._in_scope)

    def __len__(self) -> int:
        return len(self._in_scope)

    def frames_of(self, name: str, seen_from: Frames) -> Frames:
        """Return the run of the graph that defines a name which it has."""
        return owner_of(name, seen_from) if name in self._in_scope else self._in_branches(name)[0]

    def all_names(self) -> list[str]:
        inner = (name for name in list(self._journal.branches_with) if name in self)
        return list(dict.fromkeys((*self, *inner)))

    def why_missing(self, name: str) -> str:
        journal, graph = self._journal, self._journal.graph
        if name in graph.producers and name not in journal.values:
            return self._why_not_made(name, ())
        if len(found := self._in_branches(name)) > 1:
            first, second = (frames[-1].node for frames in found[:2])
            return (
                f"{name!r} is ambiguous: the branches of {first} and of {second} both have a "
                "value of that name. Each is in the outputs of its step."
            )
        if name in graph.value_names or not (places := [*places_of(graph, name)]):
            return f"There is no value {name!r} here.{suggestion(name, self.all_names())}"
        if not (in_branches := [*filter(is_in_branches, places)]):
            return f"{why_unreachable(name, places[0])} Each is in the outputs of a step."
        # Of several places, the one that the run came nearest to tells most.
        frames, place = max(((self._entered(p), p) for p in in_branches), key=lambda e: len(e[0]))
        if len(frames) == len(place):
            return self._why_not_made(name, frames)
        node, role = place[len(frames)]
        where = f"{name!r} is in the {printable(role)} of {node}"
        if node in journal.in_session:
            return f"{where}, which {journal.options.device} ran as one. Use node_by_node=True."
        if journal.calls_of(node, innermost(frames)):
            return f"{where}, and the run took the other branch."
        return f"{where}, and the run did not get as far as that."

    def _in_branches(self, name: str) -> list[Frames]:
        journal = self._journal
        return [
            frames
            for frames in journal.branches_with.get(name, ())
            if journal.counts(frames) and name in journal.values_in(frames[-1], self._position)
        ]

    def _entered(self, place: Place) -> Frames:
        """Return the frames of as many of a place's bodies as the run has entered."""
        frames: Frames = ()
        for node, role in place:
            calls = self._journal.calls_of(node, innermost(frames))
            if not calls or calls[0].graph is not node.bodies[role]:
                break
            frames = (*frames, calls[0])
        return frames

    def _why_not_made(self, name: str, frames: Frames) -> str:
        if not self._journal.keeps(name):
            return f"{name!r} was not kept. Add it to keep=."
        node = (frames[-1] if frames else self._journal).graph.producers.get(name)
        if node is None or self._position < END:
            return f"There is no value {name!r} here yet."
        return f"The run did not get as far as {name!r}, the output of {node}."


class RunValues(Values):
    """The values of a run by name. A name that gives none raises an error with the cause."""

    _values: ByName

    def _why_missing(self, name: str) -> str:
        return self._values.why_missing(name)
