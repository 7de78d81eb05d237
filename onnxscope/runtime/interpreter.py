"""The one interpreter. `Evaluator`, `record`, the debugger and blame all drive this generator."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from time import perf_counter
from typing import TypeAlias, TypeVar

from onnxscope.device import CPU
from onnxscope.model.program import Graph, Node
from onnxscope.runtime import control
from onnxscope.runtime.dispatch import Dispatcher, Outcome
from onnxscope.runtime.failure import node_failure
from onnxscope.trace.events import Change, EventLog
from onnxscope.trace.steps import Frame, Frames, Step
from onnxscope.values import Value

_Result = TypeVar("_Result")


class Scope(dict[str, Value]):
    """The value map of one run of a graph. A body falls back on the scope around it."""

    def __init__(self, frames: Frames = (), outer: Scope | None = None) -> None:
        self.frames = frames
        self.outer = outer

    def __missing__(self, name: str) -> Value:
        if self.outer is None:
            raise KeyError(name)
        return self.outer[name]


Running: TypeAlias = Generator[tuple[Node, Scope], None, _Result]
"""Yields before each node, with the scope that the node will run in."""


class Interpreter:
    """With `release`, each intermediate leaves its scope after its last consumer."""

    def __init__(
        self, dispatcher: Dispatcher, log: EventLog | None = None, *, release: bool = False
    ) -> None:
        self._dispatcher = dispatcher
        self._precision = dispatcher.precision
        self._log = log
        self._release = release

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
        for node in graph.nodes:
            yield node, scope
            yield from self.run_node(node, scope)
            if self._release:
                for name in graph.expiring[node]:
                    self._report("remove", name, scope.pop(name), scope)
        return [scope[name] for name in graph.outputs]

    def run_node(self, node: Node, scope: Scope) -> Running[None]:
        operands = [scope[name] if name else None for name in node.inputs]
        if self._precision:
            operands = self._precision.read(node, operands)
        start = perf_counter()
        if driver := self._dispatcher.planner.driver_of(node):
            outcome = yield from self._run_bodies(driver, node, operands, scope)
        else:
            try:
                outcome = self._dispatcher.call(node, operands, scope.frames)
                if self._log:
                    self._dispatcher.device.wait()
            except Exception as error:
                raise node_failure(node, operands, scope.frames, error) from error
        seconds = perf_counter() - start

        results, device, kernel = outcome
        for name, value in zip(node.outputs, results, strict=False):
            if name:
                self.bind(scope, name, value)
        if self._log:
            self._log.ran(Step(node, scope.frames, device, kernel, seconds, operands, results))

    def bind(self, scope: Scope, name: str, value: Value) -> None:
        action: Change = "replace" if name in scope else "add"
        scope[name] = value
        self._report(action, name, value, scope)

    def _report(self, action: Change, name: str, value: Value, scope: Scope) -> None:
        if self._log:
            self._log.changed(action, name, value, scope.frames)

    def _run_bodies(
        self, driver: control.Driver, node: Node, operands: Sequence[Value], scope: Scope
    ) -> Running[Outcome]:
        if self._precision:
            driving = self._precision.drive(driver, node, operands, scope)
        else:
            driving = driver(node, operands, scope)
        outputs = None
        while True:
            # Only the driver is guarded: a failure in the body belongs to the node inside it.
            try:
                if outputs is None:
                    control.check(node)
                with CPU.active():
                    graph, arguments, iteration = driving.send(outputs)  # type: ignore[arg-type]
                if not len(graph.required_inputs) <= len(arguments) <= len(graph.inputs):
                    raise ValueError(
                        f"its body takes {len(graph.inputs)} inputs, not {len(arguments)}"
                    )
            except StopIteration as stop:
                results = stop.value
                break
            except Exception as error:
                raise node_failure(node, operands, scope.frames, error) from error
            frames = (*scope.frames, Frame(node, iteration, graph))
            if self._log:
                self._log.entered(frames)
            inner = Scope(frames, None if node.function else scope)
            named = dict(zip(graph.inputs, arguments, strict=False))
            outputs = yield from self.run_graph(graph, named, inner)
        if len(results) < len(node.outputs):
            shortfall = f"it has {len(node.outputs)} outputs, but its body gives {len(results)}"
            raise node_failure(node, operands, scope.frames, ValueError(shortfall))
        return Outcome(
            results, self._dispatcher.device.name, f"{driver.__module__}.{driver.__name__}"
        )


def run_to_end(running: Running[_Result]) -> _Result:
    """Drive the interpreter without pausing."""
    try:
        while True:
            next(running)
    except StopIteration as stop:
        result: _Result = stop.value
        return result
