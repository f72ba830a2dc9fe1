"""A conditional variational autoencoder, for targets with several peaks. Its sampling stays on the device."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

import ogive

_LATENTS, _NOISES = 64, 16  # a prediction is read off this many fixed draws of the latent, times of the noise
_EDGE = 0.002  # beyond this level the draws run out, and the tails are normal


def _normal_scores(levels: Tensor) -> Tensor:
    return math.sqrt(2) * torch.erfinv(2 * levels - 1)


def _even_draws(count: int) -> Tensor:
    return _normal_scores((torch.arange(count) + 0.5) / count)


class _Gaussian(nn.Module):
    """From a context [B, width] and values [B, J], a normal for each value. It starts out centred on the value."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.context, self.value = nn.Linear(width, width), nn.Linear(1, width)
        self.net = nn.Sequential(nn.SiLU(), nn.Linear(width, width // 2), nn.SiLU(), nn.Linear(width // 2, 2))

    def forward(self, context: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        raw = self.net(self.context(context).unsqueeze(1) + self.value(values.unsqueeze(-1))).float()
        return values + raw[..., 0], functional.softplus(raw[..., 1] - 1.5) + 1e-3


@ogive.register("vae", defaults={"head": "point", "model.members": 3, "optim.lr": 0.015})
class VAE(ogive.TableModule):
    """One latent number, trained on the importance-weighted bound with `samples` draws.

    Only a chance, or a count's likelihood, is left to the head.
    """

    exportable = False
    outcomes = ("real", "positive", "count", "binary")
    latents: Tensor
    noises: Tensor

    def __init__(self, spec: ogive.Spec, head: ogive.Head, width: int = 64, samples: int = 4) -> None:
        super().__init__(spec, head)
        self.samples = samples
        self.features = ogive.nn.Features(spec)
        self.context = nn.Sequential(nn.Linear(self.features.width, width), nn.SiLU())
        self.encoder, self.decoder = _Gaussian(width), _Gaussian(width)
        self.output = nn.Identity() if spec.outcome == "real" else nn.Linear(width, head.width)
        self.register_buffer("latents", _even_draws(_LATENTS), persistent=False)
        noises = _even_draws(_LATENTS * _NOISES).view(_NOISES, _LATENTS).t()
        self.register_buffer("noises", noises[torch.arange(_LATENTS) * 27 % _LATENTS], persistent=False)

    def forward(self, batch: ogive.Rows) -> Tensor:
        return self.output(self._context(batch))

    def _context(self, batch: ogive.Rows) -> Tensor:
        return self.context(ogive.nn.soft_clip(self.features(batch), 5.0))  # [B, width]

    def loss(self, batch: ogive.Rows, target: Tensor, censored: Tensor | None = None) -> Tensor:
        context, target = self._context(batch), target.unsqueeze(1)
        center, spread = self.encoder(context, target)
        if self.training:
            noise = torch.randn(len(target), self.samples, device=target.device)
        else:  # so that validation losses can be compared
            noise = self.latents[4::8].expand(len(target), -1)
        latent = center + spread * noise
        log_ratio = (noise.square() - latent.square()) / 2 + spread.log()  # of the prior to the encoder's density
        log_weights = self._log_likelihood(target, censored, *self.decoder(context, latent)) + log_ratio
        return math.log(noise.shape[1]) - log_weights.logsumexp(1)

    def _log_likelihood(self, target: Tensor, censored: Tensor | None, center: Tensor, spread: Tensor) -> Tensor:
        score = (target - center) / spread
        result = -score.square() / 2 - spread.log() - math.log(2 * math.pi) / 2
        for bound, side in ((self.spec.lower, 1), (self.spec.upper, -1)):
            if bound is not None:  # on a bound, the mass beyond it; the logistic is within 0.01 of the normal
                result = torch.where(side * (target - bound) <= 0, -functional.softplus(-1.702 * side * score), result)
        if censored is not None:
            result = torch.where(censored.unsqueeze(1) > 0, -functional.softplus(1.702 * score), result)
        return result

    def quantiles(self, batch: ogive.Rows, levels: Tensor) -> Tensor:
        context = self._context(batch)
        center, spread = self.decoder(context, self.latents.expand(len(context), -1))
        draws = (center.unsqueeze(-1) + spread.unsqueeze(-1) * self.noises).flatten(1).sort().values
        inner = levels.clamp(_EDGE, 1 - _EDGE)
        beyond = _normal_scores(levels) - _normal_scores(inner)
        return draws[:, (inner * draws.shape[1]).long()] + draws.std(1, keepdim=True) * beyond / 2
