"""Five real PyTorch models, each with its export by both of PyTorch's exporters.

    python -m benchmarks.exports [NAME]...

builds the exports into the cache of `make_models`, unless they are there.
"""

from __future__ import annotations

import argparse
import itertools
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from benchmarks import make_models
from benchmarks.export_case import Inputs
from benchmarks.make_models import CACHE, MODEL_FILE, SMOLLM2_REPO, TEXT

EXPORTERS = ("torchscript", "dynamo")
"""`torch.onnx.export` with `dynamo=False` and with `dynamo=True`."""


Loaded = tuple[nn.Module, Inputs]


def tokens(repo: str) -> Inputs:
    """Return the first 16 tokens of TEXT, and their mask."""
    ids = torch.tensor([transformers.AutoTokenizer.from_pretrained(repo).encode(TEXT)[:16]])
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def minilm(dtype: torch.dtype) -> Loaded:
    repo = "sentence-transformers/all-MiniLM-L6-v2"
    inputs = tokens(repo)
    inputs["attention_mask"][:, -3:] = 0  # Padding, so that the mask matters.
    model = transformers.AutoModel.from_pretrained(repo, dtype=dtype, add_pooling_layer=False)
    return model, inputs


def resnet50(dtype: torch.dtype) -> Loaded:
    classifier = transformers.AutoModelForImageClassification
    model = classifier.from_pretrained("microsoft/resnet-50", dtype=dtype)
    return model, {"pixel_values": torch.from_numpy(make_models.image()).to(dtype)}


def decoder(repo: str, dtype: torch.dtype) -> Loaded:
    model = transformers.AutoModelForCausalLM.from_pretrained(repo, dtype=dtype, use_cache=False)
    return model, tokens(repo)


def whisper_tiny_encoder(dtype: torch.dtype) -> Loaded:
    """The encoder takes 30 seconds of features and no other length."""
    repo = "openai/whisper-tiny"
    extract = transformers.WhisperFeatureExtractor.from_pretrained(repo)
    features = extract(make_models.audio(5), sampling_rate=16_000, return_tensors="pt")
    encoder = transformers.WhisperModel.from_pretrained(repo, dtype=dtype).encoder
    return encoder, {"input_features": features.input_features.to(dtype)}


# How to load each model, and the name of its output.
MODELS: dict[str, tuple[Callable[[torch.dtype], Loaded], str]] = {
    "minilm": (minilm, "last_hidden_state"),
    "resnet50": (resnet50, "logits"),
    "distilgpt2": (lambda dtype: decoder("distilbert/distilgpt2", dtype), "logits"),
    "whisper-tiny-encoder": (whisper_tiny_encoder, "last_hidden_state"),
    "smollm2": (lambda dtype: decoder(SMOLLM2_REPO, dtype), "logits"),
}


def load(name: str, dtype: torch.dtype = torch.float32) -> Loaded:
    """Return a new module in evaluation mode, and the keyword arguments to call it with."""
    module, inputs = MODELS[name][0](dtype)
    return module.eval(), inputs


def exported(name: str, exporter: str) -> Path:
    """Return the path of a model's export in float32, which is built on first use.

    `make_models.export` wraps the module, so the module paths in the graph start with "model".
    """
    folder = CACHE / f"{name}-{exporter}"
    if not folder.exists():
        module, inputs = load(name)
        arrays = {key: value.numpy() for key, value in inputs.items()}
        options: dict[str, Any] = {"dynamo": exporter == "dynamo", "verbose": False}
        CACHE.mkdir(parents=True, exist_ok=True)
        # The folder appears only when it is complete, so an interrupted export is redone.
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            draft = Path(scratch, folder.name)
            draft.mkdir()
            make_models.export(module, arrays, MODELS[name][1], draft / MODEL_FILE, **options)
            if not folder.exists():  # Another process may have been quicker.
                shutil.move(draft, folder)
    return folder / MODEL_FILE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(MODELS), metavar="NAME")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(MODELS)):
        parser.error(f"unknown models: {', '.join(unknown)}")
    for name, exporter in itertools.product(arguments.names, EXPORTERS):
        print(exported(name, exporter), flush=True)


if __name__ == "__main__":
    main()
