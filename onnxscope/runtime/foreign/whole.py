"""Run a model in a runtime as its users do: all of it, in one session."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from onnxscope.errors import DeviceError
from onnxscope.model.declared import Declared, TensorType, type_of
from onnxscope.model.program import Program
from onnxscope.runtime.foreign.interface import ModelFile, Runtime, Session
from onnxscope.runtime.outcome import Known, Outcome
from onnxscope.values import Value


class IdleProviderError(DeviceError):
    """The runtime left every node to the CPU."""


class WholeModel:
    """It serves one set of input names, and of types where the model declares none."""

    def __init__(
        self, runtime: Runtime, program: Program, feeds: Mapping[str, Value], seed: int | None
    ) -> None:
        self.runtime, self.graph, self._seed = runtime, program.graph, seed
        self.inputs = input_types(program, feeds)
        graph = self.graph
        # Runtimes report times and devices by node name.
        nodes = tuple(node if node.name else replace(node, name=node.label) for node in graph.nodes)
        closed = replace(
            graph,
            nodes=nodes,
            inputs=tuple(feeds),
            weights={name: weight for name, weight in graph.weights.items() if name not in feeds},
            types={**graph.types, **self.inputs},
        )
        self._file = ModelFile(closed, program.opsets)
        self._kept = lru_cache(maxsize=2)(self._open)

    def outputs(
        self, names: Sequence[str], feeds: Mapping[str, Value], level: str | None
    ) -> dict[str, Value]:
        """Run with only these values as outputs."""
        given = {**self.graph.weights, **feeds}
        computed = tuple(dict.fromkeys(name for name in names if name in self.graph.producers))
        if computed:
            given |= zip(computed, self._kept(computed, level).run(computed, feeds), strict=True)
        return {name: given[name] for name in names}

    def outcomes(self, feeds: Mapping[str, Value]) -> tuple[Known, list[str]]:
        """Run with every top-level value as an output. The runtime's caveats come second."""
        session = self._open([*self.graph.producers], self.runtime.exposed_level, timed=True)
        return self._outcomes(session, feeds), session.caveats()

    def outcomes_again(self, feeds: Mapping[str, Value]) -> Known:
        """Do the same without timing the nodes, in a session that is kept for the next call."""
        session = self._kept(tuple(self.graph.producers), self.runtime.exposed_level)
        return self._outcomes(session, feeds)

    def _outcomes(self, session: Session, feeds: Mapping[str, Value]) -> Known:
        runtime, names = self.runtime, tuple(self.graph.producers)
        values = dict(zip(names, session.run(names, feeds), strict=True))
        placement, seconds, known = session.placement(), session.seconds(), []
        for node, name in zip(self.graph.nodes, self._file.node_names, strict=True):
            if placement is None or name in placement:
                device = placement[name] if placement else runtime.name
                note = runtime.note_on(device)
            elif node.op_type == "Constant":
                device, note = runtime.host, ""
            else:
                device, note = runtime.name, _REWRITTEN
            results = [values[output] if output else None for output in node.outputs]
            outcome = Outcome(results, device, runtime.kernel, note, seconds.get(name, 0.0))
            known.append((node, outcome))
        return known

    def _open(self, names: Sequence[str], level: str | None, *, timed: bool = False) -> Session:
        if self._seed is not None:
            self.runtime.seed(self._seed)
        session = self.runtime.open(self._file, names, level, timed=timed)
        if (placement := session.placement()) and self.runtime.name not in placement.values():
            raise IdleProviderError(
                f"{self.runtime.name} took none of the model's nodes, and all would run on the "
                f"CPU. Check that it supports their operators and types, or use "
                f"device={self.runtime.host!r}."
            )
        return session


_REWRITTEN = "The runtime folded or rewrote it, so it does not say where or how long it ran."


def input_types(program: Program, feeds: Mapping[str, Value]) -> dict[str, Declared]:
    """Return the declared types of the feeds, completed from the values."""
    types = {}
    for name, value in feeds.items():
        declared = program.graph.types.get(name)
        if declared is None or (isinstance(declared, TensorType) and declared.dtype is None):
            declared = type_of(value)
        if declared:
            types[name] = declared
    return types
