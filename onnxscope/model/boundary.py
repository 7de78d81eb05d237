"""Give full types to the values at which a part of a graph is cut out.

A value does not show all of its type: an empty sequence has no dtype, and an optional that is
present looks like what it holds. Hints fill that in.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx

from onnxscope.model.declared import (
    Declared,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    misfit,
)
from onnxscope.model.program import Node
from onnxscope.values import FLOAT32, DType, HostArray, Value, is_tensor


def input_type(
    name: str, value: Value, declared: Declared | None, nodes: Iterable[Node], usual: DType
) -> Declared:
    """Return the type of a value that `nodes` read. `usual` is the dtype if nothing shows one."""
    return _full_type(value, declared or next(_demands(name, nodes), None), usual)


def output_type(value: Value, inferred: Declared | None, usual: DType) -> Declared:
    """Return the type of a result. The value may come from a model of another precision."""
    if not (isinstance(inferred, TensorType) and is_tensor(value)):
        return _full_type(value, inferred, usual)
    shape = inferred.shape if misfit(value, inferred, {}, "") else value.shape
    return TensorType(value.dtype if inferred.dtype is None else inferred.dtype, shape)


def tensors_in(value: Value) -> Iterator[HostArray]:
    if isinstance(value, list):
        for item in value:
            yield from tensors_in(item)
    elif is_tensor(value):
        yield value


def _full_type(value: Value, hint: Declared | None, usual: DType, sized: bool = True) -> Declared:
    """`value` is None where there is none to look at. The items of a sequence differ in size."""
    if isinstance(hint, OptionalType) or (value is None and sized):
        held = hint.item if isinstance(hint, OptionalType) else hint
        return OptionalType(_full_type(value, held, usual, sized=False))
    item_hint = getattr(hint, "item", None)
    if isinstance(value, list) or (value is None and isinstance(hint, SequenceType)):
        return SequenceType(_full_type(value[0] if value else None, item_hint, usual, sized=False))
    if isinstance(value, dict) or (value is None and isinstance(hint, MapType)):
        key, item = next(iter(value.items())) if value else (0, None)
        key_type = hint.key if isinstance(hint, MapType) else _scalar_type(key)
        return MapType(key_type, item_hint or TensorType(_scalar_type(item), ()))
    if value is not None:
        return TensorType(value.dtype, value.shape if sized else None)
    dtype = getattr(hint, "dtype", None)
    return TensorType(usual if dtype is None else dtype, None)


def _scalar_type(scalar: Any) -> DType:
    if isinstance(scalar, str):
        return np.dtype(object)
    return np.dtype(np.int64) if isinstance(scalar, int) else getattr(scalar, "dtype", FLOAT32)


def _demands(name: str, nodes: Iterable[Node]) -> Iterator[Declared]:
    """Yield what the readers of a value show of its type."""
    for node in nodes:
        for position in (i for i, read in enumerate(node.inputs) if read == name):
            body = node.function or (node.attributes["body"] if node.op_type == "Loop" else None)
            if body and position < len(body.inputs):
                if declared := body.types.get(body.inputs[position]):
                    yield declared
                yield from _demands(body.inputs[position], body.nodes)
            elif _takes_only_optionals(node, position):
                yield OptionalType(None)
        for body in node.bodies.values():
            if name in body.captures:
                yield from _demands(name, body.nodes)


def _takes_only_optionals(node: Node, position: int) -> bool:
    try:
        allowed = onnx.defs.get_schema(node.op_type, node.opset, node.domain).inputs[position].types
    except (IndexError, onnx.defs.SchemaError):
        return False
    return all(kind.startswith("optional") for kind in allowed)
