"""Small PyTorch models, written as users write them, in which `export_bugs` plants its bugs."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    """Two layers, between which each subclass does something that is hard to export."""

    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(16, 32)
        self.down = nn.Linear(32, 16)


class Plain(Block):
    """What is left of a block when the exporter loses its line."""

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.up(x))


class Net(nn.Module):
    """A block with sound layers before and after it, for inputs of shape (batch, length, 8)."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.stem = nn.Linear(8, 16)
        self.block = block
        self.head = nn.Linear(16, 4)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.relu(self.stem(x))
        x = self.block(x)
        return self.head(torch.tanh(x))


# Branches. Each `Frozen` class is its sibling with one arm chosen for good.


class Limiter(Block):
    def forward(self, x: Tensor) -> Tensor:
        h = self.up(x)
        if h.abs().max() > 3:
            h = h * 0.25
        return self.down(h)


class FrozenLimiter(Block):
    def forward(self, x: Tensor) -> Tensor:
        h = self.up(x)
        h = h * 0.25
        return self.down(h)


class Switch(Block):
    def forward(self, x: Tensor) -> Tensor:
        h = self.up(x)
        if h.abs().max() > 3:  # noqa: SIM108
            h = torch.sigmoid(h)
        else:
            h = functional.softplus(h)
        return self.down(h)


class FrozenSwitch(Block):
    def forward(self, x: Tensor) -> Tensor:
        h = self.up(x)
        h = functional.softplus(h)
        return self.down(h)


class Centering(Block):
    def forward(self, x: Tensor) -> Tensor:
        h = self.up(x)
        if h.shape[1] > 8:
            h = h - h.mean(dim=1, keepdim=True)
        return self.down(h)


# Numbers that leave the graph. Each `Baked` class is its sibling as a tracer sees it.


class MeanPool(Block):
    def forward(self, x: Tensor) -> Tensor:
        h = self.up(x)
        length = len(h[0])
        pooled = h.sum(dim=1) / length
        return self.down(pooled)


class BakedMeanPool(Block):
    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.up(x).sum(dim=1) / 6)


class Positions(Block):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(64, 32)

    def forward(self, x: Tensor) -> Tensor:
        h = self.up(x)
        length = int(h.shape[1])
        positions = torch.arange(length)
        h = h + self.table(positions)
        return self.down(h)


class PeakNorm(Block):
    def forward(self, x: Tensor) -> Tensor:
        h = self.up(x)
        peak = h.abs().max().item()
        h = h / peak
        return self.down(h)


class BakedPeakNorm(Block):
    peak = 1.0

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.up(x) / self.peak)


# Writes in place


class ViewWrite(Block):
    def forward(self, x: Tensor) -> Tensor:
        h = self.up(x)
        heads = h.view(-1, 4, 8)
        heads[:, 0].mul_(0.5)
        return self.down(h)


class DataWrite(Block):
    def forward(self, x: Tensor) -> Tensor:
        h = self.up(x)
        h.data.clamp_(-0.25, 0.25)
        return self.down(h)


class Messages(nn.Module):
    """One round of message passing, which sums a value for each edge into its target node."""

    def __init__(self) -> None:
        super().__init__()
        self.message = nn.Linear(8, 16)
        self.update = nn.Linear(16, 4)

    def forward(self, x: Tensor, index: Tensor) -> Tensor:
        messages = torch.relu(self.message(x))
        nodes = torch.zeros(10, 16)
        nodes = nodes.index_add(0, index, messages)
        return self.update(torch.tanh(nodes))


class OverwritingMessages(Messages):
    def forward(self, x: Tensor, index: Tensor) -> Tensor:
        messages = torch.relu(self.message(x))
        nodes = torch.zeros(10, 16).index_put((index,), messages)
        return self.update(torch.tanh(nodes))


# Ordinary models, whose settings, weights and modes can differ from the exported ones.


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)
        self.eps = 1e-6

    def forward(self, x: Tensor) -> Tensor:
        variance = x.pow(2).mean(-1, keepdim=True)
        x = x * torch.rsqrt(variance + self.eps)
        return self.weight * x


class Attention(nn.Module):
    def __init__(self, is_fused: bool) -> None:
        super().__init__()
        self.qkv = nn.Linear(32, 96)
        self.out = nn.Linear(32, 32)
        self.is_fused = is_fused
        self.scale = 8**-0.5

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        q, k, v = self.qkv(x).view(batch, length, 3, 4, 8).permute(2, 0, 3, 1, 4).unbind(0)
        if self.is_fused:
            mixed = functional.scaled_dot_product_attention(q, k, v, scale=self.scale)
        else:
            scores = q @ k.transpose(-2, -1)
            scores = scores * self.scale
            mixed = scores.softmax(dim=-1) @ v
        return self.out(mixed.transpose(1, 2).reshape(batch, length, width))


class Layer(nn.Module):
    def __init__(self, is_fused: bool) -> None:
        super().__init__()
        self.rms = RMSNorm(32)
        self.attention = Attention(is_fused)
        self.norm = nn.LayerNorm(32)
        self.fc1 = nn.Linear(32, 64)
        self.act = nn.GELU()
        self.dropout = nn.Dropout(0.2)
        self.fc2 = nn.Linear(64, 32)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.rms(x))
        h = self.norm(x)
        h = self.fc1(h)
        h = self.act(h)
        h = self.dropout(h)
        return x + self.fc2(h)


class Transformer(nn.Module):
    """A layer with fused attention, then one that spells it out."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(50, 32)
        self.segment = nn.Parameter(torch.randn(32))
        self.layers = nn.ModuleList([Layer(is_fused=True), Layer(is_fused=False)])
        self.head = nn.Linear(32, 5)
        # As small as trained embeddings are, where an epsilon matters.
        nn.init.normal_(self.embedding.weight, std=0.05)
        nn.init.normal_(self.segment, std=0.02)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.embedding(ids)
        x = x + self.segment
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.conv = nn.Conv2d(8, 8, 3, stride=2, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(8)
        self.head = nn.Conv2d(8, 2, 1)
        self.mode = "bilinear"
        self.align_corners: bool | None = False
        # A new BatchNorm is nearly the identity, so folding it would leave the Conv as it was.
        for statistic in self.norm.state_dict().values():
            if statistic.is_floating_point():
                statistic.uniform_(0.3, 1.2)

    def forward(self, x: Tensor) -> Tensor:
        skip = torch.relu(self.stem(x))
        x = self.conv(skip)
        x = self.norm(x)
        x = torch.relu(x)
        x = functional.interpolate(
            x, scale_factor=2.0, mode=self.mode, align_corners=self.align_corners
        )
        return self.head(x + skip)
