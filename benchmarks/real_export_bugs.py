"""A catalogue of export bugs in real models, each planted in one layer of the live module.

    with planted("smollm2-attention-scale", "dynamo") as case:
        ...

The exports are the sound ones of `exports`, so every bug here is a variant. The module is shared
by the bugs of one model, and is as it was after each.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import MethodType
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from benchmarks import exports
from benchmarks.export_case import Answer, Case, Kind, lines

Plant = Callable[[nn.Module], AbstractContextManager[Answer]]
Where = Callable[[nn.Module, str], frozenset[str]]
"""Finds the right lines, given the model and the path of the module at fault."""


def inside(snippet: str) -> Where:
    """A line of the module's own `forward`."""
    return lambda model, path: lines(type(model.get_submodule(path)).forward, snippet)


def caller(model: nn.Module, path: str) -> frozenset[str]:
    """The line that calls the module, for one whose own lines are in the torch package."""
    parent, _, name = path.rpartition(".")
    return inside(f"self.{name}(")(model, parent)


def fused_attention(model: nn.Module, path: str) -> frozenset[str]:
    return lines(sdpa_attention_forward, "functional.scaled_dot_product_attention(")


def setting(path: str, where: Where, **attributes: Any) -> Plant:
    """The module at `path` has other attributes."""

    @contextmanager
    def plant(model: nn.Module) -> Iterator[Answer]:
        with mock.patch.multiple(model.get_submodule(path), **attributes):
            yield Answer(path, where(model, path), ("result",))

    return plant


def replaced(path: str, replacement: nn.Module) -> Plant:
    """The module at `path` is another of PyTorch's own."""

    @contextmanager
    def plant(model: nn.Module) -> Iterator[Answer]:
        parent, _, name = path.rpartition(".")
        with mock.patch.object(model.get_submodule(parent), name, replacement.eval()):
            yield Answer(path, caller(model, path), ("result",))

    return plant


@contextmanager
def restored(module: nn.Module) -> Iterator[None]:
    """Put back the module's parameters and buffers on leaving."""
    state = {name: value.clone() for name, value in module.state_dict().items()}
    try:
        yield
    finally:
        module.load_state_dict(state)


def stale(parameter: str, where: Where = caller) -> Plant:
    """One parameter was trained further."""

    @contextmanager
    def plant(model: nn.Module) -> Iterator[Answer]:
        path = parameter.rpartition(".")[0]
        with restored(model.get_submodule(path)):
            weight = model.get_parameter(parameter).detach()
            noise = torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
            weight += 0.05 * weight.std() * noise
            yield Answer(path, where(model, path), ("weight",), parameter)

    return plant


def training(path: str, *kinds: Kind) -> Plant:
    """The module at `path` is in training mode."""

    @contextmanager
    def plant(model: nn.Module) -> Iterator[Answer]:
        module = model.get_submodule(path)
        with restored(module), mock.patch.object(module, "training", True):
            yield Answer(path, caller(model, path), kinds)

    return plant


def patched(path: str, forward: Callable[..., Tensor], snippet: str, kind: Kind) -> Plant:
    """The module at `path` has another `forward`, which differs in the line with `snippet`."""

    @contextmanager
    def plant(model: nn.Module) -> Iterator[Answer]:
        module = model.get_submodule(path)
        with mock.patch.object(module, "forward", MethodType(forward, module)):
            yield Answer(path, lines(forward, snippet), (kind,))

    return plant


def ablated_bert_output(self: nn.Module, hidden_states: Tensor, input_tensor: Tensor) -> Tensor:
    hidden_states = self.dense(hidden_states)
    hidden_states[..., :32].zero_()
    hidden_states = self.dropout(hidden_states)
    return self.LayerNorm(hidden_states + input_tensor)


def damped_bottleneck(self: nn.Module, hidden_state: Tensor) -> Tensor:
    branch = self.layer(hidden_state)
    branch = branch * 0.9
    branch += self.shortcut(hidden_state)
    return self.activation(branch)


def clipped_gpt2_mlp(self: nn.Module, hidden_states: Tensor) -> Tensor:
    hidden_states = self.act(self.c_fc(hidden_states))
    hidden_states.data.clamp_(max=1.0)
    return self.dropout(self.c_proj(hidden_states))


def capped_llama_mlp(self: nn.Module, x: Tensor) -> Tensor:
    gate = self.gate_proj(x)
    gate = gate.clamp(max=1.0)
    return self.down_proj(self.act_fn(gate) * self.up_proj(x))


_STAGES = "resnet.encoder.stages"

_BY_MODEL: dict[str, dict[str, Plant]] = {
    "minilm": {
        "epsilon": setting("encoder.layer.2.attention.output.LayerNorm", caller, eps=1e-3),
        "gelu-variant": replaced(
            "encoder.layer.3.intermediate.intermediate_act_fn", nn.GELU(approximate="tanh")
        ),
        "attention-scale": setting(
            "encoder.layer.1.attention.self", fused_attention, scaling=0.125
        ),
        "stale-linear": stale("encoder.layer.4.attention.self.key.weight"),
        "dropout": training("encoder.layer.2.output.dropout", "missing", "result"),
        "view-write": patched("encoder.layer.1.output", ablated_bert_output, "zero_", "missing"),
    },
    "resnet50": {
        "epsilon": setting(f"{_STAGES}.1.layers.2.layer.1.normalization", caller, eps=0.1),
        "activation": replaced(f"{_STAGES}.2.layers.1.layer.0.activation", nn.LeakyReLU()),
        "stale-folded-conv": stale(f"{_STAGES}.2.layers.3.layer.1.convolution.weight"),
        "batch-norm": training(f"{_STAGES}.1.layers.1.layer.0.normalization", "result"),
        "extra-line": patched(f"{_STAGES}.2.layers.2", damped_bottleneck, "* 0.9", "missing"),
    },
    "distilgpt2": {
        "epsilon": setting("transformer.h.1.ln_2", caller, eps=1e-2),
        "gelu-variant": replaced("transformer.h.2.mlp.act", nn.GELU()),
        "attention-scale": setting("transformer.h.3.attn", fused_attention, scaling=0.125 / 4),
        "stale-bias": stale("transformer.h.4.mlp.c_fc.bias", inside("addmm")),
        "data-write": patched("transformer.h.3.mlp", clipped_gpt2_mlp, "clamp_", "missing"),
    },
    "whisper-tiny-encoder": {
        "epsilon": setting("layers.1.final_layer_norm", caller, eps=1e-3),
        "gelu-variant": replaced("layers.2.activation_fn", nn.GELU(approximate="tanh")),
        "attention-scale": setting("layers.2.self_attn", inside("* self.scaling"), scaling=0.1),
        "stale-conv": stale("conv2.weight"),
    },
    "smollm2": {
        "epsilon": setting(
            "model.layers.1.input_layernorm", inside("variance_epsilon"), variance_epsilon=1e-2
        ),
        "activation": replaced("model.layers.20.mlp.act_fn", nn.GELU()),
        "attention-scale": setting("model.layers.12.self_attn", fused_attention, scaling=0.1),
        "stale-linear": stale("model.layers.7.self_attn.o_proj.weight"),
        "extra-line": patched("model.layers.15.mlp", capped_llama_mlp, "clamp(", "missing"),
    },
}
BUGS: dict[str, tuple[str, Plant]] = {
    f"{model}-{name}": (model, plant)
    for model, plants in _BY_MODEL.items()
    for name, plant in plants.items()
}

_load = functools.lru_cache(maxsize=1)(exports.load)


@contextmanager
def planted(name: str, exporter: str) -> Iterator[Case]:
    """Plant one of `BUGS` for as long as the block lasts."""
    model, plant = BUGS[name]
    path = exports.exported(model, exporter)
    module, inputs = _load(model)
    with plant(module) as answer:
        yield Case(path, module, inputs, answer, "variant")
