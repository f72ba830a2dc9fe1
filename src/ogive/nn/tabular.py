"""The network behind the built-in table models."""

import itertools
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from ogive._contracts import Rows, Spec
from ogive.nn.features import Embeddings, Periodic, soft_clip

Activation = Literal["relu", "silu", "gelu"]
_ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU, "gelu": nn.GELU}


class TableNet(nn.Module):
    def __init__(
        self,
        spec: Spec,
        outputs: int,
        hidden: Sequence[int] = (128, 128, 128),
        activation: Activation = "silu",
        dropout: float = 0.0,
        embedding: int = 8,
        periodic: int = 4,
        input_limit: float = 3.0,
        linear_path: bool = True,
    ) -> None:
        super().__init__()
        self.input_limit = input_limit
        self.embeddings = Embeddings(spec, embedding)
        self.periodic = Periodic(spec.numeric, periodic) if periodic and spec.numeric else None
        widths = [spec.numeric + self.embeddings.width + (self.periodic.width if self.periodic else 0), *hidden]
        layers: list[nn.Module] = []
        for before, after in itertools.pairwise(widths):
            layers += [nn.Linear(before, after), _ACTIVATIONS[activation](), nn.Dropout(dropout)]
        self.net = nn.Sequential(*layers, nn.Linear(widths[-1], outputs))
        self.line = nn.Parameter(torch.zeros(spec.numeric, outputs)) if linear_path and spec.numeric else None

    def forward(self, rows: Rows) -> Tensor:
        numeric = soft_clip(rows.numeric, self.input_limit) if self.input_limit else rows.numeric
        parts = [numeric, self.embeddings(rows.categorical)]
        if self.periodic:
            parts.append(self.periodic(numeric))
        raw = self.net(torch.cat(parts, -1))
        return raw if self.line is None else raw + rows.numeric @ self.line
