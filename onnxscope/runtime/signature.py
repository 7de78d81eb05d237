"""What an operator's schema says about its operands, attributes and results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx.defs import OpSchema

from onnxscope.model.lowering import plain_attribute
from onnxscope.values import DType, Value, compute_type, type_text


@dataclass(frozen=True)
class Signature:
    """Past the last formal input or output, a variadic one repeats."""

    version: int
    defaults: Mapping[str, Any]
    required_attributes: frozenset[str]
    attributes: frozenset[str]
    arity: range
    required_inputs: tuple[tuple[int, str], ...]
    input_types: tuple[str, ...]
    output_types: tuple[str, ...]

    def bind_types(self, operands: Sequence[Value], *, strict: bool) -> dict[str, DType]:
        """Return the dtype of each type variable. NumPy would promote where they conflict.

        Unless `strict`, half precision may mix with float32, and the result is float32.
        """
        bound: dict[str, DType] = {}
        last = len(self.input_types) - 1
        for position, operand in enumerate(operands):
            if (dtype := getattr(operand, "dtype", None)) is not None:
                variable = self.input_types[min(position, last)]
                first = bound.setdefault(variable, dtype)
                if first != dtype:
                    if strict or compute_type(first) != compute_type(dtype):
                        both = f"{type_text(first, None)} and {type_text(dtype, None)}"
                        raise TypeError(f"its operands must have one type, but are {both}")
                    bound[variable] = compute_type(dtype)
        return bound

    def output_type(self, position: int) -> str:
        return self.output_types[min(position, len(self.output_types) - 1)]


@cache
def signature_of(op_type: str, domain: str, opset: int) -> Signature | None:
    """Return the signature in force at an opset, or None if ONNX defines no such operator."""
    try:
        schema = onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):  # The latter for an opset beyond 32 bits.
        return None
    single = OpSchema.FormalParameterOption.Single
    return Signature(
        version=schema.since_version,
        defaults={
            name: plain_attribute(attribute.default_value)
            for name, attribute in schema.attributes.items()
            if attribute.default_value.type
        },
        required_attributes=frozenset(n for n, a in schema.attributes.items() if a.required),
        attributes=frozenset(schema.attributes),
        arity=range(schema.min_input, schema.max_input + 1),
        required_inputs=tuple(
            (i, formal.name) for i, formal in enumerate(schema.inputs) if formal.option == single
        ),
        input_types=tuple(formal.type_str for formal in schema.inputs),
        output_types=tuple(formal.type_str for formal in schema.outputs),
    )
