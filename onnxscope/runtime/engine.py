"""A model that is prepared on its devices, to be run many times."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import onnx

from onnxscope.dataflow import Dataflow
from onnxscope.device.base import CPU, Device
from onnxscope.device.memory import reuse_freed_memory
from onnxscope.errors import ModelError
from onnxscope.model.program import Graph, Node, Program
from onnxscope.ops.memo import Memo
from onnxscope.ops.registry import KERNELS
from onnxscope.runtime import control
from onnxscope.runtime.arrays import ArrayBackend
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.casts import Caster
from onnxscope.runtime.interpreter import Interpreter, Scope, Tamper, run_to_end
from onnxscope.runtime.kernels import Kernels
from onnxscope.runtime.precision import plan_precision
from onnxscope.runtime.sessions.backend import SessionBackend
from onnxscope.runtime.sessions.runtime import Runtime
from onnxscope.runtime.sessions.whole import WholeModel
from onnxscope.text import count
from onnxscope.trace.journal import Options
from onnxscope.trace.unexposed import Miscompilation
from onnxscope.values import Value, to_host

_PROBLEMS_SHOWN = 10


class Engine:
    """A program with its options: the backends, the precision plan and its work on the weights.

    It holds no inputs, so any number of runs can share it. Nodes are bound when they first run.
    """

    def __init__(self, program: Program, options: Options) -> None:
        newest, imported = onnx.defs.onnx_opset_version(), program.opsets.get("", 1)
        if not 1 <= imported <= newest:
            raise ModelError(
                f"Cannot run {program.name}: it imports opset {imported}, and the installed onnx "
                f"knows 1 to {newest}. Upgrade onnx, or export the model at an opset in that range."
            )
        reuse_freed_memory()
        self.program, self.options = program, options
        graph, new_ops, first = program.graph, options.new_ops, options.devices[0]
        self.caster: Caster | None = None
        if options.precision is not None:
            plan = plan_precision(graph, options.precision, options.keep_float32)
            self.caster = Caster(plan, graph.tensors())
        weights = self.caster.lasting if self.caster else {*map(id, graph.tensors())}
        self.memo = Memo(weights, options.memory // 2)
        self.drivers: Mapping[Node, control.Driver] = {
            node: driver
            for node in graph.walk()
            if (driver := control.driver_of(node)) and (node.domain, node.op_type) not in new_ops
        }
        """What runs each node that has bodies. A kernel runs any other."""
        self.kernels = Kernels(program, new_ops, partial(_prepare_body, options))
        self.backends: Sequence[Backend] = [*map(self._backend_for, options.devices)]
        """In order of preference."""
        self.uses_runtime = isinstance(first, Runtime)
        """Whether another runtime's kernels do the work, so that a node alone costs a session."""
        self.body_device = CPU if self.uses_runtime else first
        """Where loops slice and stack their values."""
        self.unexposed: WholeModel | None = None
        """What runs the model as a runtime's users do, or None if that is not asked about."""
        if isinstance(first, Runtime) and not options.node_by_node and graph.producers:
            self.unexposed = WholeModel(first, program, options.seed, len(options.devices) > 1)
        self.whole = None if new_ops else self.unexposed
        """What runs the model in one session, or None if its nodes run one by one."""
        self.miscompilations: list[Miscompilation] = []
        """Those that its runs have met so far."""
        self.moved: set[tuple[str, str]] = set()
        """The operators that have moved to a later device, with that device. Each warns once."""

    @property
    def plain(self) -> Engine:
        """The same program on our own kernels on the host, wherever we have one."""
        return self._plain or self

    @cached_property
    def _plain(self) -> Engine | None:
        options = self.options
        devices = (CPU, *(device for device in options.devices if isinstance(device, Runtime)))
        new_ops = {name: kernel for name, kernel in options.new_ops.items() if name not in KERNELS}
        if (devices, len(new_ops)) == (options.devices, len(options.new_ops)):
            return None
        return Engine(self.program, replace(options, devices=devices, new_ops=new_ops))

    def lasting(self) -> Iterator[Value]:
        """Yield the tensors that it holds for all its runs."""
        yield from self.program.graph.tensors()
        yield from self.caster.converted() if self.caster else ()
        yield from self.memo.arrays()

    @cached_property
    def dataflow(self) -> Dataflow:
        return Dataflow(self.program.graph)

    def evaluate(
        self,
        nodes: Sequence[Node],
        given: Callable[[str], Value],
        wanted: Collection[str],
        tamper: Tamper | None = None,
    ) -> dict[str, Value]:
        """Run some nodes of one graph from `given` values, and return the `wanted` ones.

        The values may come from any run, in any float type, and nothing is rounded. Only what is
        still needed is kept. A node that fails raises `NodeError`.
        """
        interpreter = Interpreter(self, rounds=False, tamper=tamper)
        last_reader = {name: node for node in nodes for name in node.reads}
        live: dict[str, Value] = {}
        for node in nodes:
            scope = Scope()
            scope.update({name: live[name] if name in live else given(name) for name in node.reads})
            run_to_end(interpreter.run_nodes([node], scope))
            for name in node.reads:
                if last_reader[name] is node and name not in wanted:
                    live.pop(name, None)
            for name in filter(None, node.outputs):
                live[name] = to_host(scope[name])
        return {name: live[name] if name in live else given(name) for name in wanted}

    def check(self) -> None:
        """Raise an error that lists the nodes that our kernels cannot run, if there are any."""
        if not all(isinstance(backend, ArrayBackend) for backend in self.backends):
            return  # Only running shows what a runtime supports.
        problems: dict[str, Node] = {}
        for node, why in self.problems(self.program.graph):
            problems.setdefault(why, node)
        if problems:
            lines = [f"  node {node}: {why}" for why, node in problems.items()]
            if more := lines[_PROBLEMS_SHOWN:]:
                lines[_PROBLEMS_SHOWN:] = [f"  and {count(len(more), 'other problem')}"]
            raise ModelError("\n".join([f"Cannot run {self.program.name}:", *lines]))

    def problems(self, graph: Graph) -> Iterator[tuple[Node, str]]:
        """Yield each node that our kernels cannot run, with the reason."""
        for node in graph.nodes:
            try:
                if node not in self.drivers:
                    self.kernels[node]
                    continue
                control.check(node)
            except (NotImplementedError, ValueError) as error:
                yield node, str(error)
            else:
                for body in node.bodies.values():
                    yield from self.problems(body)

    def _backend_for(self, device: Device) -> Backend:
        options = self.options
        ours = ArrayBackend(device, self.kernels, options.seed, self.caster, self.memo)
        if not isinstance(device, Runtime):
            return ours
        return SessionBackend(
            device, self.program, options.seed, dict.fromkeys(options.new_ops, ours)
        )


def _prepare_body(
    options: Options, body: Program, seed: int
) -> Callable[[Sequence[Value]], list[Value]]:
    """Prepare the function body that stands in for an operator's kernel."""
    engine, graph = Engine(body, Options((CPU,), new_ops=options.new_ops, seed=seed)), body.graph

    def run(operands: Sequence[Value]) -> list[Value]:
        arguments = dict.fromkeys(graph.inputs) | dict(zip(graph.inputs, operands, strict=False))
        run_to_end(Interpreter(engine, release=True).run_graph(graph, arguments, scope := Scope()))
        return [scope[name] for name in graph.outputs]

    return run
