"""The optimisers of ai.onnx.preview.training. Each makes one step for any number of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from onnxscope.ops.checks import checked_scalar
from onnxscope.ops.registry import TRAINING, op
from onnxscope.values import Array, ArrayModule


@op("Adagrad", domain=TRAINING, host=True)
def adagrad(
    xp: ArrayModule,
    r: Array,
    t: Array,
    *tensors: Array,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> tuple[Array, ...]:
    rate = _number(r, "R") / (1 + _number(t, "T") * decay_factor)

    def step(x: Array, gradient: Array, squares: Array) -> tuple[Array, ...]:
        squares = squares + gradient * gradient
        return x - rate * gradient / (np.sqrt(squares) + epsilon), squares

    return _step_each(step, tensors, states=1, decay=norm_coefficient)


@op("Adam", domain=TRAINING, host=True)
def adam(
    xp: ArrayModule,
    r: Array,
    t: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> tuple[Array, ...]:
    rate, count = (
        _number(r, "R"),
        _number(t, "T"),
    )
    if count > 0:
        rate *= np.sqrt(1 - beta**count) / (1 - alpha**count)

    def step(x: Array, gradient: Array, mean: Array, squares: Array) -> tuple[Array, ...]:
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        x = x - rate * mean / (np.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * x, mean, squares

    return _step_each(step, tensors, states=2, decay=norm_coefficient)


@op("Momentum", domain=TRAINING, host=True)
def momentum(
    xp: ArrayModule,
    r: Array,
    t: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> tuple[Array, ...]:
    if mode not in ("standard", "nesterov"):
        raise ValueError(f"unknown mode {mode!r}")
    rate, share = (
        _number(r, "R"),
        beta if _number(t, "T") > 0 else 1,
    )

    def step(x: Array, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        velocity = alpha * velocity + share * gradient
        direction = gradient + alpha * velocity if mode == "nesterov" else velocity
        return x - rate * direction, velocity

    return _step_each(step, tensors, states=1, decay=norm_coefficient)


def _step_each(
    step: Callable[..., tuple[Array, ...]], tensors: Sequence[Array], *, states: int, decay: float
) -> tuple[Array, ...]:
    """The inputs come role by role: all tensors, all gradients, then each state. So do the outputs.

    The schema ties no output to a type, so each takes that of the input that it replaces.
    """
    count, extra = divmod(len(tensors), 2 + states)
    if extra:
        raise ValueError(f"it needs {2 + states} inputs for each tensor, but has {len(tensors)}")
    updates = []
    for first in range(count):
        x, gradient, *old = tensors[first::count]
        new = step(x, decay * x + gradient, *old)
        updates.append([a.astype(b.dtype) for a, b in zip(new, (x, *old), strict=True)])
    return tuple(tensor for role in zip(*updates, strict=True) for tensor in role)


def _number(x: Array, name: str) -> np.float64:
    """A NumPy float, which overflows and divides by zero without raising."""
    return np.float64(checked_scalar(x, name).item())
