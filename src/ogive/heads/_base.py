"""The contract of a head."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn


class Head(nn.Module, ABC):
    """Reads `raw` [..., width], the network's output, as a distribution of the scaled target."""

    width: int

    @abstractmethod
    def loss(self, raw: Tensor, target: Tensor) -> Tensor:
        """One loss [...] for each target [...]."""

    @abstractmethod
    def quantiles(self, raw: Tensor, levels: Tensor) -> Tensor:
        """Quantiles [..., K] at levels [K]. A head that gives one value for all levels gets residual quantiles."""

    def mean(self, raw: Tensor) -> Tensor:
        """The mean [...]. By default, the average of evenly spaced quantiles."""
        return self.quantiles(raw, (torch.arange(1000, device=raw.device) + 0.5) / 1000).mean(-1)

    def censored_loss(self, raw: Tensor, target: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """The loss when the forecast will be clamped to bounds, which broadcast to `target`. By default, `loss`."""
        return self.loss(raw, target)
