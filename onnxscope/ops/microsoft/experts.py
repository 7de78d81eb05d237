"""Mixtures of experts: each token goes through a few of many feed-forward networks.

The kernels are `exact`, so that only the weights of the chosen experts are widened.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnxscope.ops.activation import gelu, relu, swish
from onnxscope.ops.checks import check_choice, check_shape
from onnxscope.ops.linear import matmul
from onnxscope.ops.microsoft.expert_weights import (
    Quantization,
    Sizes,
    Stored,
    as_computed,
    decoder,
)
from onnxscope.ops.microsoft.operands import require
from onnxscope.ops.microsoft.routing import Routes, route
from onnxscope.ops.registry import MICROSOFT, Trait, op
from onnxscope.values import Array, ArrayModule

_TRAITS: tuple[Trait, ...] = ("discontinuous", "product")
_FUNCTIONS: dict[str, Callable[[ArrayModule, Array], Array]] = {
    "relu": relu,
    "relu2": lambda xp, x: relu(xp, x) ** 2,
    "gelu": partial(gelu, approximate="tanh"),
    "geglu": partial(gelu, approximate="tanh"),
    "silu": partial(swish, alpha=1),
    "identity": lambda xp, x: x,
}
_SEPARATE, _INTERLEAVED, _HALVES = range(3)  # How fc1 holds the gate and what that multiplies.


@dataclass(frozen=True)
class _Activation:
    """What lies between an expert's first layers and its last."""

    kind: str
    fusion: int
    alpha: float
    beta: float
    limit: float
    limits_afterwards: int

    def __post_init__(self) -> None:
        check_choice("activation_type", self.kind, (*_FUNCTIONS, "swiglu"))
        check_choice("swiglu_fusion", self.fusion, (_SEPARATE, _INTERLEAVED, _HALVES))

    @property
    def is_gated(self) -> bool:
        return self.kind in ("swiglu", "geglu")

    @property
    def is_fused(self) -> bool:
        return self.is_gated and self.fusion != _SEPARATE

    def __call__(self, xp: ArrayModule, gate: Array, linear: Array = None) -> Array:
        if self.is_fused and self.fusion == _INTERLEAVED:
            gate, linear = gate[:, ::2], gate[:, 1::2]
        elif self.is_fused:
            gate, linear = xp.split(gate, 2, axis=1)
        if self.kind != "swiglu":
            gate = _FUNCTIONS[self.kind](xp, gate)
            return gate if linear is None else gate * linear
        if self.limits_afterwards:
            gate = xp.minimum(swish(xp, gate, alpha=self.alpha), self.limit)
        else:
            gate = swish(xp, xp.minimum(gate, self.limit), alpha=self.alpha)
        return gate * (xp.minimum(xp.maximum(linear, -self.limit), self.limit) + self.beta)


@op("MoE", domain=MICROSOFT, typed_like=(0,), exact=True, traits=_TRAITS)
def mixture_of_experts(
    xp: ArrayModule,
    x: Array,
    router_probs: Array,
    fc1_experts_weights: Array,
    fc1_experts_bias: Array = None,
    fc2_experts_weights: Array = None,
    fc2_experts_bias: Array = None,
    fc3_experts_weights: Array = None,
    fc3_experts_bias: Array = None,
    *,
    activation_alpha: float = 1,
    activation_beta: float = 0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = _SEPARATE,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Array:
    """Despite its name, `router_probs` holds logits."""
    layers = (
        Stored("fc1", fc1_experts_weights, fc1_experts_bias),
        Stored("fc2", fc2_experts_weights, fc2_experts_bias),
        Stored("fc3", fc3_experts_weights, fc3_experts_bias),
    )
    activation = _Activation(
        activation_type,
        swiglu_fusion,
        activation_alpha,
        activation_beta,
        swiglu_limit,
        swiglu_limit_after_activation,
    )
    routes = route(
        xp,
        _checked_logits(xp, router_probs, x),
        None,
        k=k,
        normalize=normalize_routing_weights,
        use_sparse_mixer=use_sparse_mixer,
    )
    return _mix(xp, x, routes, _Experts(xp, layers, x, router_probs, activation))


def _tiled_for_a_provider(attributes: Mapping[str, Any]) -> list[str]:
    layout = attributes.get("quant_type", "int"), attributes.get("weights_prepacked")
    return ["weights_prepacked"] if layout == ("int", 1) else []


@op(
    "QMoE",
    domain=MICROSOFT,
    typed_like=(0,),
    exact=True,
    lacks=_tiled_for_a_provider,
    traits=_TRAITS,
)
def quantized_mixture_of_experts(
    xp: ArrayModule,
    x: Array,
    router_probs: Array,
    fc1_experts_weights: Array,
    fc1_scales: Array = None,
    fc1_experts_bias: Array = None,
    fc2_experts_weights: Array = None,
    fc2_scales: Array = None,
    fc2_experts_bias: Array = None,
    fc3_experts_weights: Array = None,
    fc3_scales: Array = None,
    fc3_experts_bias: Array = None,
    fc1_zero_points: Array = None,
    fc2_zero_points: Array = None,
    fc3_zero_points: Array = None,
    router_weights: Array = None,
    fc1_global_scale: Array = None,
    fc2_global_scale: Array = None,
    *activation_scales: Array,
    accuracy_level: int = 0,  # The least accuracy allowed, which full precision always meets.
    activation_alpha: float = 1,
    activation_beta: float = 0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    swiglu_fusion: int = _SEPARATE,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
    weights_prepacked: int = -1,
) -> Array:
    check_choice("quant_type", quant_type, ("int", "fp4", "nvfp4", "fp8", "wfp4afp8"))
    check_choice("weights_prepacked", weights_prepacked, (-1, 0, 1))
    if quant_type == "wfp4afp8" or any(scale is not None for scale in activation_scales):
        raise NotImplementedError(
            "onnxscope does not round activations to float8, as quant_type wfp4afp8 and the "
            "activation scales ask"
        )

    def bits(name: str, own: int | None) -> int:
        attribute = "expert_weight_bits" if own is None else f"{name}_expert_weight_bits"
        width = expert_weight_bits if own is None else own
        check_choice(attribute, width, (2, 3, 4, 8))
        return {"int": width, "fp8": 8}.get(quant_type, 4)

    fc1 = fc1_experts_weights, fc1_experts_bias, fc1_scales, fc1_zero_points, fc1_global_scale
    fc2 = fc2_experts_weights, fc2_experts_bias, fc2_scales, fc2_zero_points, fc2_global_scale
    fc3 = fc3_experts_weights, fc3_experts_bias, fc3_scales, fc3_zero_points, None
    layers = (
        Stored("fc1", *fc1, bits("fc1", fc1_expert_weight_bits)),
        Stored("fc2", *fc2, bits("fc2", fc2_expert_weight_bits)),
        Stored("fc3", *fc3, bits("fc3", fc3_expert_weight_bits)),
    )
    activation = _Activation(
        activation_type,
        swiglu_fusion,
        activation_alpha,
        activation_beta,
        swiglu_limit,
        swiglu_limit_after_activation,
    )
    routes = route(
        xp,
        _checked_logits(xp, router_probs, x),
        as_computed(xp, router_weights),
        k=k,
        normalize=normalize_routing_weights,
        use_sparse_mixer=use_sparse_mixer,
    )
    quantization = Quantization(quant_type, block_size, weights_prepacked)
    return _mix(xp, x, routes, _Experts(xp, layers, x, router_probs, activation, quantization))


def _checked_logits(xp: ArrayModule, logits: Array, x: Array) -> Array:
    if x.ndim not in (2, 3) or not x.shape[-1]:
        raise ValueError(f"the input must hold tokens in rank 2 or 3, but has shape {x.shape}")
    check_shape(logits, "router_probs", math.prod(x.shape[:-1]), None)
    return as_computed(xp, logits)


class _Experts:
    """The networks. fc1 widens a token, fc3 gives what a gate multiplies, and fc2 narrows it."""

    def __init__(
        self,
        xp: ArrayModule,
        layers: tuple[Stored, Stored, Stored],
        x: Array,
        logits: Array,
        activation: _Activation,
        quantization: Quantization | None = None,
    ) -> None:
        fc1, fc2, fc3 = layers
        require(fc2_experts_weights=fc2.weights)
        if activation.is_gated and activation.is_fused == (fc3.weights is not None):
            raise ValueError(
                f"activation_type {activation.kind} takes either fc3_experts_weights, or a "
                "swiglu_fusion of 1 or 2"
            )
        count, hidden = logits.shape[1], x.shape[-1]
        check_shape(fc2.weights, "fc2_experts_weights", count, None, None)
        inner = fc2.weights.size * 8 // (fc2.bits * count * hidden)

        def linear(layer: Stored, outputs: int, inputs: int) -> Callable[[int, Array], Array]:
            matrix_of = decoder(xp, layer, Sizes(count, outputs, inputs), quantization)
            if layer.bias is not None:
                check_shape(layer.bias, f"{layer.name}_experts_bias", count, outputs)

            def apply(expert: int, rows: Array) -> Array:
                y = matmul(xp, rows, matrix_of(expert).T)
                return y if layer.bias is None else y + as_computed(xp, layer.bias[expert])

            return apply

        self._first = [linear(fc1, 2 * inner if activation.is_fused else inner, hidden)]
        if fc3.weights is not None:
            self._first.append(linear(fc3, inner, hidden))
        self._last, self._activate = linear(fc2, hidden, inner), partial(activation, xp)

    def __call__(self, expert: int, tokens: Array) -> Array:
        return self._last(expert, self._activate(*(layer(expert, tokens) for layer in self._first)))


def _mix(xp: ArrayModule, x: Array, routes: Routes, experts: _Experts) -> Array:
    """Run each chosen expert once, on all of its tokens."""
    tokens = as_computed(xp, x).reshape((-1, x.shape[-1]))
    y = xp.zeros_like(tokens)
    for expert in xp.unique(routes.experts).tolist():
        rows, places = xp.nonzero(routes.experts == expert)
        y[rows] += routes.shares[rows, places, None] * experts(expert, tokens[rows])
    return y.reshape(x.shape)
