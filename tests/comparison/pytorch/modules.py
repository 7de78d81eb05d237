"""Small modules that make pairing or diagnosis hard, each with an input."""

import copy
import warnings

import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

import onnxscope as ox


class Whole(nn.Module):
    def forward(self, x):
        return torch.tanh(x).view(len(x), -1)


class Trimmed(nn.Module):
    def forward(self, x):
        count = len(x)
        return torch.tanh(x)[:count].sum(0)


class Outlier(nn.Module):
    """One activation is 100,000 times the rest, and passes every layer."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(16, 16) for _ in range(4))
        self.is_capped = False

    def forward(self, x):
        for number, layer in enumerate(self.layers):
            h = layer(x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
            if self.is_capped and number == 1:
                h = h.clamp(max=0.2)
            x = x + functional.silu(h) * h
        return x[1:]


class Masked(nn.Module):
    """Its scores are so small that, with the mask added, they are near the mask."""

    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 8)

    def forward(self, x):
        q = self.project(x) / 20
        mask = torch.arange(36.0).view(6, 6) % 7 * -100
        return functional.scaled_dot_product_attention(q, q, x, mask)


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.rnn = kind(6, 8, 2, bidirectional=True)

    def forward(self, x):
        return self.rnn(x)[0]


class T5(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 64, "num_heads": 4}
        config = transformers.T5Config(**sizes, num_layers=2, use_cache=False)
        self.model = transformers.T5ForConditionalGeneration(config)

    def forward(self, x):
        return self.model(x, decoder_input_ids=x[:, :4]).logits


def folded(shift):
    """With a shift, the BatchNorm's mean and bias are large, and cancel."""
    norm = nn.BatchNorm2d(8, eps=1e-3)
    nn.init.constant_(norm.bias, shift)
    nn.init.constant_(norm.running_mean, shift * 1.003)
    return nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), norm, nn.ReLU6(), nn.Conv2d(8, 4, 1))


MODULES = {
    "whole": lambda: (Whole(), torch.randn(6, 8)),
    "trimmed": lambda: (Trimmed(), torch.randn(6, 8)),
    "outlier": lambda: (Outlier(), torch.randn(12, 16).index_fill(0, torch.tensor(0), 1e5)),
    "masked": lambda: (Masked(), torch.randn(1, 1, 6, 8)),
    "lstm": lambda: (Recurrent(nn.LSTM), torch.randn(5, 1, 6)),
    "gru": lambda: (Recurrent(nn.GRU), torch.randn(5, 1, 6)),
    "t5": lambda: (T5(), torch.randint(3, 90, (2, 9))),
    "fresh norm": lambda: (folded(0), torch.randn(2, 3, 8, 8)),
    "shifted norm": lambda: (folded(3.3), torch.randn(2, 3, 8, 8)),
    "weight norm": lambda: (nn.Sequential(weight_norm(nn.Conv1d(4, 8, 3))), torch.randn(1, 4, 20)),
}


class Exported:
    """One of `MODULES` and its export, whose first axis is open unless `dynamo` makes it."""

    def __init__(self, name, folder, *, dynamo=False):
        torch.manual_seed(0)
        self.module, self.x = MODULES[name]()
        self.path = folder / "model.onnx"
        axes = {} if dynamo else {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(self.module.eval(), (self.x,), self.path, dynamo=dynamo, **axes)

    def retrain(self, parameter):
        weight = self.module.get_parameter(parameter).data
        weight += torch.randn_like(weight) / 20

    def compare(self, rows=None, dtype=None):
        module, x = self.module, self.x if rows is None else torch.randn(rows, *self.x.shape[1:])
        if dtype:
            module = copy.deepcopy(module).to(getattr(torch, dtype))
            x = x.to(getattr(torch, dtype)) if x.is_floating_point() else x
        with torch.no_grad():
            return ox.compare(self.path, ox.capture(module, x), allow=dtype)
