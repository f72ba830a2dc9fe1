"""Layers that turn encoded columns into one vector. They take any leading dimensions, and any number of columns."""

import itertools

import torch
from torch import Tensor, nn

from ogive.core import Rows, Spec


class Embeddings(nn.Module):
    """One lookup for all categorical columns: codes [..., C] to vectors [..., C * size]."""

    offsets: Tensor

    def __init__(self, spec: Spec, size: int = 8) -> None:
        super().__init__()
        self.width = len(spec.levels) * size
        *starts, total = 0, *itertools.accumulate(spec.levels)  # of each column's rows in the one table
        self.register_buffer("offsets", torch.tensor(starts, dtype=torch.int64), persistent=False)
        self.table = nn.Embedding(total, size) if self.width else None
        if self.table is not None:
            nn.init.normal_(self.table.weight, std=0.1)

    def forward(self, codes: Tensor) -> Tensor:
        if self.table is None:
            return torch.zeros((*codes.shape[:-1], 0), device=codes.device)
        return self.table(codes + self.offsets).flatten(-2)


class Features(nn.Module):
    """Numeric columns beside the embeddings of categorical ones: `Rows` to [..., width]."""

    def __init__(self, spec: Spec, embedding: int = 8) -> None:
        super().__init__()
        self.embeddings = Embeddings(spec, embedding)
        self.width = spec.numeric + self.embeddings.width

    def forward(self, rows: Rows) -> Tensor:
        if not self.embeddings.width:
            return rows.numeric
        return torch.cat([rows.numeric, self.embeddings(rows.categorical)], -1)


def soft_clip(values: Tensor, limit: float = 3.0) -> Tensor:
    """Bend `values` so that they hardly change near 0, and never pass `limit` (Holzmüller and others 2024)."""
    return values * torch.rsqrt(1 + (values / limit).square())


def zeroed(layer: nn.Linear) -> nn.Linear:
    """Set a layer's parameters to 0, so that it starts by adding nothing."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
