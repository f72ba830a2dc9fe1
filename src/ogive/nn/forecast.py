"""The decoder that the series plugins share: a blend of earlier cycles, which a network moves and gives a spread."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ogive.core import Rows, Spec, Windows
from ogive.nn.analogs import Analogs, Lags
from ogive.nn.features import Features, soft_clip, zeroed
from ogive.nn.renamed import formerly
from ogive.nn.steps import between, default_steps

SERIES_DEFAULTS = {
    "head": "bernstein",
    "model.members": lambda spec: 8 if spec.horizon else 4,
    "optim.lr": 0.007,
    "optim.steps": lambda spec: int(min(max(25 * spec.examples**0.5, 400), 6000)),
    "optim.weight_decay": 0.2,
    "optim.betas": [0.9, 0.99],
}
_PACE = 3.0  # how much faster than a network's weights the few plain coefficients are learned
_AMPLE = 10_000  # examples; with fewer, what each step ahead learns for itself is learned more slowly
_LASTING = 0.7  # the share of a cycle's change in level that is expected to last, before anything is learned
_DECAYS = (1.5, 6.0, 24.0)  # in steps ahead


class _Variant(NamedTuple):
    """How much of each source of freedom a member has."""

    context: float  # the encoder's summary and all else that is known of the whole window
    static: float  # within it, what tells series and eras apart: static columns, absolute level and scale
    noise: float  # added to the context in training
    covariates: float  # the future covariates as they are, beside their change since the analogs
    correction: float  # the network's own addition to the median
    persistence: float  # its say in how far each departure from the blend moves the median
    autoregression: float  # on the latest steps
    spread: float  # its say in the spread


# Long, regular series repay freedom. A few short ones that share their shocks are learned by heart if given any.
_VARIANTS = (
    _Variant(1, 1, 0.2, 1, 0.3, 0.3, 0.1, 1),
    _Variant(0, 0, 0, 0, 0, 0, 0, 0.1),
)


class _AnalogWeights(nn.Module):
    """Weights [B, A, H] on the analogs: more for those that resemble the present, and less for the odd one out."""

    def __init__(self, lags: Lags, spec: Spec, future: Spec) -> None:
        super().__init__()
        self.by_analog = nn.Parameter(torch.zeros(lags.count, 1))
        self.by_step = nn.Parameter(torch.zeros(lags.count, spec.horizon))
        self.by_history = nn.Parameter(torch.zeros(2))
        self.by_number = nn.Parameter(torch.zeros(future.numeric))
        self.by_level = nn.Parameter(torch.zeros(len(future.levels)))

    def forward(self, analogs: Analogs, change: Tensor, differs: Tensor, prior: Tensor, credibility: Tensor) -> Tensor:
        """`change` [B, A, H, N] and `differs` [B, A, H, C] compare the covariates; `prior` is [B, A]."""
        odd = (analogs.values - analogs.values.mean(1, keepdim=True)).abs()
        unlike = 10 * self.by_history[0] * analogs.mismatch.unsqueeze(-1)
        unlike = unlike + 3 * self.by_history[1] * odd / (odd.mean(1, keepdim=True) + 0.01)
        if len(self.by_number):
            unlike = unlike + (change.abs().clamp(max=3) * (5 * self.by_number)).sum(-1)
        if len(self.by_level):
            unlike = unlike + (differs.float() * (2 * self.by_level)).sum(-1)
        usual = self.by_analog + 3 * credibility * self.by_step
        return (prior.unsqueeze(-1) + _PACE * (usual - unlike) + 10 * (analogs.observed - 1)).softmax(1)


class _Context(nn.Module):
    """What is known of the whole window, as one vector [B, width]."""

    def __init__(self, lags: Lags, spec: Spec, summary: int, width: int, dropout: float) -> None:
        super().__init__()
        self.static = Features(spec.static or Spec(), 4)
        self._blocks = min(spec.lookback // lags.stretch, 16), lags.stretch
        inputs = summary + self.static.width + lags.count * (lags.spans + 1) + 2 * self._blocks[0] + 4
        self.net = nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Dropout(dropout))

    def levels(self, batch: Windows) -> tuple[Tensor, Tensor]:
        """The target's mean in each of the latest cycles, and the share of each that is missing: [B, cycles]."""
        start = -self._blocks[0] * self._blocks[1]
        counts = batch.observed[:, start:].unflatten(1, self._blocks).sum(-1)
        sums = batch.target[:, start:].unflatten(1, self._blocks).sum(-1)
        return sums / counts.clamp(min=1), 1 - counts / self._blocks[1]

    def forward(
        self, batch: Windows, summary: Tensor, analogs: Analogs, levels: Tensor, missing: Tensor, variant: _Variant
    ) -> Tensor:
        size = torch.stack([soft_clip(batch.center), 0.3 * batch.scale.clamp(1e-6, 1e6).log()], -1)
        parts = [summary, variant.static * self.static(batch.static), variant.static * size]
        parts += [soft_clip(2 * analogs.shifts.flatten(1)), 2 * analogs.mismatch - 1, soft_clip(2 * levels), missing]
        parts += [soft_clip(batch.target[:, -1:]), 1 - batch.observed[:, -1:]]
        inputs = torch.cat([part for part in parts if part.shape[-1]], -1)
        if self.training:
            inputs = inputs + variant.noise * 12**0.5 * (torch.rand_like(inputs) - 0.5)
        return variant.context * self.net(inputs)


class _Blend(NamedTuple):
    """The weighted mean of the analogs: a seasonal forecast."""

    mean: Tensor  # [B, H]
    weights: Tensor  # [B, A, H]
    deviations: Tensor  # [B, A, H] of the analogs from it
    log_scatter: Tensor  # [B, H] how much they disagree
    log_error: Tensor  # [B, H] how badly they fitted the latest steps


def _level_and_trend(batch: Windows, analogs: Analogs, blend: _Blend, levels: Tensor) -> tuple[Tensor, Tensor]:
    """The ways in which the present departs from the blend, [B, H, departures]; and of those, the shifts in level."""
    shifts = (blend.weights.unsqueeze(1) * analogs.shifts.unsqueeze(-1)).sum(2).transpose(1, 2)
    level, last = levels[:, -1:], batch.target[:, -1:]
    others = [blend.mean, last - blend.mean, blend.deviations[:, 0], level - blend.mean]
    others.append((blend.weights * analogs.amplitude).sum(1))
    others.append(analogs.shifts[:, -1, :1].expand_as(blend.mean))  # the trend over the latest cycle
    return torch.cat([shifts, torch.stack(others, -1)], -1), shifts


class _Forecast(nn.Module):
    """From a window and its summary [B, summary] to [B, H, outputs], of which the first is the median."""

    decay: Tensor  # [H, decays] curves that fall with the distance ahead
    flexibility: Tensor  # a `_Variant` as data, so that variants share one compiled step
    credibility: Tensor  # below 1 with few examples: shrinks the coefficients that they would estimate badly

    def __init__(self, spec: Spec, summary: int, outputs: int, width: int, dropout: float) -> None:
        super().__init__()
        future = spec.future or Spec()
        self._first, self._recent = spec.lookback + spec.gap, min(default_steps(spec), spec.lookback)
        self.lags, self.future = Lags(spec), Features(future, 4)
        self.context = _Context(self.lags, spec, summary, 2 * width, dropout)
        self.blend = _AnalogWeights(self.lags, spec, future)
        distance = (spec.gap + torch.arange(spec.horizon)).unsqueeze(1)
        self.register_buffer("decay", torch.exp(-distance / torch.tensor(_DECAYS)), persistent=False)
        self.register_buffer("flexibility", torch.tensor(_VARIANTS[0]))
        self.register_buffer("credibility", torch.tensor(min(spec.examples / _AMPLE, 1.0) ** 0.5))

        departures = self.lags.spans + 6
        self._widths = [outputs, departures]
        self.to_preference = zeroed(nn.Linear(2 * width, self.lags.count))
        self.to_steps = nn.Linear(2 * width, 2 * width)
        self.ahead = nn.Parameter(torch.zeros(spec.horizon, width))
        features = self.lags.count + departures + 3 + len(_DECAYS) + self.future.width + future.numeric
        self.first, self.second = nn.Linear(features, width), nn.Linear(width, width)
        self.last = zeroed(nn.Linear(width, outputs + departures))
        self.step_persistence = nn.Parameter(torch.zeros(spec.horizon, departures))
        self.persistence = zeroed(nn.Linear(len(_DECAYS), departures))
        self.slopes = nn.Parameter(torch.zeros(2, future.numeric))
        self.autoregression = nn.Parameter(torch.zeros(spec.horizon, self._recent))
        self.shape = zeroed(nn.Linear(len(_DECAYS), outputs))
        self.widening = nn.Parameter(torch.zeros(spec.horizon, 1))
        self.spread_slopes = nn.Parameter(torch.zeros(2))
        formerly(self, flexibility="knobs", credibility="own", autoregression="line", spread_slopes="doubts")
        formerly(self, step_persistence="gates", persistence="shared_gates")

    def forward(self, batch: Windows, summary: Tensor) -> Tensor:
        variant = _Variant(*self.flexibility.unbind())  # type: ignore[arg-type]
        coming = between(batch.future, self._first, self._first + len(self.ahead))
        analogs = self.lags(batch)
        levels, missing = self.context.levels(batch)
        context = self.context(batch, summary, analogs, levels, missing, variant)

        blend, change = self._blend_analogs(batch, coming, analogs, context)
        departures, shifts = _level_and_trend(batch, analogs, blend, levels)
        median = blend.mean + _LASTING * shifts[..., -1] + self._autoregression(batch, variant)
        features = self._step_features(coming, blend, departures, variant)
        if self.slopes.numel():
            feature, effect = self._covariate_effects(coming, blend, change)
            features, median = [*features, feature], median + effect
        correction, persistence = self._network_correction(context, features, variant)
        shape = _PACE * self.shape(self.decay)
        median = median + variant.correction * correction[..., 0] + (persistence * departures).sum(-1)
        spread = self._spread(blend, correction, shape, variant)
        return torch.cat([median.unsqueeze(-1), spread], -1)

    def _blend_analogs(self, batch: Windows, coming: Rows, analogs: Analogs, context: Tensor) -> tuple[_Blend, Tensor]:
        """The blend, and how the numeric covariates have changed since each analog: [B, A, H, N]."""
        change = coming.numeric.unsqueeze(1) - self.lags.take(batch.future.numeric)
        differs = coming.categorical.unsqueeze(1) != self.lags.take(batch.future.categorical)
        weights = self.blend(analogs, change, differs, self.to_preference(context), self.credibility)
        mean = (weights * analogs.values).sum(1)
        deviations = analogs.values - mean.unsqueeze(1)
        log_scatter = ((weights * deviations.abs()).sum(1) + 0.05).log()
        log_error = ((weights * analogs.residuals.unsqueeze(-1)).sum(1) + 0.02).log()
        return _Blend(mean, weights, deviations, log_scatter, log_error), change

    def _autoregression(self, batch: Windows, variant: _Variant) -> Tensor:
        weight = variant.autoregression * self.credibility
        return weight * functional.linear(batch.target[:, -self._recent :], self.autoregression)

    def _step_features(self, coming: Rows, blend: _Blend, departures: Tensor, variant: _Variant) -> list[Tensor]:
        """What the network is told of each step ahead."""
        features = [soft_clip(2 * departures, 5.0), soft_clip(2 * blend.deviations).transpose(1, 2)]
        uncertainty = [0.5 * blend.log_scatter + 0.5, 0.5 * blend.log_error + 0.5, blend.weights.square().sum(1)]
        features += [torch.stack(uncertainty, -1), self.decay.expand(len(blend.mean), -1, -1)]
        if self.future.width:
            features.append(variant.covariates * soft_clip(self.future(coming), 5.0))
        return features

    def _covariate_effects(self, coming: Rows, blend: _Blend, change: Tensor) -> tuple[Tensor, Tensor]:
        """The covariates' change since the blend, as a feature; and a regression on that change and their values."""
        change = (blend.weights.unsqueeze(-1) * change).sum(1)
        feature, weight = soft_clip(change), _PACE * self.credibility
        return feature, weight * (change * self.slopes[0] + coming.numeric * self.slopes[1]).sum(-1)

    def _network_correction(self, context: Tensor, features: list[Tensor], variant: _Variant) -> tuple[Tensor, Tensor]:
        """A correction to every output, and the share of each departure that persists to each step ahead."""
        offset, gain = self.to_steps(context).unsqueeze(1).chunk(2, -1)
        hidden = functional.silu(self.first(torch.cat(features, -1)) + offset + self.ahead)
        hidden = hidden + functional.silu(self.second(hidden * (1 + gain)))
        correction, persistence = self.last(hidden).split(self._widths, -1)
        varying = variant.persistence * persistence
        return correction, varying + _PACE * (self.persistence(self.decay) + self.credibility * self.step_persistence)

    def _spread(self, blend: _Blend, correction: Tensor, shape: Tensor, variant: _Variant) -> Tensor:
        """The outputs after the median: the usual `shape`, widened where the analogs disagree or fitted badly."""
        uncertainty = (0.5 + _PACE * self.spread_slopes[0]) * blend.log_scatter
        uncertainty = uncertainty + (0.5 + _PACE * self.spread_slopes[1]) * blend.log_error
        spread = variant.spread * correction[..., 1:] + shape[:, 1:] + _PACE * self.credibility * self.widening
        return spread + uncertainty.unsqueeze(-1)


class SeriesDecoder(nn.Module):
    """The part that `dense`, `tcn`, `lstm` and `gru` share, which turns an encoder's states into a head's outputs.

    A forecast starts from what happened at the same point of earlier cycles, and uses the last state. With a label
    at every step, each state is read by one linear layer.

    Args:
        spec: the shape of the data, as the plugin gets it.
        states: the width of the encoder's states.
        outputs: how many numbers it gives for each step; usually `head.width`.
        width: that of its hidden layers.
        dropout: the share of units that training drops.
    """

    def __init__(self, spec: Spec, states: int, outputs: int, width: int = 32, dropout: float = 0.3) -> None:
        super().__init__()
        self.variants = len(_VARIANTS) if spec.horizon else 1
        self.net = _Forecast(spec, states, outputs, width, dropout) if spec.horizon else nn.Linear(states, outputs)

    def vary(self, variant: int) -> None:
        """Become one of the variants.

        Args:
            variant: 0 for the flexible one, and 1 for the cautious one, whose median ignores the encoder.
        """
        if isinstance(self.net, _Forecast):
            self.net.flexibility.copy_(torch.tensor(_VARIANTS[variant]))

    def forward(self, batch: Windows, states: Tensor) -> Tensor:
        """Work out each step.

        Args:
            batch: the windows.
            states: the encoder's output [B, steps, states].

        Returns:
            A tensor [B, H, outputs], or [B, L, outputs] when the horizon is 0.
        """
        return self.net(batch, states[:, -1]) if isinstance(self.net, _Forecast) else self.net(states)
