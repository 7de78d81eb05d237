"""The one interpreter. `Evaluator`, `record`, the debugger and blame all drive this generator."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from time import perf_counter
from typing import TypeAlias, TypeVar

import numpy as np

from onnxscope.device.memory import reuse_freed_memory
from onnxscope.model.program import Graph, Node
from onnxscope.runtime import control
from onnxscope.runtime.failure import node_failure
from onnxscope.runtime.outcome import Known, Outcome
from onnxscope.runtime.routing import Router
from onnxscope.runtime.shortcut import Shortcut, as_result
from onnxscope.trace.events import Change, EventLog
from onnxscope.trace.steps import Frame, Frames, Step
from onnxscope.values import Value

_Result = TypeVar("_Result")
_SURELY_FITS = 2**20  # Bytes.


class Scope(dict[str, Value]):
    """The value map of one run of a graph. A body falls back on the scope around it."""

    def __init__(self, frames: Frames = (), outer: Scope | None = None) -> None:
        self.frames = frames
        self.outer = outer

    def __missing__(self, name: str) -> Value:
        if self.outer is None:
            raise KeyError(name)
        return self.outer[name]

    def relocate(self, move: Callable[[Value], Value]) -> None:
        self.update({name: move(value) for name, value in self.items()})


Running: TypeAlias = Generator[tuple[Node, Scope], None, _Result]
"""Yields before each node, with the scope that the node will run in."""


class Interpreter:
    """With `release`, each intermediate leaves its scope after its last consumer."""

    def __init__(
        self,
        router: Router,
        log: EventLog | None = None,
        *,
        release: bool = False,
        known: Known = (),
    ) -> None:
        self._router = router
        self._precision = router.precision
        self._log = log
        self._release = release
        self._known = deque(known)
        reuse_freed_memory()
        with np.errstate(all="ignore"):  # NumPy keeps that in the context, which is quick to enter.
            self._quietly = copy_context().run

    def run_graph(
        self, graph: Graph, arguments: Mapping[str, Value], scope: Scope
    ) -> Running[list[Value]]:
        weights = graph.weights
        if self._precision:
            weights = self._precision.stored(graph, weights)
            if not scope.frames:  # A body's arguments are values of the run already.
                arguments = self._precision.stored(graph, arguments)
        for name, value in (*weights.items(), *arguments.items()):
            self.bind(scope, name, value)
        shortcuts, log = self._router.shortcuts, self._log
        expiring = graph.expiring if self._release else None
        for node in graph.nodes:
            yield node, scope
            shortcut = None if self._known else shortcuts.get(node)
            if not (shortcut and self._took(shortcut, node, scope)):
                yield from self.run_node(node, scope)
            if expiring:
                for name in expiring[node]:
                    if log:
                        log.changed("remove", name, scope[name], scope.frames)
                    del scope[name]
        return [scope[name] for name in graph.outputs]

    def run_node(self, node: Node, scope: Scope) -> Running[None]:
        operands = [scope[name] if name else None for name in node.inputs]
        if self._precision:
            with self._blaming(node, operands, scope):
                operands = self._precision.read(node, operands)
        start = perf_counter()
        if self._known and self._known[0][0] is node:
            _, outcome = self._known.popleft()
        elif driver := self._router.planner.driver_of(node):
            outcome = yield from self._run_bodies(driver, node, operands, scope)
        else:
            try:
                outcome = self._router.call(node, operands, scope.frames, timed=bool(self._log))
            except Exception as error:
                raise node_failure(node, operands, scope.frames, error) from error
        results, device, kernel, note, seconds, compiling = outcome
        seconds = perf_counter() - start if seconds is None else seconds

        for name, value in zip(node.outputs, results, strict=False):
            if name:
                self.bind(scope, name, value)
        if self._log:
            how = device, kernel, seconds, operands, [*results], note, compiling
            self._log.ran(Step(node, scope.frames, *how))

    def bind(self, scope: Scope, name: str, value: Value) -> None:
        action: Change = "replace" if name in scope else "add"
        scope[name] = value
        if self._log:
            self._log.changed(action, name, value, scope.frames)

    def _took(self, shortcut: Shortcut, node: Node, scope: Scope) -> bool:
        """Run a node the short way, unless its operands have other types than before."""
        dtypes, function, dtype, kernel = shortcut
        operands: list[Value] = []
        log = self._log
        for name in node.inputs:
            value = scope[name]
            if type(value) is not np.ndarray or value.dtype is not dtypes[len(operands)]:
                return False
            operands.append(value)
        start = perf_counter() if log else 0
        try:
            result = self._quietly(function, *operands)
            is_ready = type(result) is np.ndarray and (result.dtype is dtype or dtype is None)
            if is_ready and result.nbytes < _SURELY_FITS:
                result.setflags(write=False)
            else:
                result = result[0] if type(result) is tuple else result
                result = self._quietly(as_result, result, dtype)
        except Exception:  # The long way meets it too, and knows how to tell it or where to go on.
            return False
        if log:
            seconds = perf_counter() - start
            self.bind(scope, node.outputs[0], result)
            log.ran(Step(node, scope.frames, "cpu", kernel, seconds, operands, [result]))
        else:
            scope[node.outputs[0]] = result
        return True

    def _run_bodies(
        self, driver: control.Driver, node: Node, operands: Sequence[Value], scope: Scope
    ) -> Running[Outcome]:
        device, note = control.device_for(node, self._router.body_device)
        if self._precision:
            driving = self._precision.drive(driver, node, operands, scope, device)
        else:
            driving = driver(node, operands, scope, device)
        if self._log:
            self._log.driving(node, scope.frames)
        outputs = None
        while True:
            # Only the driver is guarded: a failure in the body belongs to the node inside it.
            with self._blaming(node, operands, scope), device.active():
                if outputs is None:
                    control.check(node)
                try:
                    graph, arguments, iteration = driving.send(outputs)  # type: ignore[arg-type]
                except StopIteration as stop:
                    results = stop.value
                    break
                if not len(graph.required_inputs) <= len(arguments) <= len(graph.inputs):
                    raise ValueError(
                        f"its body takes {len(graph.inputs)} inputs, not {len(arguments)}"
                    )
            frames = (*scope.frames, Frame(node, iteration, graph))
            if self._log:
                self._log.entered(frames)
            inner = Scope(frames, None if node.function else scope)
            named = dict(zip(graph.inputs, arguments, strict=False))
            outputs = yield from self.run_graph(graph, named, inner)
        if len(results) < len(node.outputs):
            shortfall = f"it has {len(node.outputs)} outputs, but its body gives {len(results)}"
            raise node_failure(node, operands, scope.frames, ValueError(shortfall))
        return Outcome(results, device.name, f"{driver.__module__}.{driver.__name__}", note)

    @contextmanager
    def _blaming(self, node: Node, operands: Sequence[Value], scope: Scope) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = self._router.body_device.explained(error)
            raise node_failure(node, operands, scope.frames, cause) from error


def run_to_end(running: Running[_Result]) -> _Result:
    """Drive the interpreter without pausing."""
    try:
        while True:
            next(running)
    except StopIteration as stop:
        result: _Result = stop.value
        return result
