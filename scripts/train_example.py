"""Train the example model, and write it with its inputs and expected values.

    pip install torch scikit-learn onnx onnxruntime
    python scripts/train_example.py

The network reads 8 x 8 handwritten digits as raw 10-bit pixels. Nothing normalises them before
its LayerNorm, so activations reach the hundreds. That is harmless in float32. In the float16
export that ships, squaring them overflows. No fault is planted.

The digits are scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin
and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).
"""

from __future__ import annotations

import io
from collections import OrderedDict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent.parent / "onnxscope" / "example"
CHANNELS = 12
FEATURES = CHANNELS * 4 * 4
HELD_OUT = 297
SHOWN_DIGITS = (2, 0, 7, 5)


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)
        self.conv2 = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(x + self.conv2(torch.relu(self.conv1(x))))


class LayerNorm(nn.Module):
    """Written out, as in many published models, so that no exporter protects it."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(FEATURES))
        self.bias = nn.Parameter(torch.zeros(FEATURES))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        centred = x - x.mean(-1, keepdim=True)
        variance = centred.pow(2).mean(-1, keepdim=True)
        return centred / torch.sqrt(variance + 1e-3) * self.weight + self.bias


def network() -> nn.Module:
    return nn.Sequential(
        OrderedDict(
            stem=nn.Conv2d(1, CHANNELS, 3, padding=1),
            block1=Residual(),
            block2=Residual(),
            pool=nn.MaxPool2d(2),
            flatten=nn.Flatten(),
            norm=LayerNorm(),
            classifier=nn.Linear(FEATURES, 10),
        )
    )


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for _ in range(30):
        for batch in torch.randperm(len(images)).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()


def export(model: nn.Module, image: torch.Tensor) -> onnx.ModelProto:
    file = io.BytesIO()
    names = {"input_names": ["image"], "output_names": ["logits"]}
    torch.onnx.export(model.eval(), (image,), file, dynamo=False, opset_version=17, **names)
    return onnx.load_from_string(file.getvalue())


def every_value(model: onnx.ModelProto, image: torch.Tensor) -> dict[str, np.ndarray]:
    names = [name for node in model.graph.node for name in node.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name != "logits")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return dict(zip(names, session.run(names, {"image": image.numpy()}), strict=True))


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images * 1023 / 16, dtype=torch.float32).round()[:, None]
    labels = torch.tensor(digits.target)
    model = network()
    train(model, images[:-HELD_OUT], labels[:-HELD_OUT])
    right = model(images[-HELD_OUT:]).argmax(1) == labels[-HELD_OUT:]
    print(f"Held-out accuracy in float32: {right.float().mean():.1%}")

    held_out, truth = images[-HELD_OUT:], labels[-HELD_OUT:]
    image = torch.cat([held_out[truth == digit][:1] for digit in SHOWN_DIGITS])
    np.savez_compressed(FOLDER / "expected.npz", **every_value(export(model, image), image))
    np.savez_compressed(FOLDER / "inputs.npz", image=image.half().numpy())
    onnx.save(export(model, image), FOLDER / "digits-fp32.onnx")
    onnx.save(export(model.half(), image.half()), FOLDER / "digits-fp16.onnx")


if __name__ == "__main__":
    main()
