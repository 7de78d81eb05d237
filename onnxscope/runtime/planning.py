"""Choose how each node runs, before it runs. Nothing falls back on another way after a failure.

In order: the user's kernel, a body (control flow or a local function), our kernel, the function
body that the specification gives, ONNX Runtime.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import onnx

from onnxscope.errors import ModelError
from onnxscope.model.program import Graph, Node, Program
from onnxscope.ops.registry import Kernel, find_kernel
from onnxscope.runtime import control, custom, expansion, ort_kernel
from onnxscope.runtime.dispatch import Plan
from onnxscope.runtime.signature import checked_signature, schema_of
from onnxscope.text import count, listing

# A memory hint of opsets 1 to 5, and the seed that the dispatcher turns into `random`.
_NOT_FOR_KERNELS = frozenset({"consumed_inputs", "seed"})
_PROBLEMS_SHOWN = 10

_OWN_PLANS: WeakKeyDictionary[Program, dict[Node, Plan]] = WeakKeyDictionary()
"""Plans of our own kernels hold no state, so forks and comparisons share those of their run."""


class Planner:
    """Plans each node of one program once."""

    def __init__(self, program: Program, new_ops: Mapping[tuple[str, str], Any]) -> None:
        newest, imported = onnx.defs.onnx_opset_version(), program.opsets.get("", 1)
        if not 1 <= imported <= newest:
            raise ModelError(
                f"Cannot run {program.name}: it imports opset {imported}, and the installed onnx "
                f"knows 1 to {newest}. Upgrade onnx, or export the model at an opset in that range."
            )
        self.new_ops = new_ops
        self.program = program
        self._plans: dict[Node, Plan] = {}
        self._own_plans = _OWN_PLANS.setdefault(program, {})

    def driver_of(self, node: Node) -> control.Driver | None:
        """Return what runs a node's bodies, or None if a kernel runs it."""
        return None if (node.domain, node.op_type) in self.new_ops else control.driver_of(node)

    def plan(self, node: Node) -> Plan:
        """Return the kernel for a node that has no driver, or raise why there is none."""
        if node not in self._plans:
            self._plans[node] = self._choose(node)
        return self._plans[node]

    def check(self) -> None:
        """Raise an error that lists the nodes that cannot run, if there are any."""
        problems: dict[str, Node] = {}
        for node, why in self.problems(self.program.graph):
            problems.setdefault(why, node)
        if problems:
            lines = [f"  node {node}: {why}" for why, node in problems.items()]
            if more := lines[_PROBLEMS_SHOWN:]:
                lines[_PROBLEMS_SHOWN:] = [f"  and {count(len(more), 'other problem')}"]
            raise ModelError("\n".join([f"Cannot run {self.program.name}:", *lines]))

    def problems(self, graph: Graph) -> Iterator[tuple[Node, str]]:
        """Yield each node that cannot run, with the reason."""
        for node in graph.nodes:
            try:
                if not self.driver_of(node):
                    self.plan(node)
                    continue
                control.check(node)
            except (NotImplementedError, ValueError) as error:
                yield node, str(error)
            else:
                for body in node.bodies.values():
                    yield from self.problems(body)

    def _choose(self, node: Node) -> Plan:
        if supplied := self.new_ops.get((node.domain, node.op_type)):
            if custom.asks_for_expansion(supplied):
                return self._expansion_plan(node)
            return custom.plan(node, supplied, self.program.opsets)
        schema = schema_of(node.op_type, node.domain, node.opset)
        try:
            if node not in self._own_plans:
                self._own_plans[node] = _own_plan(node)
            return self._own_plans[node]
        except (NotImplementedError, ValueError) as lacking:
            # A node that breaks ONNX's schema is wrong. One that only outgrows our kernel is not.
            if schema and isinstance(lacking, ValueError):
                raise
            if schema and expansion.has_body(schema, node.opset):
                return self._expansion_plan(node)
            if ort_kernel.serves(node, schema):
                return ort_kernel.plan(node, self.program)
            if isinstance(lacking, ValueError):
                raise
            raise NotImplementedError(f"{lacking}. {ort_kernel.advice(node)}") from None

    def _expansion_plan(self, node: Node) -> Plan:
        return expansion.plan(node, lambda body: Planner(body, self.new_ops))


def _own_plan(node: Node) -> Plan:
    signature = checked_signature(node)
    kernel = find_kernel(node.domain, node.op_type, signature.version)
    lacking = f"onnxscope has no kernel for {node.operator} at opset {node.opset}"
    if kernel is None:
        raise NotImplementedError(lacking)
    given = node.attributes.keys() & signature.attributes.keys()
    if unsupported := given - {*kernel.parameters, *_NOT_FOR_KERNELS}:
        raise NotImplementedError(f"{lacking} with {listing(sorted(unsupported))}")
    offered = {
        **signature.defaults,
        **node.attributes,
        "output_count": signature.output_count(node),
    }
    attributes = {name: value for name, value in offered.items() if name in kernel.parameters}
    return Plan(kernel, signature, attributes, _host_reason(node, kernel, offered))


def _host_reason(node: Node, kernel: Kernel, attributes: Mapping[str, Any]) -> str:
    if callable(kernel.host):
        return "CuPy lacks the type of its result, so it ran on the host." * kernel.host(attributes)
    if "random" in kernel.parameters:
        return "Random numbers are drawn on the host."
    return f"{node.operator} runs only on the host." * kernel.host
