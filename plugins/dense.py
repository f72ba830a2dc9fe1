"""A feed-forward forecaster in the family of TiDE (Das and others 2023): flatten the latest steps, then decode."""

import torch
from torch import Tensor, nn
from torch.nn import functional

import ogive

_CHANNELS = 2  # that each step's covariates are projected to
_TAPS = 32


@ogive.register("dense", defaults=ogive.nn.SERIES_DEFAULTS | {"prior": True})
class Dense(ogive.SeriesModule):
    def __init__(
        self,
        spec: ogive.Spec,
        head: ogive.Head,
        hidden: int = 32,
        steps: int | None = None,
        width: int = 32,
        dropout: float = 0.3,
    ) -> None:
        super().__init__(spec, head)
        self.features = ogive.nn.StepFeatures(spec, steps)
        self.project = nn.Linear(self.features.width, _CHANNELS)
        if spec.horizon:
            self.encode = nn.Linear(self.features.steps * (_CHANNELS + 1), hidden)
        else:
            self.taps = min(steps or _TAPS, spec.lookback)
            self.encode = nn.Linear(self.taps * _CHANNELS + self.features.width, hidden)
            self.deepen = nn.Sequential(nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU())
        self.decoder = ogive.nn.SeriesDecoder(spec, hidden, head.width, width, dropout)
        self.variants = self.decoder.variants

    def vary(self, variant: int) -> None:
        self.decoder.vary(variant)

    def forward(self, batch: ogive.Windows) -> Tensor:
        steps = self.features(batch)  # [B, steps, features], the target last
        projected = self.project(steps)
        if self.spec.horizon:
            flat = torch.cat([steps[..., -1], 0.3 * projected.flatten(1)], -1)
            return self.decoder(batch, self.encode(flat).unsqueeze(1))
        padded = functional.pad(projected, (0, 0, self.taps - 1, 0))  # each step sees itself and those before it
        states = self.encode(
            torch.cat([steps, *(padded[:, tap : tap + steps.shape[1]] for tap in range(self.taps))], -1)
        )
        return self.decoder(batch, states + self.deepen(states))
