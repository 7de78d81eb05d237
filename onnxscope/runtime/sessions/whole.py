"""Run a model in a runtime as its users do: all of it, in one session."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from onnxscope.difference.metrics import flat, measure
from onnxscope.difference.tolerance import Tolerances, precision_of
from onnxscope.errors import DeviceError, ModelError
from onnxscope.model.declared import Declared, OptionalType, TensorType, type_of
from onnxscope.model.loading import load
from onnxscope.model.program import Graph, Node, Program
from onnxscope.ops.random import draws
from onnxscope.runtime.backend import Execution, Outcome
from onnxscope.runtime.sessions.runtime import ModelFile, Runtime, Session
from onnxscope.text import listing, printable
from onnxscope.trace.steps import by_name
from onnxscope.values import Value, is_tensor

_SESSIONS_KEPT = 6  # The exposed one, and plain ones with different outputs.
_PARTS_KEPT = 16  # Each has a session with threads of its own.
_REWRITTEN = "The runtime folded or rewrote it, so it does not say where or how long it ran."


class RefusedError(Exception):
    """The runtime cannot run the model whole. Its nodes can still run one by one, to show where."""

    def __init__(self, device: str, reason: str) -> None:
        super().__init__(f"{device} cannot run the model whole, so each node ran alone: {reason}.")
        self.reason = reason


class WholeModel:
    """A program's main graph in a runtime. Its file and sessions are kept from run to run.

    If it `has_fallback`, even a fault of the device is a `RefusedError`.
    """

    def __init__(
        self, runtime: Runtime, program: Program, seed: int | None, has_fallback: bool
    ) -> None:
        self._runtime, self._program, self._seed = runtime, program, seed
        self.graph, self._has_fallback = program.graph, has_fallback
        self._is_branch = False
        self._draws = any(map(draws, program.graph.nodes))
        self._file: tuple[dict[str, Declared | None], ModelFile] | None = None
        self._sessions: OrderedDict[Hashable, Session] = OrderedDict()
        self._parts: dict[Hashable, WholeModel] = {}
        self._optimised: dict[tuple[str, ...], WholeModel | None] = {}
        self._lock = threading.Lock()

    def part(
        self, graph: Graph, nodes: Sequence[Node], weights: Mapping[str, Value], *, keeps: bool
    ) -> WholeModel:
        """Return the model of only these nodes and weights. All else that they read must be fed.

        They are of the main graph or of a branch. With `keeps`, the weights must be the model's.
        """
        key = (*nodes, *weights, graph)
        if keeps and key in self._parts:
            return self._parts[key]
        main = self.graph
        # A captured value does not show that it is optional, nor what an empty sequence would hold.
        captured = ((name, main.types.get(name)) for name in graph.captures)
        hidden = {n: kind for n, kind in captured if kind and not isinstance(kind, TensorType)}
        types = {**hidden, **graph.types}
        alone = replace(graph, nodes=tuple(nodes), outputs=(), weights=weights, types=types)
        program = replace(self._program, graph=alone)
        part = WholeModel(self._runtime, program, self._seed, self._has_fallback)
        part._is_branch = graph is not main
        if keeps and len(self._parts) < _PARTS_KEPT:
            self._parts[key] = part
        return part

    def outputs(
        self, names: Sequence[str], feeds: Mapping[str, Value], *, as_given: bool = False
    ) -> dict[str, Value]:
        """Run as in production: optimised, and with only these values as outputs.

        Unless the model is to run `as_given`, what only a runtime's loader objects to is mended.
        """
        with self._refusing():
            return self._run(names, feeds, self._runtime.levels[-1], as_given)

    def optimised(self, outputs: Sequence[str], feeds: Mapping[str, Value]) -> WholeModel | None:
        """Return the model that the runtime makes of this one, to be run as it is, or None."""
        with self._lock:
            file, key = self._file_for(feeds), tuple(dict.fromkeys(outputs))
            if key not in self._optimised:
                self._optimised[key] = None
                with suppress(DeviceError, ModelError):
                    if path := self._runtime.optimise(file, key):
                        plain = self._runtime.restricted(self._runtime.levels[0])
                        self._optimised[key] = WholeModel(plain, load(path), self._seed, True)
            return self._optimised[key]

    def outcomes(
        self, feeds: Mapping[str, Value], *, timed: bool
    ) -> tuple[dict[Node, Outcome], list[str]]:
        """Run with every value as an output. Return each node's outcome, and notes on the run.

        A session times only its first run, so a `timed` run opens its own, and keeps none.
        """
        runtime, graph = self._runtime, self.graph
        names = tuple(graph.producers)
        with self._refusing():
            file, session = self._session(names, feeds, runtime.exposed_level, not timed, True)
            values = dict(zip(names, session.run(names, feeds), strict=True))
            with self._lock:
                placement, seconds, notes = (
                    session.placement(),
                    session.seconds(),
                    session.caveats(),
                )
        del session
        outcomes: dict[Node, Outcome] = {}
        for node, name in zip(graph.nodes, file.node_names, strict=True):
            if placement is None or name in placement:
                device = placement[name] if placement else runtime.name
                note = runtime.note_on(device)
            elif node.op_type == "Constant":
                device, note = runtime.host, ""
            else:
                device, note = runtime.name, _REWRITTEN
            results = [values[output] if output else None for output in node.outputs]
            outcomes[node] = (
                results,
                Execution(device, runtime.kernel, note, seconds.get(name, 0.0)),
            )
        return outcomes, notes

    def outcomes_behind(
        self, results: Mapping[str, Value], feeds: Mapping[str, Value], *, timed: bool
    ) -> tuple[dict[Node, Outcome], list[str], bool]:
        """Return the `outcomes` of a branch, and whether they lead to its If's `results`.

        A session gives no value from inside a body, so the branch runs as a model of its own. It
        may differ from the If only by being exposed. Otherwise it is refused.
        """
        graph = self.graph
        outcomes, notes = self.outcomes(feeds, timed=timed) if graph.producers else ({}, [])
        values = {**graph.weights, **feeds}
        for node, (made, _) in outcomes.items():
            values |= by_name(node.outputs, made)
        coarsest = _coarsest(values)
        if not (change := _difference({n: values[n] for n in results}, results, coarsest)):
            return outcomes, notes, True
        with self._refusing():
            unexposed = self._run([*results], feeds, self._runtime.exposed_level)
        if _difference(unexposed, results, coarsest):
            raise RefusedError(self._runtime.name, f"when its branch runs as a model, {change}")
        return outcomes, notes, False

    def _run(
        self,
        names: Sequence[str],
        feeds: Mapping[str, Value],
        level: str | None,
        as_given: bool = False,
    ) -> dict[str, Value]:
        graph = self.graph
        given = {**graph.weights, **feeds}
        if computed := tuple(dict.fromkeys(name for name in names if name in graph.producers)):
            _, session = self._session(computed, feeds, level, True, False, as_given)
            given |= zip(computed, session.run(computed, feeds), strict=True)
        return {name: given[name] for name in names}

    def _session(
        self,
        outputs: tuple[str, ...],
        feeds: Mapping[str, Value],
        level: str | None,
        keeps: bool,
        profiles: bool,
        as_given: bool = False,
    ) -> tuple[ModelFile, Session]:
        runtime, key = self._runtime, (outputs, level, profiles, as_given)
        # A session draws on from its seed, so only a new one repeats a run.
        keeps = keeps and not (self._draws and self._seed is not None)
        with self._lock:
            file = self._file_for(feeds)
            if as_given and self._program.ir_version:
                file = file.as_given(self._program.ir_version)
            if keeps and key in self._sessions:
                self._sessions.move_to_end(key)
                return file, self._sessions[key]
            if self._seed is not None:
                runtime.seed(self._seed)
            session = runtime.open(file, outputs, level, timed=profiles)
            placement = None if self._is_branch else session.placement()  # It may be all shapes.
            if placement and runtime.name not in placement.values():
                raise DeviceError(
                    f"{runtime.name} took none of the model's nodes, and all would run on the "
                    f"CPU. Check that it supports their operators and types, or use "
                    f"device={runtime.host!r}."
                )
            if keeps:
                self._sessions[key] = session
                if len(self._sessions) > _SESSIONS_KEPT:
                    self._sessions.popitem(last=False)
        return file, session

    def _file_for(self, feeds: Mapping[str, Value]) -> ModelFile:
        inputs = _input_types(self.graph, feeds, self._is_branch, self._runtime.needs_ranks)
        if self._file is None or self._file[0] != inputs:
            self._sessions.clear()
            self._optimised.clear()
            self._file = inputs, ModelFile(_closed(self._program, inputs), self._program.opsets)
        return self._file[1]

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A runtime may raise anything.
            if isinstance(error, DeviceError) and not self._has_fallback:
                raise
            reason = printable(" ".join(str(error).split()).rstrip(".")) or type(error).__name__
            raise RefusedError(self._runtime.name, reason) from error


def _coarsest(values: Mapping[str, Value]) -> float:
    return precision_of(*{value.dtype for value in values.values() if is_tensor(value)})


def _input_types(
    graph: Graph, feeds: Mapping[str, Value], is_branch: bool, needs_ranks: bool
) -> dict[str, Declared | None]:
    """Return the declared types of the feeds, completed from the values.

    A branch leaves sizes open, so that its session serves other inputs, unless a Scan needs them.
    With an If it leaves ranks open too, or inference could fail in a branch for another rank.
    """
    types = {name: graph.types.get(name) for name in feeds}
    operators = {node.op_type for node in graph.walk()} if is_branch else ()
    for name, declared in types.items():
        value = feeds[name]
        if is_branch and is_tensor(value) and not isinstance(declared, OptionalType):
            unsized = None if "If" in operators and not needs_ranks else (None,) * value.ndim
            types[name] = TensorType(value.dtype, value.shape if "Scan" in operators else unsized)
        elif declared is None or (isinstance(declared, TensorType) and declared.dtype is None):
            types[name] = type_of(value)
    return types


def _closed(program: Program, inputs: Mapping[str, Declared | None]) -> Graph:
    """Return the graph that is fed these inputs. Every node has a name, for the profile's sake."""
    graph, defaults = program.graph, program.defaults
    return replace(
        graph,
        nodes=tuple(node if node.name else replace(node, name=node.label) for node in graph.nodes),
        inputs=tuple(dict.fromkeys((*inputs, *defaults))),
        weights={name: weight for name, weight in graph.weights.items() if name not in inputs},
        types={**graph.types, **{name: kind for name, kind in inputs.items() if kind}},
    )


@np.errstate(all="ignore")
def _difference(plain: Mapping[str, Value], exposed: Mapping[str, Value], coarsest: float) -> str:
    errors = {}
    for name, value in plain.items():
        dtypes = flat(value).dtype, flat(exposed[name]).dtype
        found = measure(value, exposed[name], Tolerances().at(coarsest, dtypes, many_nodes=True))
        if found.off:
            errors[name] = found.error
    if not errors:
        return ""
    differ = "differs" if len(errors) == 1 else "differ"
    return f"{listing(errors, 3)} {differ} from the trace (error {max(errors.values()):.2g})"
