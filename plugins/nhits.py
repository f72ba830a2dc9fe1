"""N-HiTS (Challu and others 2023): blocks that explain the history at ever finer scales, each leaving a residual."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

import ogive

DEFAULTS = ogive.nn.SERIES_DEFAULTS | {"model.members": 4, "optim.lr": 0.003}


class Block(nn.Module):
    """Sees the history in pools of `scale` steps, and forecasts at one knot for every so many."""

    def __init__(self, spec: ogive.Spec, scale: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.scale, self.lookback, self.horizon = scale, spec.lookback, spec.horizon
        self.net = nn.Sequential(
            nn.Linear(math.ceil(spec.lookback / scale), hidden),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, spec.lookback + 2 * math.ceil(spec.horizon / scale)),
        )

    def forward(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        """The part of the history that it explains, [B, L]; and a centre and a spread for each step, [B, 2, H]."""
        result = self.net(functional.max_pool1d(residual.unsqueeze(1), self.scale, ceil_mode=True)[:, 0])
        knots = result[:, self.lookback :].unflatten(1, (2, -1))
        return result[:, : self.lookback], functional.interpolate(knots, self.horizon, mode="linear")


@ogive.register("nhits", defaults=DEFAULTS, version=2)
class NHiTS(ogive.SeriesModule):
    def __init__(
        self,
        spec: ogive.Spec,
        head: ogive.Head,
        scales: Sequence[int] = (4, 2, 1),
        hidden: int = 128,
        width: int = 32,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(spec, head)
        self.ahead = ogive.nn.AheadFeatures(spec)
        self.blocks = nn.ModuleList(Block(spec, scale, hidden, dropout) for scale in scales)
        self.covariates = nn.Sequential(nn.Linear(2 + self.ahead.width, width), nn.SiLU(), nn.Linear(width, head.width))

    def forward(self, batch: ogive.Windows) -> Tensor:
        residual, forecasts = ogive.nn.soft_clip(batch.target, 10.0).flip(1), []  # the latest steps fill a whole pool
        for block in self.blocks:
            explained, part = block(residual)
            residual = (residual - explained) * batch.observed.flip(1)
            forecasts.append(part)
        forecast = torch.stack(forecasts).sum(0).mT  # [B, H, 2]
        centre = functional.pad(forecast[..., :1], (0, self.head.width - 1))
        return centre + self.covariates(torch.cat([forecast, self.ahead(batch)], -1))
