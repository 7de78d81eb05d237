"""Tell whether a step gives birth to NaN or infinity. Tensors are read where they lie."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from onnxscope.model.passing import passes_values
from onnxscope.ops.blocks import blocks
from onnxscope.trace.extents import as_array, parts_of
from onnxscope.trace.journal import Setup
from onnxscope.trace.steps import Step, operands_of, results_of
from onnxscope.values import Array, Value, is_tensor

_BLOCK = 1 << 18  # Elements at a time, so that a large tensor needs no temporary of its own size.


def births(setup: Setup, step: Step) -> list[str]:
    """Return which of "nan" and "overflow" begin at a step."""
    if not _holds(_not_finite, results_of(step)):
        return []
    return [kind for kind, is_born in BIRTHS.items() if is_born(setup, step)]


def nan_is_born(setup: Setup, step: Step) -> bool:
    """NaN in an input or a weight is born at the nodes that read it and pass it on."""
    if not _holds(_nan, results_of(step)):
        return False
    operands = list(_operands(setup, step))
    if _holds(_nan, (value for value, given in operands if given is None)):
        return False
    # Otherwise it was born in the body, at a step of its own.
    return not passes_values(step.node) or _holds(_nan, (given for _, given in operands))


def overflows(setup: Setup, step: Step) -> bool:
    """An infinity that the model's author wrote, such as a mask, is no overflow.

    One that comes of rounding an input, a weight or a constant to the run's precision is.
    """
    if passes_values(step.node) or not _holds(_infinity, results_of(step)):
        return False
    operands = (value if given is None else given for value, given in _operands(setup, step))
    return not _holds(_not_finite, (*operands, *map(_numbers, step.node.attributes.values())))


BIRTHS = {"nan": nan_is_born, "overflow": overflows}


def _operands(setup: Setup, step: Step) -> Iterator[tuple[Value, Value]]:
    """Yield each operand, with its original if it is a weight or an input of the model."""
    for name, value in zip(step.node.inputs, operands_of(step), strict=False):
        frames = step.frames
        while frames and name in frames[-1].graph.captures:
            frames = frames[:-1]
        if frames:
            given = frames[-1].graph.weights.get(name)
        else:
            given = setup.feeds.get(name, setup.program.graph.weights.get(name))
        is_replaced = given is not None and any(edit.name == name for edit in setup.edits)
        yield value, value if is_replaced else given


def _numbers(attribute: object) -> Value:
    if isinstance(attribute, list):
        return np.array([item for item in attribute if isinstance(item, float)])
    if isinstance(attribute, float):
        return np.array(attribute)
    return attribute if is_tensor(attribute) else None


def _nan(x: Array) -> bool:
    return bool(np.isnan(x).any())


def _infinity(x: Array) -> bool:
    return bool(np.isinf(x).any())


def _not_finite(x: Array) -> bool:
    return not np.isfinite(x).all()


def _holds(test: Callable[[Array], bool], values: Iterable[Value]) -> bool:
    """NumPy's functions hand a CuPy array to CuPy, so only one boolean leaves the GPU."""
    return any(_holds_in(test, as_array(part)) for value in values for part in parts_of(value))


def _holds_in(test: Callable[[Array], bool], x: Array) -> bool:
    if hasattr(x, "__cuda_array_interface__"):
        with x.device:
            return bool(x.size) and test(x)
    if x.size <= _BLOCK:
        return test(x)
    return any(test(x[cut]) for cut in blocks(np, x.shape, _BLOCK))
