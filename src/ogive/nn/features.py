"""Layers that turn encoded columns into one vector. They take any leading dimensions, and any number of columns."""

import torch
from torch import Tensor, nn

from ogive.core import Rows, Spec

_TOKEN_PACE = 0.5  # over the root of a text's slots, is how fast its tokens learn; many of them move at once


class Embeddings(nn.Module):
    """One lookup for all the categorical columns. A text's vector is the sum of its tokens' vectors, and comes last.

    Args:
        spec: the shape of the data, as the plugin gets it.
        size: how many numbers each column gets.

    Attributes:
        width: the last dimension of the result.
    """

    offsets: Tensor
    singles: Tensor

    def __init__(self, spec: Spec, size: int = 8) -> None:
        super().__init__()
        self._bags = spec.bags
        in_bags = {slot for bag in self._bags for slot in range(bag.start, bag.stop)}
        singles = [slot for slot in range(len(spec.levels)) if slot not in in_bags]
        self.width = (len(singles) + len(self._bags)) * size
        *starts, total = spec.code_starts
        self.register_buffer("singles", torch.tensor(singles, dtype=torch.int64), persistent=False)
        self.register_buffer("offsets", torch.tensor(starts, dtype=torch.int64), persistent=False)
        self.table = nn.Embedding(total, size) if self.width else None
        if self.table is not None:
            nn.init.normal_(self.table.weight, std=0.1)
            for bag in self._bags:  # a token that is seldom seen should add no noise
                nn.init.zeros_(self.table.weight[starts[bag.start] : starts[bag.start] + spec.levels[bag.start]])

    @torch.no_grad()
    def grown_from(self, other: "Embeddings") -> Tensor:
        """Give this table's weights from those of one with fewer levels. A new level starts as an unknown one."""
        assert self.table is not None and other.table is not None
        starts, old_starts = self.offsets.unique(), other.offsets.unique()
        old_sizes = old_starts.diff(append=torch.tensor([other.table.num_embeddings]))
        rows = torch.arange(self.table.num_embeddings)
        column = torch.searchsorted(starts, rows, right=True) - 1
        codes = rows - starts[column]
        return other.table.weight[old_starts[column] + codes * (codes < old_sizes[column])]

    def forward(self, codes: Tensor) -> Tensor:
        """Look the codes up.

        Args:
            codes: the `categorical` [..., C] of some `Rows`.

        Returns:
            The columns' vectors side by side, [..., width].
        """
        if self.table is None:
            return torch.zeros((*codes.shape[:-1], 0), device=codes.device)
        vectors = self.table(codes + self.offsets)
        if not self._bags:
            return vectors.flatten(-2)
        tokens = vectors * (codes > 0).unsqueeze(-1)
        sums = [tokens[..., bag.slots, :].sum(-2) * (_TOKEN_PACE / bag.width**0.5) for bag in self._bags]
        return torch.cat([vectors.index_select(-2, self.singles).flatten(-2), *sums] if len(self.singles) else sums, -1)


class Features(nn.Module):
    """The usual first layer: the numeric columns beside the embeddings of the categorical ones.

    Args:
        spec: the shape of the data, as the plugin gets it.
        embedding: how many numbers each categorical column gets.

    Attributes:
        width: the last dimension of the result.
    """

    def __init__(self, spec: Spec, embedding: int = 8) -> None:
        super().__init__()
        self.embeddings = Embeddings(spec, embedding)
        self.width = spec.numeric + self.embeddings.width

    def forward(self, rows: Rows) -> Tensor:
        """Turn each row into one vector.

        Args:
            rows: the encoded columns.

        Returns:
            A tensor [..., width].
        """
        if not self.embeddings.width:
            return rows.numeric
        return torch.cat([rows.numeric, self.embeddings(rows.categorical)], -1)


def soft_clip(values: Tensor, limit: float = 3.0) -> Tensor:
    """Bend values so that they hardly change near 0, and never pass a limit (Holzmüller and others 2024).

    Args:
        values: any tensor.
        limit: the largest size that a result can have.

    Returns:
        A tensor of the same shape.
    """
    return values * torch.rsqrt(1 + (values / limit).square())


def zeroed(layer: nn.Linear) -> nn.Linear:
    """Set a layer's parameters to 0, so that it starts by adding nothing."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
