"""Takes one cycle out of a history: a classical decomposition, in which a network makes the judgements."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ogive.nn.prior.measures import TINY, log_ratio, mean, perceptron, squashed

SUMMARY = 16
_MOST_CYCLES, _MOST_HARMONICS = 14, 14
_LONGEST = 2016  # of the cycles in pretraining


class Judge(nn.Module):
    """How much each earlier cycle counts, whether the pattern grows with the level, and how much of it is real."""

    def __init__(self) -> None:
        super().__init__()
        self.cycle, self.overall = perceptron(8, 24, 16), perceptron(16 + 8, 48, 17 + 16 + SUMMARY)
        self.harmonic, self.gain = nn.Linear(6, 16), nn.Linear(16, 2)


class CycleFit(NamedTuple):
    """P is the cycle's length, and its first step is the first after the origin."""

    fitted: Tensor  # [B, L]
    parts: Tensor  # [B, 3, P] the pattern, what was shrunk out of it, and how the latest cycle differed
    scatter: Tensor  # [B, P] of the cycles about it, beside its mean over the steps
    level: Tensor  # [B, 1] of the latest cycle, to which the pattern is scaled
    summary: Tensor  # [B, SUMMARY]


class Cycle(nn.Module):
    """Works on the latest C cycles, as [B, C, P]."""

    waves: Tensor  # [P, 2 * harmonics] orthonormal
    orders: Tensor
    phase: Tensor
    ages: Tensor

    def __init__(self, period: int, lookback: int) -> None:
        super().__init__()
        self.period, self._whole = period, -(-lookback // period)
        self._count = min(self._whole, _MOST_CYCLES)
        orders = torch.arange(1, min(period // 2, _MOST_HARMONICS) + 1)
        angles = 2 * math.pi / period * torch.arange(period, dtype=torch.float64).unsqueeze(1) * orders
        waves = torch.cat([angles.cos(), angles.sin()], 1)
        ages = torch.arange(self._count, 0, -1).float()
        buffers = {
            "waves": waves / waves.norm(dim=0).clamp(min=0.5),
            "orders": torch.stack([0.5 * orders.log(), 4 * orders / period], 1),
            "phase": (torch.arange(period) + 0.5) / period - 0.5,
            "ages": torch.stack([ages / 6, 1 / ages], 1),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values.float(), persistent=False)

    def forward(self, judge: Judge, values: Tensor, seen: Tensor, zero: Tensor, is_size: Tensor) -> CycleFit:
        """`is_size` [B, 1] says that the history lies above `zero`, so that the pattern may be a factor."""
        lookback = values.shape[1]
        cycles, seen = self._folded(values), self._folded(seen)
        filled = seen.mean(-1, keepdim=True)
        trust = filled.square() * filled
        swings, _ = self._detrended(cycles, cycles, seen, trust)
        rough = mean(swings, seen * trust, 1)
        swings, levels = self._detrended(cycles, cycles - rough, seen, trust)  # a gap no longer moves a cycle's level
        rough = mean(swings, seen * trust, 1)
        errors = (swings - rough) * seen
        reach = 4 * mean(errors.abs().mean(-1, keepdim=True), trust, 1) + TINY
        swings = rough + errors.minimum(reach).maximum(-reach)

        level = mean(levels, trust * self.ages[:, 1:] ** 6, 1)
        height = (level - zero.unsqueeze(1)).clamp(min=TINY).detach()
        growth = is_size.unsqueeze(1) * ((levels.detach() - zero.unsqueeze(1)) / height).clamp(0.2, 5).log()
        unit = (mean(swings.square().mean(-1, keepdim=True), trust, 1) + 1e-8).sqrt().detach()
        evidence = self._evidence(swings.detach() / unit, filled, trust, growth, unit / height)
        weights, power, context, summary = self._judged(judge, *evidence, trust)

        factors = (power * growth).exp()
        swings = swings / factors
        usual = mean(swings, seen * weights, 1)
        errors = (swings - usual) * seen
        pattern = self._shrunk(judge, usual[:, 0], errors, weights, unit[:, 0], context)
        scatter = (errors.abs() * weights).sum(1)
        earlier = factors[:, :1].expand(-1, self._whole - self._count, -1)
        fitted = (torch.cat([earlier, factors], 1) * pattern.unsqueeze(1)).flatten(1)[:, -lookback:]
        parts = torch.stack([pattern, usual[:, 0] - pattern, errors[:, -1]], 1)
        return CycleFit(
            fitted, parts, log_ratio(scatter, scatter.mean(1, keepdim=True) + TINY, 0.1), level[:, 0], summary
        )

    def _folded(self, values: Tensor) -> Tensor:
        length = self._count * self.period
        padded = functional.pad(values, (max(length - values.shape[1], 0), 0))
        return padded[:, -length:].reshape(-1, self._count, self.period)

    def _detrended(self, cycles: Tensor, smooth: Tensor, seen: Tensor, trust: Tensor) -> tuple[Tensor, Tensor]:
        """Less a line through each cycle's mean of `smooth`, whose slope is to its neighbours' means."""
        levels = mean(smooth, seen)
        both = trust[:, 1:] * trust[:, :-1]
        rises, both = (functional.pad(part, (0, 0, 1, 1)) for part in ((levels[:, 1:] - levels[:, :-1]) * both, both))
        slopes = (rises[:, 1:] + rises[:, :-1]) / (both[:, 1:] + both[:, :-1] + 0.02)
        return (cycles - levels - slopes * self.phase) * seen, levels

    def _evidence(
        self, swings: Tensor, filled: Tensor, trust: Tensor, growth: Tensor, share: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What is known of each cycle, [B, C, 8], and of them all, [B, 1, 8]."""

        def size(values: Tensor) -> Tensor:
            return (values.square().mean(-1, keepdim=True) + 1e-4).sqrt()

        def likeness(other: Tensor) -> Tensor:
            return (swings * other).mean(-1, keepdim=True) / (sizes * size(other))

        sizes, total = size(swings), (swings * trust).sum(1, keepdim=True)
        alike, loudness = likeness(total - swings * trust), sizes.log()
        each = [filled, growth, loudness, 2 * alike, -0.5 * (1.01 - alike).log(), 2 * likeness(swings[:, -1:])]
        each.append(self.ages.expand(len(swings), -1, -1))
        count, apart = trust.sum(1, keepdim=True), growth - mean(growth, trust, 1)
        spread, errors = mean(apart.square(), trust, 1), swings - total / (count + TINY)
        roughness = size(errors[..., 1:] - errors[..., :-1]) / size(errors)
        overall = [
            (count + 0.5).log(),
            1 / (count + 0.5),
            torch.full_like(count, math.log(min(self.period, _LONGEST)) / 2 - 1.5),
        ]
        overall += [squashed(mean(apart * loudness, trust, 1) / (spread + 0.003)), 0.3 * (spread + 1e-4).log() + 1.5]
        overall += [mean(roughness, trust, 1), 0.5 * share.clamp(1e-3, 5).log() + 1, 2 * mean(alike, trust, 1)]
        return torch.cat(each, -1), torch.cat(overall, -1)

    def _judged(self, judge: Judge, each: Tensor, overall: Tensor, trust: Tensor) -> tuple[Tensor, ...]:
        each = judge.cycle(each)
        query, power, context, summary = judge.overall(torch.cat([mean(each, trust, 1), overall], -1)).split(
            [16, 1, 16, SUMMARY], -1
        )
        weights = ((each * query).sum(-1) / 2 + (trust[..., 0] + 1e-12).log()).softmax(1).unsqueeze(-1)
        return weights, power.sigmoid(), context, summary[:, 0]

    def _shrunk(
        self, judge: Judge, usual: Tensor, errors: Tensor, weights: Tensor, unit: Tensor, context: Tensor
    ) -> Tensor:
        """Each harmonic, and what is left beyond them, by how far it stands out from its own noise."""

        def powers(values: Tensor) -> tuple[Tensor, Tensor]:
            amplitudes = values @ self.waves
            cosines, sines = amplitudes.square().chunk(2, -1)
            rest = values.square().sum(-1, keepdim=True) - (cosines + sines).sum(-1, keepdim=True)
            freedom = max(self.period - 1 - self.waves.shape[1], 2) / 2
            return amplitudes, torch.cat([cosines + sines, rest.clamp(min=0) / freedom], -1)

        amplitudes, signal = powers(usual / unit)
        certainty = weights.square().sum(1)
        noise = (powers(errors / unit.unsqueeze(1))[1] * weights).sum(1) * certainty / (1.05 - certainty) + 1e-3
        typical = noise.log().mean(1, keepdim=True)
        signal = (signal + 1e-3).log()
        facts = [
            signal - noise.log(),
            signal - typical,
            signal - math.log(self.period),
            4 * certainty.expand_as(signal),
        ]
        orders = functional.pad(self.orders, (0, 0, 0, 1), value=-1.0).expand(len(usual), -1, -1)
        hidden = judge.harmonic(torch.cat([0.4 * torch.stack(facts, -1), orders], -1)) + context
        gains = (judge.gain(functional.silu(hidden)) + 0.4 * facts[0].unsqueeze(-1)).sigmoid() * 1.1
        amplitudes, harmonic_gains = amplitudes * unit, gains[:, :-1, 0]
        rest = usual - amplitudes @ self.waves.T
        around = torch.cat([rest[:, -1:], rest, rest[:, :1]], 1)
        smooth = (around[:, :-2] + around[:, 2:] + 2 * rest) / 4
        kept = (amplitudes * torch.cat([harmonic_gains, harmonic_gains], 1)) @ self.waves.T
        return kept + gains[:, -1, :1] * smooth + gains[:, -1, 1:] * (rest - smooth)
