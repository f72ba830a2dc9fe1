"""Well-known architectures in ordinary PyTorch, small and at their papers' sizes. Nothing here is Ogive's.

Each maps rows [B, inputs] to [B, 1]. Sequence models read a row as a window, and the image model as a square.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm


def _encoder(width: int, heads: int, layers: int, dropout: float, hidden: int) -> nn.Module:
    layer = nn.TransformerEncoderLayer(width, heads, hidden, dropout, "gelu", batch_first=True, norm_first=True)
    return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)


class FTTransformer(nn.Module):
    """Gorishniy and others 2021."""

    def __init__(self, inputs: int, width: int = 32, heads: int = 4, layers: int = 2, dropout: float = 0.1) -> None:
        super().__init__()
        self.slopes, self.tokens = (nn.Parameter(torch.randn(inputs + 1, width) / width**0.5) for _ in range(2))
        self.encoder = _encoder(width, heads, layers, dropout, 2 * width)
        self.last = nn.Sequential(nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.encoder(functional.pad(x, (1, 0)).unsqueeze(-1) * self.slopes + self.tokens)[:, 0])


class PatchTST(nn.Module):
    """Nie and others 2023."""

    def __init__(self, inputs: int, width: int = 16, heads: int = 4, layers: int = 2) -> None:
        super().__init__()
        patches = inputs // 8
        self.embed, self.positions = nn.Linear(16, width), nn.Parameter(torch.zeros(patches, width))
        self.encoder, self.last = _encoder(width, heads, layers, 0.2, 2 * width), nn.Linear(patches * width, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = (x - x.mean(1, keepdim=True)) / (x.std(1, keepdim=True) + 1e-5)
        patches = functional.pad(x.unsqueeze(1), (0, 8), "replicate")[:, 0].unfold(1, 16, 8)
        return self.last(self.encoder(self.embed(patches) + self.positions).flatten(1))


class NHiTS(nn.Module):
    """Challu and others 2023."""

    def __init__(self, inputs: int, width: int = 64, horizon: int = 24) -> None:
        super().__init__()
        self.inputs, self.horizon, self.pools = inputs, horizon, (4, 2, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Linear(inputs // pool, width),
                nn.ReLU(),
                nn.Linear(width, width),
                nn.ReLU(),
                nn.Linear(width, inputs + horizon // pool),
            )
            for pool in self.pools
        )
        self.last = nn.Linear(horizon, 1)

    def forward(self, x: Tensor) -> Tensor:
        forecast = x[:, -1:]
        for pool, block in zip(self.pools, self.blocks, strict=True):
            theta = block(functional.max_pool1d(x.unsqueeze(1), pool)[:, 0])
            x, knots = x - theta[:, : self.inputs], theta[:, None, self.inputs :]
            forecast = forecast + functional.interpolate(knots, self.horizon, mode="linear")[:, 0]
        return self.last(forecast)


class DLinear(nn.Module):
    """Zeng and others 2023."""

    def __init__(self, inputs: int, horizon: int = 24) -> None:
        super().__init__()
        self.trend, self.rest, self.last = nn.Linear(inputs, horizon), nn.Linear(inputs, horizon), nn.Linear(horizon, 1)

    def forward(self, x: Tensor) -> Tensor:
        trend = functional.avg_pool1d(functional.pad(x.unsqueeze(1), (12, 12), "replicate"), 25, 1)[:, 0]
        return self.last(self.trend(trend) + self.rest(x - trend))


class FilterNet(nn.Module):
    """A learned filter on the spectrum (Yi and others 2024)."""

    def __init__(self, inputs: int, width: int = 64) -> None:
        super().__init__()
        self.filter = nn.Parameter(torch.randn(inputs // 2 + 1, 2))
        self.last = nn.Sequential(nn.Linear(inputs, width), nn.LeakyReLU(), nn.Linear(width, 1))

    def forward(self, x: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(x, norm="ortho") * torch.view_as_complex(self.filter)
        return self.last(torch.fft.irfft(spectrum, x.shape[1], norm="ortho"))


class TCN(nn.Module):
    """With weight norm (Bai and others 2018)."""

    def __init__(self, inputs: int, width: int = 16) -> None:
        super().__init__()
        self.first, self.last = nn.Conv1d(1, width, 1), nn.Linear(width, 1)
        self.layers = nn.ModuleList(weight_norm(nn.Conv1d(width, width, 3, dilation=2**level)) for level in range(4))

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x.unsqueeze(1))
        for level, layer in enumerate(self.layers):
            x = x + functional.dropout(layer(functional.pad(x, (2 * 2**level, 0))).relu(), 0.1, self.training)
        return self.last(x[..., -1])


class ModernTCN(nn.Module):
    """A large depthwise kernel, then grouped pointwise ones (Luo and Wang 2024)."""

    def __init__(self, inputs: int, width: int = 32) -> None:
        super().__init__()
        self.stem, self.last = nn.Conv1d(1, width, 8, 4, 2), nn.Linear(width * inputs // 4, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(width, width, 13, padding=6, groups=width),
                nn.BatchNorm1d(width),
                nn.Conv1d(width, 2 * width, 1, groups=2),
                nn.GELU(),
                nn.Conv1d(2 * width, width, 1, groups=2),
            )
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x.unsqueeze(1))
        for block in self.blocks:
            x = x + block(x)
        return self.last(x.flatten(1))


def lenet(inputs: int) -> nn.Module:
    """Two-dimensional convolution and pooling (LeCun and others 1998)."""
    side = round(inputs**0.5)
    layers = [nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, padding=1), nn.ReLU()]
    return nn.Sequential(nn.Unflatten(1, (1, side, side)), *layers, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(inputs, 1))


class BatchEnsemble(nn.Module):
    """Members that share their matrices, as in TabM (Gorishniy and others 2025)."""

    def __init__(self, inputs: int, members: int = 8, width: int = 64, layers: int = 2) -> None:
        super().__init__()
        widths = [inputs] + [width] * (layers - 1)
        self.layers, self.last = nn.ModuleList(nn.Linear(w, width, bias=False) for w in widths), nn.Linear(width, 1)
        self.before = nn.ParameterList(torch.randn(members, w).sign() for w in widths)
        self.after = nn.ParameterList(torch.ones(members, width) for _ in widths)
        self.biases = nn.ParameterList(torch.zeros(members, width) for _ in widths)

    def forward(self, x: Tensor) -> Tensor:
        x = x.unsqueeze(1)
        for layer, before, after, bias in zip(self.layers, self.before, self.after, self.biases, strict=True):
            x = functional.dropout((layer(x * before) * after + bias).relu(), 0.1, self.training)
        return self.last(x).mean(1)


class Experts(nn.Module):
    """A mixture of which each row uses two (Shazeer and others 2017)."""

    def __init__(self, inputs: int, experts: int = 8, width: int = 32) -> None:
        super().__init__()
        self.gate = nn.Linear(inputs, experts)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, 1)) for _ in range(experts)
        )

    def forward(self, x: Tensor) -> Tensor:
        scores, chosen = self.gate(x).topk(2)
        answers = torch.cat([expert(x) for expert in self.experts], 1)
        return (answers.gather(1, chosen) * scores.softmax(1)).sum(1, keepdim=True)


class KAN(nn.Module):
    """A Kolmogorov-Arnold network on radial basis functions (Li 2024)."""

    grid: Tensor

    def __init__(self, inputs: int, width: int = 16, knots: int = 8) -> None:
        super().__init__()
        self.register_buffer("grid", torch.linspace(-2, 2, knots))
        self.splines = nn.ModuleList([nn.Linear(inputs * knots, width), nn.Linear(width * knots, 1)])
        self.bases = nn.ModuleList([nn.Linear(inputs, width), nn.Linear(width, 1)])

    def forward(self, x: Tensor) -> Tensor:
        for spline, base in zip(self.splines, self.bases, strict=True):
            x = spline((-(2 * (x.unsqueeze(-1) - self.grid)).square()).exp().flatten(1)) + base(functional.silu(x))
        return x


class DeepAR(nn.Module):
    """An `LSTMCell` in a Python loop (Salinas and others 2020)."""

    def __init__(self, inputs: int, width: int = 32) -> None:
        super().__init__()
        self.cell, self.last = nn.LSTMCell(1, width), nn.Linear(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        state = None
        for value in x.unsqueeze(-1).unbind(1):
            state = self.cell(value, state)
        return self.last(state[0])  # type: ignore[index]


class Recurrent(nn.Module):
    def __init__(self, inputs: int, width: int = 32, layers: int = 2) -> None:
        super().__init__()
        self.lstm, self.last = nn.LSTM(1, width, layers, batch_first=True, dropout=0.1), nn.Linear(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.lstm(x.unsqueeze(-1))[0][:, -1])


class Architecture(NamedTuple):
    build: Callable[[int], nn.Module]
    inputs: int
    batch_size: int


SMALL = {
    "FT-Transformer": Architecture(FTTransformer, 10, 32),
    "FT-Transformer, no dropout": Architecture(partial(FTTransformer, dropout=0.0), 10, 32),
    "PatchTST": Architecture(PatchTST, 96, 32),
    "N-HiTS": Architecture(NHiTS, 96, 32),
    "DLinear": Architecture(DLinear, 96, 32),
    "FilterNet": Architecture(FilterNet, 96, 32),
    "TCN": Architecture(TCN, 48, 32),
    "ModernTCN": Architecture(ModernTCN, 96, 32),
    "LeNet": Architecture(lenet, 144, 32),
    "BatchEnsemble": Architecture(BatchEnsemble, 20, 64),
    "mixture of experts": Architecture(Experts, 20, 64),
    "KAN": Architecture(KAN, 20, 64),
    "DeepAR": Architecture(DeepAR, 24, 32),
    "LSTM 2 x 32": Architecture(Recurrent, 48, 32),
}
PAPER_SIZE = {
    "FT-Transformer 3 x 192": Architecture(partial(FTTransformer, width=192, heads=8, layers=3), 10, 128),
    "BatchEnsemble 32 x 512": Architecture(partial(BatchEnsemble, members=32, width=512, layers=3), 20, 128),
    "PatchTST 3 x 256": Architecture(partial(PatchTST, width=256, heads=16, layers=3), 336, 32),
    "LSTM 2 x 128": Architecture(partial(Recurrent, width=128), 96, 32),
}
