"""The head for unordered classes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ogive.core.arguments import Positive, checked
from ogive.heads._discrete import Discrete


class Multinomial(Discrete):
    """One output for each class, whose softmax gives the chances.

    Args:
        shares: each class's share of the rows, which outputs of 0 stand for. A run takes them from `spec.shares`.
    """

    outcomes = ("classes",)
    _log_shares: Tensor

    def __init__(self, shares: Sequence[Positive] = (1.0, 1.0, 1.0)) -> None:
        super().__init__()
        checked(Multinomial, {"shares": shares}, "head.")
        self.width = len(shares)
        self.register_buffer("_log_shares", torch.tensor(shares, dtype=torch.float32).log(), persistent=False)

    def distribution(self, raw: Tensor) -> Tensor:
        return (raw + self._log_shares).log_softmax(-1)

    def loss(self, raw: Tensor, target: Tensor) -> Tensor:
        is_right = target.unsqueeze(-1) == torch.arange(self.width, device=raw.device)
        return -(self.distribution(raw) * is_right).sum(-1)

    def quantiles(self, raw: Tensor, levels: Tensor) -> Tensor:
        """Those of the class's number, counted from 0."""
        passed = self.distribution(raw).exp().cumsum(-1)[..., :-1]
        return (passed.unsqueeze(-1) < levels).sum(-2).to(raw.dtype)
