"""A window's steps as a sequence of vectors."""

import torch
from torch import Tensor, nn

from ogive.core import OgiveError, Rows, Spec, Windows
from ogive.nn.features import Features, soft_clip


def between(rows: Rows, start: int, stop: int) -> Rows:
    return Rows(rows.numeric[:, start:stop], rows.categorical[:, start:stop])


class StepFeatures(nn.Module):
    """The latest steps of a window as a sequence of vectors, for a recurrent or convolutional encoder.

    Args:
        spec: the shape of the data, as the plugin gets it.
        steps: how many to read. By default, two of the shortest cycle or one horizon, between 16 and 96.
        embedding: how many numbers each categorical column gets.

    Attributes:
        width: the last dimension of the result.
    """

    def __init__(self, spec: Spec, steps: int | None = None, embedding: int = 4) -> None:
        super().__init__()
        self._forecasts = spec.horizon > 0
        self.steps = min(steps or default_steps(spec), spec.lookback) if self._forecasts else spec.lookback
        self._start, self._stop = spec.lookback - self.steps, spec.lookback
        self.past, self.future = (Features(kind or Spec(), embedding) for kind in (spec.past, spec.future))
        self.static = Features(Spec() if self._forecasts else spec.static or Spec(), embedding)
        covariates = self.past.width + self.future.width + self.static.width
        self._flags = self._forecasts or not covariates
        self.width = covariates + self._forecasts + self._flags

    def forward(self, batch: Windows) -> Tensor:
        """Give a vector for each of the latest steps.

        Args:
            batch: the windows.

        Returns:
            A tensor [B, steps, width].
        """
        start, stop = self._start, self._stop
        parts = [self.past(between(batch.past, start, stop)), self.future(between(batch.future, start, stop))]
        if self.static.width:
            parts.append(self.static(batch.static).unsqueeze(1).expand(-1, self.steps, -1))
        if self._flags:
            parts.append(1 - batch.observed[:, start:stop, None])
        if self._forecasts:
            parts.append(batch.target[:, start:stop, None])
        parts = [part for part in parts if part.shape[-1]]
        joined = torch.cat(parts, -1) if len(parts) > 1 else parts[0]
        return soft_clip(joined, 5.0) if self._forecasts else joined


class AheadFeatures(nn.Module):
    """What is known of each step ahead: its future columns, its distance, and the target one cycle earlier.

    Args:
        spec: the shape of the data, as the plugin gets it.
        embedding: how many numbers each categorical column gets.

    Attributes:
        width: the last dimension of the result.
    """

    distance: Tensor
    lags: Tensor

    def __init__(self, spec: Spec, embedding: int = 4) -> None:
        super().__init__()
        if not spec.horizon:
            raise OgiveError(
                "this model only forecasts. Set data.horizon, or use model=lstm for a label at every step."
            )
        self._start, ahead = spec.lookback + spec.gap, spec.gap + torch.arange(spec.horizon)
        cycles = [1, *(season for season in spec.seasons if 1 < season <= spec.lookback)]
        lags = torch.stack([spec.lookback - cycle + ahead % cycle for cycle in cycles], -1)
        self.register_buffer("lags", lags.flatten(), persistent=False)
        self.register_buffer("distance", torch.linspace(-1, 1, spec.horizon).unsqueeze(-1), persistent=False)
        self.future = Features(spec.future or Spec(), embedding)
        self.width = self.future.width + 1 + len(cycles)

    def forward(self, batch: Windows) -> Tensor:
        """Give a vector for each step to forecast.

        Args:
            batch: the windows.

        Returns:
            A tensor [B, H, width].
        """
        horizon = len(self.distance)
        earlier = batch.target.index_select(1, self.lags).unflatten(1, (horizon, -1))
        parts = [earlier, self.distance.expand(len(earlier), -1, -1)]
        if self.future.width:
            parts.append(self.future(between(batch.future, self._start, self._start + horizon)))
        return soft_clip(torch.cat(parts, -1), 5.0)


def default_steps(spec: Spec) -> int:
    """How many of the latest steps are read one by one. Earlier ones reach a forecast as analogs and levels."""
    return min(max(2 * min(spec.seasons, default=1), spec.horizon, 16), 96)
