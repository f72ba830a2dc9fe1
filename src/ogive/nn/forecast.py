"""Layers that series plugins share: a window's steps as vectors, and a decoder that forecasts from a summary."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ogive._contracts import Rows, Spec, Windows
from ogive.nn.analogs import Lags
from ogive.nn.features import Features, soft_clip

X: dict = {}
KNOBS = dict(noise=0.2, fnoise=0, C=1, A=1, enc=1, S=3, F=1, corr=0.3, gate=0.3, lin=0.1, spr=1)
SERIES_DEFAULTS = {
    "head": "bernstein",
    "model.members": 4,
    "optim.lr": 3e-3,
    "optim.steps": 2000,
    "optim.weight_decay": 1.0,
    "optim.betas": [0.9, 0.99],
}


def _steps(rows: Rows, start: int, stop: int) -> Rows:
    return Rows(rows.numeric[:, start:stop], rows.categorical[:, start:stop])


class StepFeatures(nn.Module):
    """The latest `steps` of a window as a sequence: `Windows` to [B, steps, width]."""

    def __init__(self, spec: Spec, steps: int | None = None, embedding: int = 4) -> None:
        super().__init__()
        self.steps = spec.lookback if not spec.horizon else min(steps or default_steps(spec), spec.lookback)
        self._start, self._stop, self._forecasts = spec.lookback - self.steps, spec.lookback, spec.horizon > 0
        self.past, self.future = (Features(kind or Spec(), embedding) for kind in (spec.past, spec.future))
        self.static = Features(Spec() if spec.horizon else spec.static or Spec(), embedding)
        covariates = self.past.width + self.future.width + self.static.width
        self._flags = self._forecasts or not covariates
        self.width = covariates + self._forecasts + self._flags

    def forward(self, batch: Windows) -> Tensor:
        start, stop = self._start, self._stop
        parts = [self.past(_steps(batch.past, start, stop)), self.future(_steps(batch.future, start, stop))]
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
    return min(max(2 * min(spec.seasons, default=1), spec.horizon, 16), 96)


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Forecaster(nn.Module):
    def __init__(self, spec: Spec, summary: int, outputs: int, width: int = 48, dropout: float = 0.0) -> None:
        super().__init__()
        future = spec.future or Spec()
        self._spec, self._outputs = spec, outputs
        self.lags = Lags(spec)
        self.static, self.future = Features(spec.static or Spec(), 4), Features(future, 4)
        analogs, spans, numeric = self.lags.count, self.lags.spans, future.numeric
        self._block = min(max(self.lags.seasons[0], 4), spec.lookback)
        self._blocks = min(spec.lookback // self._block, 16)
        self._recent = min(default_steps(spec), spec.lookback)
        known = summary + self.static.width + analogs * (spans + 1) + 2 * self._blocks + 2 + X.get("abs", 1) * 2
        self.context = nn.Sequential(nn.Linear(known, 2 * width), nn.SiLU(), nn.Dropout(dropout))
        self.to_steps = nn.Linear(2 * width, 2 * width)
        self.to_scores = _zeroed(nn.Linear(2 * width, analogs))
        self.ahead = nn.Parameter(torch.zeros(spec.horizon, width))
        self.ahead_scores = nn.Parameter(torch.zeros(analogs, spec.horizon))
        self.nearness = nn.Parameter(torch.zeros(numeric + len(future.levels)))
        self.sharpness = nn.Parameter(torch.zeros(2))
        distance = (spec.gap + torch.arange(spec.horizon)).unsqueeze(1)
        fading = torch.exp(-distance / torch.tensor([1.5, 6.0, 24.0]))
        self.register_buffer("fading", fading, persistent=False)
        self._terms = spans + 4
        features = X.get("raw", 1) * analogs + self._terms + 2 + 3 + self.future.width + numeric * X.get("dx", 1)
        self.first = nn.Linear(features, width)
        self.second = nn.Linear(width, width)
        self.last = _zeroed(nn.Linear(width, outputs + self._terms))
        self.gates = nn.Parameter(torch.zeros(spec.horizon, self._terms))
        self.linear = _zeroed(nn.Linear(self._recent, spec.horizon, bias=False))
        self.register_buffer("knobs", torch.tensor([float(X.get(k, v)) for k, v in KNOBS.items()]))
        self.slopes = nn.Parameter(torch.zeros(2 * numeric))

    def forward(self, batch: Windows, summary: Tensor) -> Tensor:
        spec, horizon = self._spec, self._spec.horizon
        analogs = self.lags(batch)
        K = dict(zip(KNOBS, self.knobs.unbind()))
        shape, start = (self._blocks, self._block), spec.lookback - self._blocks * self._block
        counts = batch.observed[:, start:].unflatten(1, shape).sum(-1)
        levels = batch.target[:, start:].unflatten(1, shape).sum(-1) / counts.clamp(min=1)
        last = batch.target[:, -1:]
        known = [K['enc'] * summary, self.static(batch.static), soft_clip(2 * analogs.shifts.flatten(1)), 2 * analogs.mismatch - 1]
        known += [soft_clip(2 * levels), 1 - counts / self._block, soft_clip(last), 1 - batch.observed[:, -1:]]
        known += [K["A"] * soft_clip(batch.center).unsqueeze(1), K["A"] * 0.3 * batch.scale.clamp(1e-6, 1e6).log().unsqueeze(1)]
        known = torch.cat([k for k in known if k.shape[-1]], -1)
        if self.training:
            known = known + K["noise"] * 3.46 * (torch.rand_like(known) - 0.5)
        context = self.context(known)
        context = context * K["C"]
        S = K["S"]

        coming = _steps(batch.future, spec.lookback + spec.gap, spec.lookback + spec.gap + horizon)
        scores = self.to_scores(context).unsqueeze(-1) + 3 * S * self.ahead_scores + 10 * (analogs.observed - 1)
        scores = scores - 10 * S * self.sharpness[0] * analogs.mismatch.unsqueeze(-1)
        usual = analogs.values.mean(1, keepdim=True)
        odd = (analogs.values - usual).abs()
        scores = scores - X.get("odd", 3) * S * self.sharpness[1] * odd / (odd.mean(1, keepdim=True) + 0.01)
        numeric = coming.numeric.shape[-1]
        if numeric:
            change = coming.numeric.unsqueeze(1) - self.lags.take(batch.future.numeric)
            scores = scores - (change.abs().clamp(max=3) * (X.get("near", 5) * S * self.nearness[:numeric])).sum(-1)
        if coming.categorical.shape[-1]:
            differs = coming.categorical.unsqueeze(1) != self.lags.take(batch.future.categorical)
            scores = scores - (differs.float() * (5 * self.nearness[numeric:])).sum(-1)
        weights = scores.softmax(1)
        base = (weights * analogs.values).sum(1)
        spread = (weights * (analogs.values - base.unsqueeze(1)).abs()).sum(1)
        shifts = (weights.unsqueeze(1) * analogs.shifts.unsqueeze(-1)).sum(2)
        others = [base, last - base, analogs.values[:, 0] - base, levels[:, -1:] - base]
        terms = torch.cat([shifts.transpose(1, 2), torch.stack(others, -1)], -1)

        features = [
            soft_clip(2 * terms, 5.0),
            torch.stack([0.5 * (spread + 0.02).log() + 0.5, (weights * weights).sum(1)], -1),
        ]
        features += [self.fading.expand(len(base), -1, -1)]
        if X.get("raw", 1):
            features.append(soft_clip(2 * (analogs.values - base.unsqueeze(1))).transpose(1, 2))
        median = base + K["lin"] * functional.linear(batch.target[:, -self._recent :], self.linear.weight)
        if self.future.width:
            features.append(soft_clip(self.future(coming), 5.0))
        if numeric:
            change = (weights.unsqueeze(-1) * change).sum(1)
            if X.get("dx", 1):
                features.append(soft_clip(change))
            median = median + S * (change * self.slopes[:numeric] + coming.numeric * self.slopes[numeric:]).sum(-1)
        offset, gain = self.to_steps(context).unsqueeze(1).chunk(2, -1)
        features = torch.cat(features, -1)
        if self.training:
            features = features + K["fnoise"] * 3.46 * (torch.rand_like(features[:, :1]) - 0.5)
        hidden = functional.silu(K["F"] * self.first(features) + offset + self.ahead)
        hidden = hidden + functional.silu(K["F"] * self.second(hidden * (1 + gain)))
        raw, gates = self.last(hidden).split([self._outputs, self._terms], -1)
        median = (
            median + K["corr"] * raw[..., 0] + ((K["gate"] * gates + S * self.gates) * terms).sum(-1)
        )
        rest = raw[..., 1:] + K["spr"] * (spread + 0.05).log().unsqueeze(-1)
        return torch.cat([median.unsqueeze(-1), rest], -1)


class SeriesDecoder(nn.Module):
    def __init__(self, spec: Spec, states: int, outputs: int, width: int = 48, dropout: float = 0.3) -> None:
        super().__init__()
        self.net = Forecaster(spec, states, outputs, width, dropout) if spec.horizon else nn.Linear(states, outputs)

    def forward(self, batch: Windows, states: Tensor) -> Tensor:
        return self.net(batch, states[:, -1]) if isinstance(self.net, Forecaster) else self.net(states)
