"""Call a kernel again without the checks that operands of the same types have passed.

Those take ten times as long as a small node does, which tells in a Loop and in a warm run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onnxscope.model.program import Node
from onnxscope.ops.checks import check_fits
from onnxscope.ops.halves import to_half
from onnxscope.values import NARROW_FLOATS, DType, Value, freeze, is_tensor

if TYPE_CHECKING:
    from onnxscope.runtime.dispatch import Plan


class Shortcut(NamedTuple):
    """For a node with one output, on the host. It holds for arrays of exactly these `dtypes`."""

    dtypes: tuple[DType, ...]
    function: Callable[..., Value]
    result_type: DType | None
    kernel: str


def shortcut_for(node: Node, plan: Plan, operands: Sequence[Value]) -> Shortcut | None:
    kernel = plan.kernel
    if plan.is_foreign or "random" in kernel.parameters or len(node.outputs) != 1:
        return None
    if not node.outputs[0] or any(type(value) is not np.ndarray for value in operands):
        return None
    dtypes = tuple(value.dtype for value in operands)
    if not (kernel.exact or NARROW_FLOATS.isdisjoint(dtypes)):
        return None
    function: Callable[..., Value] = partial(kernel.function, np, **plan.attributes)
    if not operands:  # A constant, which exporters make of every other node.
        function = cache(function)
    elif kernel.numbers:
        function = partial(_with_numbers, function, kernel.numbers)
    result_type = plan.signature.output_type(0, plan.signature.bind_types(operands))
    return Shortcut(dtypes, function, result_type, kernel.name)


def as_result(value: Value, dtype: DType | None) -> Value:
    """Make what a kernel returned a read-only value of the type that the schema gives."""
    if isinstance(value, str):  # What indexing a tensor of strings down to one gives.
        value = np.array(value, object)
    if isinstance(value, list):
        return [as_result(item, None) for item in value]
    if not is_tensor(value):
        return value
    check_fits(value.shape, value.dtype)  # A broadcast view costs nothing until it is read.
    if dtype is not None and value.dtype != dtype:
        is_rounded = dtype == np.float16 and value.dtype == np.float32
        value = to_half(value) if is_rounded else value.astype(dtype)
    if isinstance(value, np.generic):
        value = np.asarray(value)
    return freeze(value)


def _with_numbers(function: Callable[..., Value], numbers: frozenset[int], *operands: Any) -> Value:
    return function(*[v.tolist() if i in numbers else v for i, v in enumerate(operands)])
