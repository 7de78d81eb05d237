"""The attributes that a caller gives to a bare function."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from onnxscope.model.protos import attribute_proto

_PLAIN = frozenset(
    getattr(AttributeProto, kind + plural)
    for kind in ("FLOAT", "INT", "STRING")
    for plural in ("", "S")
)


def parameters_of(function: onnx.FunctionProto) -> dict[str, int]:
    """Return the `AttributeProto` type of each attribute, which is UNDEFINED if nothing uses it."""
    return {
        **dict.fromkeys(function.attribute, AttributeProto.UNDEFINED),
        **{default.name: default.type for default in function.attribute_proto},
        # Functions written by hand often refer to attributes that they do not declare.
        **dict(_references(function.node)),
    }


def argument_proto(name: str, value: Any, kind: int) -> AttributeProto:
    """A NumPy value can stand for a tensor, a list or a number, so the parameter's type decides."""
    if isinstance(value, np.ndarray | np.generic):
        if kind == AttributeProto.TENSOR:
            value = np.asarray(value)
        elif kind in _PLAIN:
            value = value.tolist()
    return attribute_proto(name, value)


def _references(nodes: Iterable[onnx.NodeProto]) -> Iterator[tuple[str, int]]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.ref_attr_name:
            yield attribute.ref_attr_name, attribute.type
        yield from _references(attribute.g.node)
