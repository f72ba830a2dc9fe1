"""The contract of a head."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ogive.core.remembering import remember_arguments

CONTINUOUS = ("real", "positive", "count")  # what quantiles can serve, after a logarithm or before rounding


class Head(nn.Module, ABC):
    """The base class of heads. A head reads a network's output as a distribution of the scaled target.

    A subclass sets `width`, and writes `loss` and `quantiles`.

    Attributes:
        width: how many outputs the network must give for each row or step.
    """

    width: int
    locations: tuple[int, ...] = ()  # the outputs in which the mean and every quantile rise; monotone columns need one
    outcomes: ClassVar[tuple[str, ...]] = ("real",)  # those of real, positive, count, binary and classes that it suits
    own_units: ClassVar[bool] = False  # whether it wants the target as it is, and not scaled

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        remember_arguments(cls)

    @abstractmethod
    def loss(self, raw: Tensor, target: Tensor) -> Tensor:
        """Say how badly each output predicts its target.

        Args:
            raw: the network's output [..., width].
            target: the scaled outcomes [...].

        Returns:
            One loss [...] for each target.
        """

    @abstractmethod
    def quantiles(self, raw: Tensor, levels: Tensor) -> Tensor:
        """Read quantiles from the output. A head that gives one value for all levels gets its spread from residuals.

        Args:
            raw: the network's output [..., width].
            levels: rising numbers [K] between 0 and 1.

        Returns:
            The scaled target's quantiles [..., K].
        """

    def mean(self, raw: Tensor) -> Tensor:
        """Read the mean from the output. By default it is the average of evenly spaced quantiles.

        Args:
            raw: the network's output [..., width].

        Returns:
            The scaled target's mean [...].
        """
        return self.quantiles(raw, (torch.arange(1000, device=raw.device) + 0.5) / 1000).mean(-1)

    def censored_loss(self, raw: Tensor, target: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """Give the loss when predictions will be clamped to bounds. By default it is `loss`.

        Args:
            raw: the network's output [..., width].
            target: the scaled outcomes [...].
            lower: the lower bound, which broadcasts to `target`.
            upper: the upper bound, likewise.

        Returns:
            One loss [...] for each target.
        """
        return self.loss(raw, target)

    def survival_loss(self, raw: Tensor, target: Tensor, censored: Tensor) -> Tensor:
        """Give the loss when some outcomes are only known to be at least their value. By default it uses the quantiles.

        Args:
            raw: the network's output [..., width].
            target: the scaled outcomes [...].
            censored: 1 [...] where the target is only a lower bound, and else 0.

        Returns:
            One loss [...] for each target.
        """
        logits = torch.linspace(-7, 7, 29, device=raw.device)
        return survival_loss(self.quantiles(raw, logits.sigmoid()), logits, target, censored)


def survival_loss(knots: Tensor, logits: Tensor, target: Tensor, censored: Tensor) -> Tensor:
    """The negative log-likelihood under quantiles [..., K], at the levels whose `logits` are [K].

    They are joined by straight lines in the logit. The slope is smoothed across knots, since autograd would miss
    its jumps and so be biased.
    """
    steps, rises = logits[1:] - logits[:-1], (knots[..., 1:] - knots[..., :-1]).clamp(min=1e-5)
    ways = (target.unsqueeze(-1) - knots[..., :-1]) / rises
    beyond = ways[..., 0].clamp(max=0) * steps[0] + (ways[..., -1] - 1).clamp(min=0) * steps[-1]
    logit = logits[0] + (ways.clamp(0, 1) * steps).sum(-1) + beyond
    slopes, middles = rises / steps, (logits[1:] + logits[:-1]) / 2
    passed = ((logit.unsqueeze(-1) - middles[:-1]) / (middles[1:] - middles[:-1])).clamp(0, 1)
    slope = slopes[..., 0] + (passed * (slopes[..., 1:] - slopes[..., :-1])).sum(-1)
    return softplus(logit) + (1 - censored) * (softplus(-logit) + slope.clamp(min=1e-6).log())
