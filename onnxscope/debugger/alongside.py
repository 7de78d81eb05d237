"""Blame against a second run of the model, which is computed only as far as the first has got."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from onnxscope.comparison.alignment import Alignment, Match
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.bodies import Bodies
from onnxscope.comparison.padding import Padding
from onnxscope.comparison.sides import Counterpart
from onnxscope.comparison.track import Track
from onnxscope.comparison.witnesses import Witnesses
from onnxscope.debugger.run import Run
from onnxscope.difference.tolerance import Tolerances
from onnxscope.model.program import Graph, Node
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Frame, Values
from onnxscope.values import Value


class Alongside(Blame):
    """`Blame` takes the other side for finished. Here it is read as it grows."""

    def __init__(
        self, journal: Journal, run: Run, tolerances: Tolerances, padding: Padding
    ) -> None:
        run.recover()
        self.run, theirs = run, run.journal
        alignment = _twins(journal.graph, [*journal.setup.feeds, *theirs.setup.feeds])
        other = Counterpart(Values(theirs.values), alignment, theirs)
        super().__init__(journal, other, tolerances, padding)
        self._bodies = _GrowingBodies(journal)
        self._witnesses = self._kernels = _GrowingWitnesses(journal, self.top, self.clues)

    @property
    def stale(self) -> bool:
        """Whether Ctrl-C has cut the second run off from the journal that is read here."""
        return self.run.interrupted or self.run.journal is not self.other.journal

    def against(self, journal: Journal) -> Alongside:
        return Alongside(journal, self.run, self.judge.tolerances, self.judge.padding)

    def catch_up(self, on_step: Callable[[int, int], None] | None = None) -> None:
        """`on_step` is also called after each step of the second run."""
        tell = on_step or (lambda done, total: None)

        def prepare(done: int, total: int) -> None:
            for _ in self.run.overtake(self.journal, done) if done < total else ():
                tell(done, total)
            self._kernels.catch_up()

        def between_steps(done: int, total: int) -> None:
            tell(done, total)
            prepare(done, total)

        if not self.stale:
            prepare(self._steps_judged, len(self.journal.steps))
            super().catch_up(between_steps)


def _twins(graph: Graph, given: Iterable[str]) -> Alignment:
    """Pair each value with its namesake, whether or not it has been computed yet."""
    matches = {name: Match(name, "name") for name in (*given, *graph.producers)}
    return Alignment(matches, weights=[], unmatched=[], same_graph=True)


class _GrowingBodies(Bodies):
    def __init__(self, journal: Journal) -> None:
        super().__init__(journal)
        self._twins: dict[Graph, Alignment] = {}

    def counterpart(self, frame: Frame, around: Track) -> Counterpart | None:
        if not (found := super().counterpart(frame, around)):
            return None
        assert found.journal
        assert found.frame
        if (graph := frame.graph) not in self._twins:
            self._twins[graph] = _twins(graph, graph.required_inputs)
        values = Values(_BodyValues(found.journal, found.frame))
        return replace(found, values=values, alignment=self._twins[graph])


class _BodyValues(Mapping[str, Value]):
    """What one run of a body has of its own, at the time of asking."""

    def __init__(self, journal: Journal, frame: Frame) -> None:
        self._journal, self._frame = journal, frame

    def __getitem__(self, name: str) -> Value:
        owner, versions = self._journal.versions(name, (self._frame,))
        if not owner:
            raise KeyError(name)
        return versions[-1]

    def __iter__(self) -> Iterator[str]:
        return iter(self._journal.values_in(self._frame))

    def __len__(self) -> int:
        return len(self._journal.values_in(self._frame))


class _GrowingWitnesses(Witnesses):
    _steps_read = 0

    @cached_property
    def _their_kernels(self) -> dict[Node, tuple[str, str]]:
        return {}

    def catch_up(self) -> None:
        assert self._theirs
        for step in self._theirs.steps[self._steps_read :]:
            self._their_kernels[step.node] = step.kernel, step.device
        self._steps_read = len(self._theirs.steps)
