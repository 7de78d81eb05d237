"""Run nodes in a runtime, each as a model of its own."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from time import perf_counter
from typing import NamedTuple

from onnxscope.model.declared import Declared, OptionalType, SequenceType, TensorType, type_of
from onnxscope.model.program import Graph, Node, Program
from onnxscope.runtime.foreign.interface import ModelFile, Runtime, Session
from onnxscope.runtime.outcome import Outcome
from onnxscope.runtime.signature import schema_of
from onnxscope.text import listing
from onnxscope.trace.steps import by_name
from onnxscope.values import FLOAT32, Value, is_tensor

# Runtimes refuse the newest opsets, so a node asks for a later one only if its operator changed.
_SETTLED_OPSET = 21


class _Prepared(NamedTuple):
    session: Session
    device: str
    embedded: dict[str, Value]


class NodeSessions:
    def __init__(self, runtime: Runtime, program: Program, seed: int | None = None) -> None:
        self._runtime, self._program, self._seed = runtime, program, seed
        self._sessions: OrderedDict[Hashable, _Prepared] = OrderedDict()
        self._constants: dict[Node, Outcome] = {}

    def run(self, node: Node, operands: Sequence[Value]) -> Outcome:
        if node in self._constants:  # Its result must stay the same object, to be embedded once.
            return self._constants[node]
        given, names = by_name(node.inputs, operands), [name for name in node.outputs if name]
        start = perf_counter()
        (session, device, embedded), is_new = self._prepared(node, given)
        ready = perf_counter()
        made = iter(session.run(names, {n: v for n, v in given.items() if n not in embedded}))
        outcome = Outcome(
            [next(made) if name else None for name in node.outputs],
            device,
            self._runtime.kernel,
            self._runtime.note_on(device),
            perf_counter() - ready,
            (ready - start) * is_new,
        )
        if node.operator == "Constant" and self._runtime.embeds_constants:
            self._constants[node] = outcome._replace(seconds=0.0, compile_seconds=0.0)
            self._embeddable.add(id(outcome.results[0]))
        return outcome

    def _prepared(self, node: Node, given: dict[str, Value]) -> tuple[_Prepared, bool]:
        embedded = {name: value for name, value in given.items() if id(value) in self._embeddable}
        # The types have sizes, since some shape inference fails without them.
        types = {name: self._type(node, name, given) for name in given if name not in embedded}
        key = node, *types.items(), *map(id, embedded.values())
        if is_new := key not in self._sessions:
            self._sessions[key] = self._open(node, types, embedded)
            if len(self._sessions) > self._runtime.sessions_kept:
                self._sessions.popitem(last=False)
        self._sessions.move_to_end(key)
        return self._sessions[key], is_new

    def _open(
        self, node: Node, types: dict[str, Declared], embedded: dict[str, Value]
    ) -> _Prepared:
        if captured := [read for read in node.reads if read not in node.inputs]:
            raise NotImplementedError(f"it cannot run alone, as a body reads {listing(captured)}")
        names = tuple(name for name in node.outputs if name)
        graph = Graph("node", (node,), tuple(types), names, embedded, types, ())
        opsets = {"": min(self._program.opsets.get("", _SETTLED_OPSET), _SETTLED_OPSET)}
        if node.domain:
            opsets[node.domain] = max(node.opset, 1)
        else:
            schema = schema_of(node.op_type, "", node.opset)
            opsets[""] = max(min(node.opset, _SETTLED_OPSET), schema.since_version if schema else 1)
        if self._seed is not None:
            self._runtime.seed(self._seed + node.id)
        session = self._runtime.open_alone(ModelFile(graph, opsets), names)
        devices = {self._runtime.name} if (told := session.placement()) is None else told.values()
        device = self._runtime.name if self._runtime.name in devices else self._runtime.host
        return _Prepared(session, device, embedded)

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
    def _embeddable(self) -> set[int]:
        if not self._runtime.embeds_constants:
            return set()
        return {id(weight) for graph in self._graphs() for weight in graph.weights.values()}

    @cached_property
    def _declared(self) -> dict[tuple[Node, str], Declared]:
        return {
            (node, name): graph.types[name]
            for graph in self._graphs()
            for node in graph.nodes
            for name in node.inputs
            if name in graph.types
        }

    def _graphs(self) -> Iterator[Graph]:
        yield self._program.graph
        for node in self._program.graph.walk():
            yield from node.bodies.values()
