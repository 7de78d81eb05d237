"""A catalogue of export bugs in small models, each for both of PyTorch's exporters.

    case = build("data-branch-missing", "dynamo", folder)

Where an exporter has the bug, it makes it. Where it refuses the model or gets it right, it is
given a variant of the module with the same mismatch. `Case.origin` says which. Every entry is
seeded, and is built without the others.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn

from benchmarks import small_modules as small
from benchmarks.export_case import Answer, Case, Inputs, Kind, lines


@dataclass
class Recipe:
    """A live module, and how to export it so that the graph differs."""

    module: nn.Module
    inputs: Inputs
    answer: Answer
    variant: nn.Module | None = None
    """What is exported, if not the module."""
    example: Inputs | None = None
    """What it is exported with, if not the inputs."""
    equivalent: nn.Module | None = None
    """The module that the graph agrees with on the example, if not the exported one."""
    is_random: bool = False
    """Whether the graph draws random numbers, and so agrees with no module."""
    is_opened_later: bool = False
    """Whether the length is fixed in the export, and made dynamic by editing the file."""
    keeps_mode: bool = False
    """Whether to tell TorchScript not to put the module in evaluation mode."""


def sequence(length: int = 6, scale: float = 1) -> Inputs:
    return {"x": scale * torch.randn(2, length, 8)}


def net(block: type[nn.Module]) -> small.Net:
    return small.Net(block()).eval()


def sibling(module: small.Net, block: type[nn.Module]) -> small.Net:
    """Return a net with another class of block, and the same weights."""
    other = net(block)
    other.load_state_dict(module.state_dict())
    return other


# Bugs of tracing


def data_branch(kind: Kind, is_dynamo: bool) -> Recipe:
    """A graph with an extra line has it where PyTorch ran only the `if`, so both are right."""
    quiet, loud = sequence(), sequence(scale=20)
    example, inputs = (loud, quiet) if kind == "extra" else (quiet, loud)
    answer = Answer("block", lines(small.Limiter, "if h", "h * 0.25"), (kind,))
    module = net(small.Limiter)
    # Dynamo refuses a branch on data.
    frozen = sibling(module, small.FrozenLimiter if kind == "extra" else small.Plain)
    return Recipe(module, inputs, answer, frozen if is_dynamo else None, example)


def data_branch_both(is_dynamo: bool) -> Recipe:
    right = lines(small.Switch, "if h", "sigmoid")
    answer = Answer("block", right, ("missing", "extra", "result"))
    inputs, example = sequence(scale=20), sequence()
    module = net(small.Switch)
    frozen = sibling(module, small.FrozenSwitch)
    return Recipe(module, inputs, answer, frozen if is_dynamo else None, example)


def shape_branch(kind: Kind, is_dynamo: bool) -> Recipe:
    short, long = sequence(6), sequence(12)
    example, inputs = (long, short) if kind == "extra" else (short, long)
    answer = Answer("block", lines(small.Centering, "if h", "h.mean"), (kind,))
    return Recipe(net(small.Centering), inputs, answer, example=example)


def baked_length(is_dynamo: bool) -> Recipe:
    module = net(small.MeanPool)
    answer = Answer("block", lines(small.MeanPool, "len(h", "/ length"), ("constant",))
    variant = sibling(module, small.BakedMeanPool) if is_dynamo else None
    return Recipe(module, sequence(10), answer, variant, sequence(6))


def baked_positions(is_dynamo: bool) -> Recipe:
    """The graph cannot run on the inputs: six positions do not broadcast to ten.

    Dynamo bakes them only if it is not told that the length varies.
    """
    right = lines(small.Positions, "int(h", "arange", "self.table(")
    answer = Answer("block", right, ("constant",))
    module = net(small.Positions)
    return Recipe(module, sequence(10), answer, example=sequence(6), is_opened_later=is_dynamo)


def baked_item(is_dynamo: bool) -> Recipe:
    module, example = net(small.PeakNorm), sequence()
    answer = Answer("block", lines(small.PeakNorm, ".item()", "/ peak"), ("constant",))
    recipe = Recipe(module, sequence(scale=3), answer, example=example)
    if is_dynamo:
        recipe.variant = sibling(module, small.BakedPeakNorm)
        hidden = module.block.up(torch.relu(module.stem(example["x"])))
        recipe.variant.block.peak = hidden.abs().max().item()
    return recipe


def lost_write(block: type[nn.Module], snippet: str, is_dynamo: bool) -> Recipe:
    """Dynamo gets a write through a view right, and crashes the process on one to `.data`."""
    module = net(block)
    unwritten = sibling(module, small.Plain)
    answer = Answer("block", lines(block, snippet), ("missing",))
    variant = unwritten if is_dynamo else None
    return Recipe(module, sequence(), answer, variant, equivalent=unwritten)


def repeated_indices(is_dynamo: bool) -> Recipe:
    module, x = small.Messages().eval(), torch.randn(6, 8)
    inputs = {"x": x, "index": torch.tensor([3, 1, 3, 7, 1, 3])}
    example = {"x": x, "index": torch.tensor([3, 1, 4, 7, 0, 9])}
    answer = Answer("", lines(small.Messages, "index_add"), ("result",))
    recipe = Recipe(module, inputs, answer, example=example)
    if is_dynamo:
        recipe.variant = small.OverwritingMessages().eval()
        recipe.variant.load_state_dict(module.state_dict())
    return recipe


# Bugs of a module that is not quite the exported one


def transformer() -> tuple[nn.Module, Inputs]:
    return small.Transformer().eval(), {"ids": torch.randint(50, (2, 7))}


def segmenter() -> tuple[nn.Module, Inputs]:
    return small.Segmenter().eval(), {"x": torch.randn(2, 3, 12, 12)}


Model = Callable[[], tuple[nn.Module, Inputs]]
Builder = Callable[[bool], Recipe]


def setting(model: Model, path: str, code: type, snippet: str, **exported: Any) -> Builder:
    """The module at `path` had other attributes when it was exported."""

    def recipe(is_dynamo: bool) -> Recipe:
        module, inputs = model()
        variant = copy.deepcopy(module)
        vars(variant.get_submodule(path)).update(exported)
        return Recipe(module, inputs, Answer(path, lines(code, snippet), ("result",)), variant)

    return recipe


def stale(model: Model, parameter: str, code: type, snippet: str) -> Builder:
    """One parameter was trained further after the export."""

    def recipe(is_dynamo: bool) -> Recipe:
        module, inputs = model()
        variant = copy.deepcopy(module)
        weight = module.state_dict()[parameter]
        weight += 0.05 * weight.std() * torch.randn_like(weight)
        answer = Answer(parameter.rpartition(".")[0], lines(code, snippet), ("weight",), parameter)
        return Recipe(module, inputs, answer, variant)

    return recipe


def training_module(model: Model, path: str, code: type, snippet: str, *kinds: Kind) -> Builder:
    """The live module at `path` is in training mode, and the graph is not."""

    def recipe(is_dynamo: bool) -> Recipe:
        module, inputs = model()
        evaluating = copy.deepcopy(module)
        is_dropout = isinstance(module.get_submodule(path).train(), nn.Dropout)
        answer = Answer(path, lines(code, snippet), kinds)
        # TorchScript exports in evaluation mode, and so does dynamo but for Dropout.
        variant = evaluating if is_dynamo and is_dropout else None
        return Recipe(module, inputs, answer, variant, equivalent=evaluating)

    return recipe


def training_graph(model: Model, path: str, code: type, snippet: str, *kinds: Kind) -> Builder:
    """The module at `path` was exported in training mode, and has left it since."""

    def recipe(is_dynamo: bool) -> Recipe:
        module, inputs = model()
        variant = copy.deepcopy(module)
        layer = variant.get_submodule(path).train()
        is_random = isinstance(layer, nn.Dropout)
        if is_dynamo and not is_random:
            # Dynamo uses running statistics in either mode, if there are any.
            layer.track_running_stats = False
            layer.running_mean = layer.running_var = None
        answer = Answer(path, lines(code, snippet), kinds)
        return Recipe(module, inputs, answer, variant, is_random=is_random, keeps_mode=True)

    return recipe


_DROPOUT = (transformer, "layers.0.dropout", small.Layer, "self.dropout(")
_BATCH_NORM = (segmenter, "norm", small.Segmenter, "self.norm(")
_INTERPOLATE = (segmenter, "", small.Segmenter, "interpolate(")

BUGS: dict[str, Builder] = {
    "data-branch-missing": partial(data_branch, "missing"),
    "data-branch-extra": partial(data_branch, "extra"),
    "data-branch-both": data_branch_both,
    "shape-branch-missing": partial(shape_branch, "missing"),
    "shape-branch-extra": partial(shape_branch, "extra"),
    "baked-length": baked_length,
    "baked-positions": baked_positions,
    "baked-item": baked_item,
    "view-write": partial(lost_write, small.ViewWrite, "mul_"),
    "data-write": partial(lost_write, small.DataWrite, "clamp_"),
    "repeated-indices": repeated_indices,
    "layer-norm-epsilon": setting(
        transformer, "layers.1.norm", small.Layer, "self.norm(", eps=1e-3
    ),
    "rms-norm-epsilon": setting(transformer, "layers.0.rms", small.RMSNorm, "+ self.eps", eps=1e-5),
    "gelu-variant": setting(
        transformer, "layers.0.act", small.Layer, "self.act(", approximate="tanh"
    ),
    "interpolation-mode": setting(*_INTERPOLATE, mode="nearest", align_corners=None),
    "interpolation-corners": setting(*_INTERPOLATE, align_corners=True),
    "fused-attention-scale": setting(
        transformer, "layers.0.attention", small.Attention, "scale=self.scale", scale=32**-0.5
    ),
    "attention-scale": setting(
        transformer, "layers.1.attention", small.Attention, "* self.scale", scale=32**-0.5
    ),
    "stale-linear": stale(transformer, "layers.0.fc1.weight", small.Layer, "self.fc1("),
    "stale-bias": stale(transformer, "layers.1.attention.out.bias", small.Attention, "self.out("),
    "stale-folded-conv": stale(segmenter, "conv.weight", small.Segmenter, "self.conv("),
    "stale-embedding": stale(transformer, "embedding.weight", small.Transformer, "embedding(ids"),
    # Dropout is called in either mode, so it is also a step that both sides do.
    "dropout-in-module": training_module(*_DROPOUT, "missing", "result"),
    "dropout-in-graph": training_graph(*_DROPOUT, "extra", "result"),
    "batch-norm-in-module": training_module(*_BATCH_NORM, "result"),
    "batch-norm-in-graph": training_graph(*_BATCH_NORM, "result"),
}


def open_length(path: Path) -> None:
    """Declare the second axis of the inputs and outputs dynamic, as users do to a fixed export."""
    model = onnx.load(path)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[1].dim_param = "length"
    del model.graph.value_info[:]
    onnx.save(model, path)


def export(recipe: Recipe, is_dynamo: bool, path: Path) -> None:
    """Export a recipe, with the length left open if the example's is not the inputs'."""
    # A copy, since exporting can change the module's mode and its running statistics.
    module = copy.deepcopy(recipe.variant or recipe.module)
    example = recipe.example or recipe.inputs
    args = tuple(example.values())
    varying = [name for name, value in example.items() if value.shape != recipe.inputs[name].shape]
    options: dict[str, Any] = {}
    if varying and not recipe.is_opened_later:
        length = torch.export.Dim.DYNAMIC if is_dynamo else "length"
        keyword = "dynamic_shapes" if is_dynamo else "dynamic_axes"
        options[keyword] = {name: {1: length} for name in varying}
    if recipe.keeps_mode and not is_dynamo:
        options |= {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    names = {"input_names": list(example), "output_names": ["y"]}
    torch.onnx.export(
        module, args, path, dynamo=is_dynamo, external_data=False, verbose=False, **names, **options
    )
    if recipe.is_opened_later:
        open_length(path)


def build(name: str, exporter: str, folder: Path) -> Case:
    """Export one of `BUGS` into `folder`, by "torchscript" or by "dynamo"."""
    is_dynamo = {"torchscript": False, "dynamo": True}[exporter]
    path = folder / f"{name}-{exporter}.onnx"
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The exporters rightly warn of several of these bugs.
        torch.manual_seed(0)
        recipe = BUGS[name](is_dynamo)
        export(recipe, is_dynamo, path)
    sound = recipe.equivalent or recipe.variant or recipe.module
    control = None if recipe.is_random else (sound, recipe.example or recipe.inputs)
    origin = "exporter" if recipe.variant is None else "variant"
    return Case(path, recipe.module, recipe.inputs, recipe.answer, origin, control)
