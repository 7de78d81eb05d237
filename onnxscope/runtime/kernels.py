"""Choose the kernel of each node, before it runs. Nothing falls back on another after a failure.

In order: the user's kernel, ours, the function body that the specification gives, ONNX Runtime.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from onnxscope.model.declared import Declared, type_of, type_proto
from onnxscope.model.loading import load
from onnxscope.model.program import Node, Program
from onnxscope.model.protos import node_proto
from onnxscope.ops.random import draws
from onnxscope.ops.registry import MICROSOFT, Kernel, find_kernel
from onnxscope.runtime import custom
from onnxscope.runtime.ort_cpu import runs_on_ort_cpu
from onnxscope.runtime.sessions.backend import SessionBackend
from onnxscope.runtime.sessions.ort import OrtDevice, OrtRuntime
from onnxscope.runtime.sessions.ort_providers import ort_schema, ort_schemas
from onnxscope.runtime.signature import OPEN, Signature, checked_signature, schema_of
from onnxscope.text import listing
from onnxscope.values import Value

PrepareBody: TypeAlias = Callable[[Program, int], Callable[[Sequence[Value]], list[Value]]]
"""From a function body and a seed, to what computes its outputs from its inputs."""

# A memory hint of opsets 1 to 5, and the seed that the backend turns into `random`.
_NOT_FOR_KERNELS = frozenset({"consumed_inputs", "seed"})
_NOT_ON_ITS_CPU = (
    "ONNX Runtime knows it, but has no kernel for it on the CPU. Run the model on the provider "
    "that it was made for, as with device='ort:cuda'; export it without this fusion or plugin; "
    "or pass a kernel in new_ops"
)


class NodeKernel(NamedTuple):
    """The kernel that serves one node, with the attributes that it is given."""

    kernel: Kernel
    signature: Signature
    attributes: dict[str, Any]
    host_reason: str
    """Why it cannot run on a GPU, or "" if it can."""

    @property
    def is_foreign(self) -> bool:
        """Whether it is not ours. It then runs on the host, and gets its operands as they are."""
        return self.signature is OPEN


class Kernels(dict[Node, NodeKernel]):
    """The kernel of each node of a program. Looking one up chooses it, or raises why it cannot."""

    def __init__(
        self,
        program: Program,
        new_ops: Mapping[tuple[str, str], custom.Supplied],
        prepare_body: PrepareBody,
    ) -> None:
        self.program, self._new_ops, self._prepare_body = program, new_ops, prepare_body
        self._on_ort_cpu: dict[tuple[str, int], bool] = {}

    def __missing__(self, node: Node) -> NodeKernel:
        return self.setdefault(node, self._choose(node))

    @cached_property
    def _onnxruntime(self) -> SessionBackend:
        return SessionBackend(OrtRuntime(OrtDevice()), self.program)

    def _choose(self, node: Node) -> NodeKernel:
        if supplied := self._new_ops.get((node.domain, node.op_type)):
            if custom.asks_for_expansion(supplied):
                return _expansion(node, self._prepare_body)
            kernel = custom.as_kernel(node, supplied, self.program.opsets)
            return _foreign(node, kernel, "A kernel from new_ops runs on the host.")
        try:
            return _own_kernel(node)
        except (NotImplementedError, ValueError) as lacking:
            # A node that breaks ONNX's schema is wrong. One that only outgrows our kernel is not.
            schema = schema_of(node.op_type, node.domain, node.opset)
            if schema and isinstance(lacking, ValueError):
                raise
            if schema and _body_opset(schema, node.opset):
                return _expansion(node, self._prepare_body)
            theirs = ort_schema(node)
            is_known = theirs and (schema is None or theirs.since_version == schema.since_version)
            if is_known and self._runs_on_ort_cpu(node, theirs):
                return _in_onnxruntime(node, self._onnxruntime)
            if isinstance(lacking, ValueError):
                raise
            advice = "To supply a kernel, pass it in new_ops"
            if is_known:
                advice = _NOT_ON_ITS_CPU
            elif node.domain.startswith(MICROSOFT) and not ort_schemas():
                advice = "Install onnxruntime 1.22 or later to run it, or pass a kernel in new_ops"
            raise NotImplementedError(f"{lacking}. {advice}") from None

    def _runs_on_ort_cpu(self, node: Node, schema: Any) -> bool:
        if (key := (node.operator, node.opset)) not in self._on_ort_cpu:
            self._on_ort_cpu[key] = runs_on_ort_cpu(node, schema)
        return self._on_ort_cpu[key]


def _own_kernel(node: Node) -> NodeKernel:
    signature = checked_signature(node)
    kernel = find_kernel(node.domain, node.op_type, signature.version)
    lacking = f"onnxscope has no kernel for {node.operator} at opset {node.opset}"
    if kernel is None:
        raise NotImplementedError(lacking)
    given = node.attributes.keys() & signature.attributes.keys()
    if unsupported := given - {*kernel.parameters, *_NOT_FOR_KERNELS}:
        raise NotImplementedError(f"{lacking} with {listing(sorted(unsupported))}")
    if kernel.lacks and (names := kernel.lacks(node.attributes)):
        settings = " and ".join(f"{name}={node.attributes[name]!r}" for name in names)
        raise NotImplementedError(f"{lacking} with {settings}")
    offered = {
        **signature.defaults,
        **node.attributes,
        "output_count": signature.output_count(node),
    }
    attributes = {name: value for name, value in offered.items() if name in kernel.parameters}
    return NodeKernel(kernel, signature, attributes, _host_reason(node, kernel, offered))


def _host_reason(node: Node, kernel: Kernel, attributes: Mapping[str, Any]) -> str:
    if not (kernel.host(attributes) if callable(kernel.host) else kernel.host):
        return ""
    if callable(kernel.host):
        return "CuPy lacks the type of its result, so it ran on the host."
    if "random" in kernel.parameters:
        return "Random numbers are drawn on the host."
    return f"{node.operator} runs only on the host."


def _foreign(node: Node, kernel: Kernel, host_reason: str) -> NodeKernel:
    if captured := [read for read in node.reads if read not in node.inputs]:
        raise NotImplementedError(
            f"{kernel.name} cannot be given {listing(captured)}, which a body reads"
        )
    return NodeKernel(kernel, OPEN, {}, host_reason)


def _in_onnxruntime(node: Node, backend: SessionBackend) -> NodeKernel:
    def run(xp: object, *operands: Value) -> tuple[Value, ...]:
        results, _ = backend.bind(node, operands)(operands, (), False)
        return tuple(results)

    reason = "onnxscope has no kernel for it, so ONNX Runtime ran it on the host."
    return _foreign(node, Kernel("onnxruntime", run, exact=True), reason)


def _expansion(node: Node, prepare_body: PrepareBody) -> NodeKernel:
    """Run an operator by the function body that its schema gives, as one step."""
    checked_signature(node)
    schema = schema_of(node.op_type, node.domain, node.opset)
    if not schema or not _body_opset(schema, node.opset):
        raise NotImplementedError(f"{node.operator} has no function body at opset {node.opset}")

    @lru_cache(maxsize=8)  # Some bodies depend on the operands' types and shapes.
    def prepared(seed: int, *types: Declared | None) -> Callable[[Sequence[Value]], list[Value]]:
        return prepare_body(_body(schema, node, types), seed)

    def run(
        xp: object, *operands: Value, random: np.random.Generator | None = None
    ) -> tuple[Value, ...]:
        seed = int(random.integers(2**63)) if random else 0
        results = iter(prepared(seed, *map(type_of, operands))(operands))
        return tuple(next(results) if name else None for name in node.outputs)

    name, parameters = f"onnx function body of {node.operator}", ("random",) if draws(node) else ()
    kernel = Kernel(name, run, parameters=parameters, exact=True)
    return _foreign(node, kernel, "The function body of its schema runs on the host.")


def _body_opset(schema: Any, opset: int) -> int | None:
    """Return the newest opset up to the model's for which the schema spells out a body."""
    versions = (*schema.function_opset_versions, *schema.context_dependent_function_opset_versions)
    return max((version for version in versions if version <= opset), default=None)


def _body(schema: Any, node: Node, types: tuple[Declared | None, ...]) -> Program:
    call, version = node_proto(node), _body_opset(schema, node.opset)
    if version in schema.function_opset_versions:
        serialized = schema.get_function_with_opset_version(version)
    else:
        serialized = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), [type_proto(t).SerializeToString() for t in types]
        )
    if not serialized:
        raise ValueError("onnx has no function body for these operands and attributes")
    body = onnx.FunctionProto.FromString(serialized)
    body.output[:] = [own for own, wanted in zip(body.output, node.outputs, strict=False) if wanted]
    defaults = [a.default_value for a in schema.attributes.values() if a.default_value.type]
    return load(body, attributes=[*defaults, *call.attribute])
