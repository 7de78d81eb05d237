"""One unexposed run of a model or of a part of it, judged against the exposed run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from onnxscope.comparison.alignment import Alignment, Match
from onnxscope.comparison.alignment.layouts import Layouts
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.criteria import Criteria
from onnxscope.comparison.finding import Finding
from onnxscope.comparison.mask import Mask
from onnxscope.comparison.reference import SavedValues
from onnxscope.device.base import Details
from onnxscope.difference.arithmetic import Economy
from onnxscope.difference.tolerance import Tolerances
from onnxscope.errors import DeviceError
from onnxscope.model.program import Node
from onnxscope.runtime.parts import graph_of, outputs_among
from onnxscope.runtime.run import Run
from onnxscope.runtime.sessions.runtime import Runtime
from onnxscope.runtime.sessions.whole import RefusedError, WholeModel
from onnxscope.values import Value

_SAME_WORDS = 0.6


@dataclass(eq=False)
class _SameGraph(SavedValues):
    """Values of our own graph and device, for which no other layout or batch dimension will do."""

    details: Details = field(default_factory=dict)

    @property
    def device_details(self) -> Details:
        return self.details

    def value(self, name: str, ours: Value) -> Value:
        return self.stored(name)


class Dump:
    """Some values that another session has given for a finished run's model and inputs."""

    def __init__(self, run: Run, values: Mapping[str, Value]) -> None:
        self.run, self.values = run, values
        self._blames: dict[str | None, Blame] = {}

    def judged(self, allow: str | None) -> Blame:
        """Compare them with the run's, as `compare` would."""
        if allow not in self._blames:
            matches = {name: Match(name, "name") for name in self.values}
            alignment = Alignment(matches, [], [], same_graph=False, layouts=Layouts(()))
            criteria = Criteria(Tolerances(allow=allow), Mask(None, self.run.journal), False)
            details = self.run.journal.options.device_details
            theirs = _SameGraph(self.values, alignment, {}, details=details)
            blame = Blame(self.run, theirs, criteria)
            blame.catch_up()
            self._blames[allow] = blame
        return self._blames[allow]


class Probe(Dump):
    """The results of a session that gives only the model's outputs, and what is `exposed`.

    A `runtime` is the run's own with other settings.
    """

    def __init__(
        self, run: Run, exposed: Iterable[str] = (), runtime: Runtime | None = None
    ) -> None:
        super().__init__(run, {})
        journal, graph = run.journal, run.journal.graph
        model = run.engine.unexposed
        if runtime:
            model = WholeModel(runtime, journal.program, journal.options.seed, has_fallback=False)
        assert model
        self._model, self.failure = model, ""
        self._outputs = [name for name in (*graph.outputs, *exposed) if name in graph.producers]
        try:
            self.values = model.outputs(self._outputs, journal.feeds, as_given=True)
        except RefusedError as error:
            self.failure = error.reason
        except DeviceError as error:
            self.failure = str(error).rstrip(".")

    @classmethod
    def of_nodes(
        cls,
        run: Run,
        nodes: Collection[Node],
        exposed: Iterable[str] = (),
        runtime: Runtime | None = None,
    ) -> Probe:
        """Try some nodes of one graph of a run, on its values."""
        outputs = outputs_among(graph_of(run.journal, next(iter(nodes))), nodes)
        return cls(run.part(nodes, [*outputs, *exposed]), runtime=runtime)

    def on(self, runtime: Runtime) -> Probe:
        return Probe(self.run, runtime=runtime)

    def runs_exposed(self) -> bool:
        """Whether the model runs when all its values are exposed, as for a trace."""
        assert self.run.engine.unexposed
        try:
            self.run.engine.unexposed.outcomes(self.run.journal.feeds, timed=False)
        except (DeviceError, RefusedError):
            return False
        return True

    def optimised(self) -> WholeModel | None:
        """Return what the runtime has made of the model, if it hands that over."""
        return (
            None if self.failure else self._model.optimised(self._outputs, self.run.journal.feeds)
        )

    def optimised_values(self) -> dict[str, Value]:
        """Return all values of that model, or nothing if it cannot be had or run."""
        with suppress(RefusedError):
            if model := self.optimised():
                return model.outputs([*model.graph.producers], self.run.journal.feeds)
        return {}


@dataclass(frozen=True)
class Symptom:
    """What a probe has to show: a `failure` or, without one, an error beyond `allow`."""

    failure: str
    allow: str | None

    def shows(self, probe: Probe) -> bool:
        if not (self.failure and probe.failure):
            return not (self.failure or probe.failure) and self._is_wrong(probe)
        if SequenceMatcher(None, probe.failure, self.failure).ratio() > _SAME_WORDS:
            return True
        # A part may fail sooner and in other words, or for a reason of its own.
        return probe.runs_exposed()

    def is_absent(self, probe: Probe) -> bool:
        return not (probe.failure or self.shows(probe))

    def culprits(self, dump: Dump) -> list[Finding]:
        """In execution order."""
        return [each for each in dump.judged(self.allow).findings if each.verdict == "culprit"]

    def economies(self, dump: Dump) -> list[Economy]:
        """Return the ways in which it is computed more coarsely than anything asks for."""
        found = dump.judged(self.allow).economies
        return [each.economy for each in found if not (each.is_ours or each.is_asked_for)]

    def _is_wrong(self, probe: Probe) -> bool:
        return bool(self.culprits(probe) or self.economies(probe))
