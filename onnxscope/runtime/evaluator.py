"""Run a model many times, with hooks, keeping only what is asked for."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, overload

import numpy as np
import onnx

from onnxscope.errors import InputError, UnknownNameError, checked_items, warn
from onnxscope.model.arguments import argument_proto, parameters_of
from onnxscope.model.declared import type_proto
from onnxscope.model.loading import Model, load
from onnxscope.model.program import Graph
from onnxscope.runtime.choice import DeviceChoice, choose
from onnxscope.runtime.custom import NewOps, by_operator, inherit
from onnxscope.runtime.dispatch import checked_seed
from onnxscope.runtime.feeds import Inputs, checked_feeds
from onnxscope.runtime.foreign.attempt import Attempts
from onnxscope.runtime.foreign.interface import Runtime
from onnxscope.runtime.interpreter import Interpreter, Scope, run_to_end
from onnxscope.runtime.planning import Planner
from onnxscope.runtime.routing import Router
from onnxscope.runtime.type_check import AnnotationCheck
from onnxscope.text import listing, suggestion
from onnxscope.trace.events import Event, EventLog, Hook, checked_hooks, events_from
from onnxscope.values import Value, to_host


class Evaluator:
    """Runs a model with onnxscope's kernels, called as `onnx.reference.ReferenceEvaluator` is.

    `opsets` and `functions` complete a bare graph or node. `verbose=1` prints each dispatch.
    `new_ops` supplies kernels: functions, or subclasses of `onnx.reference.op_run.OpRun`.
    `check_shape_annotations` checks each value against the type that the model declares for it.

    Each hook is called with every `Event`, and `events_enabled` keeps them for `events()`.
    `release_intermediates` frees each value after its last consumer. With a `seed`, random
    operators draw the same numbers in every run.
    """

    def __init__(
        self,
        proto: Model,
        opsets: Mapping[str, int] | None = None,
        functions: Iterable[onnx.FunctionProto | Evaluator] | None = None,
        verbose: int = 0,
        new_ops: NewOps | None = None,
        check_shape_annotations: bool = False,
        *,
        device: DeviceChoice = "cpu",
        events_enabled: bool = False,
        release_intermediates: bool = True,
        hooks: Iterable[Hook] = (),
        seed: int | None = None,
    ) -> None:
        self._devices, self._notes = choose(device)
        self._seed = None if seed is None else checked_seed(seed)
        self._new_ops = by_operator(new_ops)
        self._checks_annotations = check_shape_annotations
        self._events_enabled = events_enabled
        self._release = release_intermediates
        self._hooks = checked_hooks(hooks) + [_print_dispatch] * bool(verbose)
        self._events: list[Any] = []
        """Field after field. As objects, they would keep the garbage collector busy."""

        self._opsets = opsets
        functions = checked_items(functions, object, "functions", "FunctionProtos")
        self._functions = [p for function in functions for p in _function_protos(function)]
        for function in functions:  # The second name is ReferenceEvaluator's.
            inherit(self._new_ops, getattr(function, "_new_ops", getattr(function, "new_ops_", {})))
        # A function is lowered anew when a run gives it other attributes.
        self._function = copy.copy(proto) if isinstance(proto, onnx.FunctionProto) else None
        self._parameters = parameters_of(self._function) if self._function else {}
        self._attributes: list[onnx.AttributeProto] | None = None
        self._prepare(proto, [])
        if not self._parameters:
            self._check_nodes()
            self._attributes = []

    @property
    def input_names(self) -> list[str]:
        return list(self._program.graph.inputs)

    @property
    def output_names(self) -> list[str]:
        return list(self._program.graph.outputs)

    @property
    def input_types(self) -> list[onnx.TypeProto]:
        return [type_proto(self._program.graph.types.get(name)) for name in self.input_names]

    @property
    def output_types(self) -> list[onnx.TypeProto]:
        return [type_proto(self._program.graph.types.get(name)) for name in self.output_names]

    @property
    def opsets(self) -> dict[str, int]:
        return dict(self._program.opsets)

    @overload
    def run(
        self,
        output_names: Sequence[str] | None,
        feed_inputs: Inputs,
        attributes: Mapping[str, Any] | None = None,
        intermediate: Literal[False] = False,
        check_shape_annotations: bool | None = None,
    ) -> list[Value]: ...

    @overload
    def run(
        self,
        output_names: Sequence[str] | None,
        feed_inputs: Inputs,
        attributes: Mapping[str, Any] | None = None,
        *,
        intermediate: Literal[True],
        check_shape_annotations: bool | None = None,
    ) -> dict[str, Value]: ...

    def run(
        self,
        output_names: Sequence[str] | None,
        feed_inputs: Inputs,
        attributes: Mapping[str, Any] | None = None,
        intermediate: bool = False,
        check_shape_annotations: bool | None = None,
    ) -> list[Value] | dict[str, Value]:
        """Return the named top-level values, or the model's outputs for None.

        `attributes` are those of a `FunctionProto`. With `intermediate=True`, return every
        top-level value by name instead, read-only. A node that fails raises `NodeError`; `record`
        keeps the values before it.
        """
        self._events = []
        self._use_attributes(attributes or {})
        wanted = self.output_names if output_names is None else output_names
        wanted = checked_items(wanted, str, "output_names", "names")
        graph = self._graph_giving(wanted)
        feeds = checked_feeds(graph, feed_inputs)
        hooks = [self._events.extend, *self._hooks] if self._events_enabled else [*self._hooks]
        if self._checks_annotations if check_shape_annotations is None else check_shape_annotations:
            hooks.append(AnnotationCheck(graph))
        values = self._values(graph, feeds, hooks, intermediate)
        if intermediate:
            return {name: to_host(value) for name, value in values.items()}
        return [_owned(to_host(values[name])) for name in wanted]

    def events(self) -> list[Event]:
        """The events of the latest run, also if it failed. Empty unless `events_enabled`."""
        return events_from(self._events)

    def __repr__(self) -> str:
        title = f"Evaluator of {self._program.name} on {self._devices[0].name}"
        return "\n".join([title, *self._notes])

    def _values(
        self, graph: Graph, feeds: Mapping[str, Value], hooks: list[Hook], intermediate: bool
    ) -> Mapping[str, Value]:
        """A runtime gets the model as a whole, and exposes its values only if someone looks."""
        known, refusals = None, list[str]()
        if self._new_ops:
            pass
        elif hooks or intermediate:
            known, refusals = self._attempts.run(feeds, lambda model: model.outcomes(feeds)[0])
        else:
            plain, refusals = self._attempts.run(
                feeds, lambda model: model.outputs(graph.outputs, feeds, model.runtime.levels[-1])
            )
            if plain is not None:
                return plain
        log, release = EventLog(hooks) if hooks else None, self._release and not intermediate
        interpreter = Interpreter(self._router, log, release=release, known=known or ())
        run_to_end(interpreter.run_graph(graph, feeds, scope := Scope()))
        for refusal in refusals:
            warn(refusal)
        return scope

    def _check_nodes(self) -> None:
        if not any(isinstance(device, Runtime) for device in self._devices):
            self._router.planner.check()

    def _prepare(self, model: Model, attributes: list[onnx.AttributeProto]) -> None:
        self._program = load(
            model, opsets=self._opsets, functions=self._functions, attributes=attributes
        )
        planner = Planner(self._program, self._new_ops)
        self._router = Router(self._devices, planner, seed=self._seed)
        self._attempts = Attempts(self._devices, self._program, self._seed)

    def _use_attributes(self, given: Mapping[str, Any]) -> None:
        if not given and self._attributes == []:
            return
        if not isinstance(given, Mapping):
            raise InputError(f"attributes is a mapping by name, not {given!r}.")
        known, protos = self._parameters, []
        for name, value in given.items():
            if name not in known:
                raise InputError(
                    f"{self._program.name} has no attribute {name!r}. It has {listing(known)}."
                )
            try:
                if value is not None:
                    protos.append(argument_proto(name, value, known[name]))
            except (TypeError, ValueError) as error:
                raise InputError(f"{value!r} cannot be the attribute {name!r}.") from error
        if self._function and protos != self._attributes:
            self._attributes = None
            self._prepare(self._function, protos)
            self._check_nodes()
            self._attributes = protos

    def _graph_giving(self, names: Sequence[str]) -> Graph:
        """Return the graph with `names` among its outputs, so that none of them is released."""
        graph = self._program.graph
        extra = [name for name in names if name not in graph.outputs]
        for name in extra:
            if name not in graph.value_names:
                hint = suggestion(name, graph.value_names)
                raise UnknownNameError(f"The model has no value {name!r}.{hint}")
        return replace(graph, outputs=(*graph.outputs, *extra)) if extra else graph


def _function_protos(function: object) -> list[onnx.FunctionProto]:
    """Return a function, which an evaluator may stand for, after those that it calls."""
    if isinstance(function, Evaluator) and function._function:
        return [*function._functions, function._function]
    proto = getattr(function, "proto_", function)  # Where ReferenceEvaluator keeps it.
    if not isinstance(proto, onnx.FunctionProto):
        raise InputError(f"functions takes FunctionProtos or their evaluators, not {function!r}.")
    called = getattr(function, "functions_", {}).values()
    return [*(inner.proto_ for inner in called), proto]


def _print_dispatch(event: Event) -> None:
    if event.node:
        print("  " * len(event.frames) + repr(event))


def _owned(value: Value) -> Value:
    """Copy a result, which may be a weight or a view of one, so that the caller can change it."""
    if isinstance(value, list):
        return [_owned(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray | dict) else value
