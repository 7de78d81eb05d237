"""The one interpreter. `Evaluator`, `record`, the debugger and blame all drive this generator."""

from __future__ import annotations

import traceback
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from onnxscope.device.base import Device, is_out_of_memory
from onnxscope.errors import DeviceError, DeviceNodeError, NodeError, ReadError, warn
from onnxscope.model.program import Graph, Node
from onnxscope.runtime import control
from onnxscope.runtime.backend import Backend, Execution, Outcome
from onnxscope.runtime.casts import Caster
from onnxscope.text import printable
from onnxscope.trace.events import Change, EventLog
from onnxscope.trace.steps import Frame, Frames, Step, by_name
from onnxscope.values import Value, describe, is_tensor, to_host

Compute: TypeAlias = Callable[[Sequence[Value]], Sequence[Value]]
"""A node's kernel: from its operands to its results."""
Tamper: TypeAlias = Callable[[Node, Sequence[Value], Compute], Sequence[Value]]
"""From a node, its operands and its kernel, to the results that later nodes get."""
_Result = TypeVar("_Result")
_OPERANDS_SHOWN = 8
_ELEMENTS_SHOWN = 8


class Scope(dict[str, Value]):
    """The value map of one run of a graph. A body falls back on the scope around it."""

    def __init__(self, frames: Frames = (), outer: Scope | None = None) -> None:
        self.frames = frames
        self.outer = outer

    def __missing__(self, name: str) -> Value:
        if self.outer is None:
            raise KeyError(name)
        return self.outer[name]

    def owner(self, name: str) -> Scope:
        """Return the scope that has a name of its own: this one, or one around it."""
        return self if name in self or self.outer is None else self.outer.owner(name)

    def relocate(self, move: Callable[[Value], Value]) -> None:
        self.update({name: move(value) for name, value in self.items()})


Running: TypeAlias = Generator[tuple[Node, Scope], None, _Result]
"""Yields before each node, with the scope that the node will run in."""


class Known(NamedTuple):
    """The outcome of a node that need not run: an earlier run or a runtime's session has it."""

    outcome: Outcome
    is_entered: bool = False
    """Whether its bodies run all the same, so that a debugger can step through them."""


class Prepared(Protocol):
    """What the interpreter needs of an `Engine`."""

    backends: Sequence[Backend]
    drivers: Mapping[Node, control.Driver]
    caster: Caster | None
    body_device: Device
    moved: set[tuple[str, str]]


class Interpreter:
    """Runs graphs node by node. Drive it with NumPy's warnings off, as `run_to_end` does.

    With `release`, each intermediate leaves its scope after its last consumer, apart from the
    top-level ones that are `held`. For `rounds`, see `Backend.bind`. `tamper` stands between the
    loop and every kernel, in a run that is not logged.
    """

    def __init__(
        self,
        engine: Prepared,
        log: EventLog | None = None,
        *,
        release: bool = False,
        held: Collection[str] = (),
        rounds: bool = True,
        tamper: Tamper | None = None,
    ) -> None:
        self.known: dict[Node, deque[Known]] = {}
        """For some nodes, the outcomes of their next runs."""
        self.leaving: Callable[[Scope], None] | None = None
        """Called after a graph's last node, while its outputs can still be replaced."""
        self._engine, self._log, self._release, self._rounds = engine, log, release, rounds
        self._held, self._tamper = held, tamper
        self._caster = engine.caster if rounds else None

    def expect(self, node: Node, known: Known) -> None:
        self.known.setdefault(node, deque()).append(known)

    def run_graph(
        self, graph: Graph, arguments: Mapping[str, Value], scope: Scope
    ) -> Running[list[Value]]:
        weights = graph.weights
        if self._caster:
            weights = self._caster.stored(graph, weights)
            if not scope.frames:  # A body's arguments are values of the run already.
                arguments = self._caster.stored(graph, arguments)
        for name, value in (*weights.items(), *arguments.items()):
            self.assign(scope, name, value)
        expiring = graph.expiring if self._release else None
        if expiring and not scope.frames and (held := {*self._held} - {*graph.outputs}):
            expiring = {node: [n for n in ns if n not in held] for node, ns in expiring.items()}
        yield from self.run_nodes(graph.nodes, scope, expiring)
        if self.leaving:
            self.leaving(scope)
        return [scope[name] for name in graph.outputs]

    def run_nodes(
        self,
        nodes: Iterable[Node],
        scope: Scope,
        expiring: Mapping[Node, Sequence[str]] | None = None,
    ) -> Running[None]:
        engine, log, caster, known = self._engine, self._log, self._caster, self.known
        bind, drivers = engine.backends[0].bind, engine.drivers
        frames, timed, rounds = scope.frames, log is not None, self._rounds
        for node in nodes:
            yield node, scope
            operands = []
            for name in node.inputs:
                operands.append(scope[name] if name else None)
            if caster:
                operands = self._cast(caster.read, node, operands, frames)
            start = perf_counter() if timed else 0
            if node in known:
                results, execution = yield from self._recall(node, operands, scope)
            elif node in drivers:
                results, execution = yield from self._run_bodies(node, operands, scope)
            elif self._tamper:
                results = self._tamper(node, operands, partial(self._on_host, node, frames))
            else:
                try:
                    results, execution = bind(node, operands, rounds)(operands, frames, timed)
                except Exception as error:
                    results, execution = self._retry(error, node, operands, frames)
            if log:
                device, kernel, note, seconds, compiling = execution
                how = device, kernel, perf_counter() - start if seconds is None else seconds
            position = 0
            for name in node.outputs:
                if name and log:
                    self.assign(scope, name, results[position])
                elif name:
                    scope[name] = results[position]
                position += 1  # noqa: SIM113, as `enumerate` is slower.
            if log:
                log.ran(Step(node, frames, *how, operands, [*results], note, compiling))
            del operands, results  # They may be the last references to large values.
            if expiring:
                for name in expiring[node]:
                    if log:
                        log.changed("remove", name, scope[name], frames)
                    del scope[name]

    def assign(self, scope: Scope, name: str, value: Value) -> None:
        action: Change = "replace" if name in scope else "add"
        scope[name] = value
        if self._log:
            self._log.changed(action, name, value, scope.frames)

    def _on_host(self, node: Node, frames: Frames, operands: Sequence[Value]) -> list[Value]:
        try:
            call = self._engine.backends[0].bind(node, operands, self._rounds)
            results, _ = call(operands, frames, False)
        except Exception as error:
            results, _ = self._retry(error, node, operands, frames)
        return [*map(to_host, results)]

    def _retry(
        self, error: Exception, node: Node, operands: Sequence[Value], frames: Frames
    ) -> Outcome:
        """Go on after a node has failed on the first device, or raise its `NodeError`.

        A full GPU gets a second try with more room. A node moves to the next device only if it is
        unsupported or out of memory, since any other failure may be the user's bug.
        """
        if isinstance(error, ReadError):  # The node is not at fault, and must not be judged so.
            raise error
        (backend, *others), refusals, has_made_room = self._engine.backends, [], False
        timed, rounds, moved = self._log is not None, self._rounds, self._engine.moved
        while True:
            device, is_full = backend.device, is_out_of_memory(error)
            if is_full and device.can_make_room and not has_made_room:
                traceback.clear_frames(error.__traceback__)  # They hold what the kernel allocated.
                device.make_room()
                has_made_room = True
            elif others and (is_full or isinstance(error, NotImplementedError)):
                why = "ran out of memory" if is_full else "does not support it"
                refusals.append(f"{device.name} {why} ({printable(str(error)).rstrip('.')})")
                backend, has_made_room = others.pop(0), False
            else:
                raise node_failure(node, operands, frames, device.explained(error)) from error
            try:
                results, execution = backend.bind(node, operands, rounds)(operands, frames, timed)
                break
            except Exception as again:
                error = again
        if not refusals:
            return results, execution
        note = f"It moved to {backend.device.name}: {'; '.join(refusals)}."
        if rounds and (kind := (node.operator, backend.device.name)) not in moved:
            moved.add(kind)
            warn(f"Node {node}: {note} The steps of any such nodes after it say so in `note`.")
        return results, execution._replace(note=note)

    def _recall(self, node: Node, operands: Sequence[Value], scope: Scope) -> Running[Outcome]:
        if self.known[node][0].is_entered:
            try:
                outcome = yield from self._run_bodies(node, operands, scope)
            except NodeError:  # An inner node may fail alone, though it ran in its session.
                if node not in self.known:
                    raise
            if node not in self.known:  # A value inside has been replaced meanwhile.
                return outcome
        waiting = self.known[node]
        if len(waiting) == 1:
            del self.known[node]
        return waiting.popleft().outcome

    def _run_bodies(self, node: Node, operands: Sequence[Value], scope: Scope) -> Running[Outcome]:
        driver = self._engine.drivers[node]
        device, note = control.device_for(node, self._engine.body_device)
        seen = node
        if self._engine.caster:  # The run's precision overrules the node's own.
            attributes = {n: v for n, v in node.attributes.items() if n != "softmax_precision"}
            seen = replace(node, attributes=attributes)
        driving = driver(seen, operands, scope, device)
        if self._log:
            self._log.driving(node, scope.frames)
        outputs = None
        while True:
            try:  # Only the driver is guarded: a failure in the body belongs to the node inside it.
                if outputs is None:
                    control.check(node)
                with device.active():
                    graph, arguments, iteration = driving.send(outputs)  # type: ignore[arg-type]
                if not len(graph.required_inputs) <= len(arguments) <= len(graph.inputs):
                    raise ValueError(
                        f"its body takes {len(graph.inputs)} inputs, not {len(arguments)}"
                    )
            except StopIteration as stop:
                results = stop.value
                break
            except Exception as error:
                raise node_failure(node, operands, scope.frames, device.explained(error)) from error
            frames = (*scope.frames, Frame(node, iteration, graph))
            if self._log:
                self._log.entered(frames)
            inner = Scope(frames, None if node.function else scope)
            named = dict(zip(graph.inputs, arguments, strict=False))
            outputs = yield from self.run_graph(graph, named, inner)
        if len(results) < len(node.outputs):
            shortfall = f"it has {len(node.outputs)} outputs, but its body gives {len(results)}"
            raise node_failure(node, operands, scope.frames, ValueError(shortfall))
        if self._caster:
            results = self._cast(self._caster.written, node, results, scope.frames)
        return results, Execution(device.name, f"{driver.__module__}.{driver.__name__}", note)

    def _cast(
        self,
        convert: Callable[[Node, Sequence[Value]], list[Value]],
        node: Node,
        values: Sequence[Value],
        frames: Frames,
    ) -> list[Value]:
        try:
            return convert(node, values)
        except Exception as error:  # Such as a lack of memory.
            cause = self._engine.body_device.explained(error)
            raise node_failure(node, values, frames, cause) from error


@np.errstate(all="ignore")
def run_to_end(running: Running[object]) -> None:
    """Drive the interpreter without pausing."""
    deque(running, maxlen=0)


def node_failure(
    node: Node, operands: Sequence[Value], frames: Frames, cause: Exception
) -> NodeError:
    """Word a node's failure so that the message alone is enough to start from."""
    reason = str(cause).strip().rstrip(".") or type(cause).__name__
    lines = [f"Node {node} failed: {reason}."]
    named = list(by_name(node.inputs, operands).items())
    lines += [f"  input {name!r}: {_operand(value)}" for name, value in named[:_OPERANDS_SHOWN]]
    if len(named) > _OPERANDS_SHOWN:
        lines.append(f"  and {len(named) - _OPERANDS_SHOWN} more inputs")
    lines += [f"  inside {f.node}, iteration {f.iteration}" for f in reversed(frames)]
    if node.scope:
        lines.append(f"  scope: {'/'.join(node.scope)}")
    if node.source:
        lines.append(f"  source: {node.source}")
    kind = DeviceNodeError if isinstance(cause, DeviceError) else NodeError
    return kind("\n".join(map(printable, lines)), node)


def _operand(value: Value) -> str:
    # A short list of integers is usually the shape or index at fault.
    if is_tensor(value) and value.dtype.kind in "iu" and 0 < value.size <= _ELEMENTS_SHOWN:
        return f"{describe(value)} = {value.tolist()}"
    return describe(value)
