"""Kernels that users supply: plain functions, and the operator classes of `onnx.reference`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

import onnx

from onnxscope.errors import InputError
from onnxscope.model.calls import canonical_domain
from onnxscope.model.program import Node
from onnxscope.model.protos import node_proto
from onnxscope.ops.registry import Kernel
from onnxscope.runtime.feeds import as_value
from onnxscope.runtime.signature import signature_of
from onnxscope.values import Value, for_user

Supplied: TypeAlias = Callable[..., Any]
NewOps: TypeAlias = Iterable[Supplied] | Mapping[str, Supplied]


def by_operator(new_ops: NewOps | None) -> dict[tuple[str, str], Supplied]:
    """Return the kernels by domain and operator. Of two for one operator, the first counts."""
    if new_ops is not None and (isinstance(new_ops, str) or not isinstance(new_ops, Iterable)):
        raise InputError(f"new_ops is a list or a mapping, not {type(new_ops).__name__}.")
    if isinstance(new_ops, Mapping):
        named = list(new_ops.items())
    else:
        named = [(_own_name(supplied), supplied) for supplied in new_ops or ()]
    kernels: dict[tuple[str, str], Supplied] = {}
    for name, supplied in named:
        if not callable(supplied) or (isinstance(supplied, type) and not _is_op_run(supplied)):
            raise InputError(f"new_ops takes functions and subclasses of OpRun, not {supplied!r}.")
        if not isinstance(name, str) or not name.rpartition(".")[2].isidentifier():
            raise InputError(
                f"new_ops cannot tell which operator {supplied!r} is for. "
                "Name it in a mapping: {'my.domain.MyOp': function}."
            )
        domain, _, op_type = name.rpartition(".")
        kernels.setdefault((canonical_domain(domain), op_type), supplied)
    return kernels


def inherit(
    kernels: dict[tuple[str, str], Supplied], inner: Mapping[tuple[str, str], Supplied]
) -> None:
    """Add the kernels that the evaluator of a function was given. They then serve every node."""
    for (domain, op_type), supplied in inner.items():
        if not onnx.defs.has(op_type, domain):
            kernels.setdefault((domain, op_type), supplied)
        if kernels.get((domain, op_type)) is not supplied:
            raise InputError(
                f"An evaluator in functions has a kernel of its own for {op_type}, but one kernel "
                "serves the whole model. Pass it in new_ops here too."
            )


def asks_for_expansion(supplied: Supplied) -> bool:
    """Whether the user wants the operator's function body run in place of its kernel."""
    return _is_op_run(supplied, "OpRunExpand")


def as_kernel(node: Node, supplied: Supplied, opsets: Mapping[str, int]) -> Kernel:
    name = f"{getattr(supplied, '__module__', '')}.{getattr(supplied, '__name__', node.op_type)}"
    name = name.removeprefix(".")
    try:
        call = _op_run(node, supplied, opsets) if _is_op_run(supplied) else _bound(node, supplied)
    except Exception as error:  # The user's constructor may raise anything.
        raise ValueError(f"{name} does not fit it: {error}") from error

    def run(xp: object, *operands: Value) -> tuple[Value, ...]:
        returned = call(*map(for_user, operands))
        if returned is None:
            raise ValueError(f"{name} returned nothing")
        made = returned if isinstance(returned, tuple) else (returned,)
        # Copies, since a kernel may go on to reuse its buffers.
        return tuple(as_value(value, None, f"The result of {name}") for value in made)

    return Kernel(name, run, exact=True)


def _own_name(supplied: Supplied) -> str:
    return f"{getattr(supplied, 'op_domain', '')}.{getattr(supplied, '__name__', '')}"


def _is_op_run(supplied: Supplied, base: str = "OpRun") -> bool:
    if not isinstance(supplied, type):
        return False
    from onnx.reference import op_run  # Slow to import, but whoever passes such a class has.

    return issubclass(supplied, getattr(op_run, base))


def _op_run(node: Node, operator: Supplied, opsets: Mapping[str, int]) -> Supplied:
    from onnx.reference import ReferenceEvaluator

    settings = {
        "evaluator_cls": ReferenceEvaluator,  # What such a class expects its bodies to be.
        "existing_functions": {},
        "log": lambda *_: None,
        "new_ops": {},
        "opsets": {**opsets, node.domain: node.opset or 1},
        "verbose": 0,
    }
    instance = operator(node_proto(node), settings)
    extra: dict[str, Any] = {"context": {}} if instance.need_context() else {}
    return partial(instance.run, **extra)


def _bound(node: Node, function: Supplied) -> Supplied:
    """Give the function the node's attributes, and the schema's defaults for those it names."""
    attributes = dict(node.attributes)
    try:
        takes = inspect.signature(function)
    except ValueError:  # Some built-in functions have none.
        pass
    else:
        signature = signature_of(node.op_type, node.domain, node.opset)
        defaults = signature.defaults if signature else {}
        attributes = {n: v for n, v in defaults.items() if n in takes.parameters} | attributes
        takes.bind(*node.inputs, **attributes)
    return partial(function, **attributes)
