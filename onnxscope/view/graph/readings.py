"""What the graph shows that takes time to find out: inferred types, and readings of the run."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from time import monotonic
from typing import Any

from onnxscope.comparison.blame import Blame
from onnxscope.errors import OnnxScopeError
from onnxscope.model.program import Node
from onnxscope.text import listing
from onnxscope.trace.journal import Journal
from onnxscope.trace.steps import Step, by_name, results_of
from onnxscope.values import Value, describe
from onnxscope.view.graph.colouring import BY_KIND, COLOURINGS, Scale
from onnxscope.view.graph.inference import disagrees
from onnxscope.view.graph.looks import TypeText
from onnxscope.view.graph.survey import Survey
from onnxscope.view.scene import Scene
from onnxscope.view.stage import Stage

_INFERRED_AT_ONCE = 400  # Nodes. A larger model gets its first picture before its types.
_CHEAP_READINGS = 100


class Readings:
    """The work is done in slices, and only the chosen colouring is worked out at all."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.colouring = BY_KIND
        self.types = stage.types
        if len(stage.pane.nodes) <= _INFERRED_AT_ONCE:
            self.types.infer()
        self._run: tuple[Journal, Blame | None] | None = None
        self._surveys: dict[str, Survey[Any]] = {}

    def lacking(self, colouring: str) -> str:
        """Say why a colouring is not on offer, or return ""."""
        if colouring == BY_KIND:
            return ""
        if self._stage.cursor is None:
            return "It needs a run."
        needs_expected = COLOURINGS[colouring].needs_expected
        return (
            "It needs expected values." if needs_expected and not self._stage.cursor.blame else ""
        )

    def colour_by(self, colouring: str) -> None:
        if colouring not in (offered := [BY_KIND, *COLOURINGS]):
            raise OnnxScopeError(f"The colourings are {listing(offered, 9)}, not {colouring!r}.")
        if reason := self.lacking(colouring):
            raise OnnxScopeError(f"Cannot colour by {colouring}. {reason}")
        self.colouring = colouring

    @property
    def unfinished(self) -> bool:
        surveys = self._wanted().items()
        return not self.types.inferred or any(s.remaining > self._unready(n) for n, s in surveys)

    @property
    def unmeasured(self) -> int:
        """Count the steps that the chosen colouring has yet to read."""
        survey = self._wanted().get(self.colouring)
        return survey.remaining if survey else 0

    def advance(self, seconds: float) -> None:
        deadline = monotonic() + seconds
        for subject, survey in self._wanted().items():
            at_least = 0 if subject == self.colouring else _CHEAP_READINGS
            survey.advance(deadline, at_least=at_least, unready=self._unready(subject))

    def of(self, subject: str, scene: Scene) -> Mapping[Node, Any]:
        """Return each node's reading for the colouring, for "elsewhere" or for "mistyped"."""
        survey = self._wanted().get(subject)
        frames = None if scene.sums_up else scene.frames
        return survey.readings(scene.graph, frames) if survey else {}

    def scale(self, shown: Mapping[Node, float]) -> Scale | None:
        """Errors have one scale for the whole run, so that one iteration can be set by another."""
        if (colouring := COLOURINGS.get(self.colouring)) is None:
            return None
        survey = self._wanted().get(self.colouring)
        return colouring.scale(
            survey.of_all_nodes if survey and colouring.needs_expected else shown
        )

    def type_text(self, name: str, scene: Scene) -> TypeText:
        value, inferred = scene.value(name), self.types.of(scene.graph, name)
        if value is None:
            return TypeText(inferred, str(inferred)) if inferred else TypeText()
        actual = describe(value)
        if self._disagrees(value, inferred):
            return TypeText(f"≠ {actual}", f"{actual}, but inferred as {inferred}", "mistyped")
        return TypeText(actual, actual, "actual")

    def _wanted(self) -> dict[str, Survey[Any]]:
        if (cursor := self._stage.cursor) is None:
            return {}
        if self._run != (run := (cursor.journal, cursor.blame)):
            self._run, self._surveys = run, {}
        readers: dict[str, Any] = {"elsewhere": lambda step: step.note or None}
        if self.colouring != BY_KIND:
            readers[self.colouring] = partial(COLOURINGS[self.colouring].read, cursor)
        if self.types.inferred:
            readers["mistyped"] = self._mistyped
        for subject in readers.keys() - self._surveys.keys():
            self._surveys[subject] = Survey(cursor.journal, readers[subject])
        return {subject: self._surveys[subject] for subject in readers}

    def _unready(self, subject: str) -> int:
        """Count the latest steps that have no verdict yet, if the subject needs one."""
        cursor, colouring = self._stage.cursor, COLOURINGS.get(subject)
        return cursor.history.unjudged if cursor and colouring and colouring.needs_expected else 0

    def _mistyped(self, step: Step) -> str | None:
        graph = step.frames[-1].graph if step.frames else self._stage.program.graph
        for name, value in by_name(step.node.outputs, results_of(step)).items():
            if self._disagrees(value, inferred := self.types.of(graph, name)):
                return f"{name} is {describe(value)}, but inferred as {inferred}"
        return None

    def _disagrees(self, value: Value, inferred: Any) -> bool:
        cursor = self._stage.cursor
        any_float = cursor is not None and cursor.journal.options.precision is not None
        return disagrees(value, inferred, any_float=any_float)
