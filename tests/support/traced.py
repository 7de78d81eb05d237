"""PyTorch modules whose traced exports are right only for inputs like the example."""

import warnings
from pathlib import Path

import torch
from torch import nn


class Limiter(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 32), nn.Linear(32, 4)

    def forward(self, x):
        h = self.up(x)
        if h.abs().max() > 3:
            h = h * 0.25  # <b>loud</b>
        return self.down(h)


class Rows(nn.Module):
    def forward(self, x):
        h = torch.tanh(x)
        h = h.view(len(x), 2, 4)
        return h.sum(dim=1)


class Second(nn.Module):
    """An export of it has one input, which could be either argument."""

    def forward(self, unused, used):
        return torch.tanh(used) - 1


def line(text):
    """Return a line of this file, as a report writes it."""
    lines = [each.strip() for each in Path(__file__).read_text("utf-8").splitlines()]
    return f"traced.py:{lines.index(text) + 1}: {text}"


def export(module, example, path):
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "N"}}}
        torch.onnx.export(module.eval(), (example,), path, dynamo=False, **names)
    return path


class Frozen:
    """A `Limiter`, exported on a quiet input. The graph lacks the line that a loud one runs."""

    def __init__(self, folder):
        torch.manual_seed(0)
        self.module = nn.Sequential()
        self.module.add_module("block", Limiter())
        self.quiet = torch.randn(6, 8) / 4
        self.loud = self.quiet * 40
        self.model = export(self.module, self.quiet, folder / "frozen.onnx")
        self.line = line("h = h * 0.25  # <b>loud</b>")  # Its markup must stay text.
