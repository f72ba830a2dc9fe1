"""The prior's forecast: take out the covariates' effects and the cycles, carry on what is left, and put them back."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ogive.core import Spec, Windows
from ogive.nn.prior import cycles, effects, level
from ogive.nn.prior.effects import Effects
from ogive.nn.prior.measures import TINY, log_ratio, mean, squashed

WIDE, NARROW = 192, 64  # of the layers that see a whole window, and of those that see one step ahead
CURVES = 14  # of the default Bernstein head
_LEVELS, _SLOPES, _GATES = 3, 3, 7
_OUTPUTS = [1 + _LEVELS, _SLOPES, _GATES, 1, 1, CURVES, 2]


class Layers(nn.Module):
    """All that is pretrained. No shape depends on the data."""

    def __init__(self) -> None:
        super().__init__()
        self.cycles, self.effects = cycles.Judge(), effects.judge()
        self.entry = nn.Linear(level.FEATURES + 2 * (cycles.SUMMARY + 2) + effects.SUMMARY + 9, WIDE)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDE), nn.Linear(WIDE, WIDE), nn.SiLU(), nn.Linear(WIDE, WIDE)) for _ in range(2)
        )
        self.norm = nn.LayerNorm(WIDE)
        self.attention = nn.Linear(WIDE, (_LEVELS + _SLOPES) * level.BINS)
        self.to_steps, self.estimates = nn.Linear(WIDE, 2 * NARROW), nn.Linear(_LEVELS + _SLOPES, 2 * NARROW)
        self.first, self.second = nn.Linear(16, NARROW), nn.Linear(NARROW, NARROW)
        self.last = nn.Linear(NARROW, sum(_OUTPUTS))


class Outlook(NamedTuple):
    """[B, H, ...] on the window's scale."""

    median: Tensor
    curves: Tensor  # [B, H, CURVES] the weights of a Bernstein quantile function's rising curves
    rate: Tensor  # for counts and for yes or no: a first guess at the mean, above zero
    correction: Tensor  # to its logarithm, or its log-odds
    dispersion: Tensor  # the logarithm of a negative binomial's


class Additions(NamedTuple):
    """What a network that fine-tunes the prior has learned from columns that the prior does not know."""

    effects: Effects | None
    trust: Tensor  # a factor on the effects that each window's own regression finds
    window: Tensor  # [B, WIDE]
    steps: Tensor  # [B, H, NARROW]


class Network(nn.Module):
    """From `Windows` to an `Outlook`. `ahead` are the steps to forecast, from 0; by default the spec's."""

    ahead: Tensor
    distances: Tensor

    def __init__(self, spec: Spec, layers: Layers, ahead: Tensor | None = None) -> None:
        super().__init__()
        self.spec, self.layers = spec, layers
        seasons = [season for season in spec.seasons if 1 < season < spec.lookback]
        self.cycles = nn.ModuleList(cycles.Cycle(each, spec.lookback) for each in sorted({*seasons[:1], *seasons[-1:]}))
        self.bins, self.regression = level.Bins(spec.lookback), effects.Regression(spec)
        ahead = spec.gap + torch.arange(spec.horizon) if ahead is None else ahead
        steps, period = ahead + 1.0, seasons[0] if seasons else 1
        around = (2 * math.pi * steps / period).cos() * (period > 1)
        distances = [steps, 0.7 * steps.log() - 1.5, 2 / steps, 2 / (1 + steps / 6), 2 / (1 + steps / period), around]
        self.register_buffer("ahead", ahead, persistent=False)
        self.register_buffer("distances", torch.stack(distances, 1), persistent=False)

    def forward(self, batch: Windows, zero: Tensor, one: Tensor, learned: Additions | None = None) -> Outlook:
        """`zero` and `one` [B, 1] are the target's 0 on each window's scale, and the size of a count of 1."""
        values, seen = batch.target, batch.observed
        is_size = ((seen * (values < zero - 1e-3 * (1 + 1e-2 * zero.abs()))).sum(1, keepdim=True) == 0).float()
        is_least = ((values - zero).abs() < 1e-3) | (values <= batch.lower.unsqueeze(1) + 1e-3)
        effect, fit = self._effects(batch, zero, is_size, learned)
        values = _without(effect, values, zero) * seen
        usual = mean(values - zero, seen * self._recency(values))

        patterns = []
        for cycle in self.cycles:
            patterns.append(pattern := cycle(self.layers.cycles, values, seen, zero, is_size))
            values = values - pattern.fitted
        least = one * float(self.spec.outcome in ("count", "binary"))
        summary = self.bins(values, seen, is_least.float(), least.clamp(min=1))
        facts = self._facts(batch, summary, patterns, zero, one, is_size)
        state = self._state(torch.cat([summary.features, *facts, fit], 1), learned)
        outlook = self._steps(state, summary, patterns, effect, zero, usual, learned)
        outlook = outlook._replace(rate=outlook.rate + 0.3 * least / (summary.steps + 1))
        if not effect:
            return outlook
        added, log_factor = (part.index_select(1, self.spec.lookback + self.ahead) for part in effect)
        factor = log_factor.exp()
        median = outlook.median + added
        rate = _positive(outlook.rate + added, 0.3 * outlook.rate) * factor
        return outlook._replace(
            median=median + (median - zero) * (factor - 1), curves=outlook.curves * factor.unsqueeze(-1), rate=rate
        )

    @staticmethod
    def _recency(values: Tensor) -> Tensor:
        return (1 + torch.arange(values.shape[1], 0, -1, device=values.device) / 12) ** -2

    def _effects(
        self, batch: Windows, zero: Tensor, is_size: Tensor, learned: Additions | None
    ) -> tuple[Effects | None, Tensor]:
        """Those that fine-tuning has learned, and then what a regression finds in the rest."""
        tuned = learned and learned.effects and Effects(learned.effects.added, learned.effects.log_factor * is_size)
        if not self.regression.width:
            return tuned, zero.new_zeros(len(zero), effects.SUMMARY)
        rest = _without(tuned, batch.target, zero) * batch.observed
        regressed, fit = self.regression(self.layers.effects, rest, batch.observed, batch.future, zero, is_size)
        if learned and tuned:
            regressed = Effects(*(effect + learned.trust * more for effect, more in zip(tuned, regressed, strict=True)))
        return regressed, fit

    def _facts(
        self,
        batch: Windows,
        summary: level.BinSummary,
        patterns: list[cycles.CycleFit],
        zero: Tensor,
        one: Tensor,
        is_size: Tensor,
    ) -> list[Tensor]:
        """Of the cycles, of the level beside zero and the bounds, and of the kind of outcome."""
        unit, latest, facts = summary.unit, summary.latest, []
        for cycle, pattern in zip(self.cycles, patterns, strict=True):
            size = (pattern.parts[:, 0].square().mean(1, keepdim=True) + TINY).sqrt()
            period: Any = cycle.period
            facts += [pattern.summary, log_ratio(size, unit, 0.1), torch.full_like(unit, min(math.log(period), 7) / 3)]
        facts.append(unit.new_zeros(len(unit), (2 - len(patterns)) * (cycles.SUMMARY + 2)))
        room = [latest - zero, latest - batch.lower.unsqueeze(1), batch.upper.unsqueeze(1) - latest]
        height, below, above = ((part.clamp(0, 1e9) / unit).clamp(max=1e3) for part in room)
        is_count, is_binary = (float(self.spec.outcome == kind) for kind in ("count", "binary"))
        facts += [is_size, is_size * (0.5 * (height + 0.3).log() - 1), is_size / (1 + height)]
        facts += [2 / (1 + below), 2 / (1 + above), is_count * log_ratio(unit, one).clamp(max=3)]
        return [
            *facts,
            torch.full_like(unit, is_count),
            torch.full_like(unit, is_binary),
            0.5 * unit.log().clamp(-5, 2),
        ]

    def _state(self, features: Tensor, learned: Additions | None) -> Tensor:
        state = self.layers.entry(features)
        state = state + learned.window if learned else state
        for block in self.layers.blocks:
            state = state + block(state)
        return self.layers.norm(state)

    def _estimates(self, state: Tensor, summary: level.BinSummary) -> tuple[Tensor, Tensor]:
        """A few levels and a few slopes, each a mean over the bins with weights of the network's choice."""
        logits = self.layers.attention(state).view(-1, _LEVELS + _SLOPES, level.BINS)
        estimates = []
        for choices, values, mass in zip(
            logits.split([_LEVELS, _SLOPES], 1),
            (summary.levels, summary.slopes),
            (summary.counts, summary.spans),
            strict=True,
        ):
            count = values.shape[1]
            fading = torch.arange(count, device=state.device) / 3.0 ** torch.arange(1, 4, device=state.device)[:, None]
            weights = (choices[..., :count] - 1.5 * fading + (mass + 1e-20).log().unsqueeze(1)).softmax(-1)
            estimates.append((weights * values.unsqueeze(1)).sum(-1))
        levels, slopes = estimates
        return levels, slopes

    def _steps(
        self,
        state: Tensor,
        summary: level.BinSummary,
        patterns: list[cycles.CycleFit],
        effect: Effects | None,
        zero: Tensor,
        usual: Tensor,
        learned: Additions | None,
    ) -> Outlook:
        layers, unit, steps = self.layers, summary.unit, self.distances[:, 0]
        levels, slopes = self._estimates(state, summary)
        nothing = unit.new_zeros(len(unit), 4, len(steps))
        seasonal = [
            torch.cat([pattern.parts, pattern.scatter.unsqueeze(1)], 1).index_select(
                2, self.ahead % len(pattern.scatter.T)
            )
            for pattern in patterns
        ]
        first, second = (part.transpose(1, 2) for part in [*seasonal, nothing, nothing][:2])
        parts, swing = torch.cat([first[..., :3], second[..., :3]], -1), first[..., 0] + second[..., 0]
        height = (summary.latest - zero).clamp(min=0) + unit
        features = [squashed(parts / (2 * unit.unsqueeze(-1))), self.distances[:, 1:].expand(len(unit), -1, -1)]
        further = [first[..., 3], second[..., 3], (1 + swing / height).clamp(0.05, 20).log()]
        further += [0.5 * (steps / (summary.steps + 1)).log() + 0.5, self._novelty(effect, summary, height, swing)]
        hidden = layers.first(torch.cat([*features, torch.stack(further, -1)], -1))

        estimates = squashed(torch.cat([levels, 4 * slopes], 1) / unit)
        offset, gain = (layers.to_steps(state) + layers.estimates(estimates)).unsqueeze(1).chunk(2, -1)
        hidden = functional.silu(hidden + offset + learned.steps if learned else hidden + offset)
        hidden = hidden + functional.silu(layers.second(hidden * (1 + gain)))
        choice, damping, gates, free, spread, shape, counted = layers.last(hidden).split(_OUTPUTS, -1)

        trend = (choice.softmax(-1)[..., 1:] * levels.unsqueeze(1)).sum(-1)
        trend = trend + steps * ((damping - 2.5).sigmoid() * 1.5 * slopes.unsqueeze(1)).sum(-1)
        trend = trend + 0.2 * unit * free[..., 0] * steps.sqrt()
        base = patterns[0].level if patterns else summary.latest
        growth = ((summary.latest + trend - base) / ((base - zero).abs() + unit)).clamp(-1, 3)
        departures = torch.cat([0.3 * parts, (swing * growth).unsqueeze(-1)], -1)
        median = summary.latest + trend + swing + (gates * departures).sum(-1)
        scale = unit * steps**0.25 * (8 * (spread[..., 0] / 8).tanh()).exp()
        rate = 0.7 * _positive(median - zero, 0.1 * usual.abs()) + 0.3 * usual.abs() + 1e-3 * unit
        return Outlook(median, scale.unsqueeze(-1) * functional.softplus(shape), rate, *counted.unbind(-1))

    def _novelty(self, effect: Effects | None, summary: level.BinSummary, height: Tensor, like: Tensor) -> Tensor:
        """How far the covariates move each step from where they had the latest ones."""
        if not effect:
            return torch.zeros_like(like)
        moved, lookback = effect.added + height * effect.log_factor, self.spec.lookback
        change = moved.index_select(1, lookback + self.ahead) - moved[:, max(lookback - 4, 0) : lookback].mean(
            1, keepdim=True
        )
        return squashed(change.abs() / (3 * summary.unit))


def _without(effect: Effects | None, values: Tensor, zero: Tensor) -> Tensor:
    if not effect:
        return values
    added, log_factor = (part[:, : values.shape[1]] for part in effect)
    return values + (values - zero) * ((-log_factor).exp() - 1) - added


def _positive(values: Tensor, softness: Tensor) -> Tensor:
    return (values + (values.square() + softness.square() + TINY**2).sqrt()) / 2
