"""The functions that a recurrent layer's `activations` attribute can name."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxscope.ops import activation
from onnxscope.ops.registry import Floats
from onnxscope.values import Array, ArrayModule

Activation = Callable[[Array], Array]


def _tanh(xp: ArrayModule, x: Array) -> Array:
    return xp.tanh(x)


def _scaled_tanh(xp: ArrayModule, x: Array, *, alpha: float, beta: float) -> Array:
    return alpha * xp.tanh(beta * x)


def _affine(xp: ArrayModule, x: Array, *, alpha: float, beta: float) -> Array:
    return alpha * x + beta


def _thresholded_relu(xp: ArrayModule, x: Array, *, alpha: float) -> Array:
    return xp.where(x >= alpha, x, 0)  # Unlike the operator, this one keeps the threshold.


_FUNCTIONS: dict[str, tuple[Callable[..., Array], dict[str, float | None]]] = {
    "affine": (_affine, {"alpha": 1.0, "beta": 0.0}),
    "elu": (activation.elu, {"alpha": 1.0}),
    "hardsigmoid": (activation.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": (activation.leaky_relu, {"alpha": 0.01}),
    "relu": (activation.relu, {}),
    "scaledtanh": (_scaled_tanh, {"alpha": None, "beta": None}),
    "sigmoid": (activation.sigmoid, {}),
    "softplus": (activation.softplus, {}),
    "softsign": (activation.softsign, {}),
    "tanh": (_tanh, {}),
    "thresholdedrelu": (_thresholded_relu, {"alpha": 1.0}),
}
"""Each with its parameters' defaults, which are those of the operator of the same name."""


def bound_activations(
    xp: ArrayModule, names: Sequence[str], alphas: Floats, betas: Floats
) -> list[Activation]:
    """Only a function that has an alpha or a beta takes the next one from its list."""
    supplies = {"alpha": iter(alphas), "beta": iter(betas)}

    def bound(name: str) -> Activation:
        if name.lower() not in _FUNCTIONS:
            raise ValueError(f"there is no activation {name!r}, which activations names")
        function, defaults = _FUNCTIONS[name.lower()]
        parameters = {key: next(supplies[key], default) for key, default in defaults.items()}
        if None in parameters.values():
            raise ValueError(f"{name} needs an activation_alpha and an activation_beta")
        return lambda x: function(xp, x, **parameters)

    return [bound(name) for name in names]
