"""Run a model many times, with hooks, keeping only what is asked for."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np
import onnx
from numpy.typing import DTypeLike

from onnxscope.errors import InputError, ModelError, UnknownNameError, checked_items, warn
from onnxscope.model.arguments import argument_proto, parameters_of
from onnxscope.model.declared import TensorType, misfit, type_proto
from onnxscope.model.loading import Model, load
from onnxscope.model.program import Graph, Program
from onnxscope.runtime.choice import DeviceChoice
from onnxscope.runtime.custom import NewOps, by_operator, inherit
from onnxscope.runtime.engine import Engine
from onnxscope.runtime.feeds import Inputs, checked_feeds, notes_on_feeds
from onnxscope.runtime.interpreter import Interpreter, Known, Scope, run_to_end
from onnxscope.runtime.options import prepare
from onnxscope.runtime.sessions.whole import RefusedError
from onnxscope.text import listing, suggestion
from onnxscope.trace.events import Event, EventLog, Hook, checked_hooks, events_from
from onnxscope.values import Value, for_user, to_host, type_text


class Evaluator:
    """Runs a model with onnxscope's kernels, called as `onnx.reference.ReferenceEvaluator` is.

    `opsets` and `functions` complete a bare graph or node. `verbose=1` prints each dispatch.
    `new_ops` supplies kernels: functions, or subclasses of `onnx.reference.op_run.OpRun`.
    `check_shape_annotations` checks each value against the type that the model declares for it.

    Each hook is called with every `Event`, and `events_enabled` keeps them for `events()`.
    `release_intermediates` frees each value after its last consumer. With a `seed`, random
    operators draw the same numbers in every run. The other options are `record`'s.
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
        precision: DTypeLike | None = None,
        keep_float32: Iterable[str] = (),
        node_by_node: bool = False,
    ) -> None:
        self._new_ops = by_operator(new_ops)
        self._checks_annotations = check_shape_annotations
        self._events_enabled = events_enabled
        self._release = release_intermediates
        self._hooks = [*checked_hooks(hooks), *([_print_dispatch] if verbose else [])]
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
        self._engine = prepare(
            self._load(proto, []),
            device=device,
            precision=precision,
            keep_float32=keep_float32,
            new_ops={f"{domain}.{name}": each for (domain, name), each in self._new_ops.items()},
            seed=seed,
            node_by_node=node_by_node,
        )
        self._notes = self._engine.options.notes
        if not self._parameters:
            self._engine.check()
            self._attributes = []

    @property
    def notes(self) -> Sequence[str]:
        """What there is to know about how the device ran the model, as of the latest run."""
        return list(self._notes)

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
        graph = self._program.graph
        for name in wanted:
            if name not in graph.value_names:
                hint = suggestion(name, graph.value_names)
                raise UnknownNameError(f"The model has no value {name!r}.{hint}")
        feeds = checked_feeds(graph, feed_inputs)
        hooks = [self._events.extend, *self._hooks] if self._events_enabled else [*self._hooks]
        if self._checks_annotations if check_shape_annotations is None else check_shape_annotations:
            hooks.append(_AnnotationCheck(graph))
        values = self._values(wanted, feeds, hooks, intermediate)
        if intermediate:
            return {name: for_user(value) for name, value in values.items()}
        return [_owned(to_host(values[name])) for name in wanted]

    def events(self) -> list[Event]:
        """The events of the latest run, also if it failed. Empty unless `events_enabled`."""
        return events_from(self._events)

    def __repr__(self) -> str:
        title = f"Evaluator of {self._program.name} on {self._engine.options.device}"
        return "\n".join([title, *self._notes])

    @property
    def _program(self) -> Program:
        return self._engine.program

    def _values(
        self, wanted: Sequence[str], feeds: Mapping[str, Value], hooks: list[Hook], every: bool
    ) -> Mapping[str, Value]:
        """Return at least the `wanted` values. A runtime exposes the rest only if someone looks."""
        engine, graph, refusal = self._engine, self._program.graph, None
        log = EventLog(hooks) if hooks else None
        interpreter = Interpreter(engine, log, release=self._release and not every, held=wanted)
        self._notes = (*engine.options.notes, *notes_on_feeds(self._program, feeds))
        try:
            if engine.whole and not (hooks or every):
                return engine.whole.outputs([*graph.outputs, *wanted], feeds)
            if engine.whole:
                outcomes, notes = engine.whole.outcomes(feeds, timed=bool(hooks))
                self._notes += tuple(notes)
                for node in graph.nodes:
                    interpreter.expect(node, Known(outcomes.pop(node)))
        except RefusedError as error:
            self._notes += (refusal := str(error),)
        run_to_end(interpreter.run_graph(graph, feeds, scope := Scope()))
        if refusal:
            warn(refusal)
        return scope

    def _load(self, model: Model, attributes: list[onnx.AttributeProto]) -> Program:
        return load(model, opsets=self._opsets, functions=self._functions, attributes=attributes)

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
            self._engine = Engine(self._load(self._function, protos), self._engine.options)
            self._engine.check()
            self._attributes = protos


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


class _AnnotationCheck:
    """A hook that checks each value of one run against the type that the model declares for it.

    A named dimension has one size in the whole run, bodies included.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._sizes: dict[str, tuple[int, str]] = {}

    def __call__(self, event: Event) -> None:
        if event.name is None or event.shape is None or event.action == "remove":
            return
        graph = event.frames[-1].graph if event.frames else self._graph
        if not isinstance(declared := graph.types.get(event.name), TensorType):
            return
        wrong = misfit(event, declared, self._sizes, repr(event.name))
        if declared.dtype is not None and event.dtype != declared.dtype:
            wrong = (
                f"it is {type_text(event.dtype, event.shape)}, but the model declares {declared}"
            )
        if wrong:
            node = graph.producers.get(event.name)
            subject = f"The output {event.name!r} of node {node}" if node else repr(event.name)
            raise ModelError(f"{subject} does not fit its annotation: {wrong}.")
