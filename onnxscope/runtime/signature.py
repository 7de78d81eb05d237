"""What an operator's schema says about its operands, attributes and results."""

from __future__ import annotations

import difflib
import inspect
import reprlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.defs import OpSchema

from onnxscope.model.lowering import plain_attribute
from onnxscope.model.program import Graph, Node
from onnxscope.ops.registry import Kernel, find_kernel
from onnxscope.text import listing
from onnxscope.values import DType, Value, describe, kind_of, numpy_type, type_text

SUPPLIED = frozenset({"memo", "output_count", "random"})
"""The kernel parameters that the backend fills."""

# Past these, `get_schema` answers with the newest that it has, which may have been replaced.
_NEWEST_OPSETS = {
    "": onnx.defs.onnx_opset_version(),
    "ai.onnx.ml": onnx.defs.onnx_ml_opset_version(),
}

_ATTRIBUTE_TYPES: dict[str, type | tuple[type, ...]] = {
    "FLOAT": (float, int),
    "GRAPH": Graph,
    "INT": int,
    "STRING": str,
    "TENSOR": np.ndarray,
}


class Formal(NamedTuple):
    """An input or output. Those with one `variable` have one type; "" ties it to no other."""

    name: str
    variable: str = ""
    required: bool = False
    kinds: frozenset[str] | None = None
    """What `kind_of` may say of it. Widths are not checked, as kernels serve them all alike."""
    dtype: DType | None = None
    """Its dtype, if only one is allowed."""
    takes_optional: bool = False


@dataclass(frozen=True)
class Signature:
    """Past the last formal input or output, a variadic one repeats."""

    version: int
    defaults: Mapping[str, Any]
    required_attributes: frozenset[str]
    attributes: Mapping[str, str | None]
    """The type of each, as `AttributeProto` names it, where that is known."""
    arity: range
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    variadic_output: bool = False

    def output_count(self, node: Node) -> int:
        """Outputs omitted at the end count only where each is a part of a whole, as in Split."""
        named = [position for position, name in enumerate(node.outputs, 1) if name]
        return len(node.outputs) if self.variadic_output else max(named, default=0)

    def check(self, node: Node) -> None:
        """Raise an error that says how the node departs from this signature, if it does."""
        operator, opset = node.operator, node.opset
        if len(node.inputs) not in self.arity:
            raise ValueError(f"{operator} cannot take {len(node.inputs)} inputs at opset {opset}")
        given = zip(self.inputs, node.inputs, strict=False)
        if omitted := [formal.name for formal, name in given if formal.required and not name]:
            raise ValueError(f"it lacks the input {listing(omitted)}")
        if missing := self.required_attributes - node.attributes.keys():
            raise ValueError(f"it lacks the attribute {listing(sorted(missing))}")
        # ONNX reserves the double underscore for the notes of tools.
        if unknown := [n for n in node.attributes.keys() - self.attributes.keys() if n[:2] != "__"]:
            names = listing(sorted(unknown))
            raise ValueError(f"{operator} has no attribute {names} at opset {opset}")
        for name, value in node.attributes.items():
            if (kind := self.attributes.get(name)) and not _is_of_type(value, kind):
                raise ValueError(
                    f"its attribute {name!r} must be {kind}, not {reprlib.repr(value)}"
                )

    def bind_types(
        self, operands: Sequence[Value], dtypes: Sequence[DType | None]
    ) -> dict[str, DType]:
        """Return the dtype of each type variable, for operands that will be cast to `dtypes`.

        A conflict is an error, since NumPy would promote.
        """
        bound: dict[str, DType] = {}
        last = len(self.inputs) - 1
        for position, operand in enumerate(operands):
            name, variable, required, kinds, _, takes_optional = self.inputs[min(position, last)]
            if operand is None:
                if required and not takes_optional:
                    raise ValueError(f"its input {name} is an empty optional, or was omitted")
                continue
            if kinds and kind_of(operand) not in kinds:
                takes = " or ".join(sorted(kinds))
                raise TypeError(f"its input {name} takes {takes}, but is {describe(operand)}")
            if variable and (dtype := dtypes[position]) is not None:
                first = bound.setdefault(variable, dtype)
                if first != dtype:
                    both = f"{type_text(first, None)} and {type_text(dtype, None)}"
                    raise TypeError(f"its operands must have one type, but are {both}")
        return bound

    def output_type(self, position: int, bound: Mapping[str, DType]) -> DType | None:
        """Return an output's dtype, or None where attributes decide it, and so the kernel does."""
        formal = self.outputs[min(position, len(self.outputs) - 1)]
        return bound.get(formal.variable, formal.dtype)


OPEN = Signature(1, {}, frozenset(), {}, range(sys.maxsize), (Formal(""),), (Formal(""),))
"""For the kernels of others, which take and give what they like."""


def checked_signature(node: Node) -> Signature:
    """Return the node's signature, or raise an error that says how the node departs from it."""
    if not node.opset:
        raise ValueError(
            f"the model imports no opset for the operator {node.operator}. "
            "Add one to its opset_import, or get the file again if it is truncated"
        )
    if node.opset > (newest := _NEWEST_OPSETS.get(node.domain, node.opset)):
        raise ValueError(
            f"its opset is {node.opset}, and the installed onnx knows {node.domain or 'ai.onnx'} "
            f"up to {newest}. Upgrade onnx, or export the model at an older opset"
        )
    signature = signature_of(node.op_type, node.domain, node.opset)
    if signature is None:
        kernel = find_kernel(node.domain, node.op_type, node.opset)
        if kernel is None or kernel.typed_like is None:
            raise NotImplementedError(_why_unknown(node))
        signature = _signature_of_kernel(kernel)
    signature.check(node)
    return signature


def _why_unknown(node: Node) -> str:
    if not (first_opsets := _first_opsets(node.domain)):
        return f"onnxscope has no kernel for {node.operator}"
    undefined = f"ONNX defines no operator {node.operator} at opset {node.opset}"
    if node.op_type in first_opsets:
        return f"{undefined}; it came with opset {first_opsets[node.op_type]}"
    near = difflib.get_close_matches(node.op_type, first_opsets, n=1, cutoff=0.8)
    return f"{undefined}, but there is {near[0]}" if near else undefined


@cache
def _first_opsets(domain: str) -> dict[str, int]:
    schemas = sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: -s.since_version)
    return {schema.name: schema.since_version for schema in schemas if schema.domain == domain}


@cache
def schema_of(op_type: str, domain: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):  # The latter for an opset beyond 32 bits.
        return None


@cache
def signature_of(op_type: str, domain: str, opset: int) -> Signature | None:
    """Return the signature in force at an opset, or None if ONNX defines no such operator."""
    schema = schema_of(op_type, domain, opset)
    if schema is None:
        return None
    # Exporters use types before the opset that admits them, and those have only one meaning.
    later = {formal.name: formal.types for formal in onnx.defs.get_schema(op_type, domain).inputs}
    return Signature(
        version=schema.since_version,
        defaults={
            name: plain_attribute(attribute.default_value)
            for name, attribute in schema.attributes.items()
            if attribute.default_value.type
        },
        required_attributes=frozenset(n for n, a in schema.attributes.items() if a.required),
        attributes={name: str(a.type).split(".")[-1] for name, a in schema.attributes.items()},
        arity=range(schema.min_input, schema.max_input + 1),
        inputs=tuple(_formal(f, {*f.types, *later.get(f.name, ())}) for f in schema.inputs),
        outputs=tuple(_formal(formal, formal.types) for formal in schema.outputs),
        variadic_output=schema.outputs[-1].option == OpSchema.FormalParameterOption.Variadic,
    )


@cache
def _signature_of_kernel(kernel: Kernel) -> Signature:
    """Read the signature of an operator that ONNX does not define off its kernel."""
    assert kernel.typed_like is not None
    _, *parameters = inspect.signature(kernel.function).parameters.values()
    inputs = [p for p in parameters if p.kind != p.KEYWORD_ONLY]
    attributes = [p for p in parameters if p.kind == p.KEYWORD_ONLY and p.name not in SUPPLIED]
    required = [p.name for p in inputs if p.default is p.empty and p.kind != p.VAR_POSITIONAL]
    variadic = any(p.kind == p.VAR_POSITIONAL for p in inputs)
    return Signature(
        version=kernel.since,
        defaults={},
        required_attributes=frozenset(p.name for p in attributes if p.default is p.empty),
        attributes=dict.fromkeys(p.name for p in attributes),
        arity=range(len(required), sys.maxsize if variadic else len(inputs) + 1),
        inputs=tuple(
            Formal(p.name, "" if p.kind == p.VAR_POSITIONAL else p.name, p.name in required)
            for p in inputs
        ),
        outputs=tuple(Formal("", "" if i is None else inputs[i].name) for i in kernel.typed_like),
    )


def _is_of_type(value: Any, kind: str) -> bool:
    if kind.endswith("S"):
        return isinstance(value, list) and all(_is_of_type(item, kind[:-1]) for item in value[:1])
    return isinstance(value, _ATTRIBUTE_TYPES.get(kind, object))


def _formal(formal: OpSchema.FormalParameter, types: set[str]) -> Formal:
    dtypes = [_dtype(text) for text in types]
    option, options = formal.option, OpSchema.FormalParameterOption
    return Formal(
        name=formal.name,
        variable=formal.type_str if formal.is_homogeneous else "",
        required=option == options.Single or (option == options.Variadic and formal.is_homogeneous),
        kinds=frozenset(map(_kind, types)),
        dtype=dtypes[0] if len(dtypes) == 1 else None,
        takes_optional=any(text.startswith("optional(") for text in types),
    )


def _dtype(text: str) -> DType | None:
    """Return the dtype that a schema spells as "tensor(float)", or None for other values."""
    if not text.startswith("tensor("):
        return None
    return numpy_type(onnx.TensorProto.DataType.Value(text[len("tensor(") : -1].upper()))


def _kind(text: str) -> str:
    if text.startswith("optional("):  # One that holds a value is that value.
        return _kind(text[len("optional(") : -1])
    if (dtype := _dtype(text)) is not None:
        return kind_of(dtype)
    return kind_of([] if text.startswith("seq(") else {})
