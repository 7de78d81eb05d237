"""Run a model many times, with hooks, keeping only what is asked for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, overload

import numpy as np
import onnx

from onnxscope.device import open_device
from onnxscope.errors import InputError, ModelError, UnknownNameError
from onnxscope.model.loading import Model, load
from onnxscope.model.program import Graph
from onnxscope.runtime.control import driver_of
from onnxscope.runtime.dispatch import Dispatcher
from onnxscope.runtime.feeds import Inputs, checked_feeds
from onnxscope.runtime.interpreter import Interpreter, Scope, run_to_end
from onnxscope.text import suggestion
from onnxscope.trace.events import Event, EventLog, Hook
from onnxscope.values import Value, to_host

_PROBLEMS_SHOWN = 10


class Evaluator:
    """Runs a model with onnxscope's kernels, called as `onnx.reference.ReferenceEvaluator` is.

    `opsets` and `functions` complete a bare graph or node. `verbose=1` prints each dispatch.
    Each hook is called with every `Event`, and `events_enabled` keeps them for `events()`.
    `release_intermediates` frees each value after its last consumer.
    """

    def __init__(
        self,
        proto: Model,
        opsets: Mapping[str, int] | None = None,
        functions: Iterable[onnx.FunctionProto] | None = None,
        verbose: int = 0,
        *,
        device: str = "cpu",
        events_enabled: bool = False,
        release_intermediates: bool = True,
        hooks: Iterable[Hook] = (),
    ) -> None:
        self._dispatcher = Dispatcher(open_device(device))
        self._program = load(proto, opsets=opsets, functions=functions or ())
        self._events_enabled = events_enabled
        self._release = release_intermediates
        self._hooks = (*hooks, _print_dispatch) if verbose else tuple(hooks)
        self._events: list[Event] = []
        self._check_kernels()

    @property
    def input_names(self) -> list[str]:
        return list(self._program.graph.inputs)

    @property
    def output_names(self) -> list[str]:
        return list(self._program.graph.outputs)

    @overload
    def run(
        self,
        output_names: Sequence[str] | None,
        feed_inputs: Inputs,
        *,
        intermediate: Literal[False] = False,
    ) -> list[Value]: ...

    @overload
    def run(
        self,
        output_names: Sequence[str] | None,
        feed_inputs: Inputs,
        *,
        intermediate: Literal[True],
    ) -> dict[str, Value]: ...

    def run(
        self, output_names: Sequence[str] | None, feed_inputs: Inputs, *, intermediate: bool = False
    ) -> list[Value] | dict[str, Value]:
        """Return the named top-level values, or the model's outputs for None.

        With `intermediate=True`, return every top-level value by name instead, read-only.
        A node that fails raises `NodeError`; `record` keeps the values before it.
        """
        graph = self._graph_giving(output_names)
        feeds = checked_feeds(graph, feed_inputs)
        self._events = []
        hooks = (self._events.append, *self._hooks) if self._events_enabled else self._hooks
        interpreter = Interpreter(
            self._dispatcher,
            EventLog(hooks) if hooks else None,
            release=self._release and not intermediate,
        )
        scope = Scope()
        run_to_end(interpreter.run_graph(graph, feeds, scope))
        if intermediate:
            return {name: to_host(value) for name, value in scope.items()}
        wanted = self._program.graph.outputs if output_names is None else output_names
        return [_owned(to_host(scope[name])) for name in wanted]

    def events(self) -> list[Event]:
        """The events of the latest run, also if it failed. Empty unless `events_enabled`."""
        return list(self._events)

    def __repr__(self) -> str:
        return f"Evaluator of {self._program.name} on {self._dispatcher.device.name}"

    def _graph_giving(self, names: Sequence[str] | None) -> Graph:
        """Return the graph with `names` among its outputs, so that none of them is released."""
        graph = self._program.graph
        if isinstance(names, str):
            raise InputError(f"output_names is a list or None. Did you mean [{names!r}]?")
        extra = [name for name in names or () if name not in graph.outputs]
        for name in extra:
            if name not in graph.value_names:
                hint = suggestion(name, graph.value_names)
                raise UnknownNameError(f"The model has no value {name!r}.{hint}")
        return replace(graph, outputs=(*graph.outputs, *extra)) if extra else graph

    def _check_kernels(self) -> None:
        problems: dict[str, Any] = {}
        for node in self._program.graph.walk():
            if not driver_of(node):
                try:
                    self._dispatcher.planner.plan(node)
                except (NotImplementedError, ValueError) as error:
                    problems.setdefault(str(error), node)
        if problems:
            lines = [f"  node {node}: {why}" for why, node in problems.items()][:_PROBLEMS_SHOWN]
            raise ModelError("\n".join([f"Cannot run {self._program.name}:", *lines]))


def _print_dispatch(event: Event) -> None:
    if event.node:
        print("  " * len(event.frames) + repr(event))


def _owned(value: Value) -> Value:
    """Copy a result, which may be a weight or a view of one, so that the caller can change it."""
    if isinstance(value, list):
        return [_owned(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value
