"""What happened at the same point of earlier cycles: the raw material of a forecast."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ogive.core import Spec, Windows

_MOST_CYCLES = 8


class Analogs(NamedTuple):
    """A analogs of each step ahead. Analog a lies in the a-th chosen cycle before the origin."""

    values: Tensor  # [B, A, H] the target then; where it was not observed, the mean of the others
    observed: Tensor  # [B, A, H]
    shifts: Tensor  # [B, J, A] how far the latest steps lie above those before the analog, over J spans
    mismatch: Tensor  # [B, A] how unlike those two stretches are, from 0 to 1
    residuals: Tensor  # [B, A] their mean distance, once their levels are aligned
    amplitude: Tensor  # [B, A, H] what it gains if its cycle's amplitude grows as the latest steps' has


def _winsorised(values: Tensor) -> Tensor:
    """Pulls in one of [B, A, ...] that lies far from all the others, so that a lone spike is not forecast again."""
    others = values.shape[1] - 1
    if others < 2:
        return values
    mean = (values.sum(1, keepdim=True) - values) / others
    variance = (values.square().sum(1, keepdim=True) - values.square()) / others - mean.square()
    reach = 2 + 3 * variance.clamp(min=0).sqrt()
    return values.maximum(mean - reach).minimum(mean + reach)


class Lags(nn.Module):
    """Finds the `Analogs` of a window. Series with no cycle take their latest steps instead."""

    positions: Tensor  # [A * H] in the window
    _earlier: Tensor  # [A * W] the stretch that led up to each analog's origin
    _reachable: Tensor
    _spans: Tensor  # [J, 1, W] 1 on the latest steps

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        lookback = spec.lookback
        self.seasons = [season for season in spec.seasons if season <= lookback] or [1]
        cycles = [
            (season, back)
            for season in self.seasons
            for back in range(1, min(lookback // season, _MOST_CYCLES) + 1)
            if season * back not in self.seasons[self.seasons.index(season) + 1 :]
        ]
        self.count, self._horizon = len(cycles), spec.horizon
        self.stretch = min(max(self.seasons[0], 4), lookback)
        ahead = spec.gap + torch.arange(spec.horizon)
        latest = torch.arange(lookback - self.stretch, lookback)
        earlier = torch.cat([latest - season * back for season, back in cycles])
        spans = [1, max(self.stretch // 6, 2), self.stretch]
        buffers = {
            "positions": torch.cat([lookback - season * back + ahead % season for season, back in cycles]),
            "_earlier": earlier.clamp(min=0),
            "_reachable": (earlier >= 0).float(),
            "_spans": torch.stack([latest >= lookback - span for span in spans]).float().unsqueeze(1),
        }
        self.spans = len(spans)
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def take(self, values: Tensor) -> Tensor:
        """Values [B, L or more, ...] at the analogs: [B, A, H, ...]."""
        return values.index_select(1, self.positions).unflatten(1, (self.count, self._horizon))

    def forward(self, batch: Windows) -> Analogs:
        values, observed = self.take(batch.target), self.take(batch.observed)
        usual = values.sum(1, keepdim=True) / observed.sum(1, keepdim=True).clamp(min=1)
        values = _winsorised(values + (1 - observed) * usual)

        shape = self.count, self.stretch
        both = (batch.observed.index_select(1, self._earlier) * self._reachable).unflatten(1, shape)
        both = both * batch.observed[:, None, -self.stretch :]
        then = _winsorised(batch.target.index_select(1, self._earlier).unflatten(1, shape))
        change = (batch.target[:, None, -self.stretch :] - then) * both
        shifts = (change.unsqueeze(1) * self._spans).sum(-1) / (both.unsqueeze(1) * self._spans).sum(-1).clamp(min=1)
        distance = (change.abs().sum(-1) + 0.5) / (both.sum(-1) + 0.5)

        level = (then * both).sum(-1, keepdim=True) / both.sum(-1, keepdim=True).clamp(min=1)
        swing = (then - level) * both
        growth = (swing * change).sum(-1, keepdim=True) / (swing.square().sum(-1, keepdim=True) + 0.2 * self.stretch)
        residuals = (((change - shifts[:, -1].unsqueeze(-1)) * both).abs().sum(-1) + 0.5) / (both.sum(-1) + 0.5)
        amplitude = growth.clamp(-1, 2) * (values - level)
        return Analogs(values, observed, shifts, distance / (distance + 0.3), residuals, amplitude)
