"""A small forecaster that was pretrained on generated series. It needs no training, and `optim.steps` fine-tunes it."""

import torch
from torch import Tensor

import ogive

_DEFAULTS = {
    "head": "bernstein",
    "optim.steps": 0,
    "optim.lr": 0.0007,
    "optim.weight_decay": 0.0,
    "optim.betas": [0.9, 0.99],
}


@ogive.register("prior", defaults=_DEFAULTS, version=2)
class PriorModel(ogive.SeriesModule):
    """Its quantiles are those of the Bernstein head that it was pretrained with; counts and chances follow `head`."""

    outcomes = ("real", "positive", "count", "binary")
    own_link = True

    def __init__(self, spec: ogive.Spec, head: ogive.Head) -> None:
        super().__init__(spec, head)
        self.prior, self.bernstein = ogive.nn.Prior(spec), ogive.heads.Bernstein()

    def forward(self, batch: ogive.Windows) -> Tensor:
        median, curves, rate, correction, dispersion = self.prior(batch)
        if isinstance(self.head, ogive.heads.Bernoulli):
            chance = rate.clamp(0.02, 0.98)
            return ((chance / (1 - chance)).log() + correction).unsqueeze(-1)
        if isinstance(self.head, ogive.heads.Poisson | ogive.heads.NegBin):
            no_extra_zeros = torch.full_like(rate, -2.0)
            return torch.stack([rate.log() + correction, dispersion, no_extra_zeros][: self.head.width], -1)
        curves = curves.clamp(min=1e-5)
        return torch.cat([median.unsqueeze(-1), curves + (1 - (-curves).exp()).log()], -1)  # the inverse of softplus

    def loss(self, batch: ogive.Windows, target: Tensor, censored: Tensor | None = None) -> Tensor:
        if self.training:
            batch, target = _some_shifted(batch, target)
        if censored is not None:
            return self.bernstein.survival_loss(self(batch), target, censored)
        return self.bernstein.censored_loss(self(batch), target, batch.lower.unsqueeze(1), batch.upper.unsqueeze(1))

    def quantiles(self, batch: ogive.Windows, levels: Tensor) -> Tensor:
        return self.bernstein.quantiles(self(batch), levels)


def _some_shifted(batch: ogive.Windows, target: Tensor) -> tuple[ogive.Windows, Tensor]:
    """With a large, recent change of level in a few windows. Tuned on calm series alone, it forgets to follow one."""
    chance, age, size = torch.rand(3, len(target), 1, device=target.device)
    shift = (chance < 0.06) * 20 * (2 * size - 1)
    is_after = torch.arange(batch.target.shape[1], 0, -1, device=target.device) <= 3 + 20 * age * age
    lower, upper = batch.lower.unsqueeze(1), batch.upper.unsqueeze(1)
    history = (batch.target + shift * is_after).maximum(lower).minimum(upper) * batch.observed
    return batch._replace(target=history), (target + shift).maximum(lower).minimum(upper)
