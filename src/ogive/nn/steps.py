"""A window's steps as a sequence of vectors."""

import torch
from torch import Tensor, nn

from ogive.core import Rows, Spec, Windows
from ogive.nn.features import Features, soft_clip


def between(rows: Rows, start: int, stop: int) -> Rows:
    return Rows(rows.numeric[:, start:stop], rows.categorical[:, start:stop])


class StepFeatures(nn.Module):
    """The latest `steps` of a window as a sequence: `Windows` to [B, steps, width]."""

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


def default_steps(spec: Spec) -> int:
    """How many of the latest steps are read one by one. Earlier ones reach a forecast as analogs and levels."""
    return min(max(2 * min(spec.seasons, default=1), spec.horizon, 16), 96)
