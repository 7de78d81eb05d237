"""How operands were matched before ONNX took up NumPy's broadcasting, and where they still are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnxscope.ops.checks import check_broadcasts_to, check_one_shape
from onnxscope.ops.registry import Trait, op
from onnxscope.ops.terms.functions import elementwise
from onnxscope.ops.terms.query import Part, Query, Rule
from onnxscope.values import Array, ArrayModule

_Function: TypeAlias = Callable[..., Array]

_BINARY = {"Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"}
_VARIADIC = {"Max", "Mean", "Min", "Sum"}


def broadcasting_op(
    op_type: str, traits: Sequence[Trait] = (), terms: Rule = elementwise
) -> Callable[[_Function], _Function]:
    """Register a kernel that broadcasts as NumPy does, and adapt it to the opsets that did not."""

    def rule(query: Query) -> list[Part] | None:
        return terms(query) if query.setting("axis") is None else None

    def register(kernel: _Function) -> _Function:
        def by_attributes(
            xp: ArrayModule, a: Array, b: Array, *, broadcast: int, axis: int | None = None
        ) -> Array:
            if not broadcast:
                return alike(xp, a, b)
            return kernel(xp, a, _aligned(b, a.shape, axis))

        def alike(xp: ArrayModule, *operands: Array) -> Array:
            check_one_shape(*operands)
            return kernel(xp, *operands)

        if op_type not in _BINARY | _VARIADIC:
            return op(op_type, traits=traits, terms=rule)(kernel)
        older, since = (by_attributes, 7) if op_type in _BINARY else (alike, 8)
        older.__module__, older.__name__ = kernel.__module__, kernel.__name__
        op(op_type)(older)
        return op(op_type, since=since, traits=traits, terms=rule)(kernel)

    return register


def _aligned(b: Array, shape: tuple[int, ...], axis: int | None) -> Array:
    """Line B's dimensions up with those of `shape` from `axis` on, or else with its last ones."""
    if axis is not None and b.size != 1:
        trailing = len(shape) - b.ndim - (axis + len(shape) if axis < 0 else axis)
        if trailing < 0:
            raise ValueError(f"B of shape {b.shape} does not fit in {shape} from axis {axis} on")
        b = b.reshape(b.shape + (1,) * trailing)
    check_broadcasts_to(b, shape, "B")
    return b
