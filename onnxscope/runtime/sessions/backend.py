"""The backend that runs each node in another runtime, as a model of its own."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from onnxscope.dataflow import Dataflow
from onnxscope.model.declared import Declared, OptionalType, SequenceType, TensorType, type_of
from onnxscope.model.program import Graph, Node, Program
from onnxscope.ops.random import draws
from onnxscope.runtime.backend import Backend, Call, Execution, Outcome
from onnxscope.runtime.casts import HALVES, in_width, widths_in
from onnxscope.runtime.sessions.runtime import ModelFile, Runtime, Session
from onnxscope.runtime.signature import schema_of
from onnxscope.text import listing
from onnxscope.trace.steps import Frames, by_name
from onnxscope.values import FLOAT32, HostArray, Value, is_tensor, to_host

# Runtimes refuse the newest opsets, so a node asks for a later one only if its operator changed.
_SETTLED_OPSET = 21


class _NodeSession(NamedTuple):
    """The session of one node, with the types that it is fed and the weights that it holds."""

    session: Session
    device: str
    types: Mapping[str, Declared]
    weights: Mapping[str, HostArray]

    def serves(self, types: Mapping[str, Declared], weights: Mapping[str, HostArray]) -> bool:
        return types == self.types and all(
            new is old or (new.dtype == old.dtype and np.array_equal(new, old))
            for new, old in zip(weights.values(), self.weights.values(), strict=True)
        )


class SessionBackend(Backend):
    """Keeps a session for each of the latest nodes, for as long as its operands keep their shapes.

    Weights stay initializers, since a runtime takes its prepacked and integer paths only for
    those. `delegates` has the backend of each operator that is not for the runtime to run.
    """

    def __init__(
        self,
        runtime: Runtime,
        program: Program,
        seed: int | None = None,
        delegates: Mapping[tuple[str, str], Backend] | None = None,
    ) -> None:
        super().__init__(runtime)
        self._delegates = delegates or {}
        self._sessions = _NodeSessions(runtime, program, seed)

    def _bind(self, node: Node, operands: Sequence[Value], rounds: bool) -> Call:
        if delegate := self._delegates.get((node.domain, node.op_type)):
            return delegate.bind(node, operands, rounds)
        # Another run's float32 may meet a weight of half precision, which no runtime takes.
        return partial(self._sessions.run, node, not rounds and len(widths_in(operands)) > 1)


class _NodeSessions:
    def __init__(self, runtime: Runtime, program: Program, seed: int | None) -> None:
        self._runtime, self._program, self._seed = runtime, program, seed
        self._kept: OrderedDict[Node, _NodeSession] = OrderedDict()
        self._lock = threading.Lock()

    def run(
        self, node: Node, widens: bool, operands: Sequence[Value], frames: Frames, timed: bool
    ) -> Outcome:
        operands = [*map(to_host, operands)]
        if widens:
            operands = [in_width(v, FLOAT32) if widths_in([v]) <= HALVES else v for v in operands]
        given, names = by_name(node.inputs, operands), [name for name in node.outputs if name]
        weights = {name: given[name] for name in self._initializers[node] if is_tensor(given[name])}
        feeds = {name: value for name, value in given.items() if name not in weights}
        # The types have sizes, since some shape inference fails without them.
        types = {name: self._type(node, name, given) for name in feeds}
        start = perf_counter()
        with self._lock:
            kept = self._kept.pop(node, None)
            is_seeded = self._seed is not None and draws(node)  # A session draws on from its seed.
            if is_new := kept is None or is_seeded or not kept.serves(types, weights):
                kept = self._open(node, types, weights, frames)
            assert kept
            self._kept[node] = kept
            if len(self._kept) > self._runtime.sessions_kept:
                self._kept.popitem(last=False)
        ready = perf_counter()
        made = iter(kept.session.run(names, feeds))
        results = [next(made) if name else None for name in node.outputs]
        times = perf_counter() - ready, ready - start if is_new else 0.0
        note = self._runtime.note_on(kept.device)
        return results, Execution(kept.device, self._runtime.kernel, note, *times)

    def _open(
        self, node: Node, types: dict[str, Declared], weights: dict[str, HostArray], frames: Frames
    ) -> _NodeSession:
        if captured := [read for read in node.reads if read not in node.inputs]:
            raise NotImplementedError(f"it cannot run alone, as a body reads {listing(captured)}")
        names = tuple(name for name in node.outputs if name)
        graph = Graph("node", (node,), tuple(types), names, weights, types, ())
        opsets = {"": min(self._program.opsets.get("", _SETTLED_OPSET), _SETTLED_OPSET)}
        if node.domain:
            opsets[node.domain] = max(node.opset, 1)
        else:
            schema = schema_of(node.op_type, "", node.opset)
            opsets[""] = max(min(node.opset, _SETTLED_OPSET), schema.since_version if schema else 1)
        if self._seed is not None:
            key = [self._seed, node.id, *(frame.iteration for frame in frames)]
            self._runtime.seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
        session = self._runtime.open_alone(ModelFile(graph, opsets), names)
        devices = {self._runtime.name} if (told := session.placement()) is None else told.values()
        device = self._runtime.name if self._runtime.name in devices else self._runtime.host
        return _NodeSession(session, device, types, weights)

    def _type(self, node: Node, name: str, given: dict[str, Value]) -> Declared:
        """A value does not show that it is optional, nor the type of what it lacks."""
        value, declared = given[name], self._declared.get((node, name))
        if is_tensor(value) and not node.op_type.startswith("Optional"):
            return TensorType(value.dtype, value.shape)
        if declared and not isinstance(declared, TensorType):
            return declared
        dtype = next((v.dtype for v in given.values() if is_tensor(v) and v.ndim), FLOAT32)
        guess = TensorType(dtype, None)
        shown = SequenceType(guess) if isinstance(value, list) and not value else type_of(value)
        takes_only_optionals = node.op_type in ("OptionalHasElement", "OptionalGetElement")
        return OptionalType(shown or guess) if takes_only_optionals else shown or guess

    @cached_property
    def _initializers(self) -> dict[Node, list[str]]:
        """The operands of each node that are weights, or that a runtime turns into such."""
        return {
            node: [
                name
                for name, wire in zip(node.inputs, wires, strict=True)
                if wire.is_constant and (not wire.producer or wire.producer.operator == "Constant")
            ]
            for node, wires in Dataflow(self._program.graph).operands.items()
        }

    @cached_property
    def _declared(self) -> dict[tuple[Node, str], Declared]:
        return {
            (node, name): graph.types[name]
            for graph in self._program.graph.graphs()
            for node in graph.nodes
            for name in node.inputs
            if name in graph.types
        }
