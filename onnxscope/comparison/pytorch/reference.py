"""A captured call of a PyTorch module, as the other side of a comparison."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial

import numpy as np

from onnxscope.comparison.alignment import Alignment, Match
from onnxscope.comparison.alignment.given import given_matches
from onnxscope.comparison.alignment.layouts import Layouts
from onnxscope.comparison.alignment.side import Side
from onnxscope.comparison.pytorch.diagnosis import Diagnosis
from onnxscope.comparison.pytorch.operations import computes, draws
from onnxscope.comparison.pytorch.pairing import Pairing
from onnxscope.comparison.recompute import Region
from onnxscope.comparison.reference import Foreseen, Reference, evaluated
from onnxscope.difference.magnitude import typical_size
from onnxscope.errors import InputError
from onnxscope.model.program import Graph, Node
from onnxscope.pytorch.capturing import Capture, log_of
from onnxscope.pytorch.inputs import paired_inputs
from onnxscope.pytorch.log import Counterpart, Log, Operation
from onnxscope.runtime.run import Run
from onnxscope.trace.steps import Frame
from onnxscope.values import HostArray, Value, holds_floats, is_tensor, to_host


class CapturedCall(Reference):
    """The tensors of a call, by the names of the values that they are paired with."""

    has_every_output = True

    def __init__(self, run: Run, capture: Capture, names: Mapping[str, str] | None) -> None:
        self._log = log = log_of(capture)
        self._run, graph = run, run.journal.graph
        self._side = side = Side(graph, partial(Foreseen, run))
        inputs: dict[str, int] = {}
        with suppress(InputError):  # The run has its inputs, though they cannot be compared.
            inputs = paired_inputs(log, graph, names)
        named = log.inner | log.outputs | log.settings | log.inputs
        given = given_matches(names, side, {n: log.values[tensor] for n, tensor in named.items()})
        inputs |= {name: named[match.name] for name, match in given.items()}
        pairing = Pairing(log, side, partial(evaluated, run.engine.plain), inputs)
        self._pairs, self._explained = pairing.pairs | inputs, pairing.explained
        self._paired = {*self._pairs.values()}
        self.values = {name: log.values[tensor] for name, tensor in self._pairs.items()}
        matches = {
            name: Match(name, "names" if name in given else "replay") for name in self._pairs
        }
        self.alignment = Alignment(matches, [], [], same_graph=False, layouts=Layouts())
        self._diagnosed: dict[str, Counterpart] = {}

    def value(self, name: str, ours: Value) -> Value:
        """PyTorch and an export flatten inner values at different times, but not an output."""
        theirs = to_host(self.values[name])
        is_inner = name not in self._side.outputs and is_tensor(ours) and ours.size == theirs.size
        return (
            theirs.reshape(ours.shape)
            if is_inner
            else self.alignment.layouts.arranged(name, ours, theirs)
        )

    def held(self, name: str) -> Value:
        return self.value(name, self._side.values.get(name))

    def inside(self, graph: Graph, ours: Mapping[str, Value], call: Frame) -> Reference:
        raise NotImplementedError("A call has no bodies.")

    def remarks(self) -> Iterator[str]:
        yield from (f"PyTorch: {note}" for note in self._log.notes)

    def may_draw(self, node: Node) -> bool:
        return any(map(draws, self._log.operations))

    def hidden_terms(self, name: str) -> HostArray | None:
        log, tensor, ours = self._log, self._pairs[name], self._side.values[name]
        between = log.upstream([tensor], self._paired) & log.makers.keys()
        steps = {log.makers[each] for each in between if computes(log.makers[each])}
        nodes = self._side.graph.producers
        is_one_node = all(n in self or n in self._side.fixed for n in nodes[name].reads)
        result = self.value(name, ours)
        if len(steps) < 2 or not (
            is_one_node and holds_floats(ours) and ours.shape == result.shape
        ):
            return None
        norms = (_terms_of_norm(log, step, result) for step in steps if step.name == "batch_norm")
        return np.full(result.shape, typical_size(result), np.float32) + sum(norms)

    def counterpart(
        self, name: str, region: Callable[[], Region] | None = None
    ) -> Counterpart | None:
        if name in self._diagnosed or name not in self._pairs:
            return self._diagnosed.get(name)
        if region:
            return self._diagnosed.setdefault(
                name, self._diagnosis(region(), self._pairs[name]).counterpart()
            )
        maker = self._log.makers.get(self._pairs[name])
        return Counterpart(maker.module, (str(maker.line),)) if maker else None

    def explains_failure(self, region: Region) -> bool:
        """Their step is the first that no pair explains, of those that read the same tensors."""
        log, pairs = self._log, self._pairs
        reads = {pairs[name] for node in region.nodes for name in node.reads if name in pairs}
        needed = log.upstream(log.outputs.values()) - self._explained
        lost = [each for each in log.operations if needed.intersection(each.results)]
        nearest = sorted(lost, key=lambda each: reads.isdisjoint(each.operands))
        tensor = nearest[0].results[0] if nearest else max(reads, default=-1)
        self._diagnosed[region.value] = self._diagnosis(region, tensor).failure()
        return True

    def _diagnosis(self, region: Region, tensor: int) -> Diagnosis:
        before = {self._pairs.get(name) for node in region.nodes for name in node.reads}
        paired = self._paired - ({tensor} - before)
        return Diagnosis(self._log, self._side, self._run.engine.plain, region, tensor, paired)


def _terms_of_norm(log: Log, step: Operation, result: HostArray) -> HostArray | float:
    """Return the size of a BatchNorm's operand and mean, which a folded one never rounds."""
    before, *weights = step.operands
    means = [log.weights[each].fingerprint for each in weights[:1] if each in log.weights]
    if not means or np.shape(log.values[before]) != result.shape:
        return 0.0
    x, y, mean = (to_host(each).astype(np.float32) for each in (log.values[before], result, *means))
    axes = (0, *range(2, x.ndim))
    slopes = np.nan_to_num(y.std(axes, keepdims=True) / x.std(axes, keepdims=True), posinf=0)
    return np.asarray((np.abs(x) + np.abs(mean).reshape(slopes.shape)) * slopes)
