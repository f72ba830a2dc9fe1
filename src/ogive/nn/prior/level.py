"""Sums up a history of any length, once its cycles are out, in bins that widen with their age."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ogive.nn.prior.measures import log_ratio, mean, squashed

_EDGES = [*range(14), *(round(14 * 1.2**power) for power in range(31))]  # in steps before the origin
BINS = len(_EDGES) - 1
FEATURES = 5 * BINS + 7


class BinSummary(NamedTuple):
    features: Tensor  # [B, FEATURES]
    latest: Tensor  # [B, 1] about the last value
    unit: Tensor  # [B, 1] a usual change from one step to the next
    levels: Tensor  # [B, bins] beside `latest`
    counts: Tensor
    slopes: Tensor  # [B, bins - 1] for each step
    spans: Tensor  # the steps that each of those rests on
    steps: Tensor  # [B, 1] observed


class Bins(nn.Module):
    members: Tensor  # [steps, bins]
    ages: Tensor  # [steps]

    def __init__(self, lookback: int) -> None:
        super().__init__()
        ages, edges = torch.arange(min(lookback, _EDGES[-1]) - 1, -1, -1).unsqueeze(1), torch.tensor(_EDGES)
        count = max(int((edges[:-1] < lookback).sum()), 2)
        members = (ages >= edges[:count]) & (ages < edges[1 : count + 1])
        self.register_buffer("members", members.float(), persistent=False)
        self.register_buffer("ages", ages[:, 0].float(), persistent=False)

    def forward(self, values: Tensor, seen: Tensor, is_least: Tensor, guess: Tensor) -> BinSummary:
        """`is_least` marks zeros, and values on a bound. `guess` [B, 1] is a usual change, if none shows."""
        values, seen, is_least = (part[:, -len(self.ages) :] for part in (values, seen, is_least))
        latest = mean(values, seen * (1e6 * (self.ages + 1) ** -4))
        values, steps = (values - latest) * seen, seen.sum(1, keepdim=True)
        pairs = functional.pad(seen[:, 1:] * seen[:, :-1], (1, 0))
        changes = functional.pad(values[:, 1:] - values[:, :-1], (1, 0)) * pairs
        moves, recent = changes.abs(), pairs / (1 + self.ages / 30) ** 2
        doubt, weight = 1 / (steps + 0.1), recent.sum(1, keepdim=True)
        plain = ((moves * recent).sum(1, keepdim=True) + doubt * guess) / (weight + doubt)
        unit = ((moves.minimum(4 * plain) * recent).sum(1, keepdim=True) + doubt * guess) / (
            weight + doubt
        ) + 1e-3 * guess
        unit = unit.detach()

        stacked = torch.stack([seen, pairs, seen * self.ages, is_least * seen, values, moves], 1)
        counts, paired, ages, least, levels, moves = (stacked @ self.members).unbind(1)
        some = counts.clamp(max=1)
        ages, least, levels = (part / counts.clamp(min=1) for part in (ages, least, levels))
        spans = (ages[:, 1:] - ages[:, :-1]).clamp(min=1) * some[:, 1:] * some[:, :-1]
        slopes = (levels[:, :-1] - levels[:, 1:]) * spans / spans.square().clamp(min=1)
        channels = [
            squashed(levels / (unit * (2 + ages / 2).sqrt())),
            squashed(slopes * spans**0.75 / unit),
            log_ratio(moves / paired.clamp(min=1), unit, 0.1) * paired.clamp(max=1),
            0.5 * counts / self.members.sum(0).clamp(min=1),
            least,
        ]
        scaled = squashed(changes / unit)
        memory = [mean(scaled[:, lag:] * scaled[:, :-lag], recent[:, lag:]) for lag in (1, 2)]
        overall = [*(3 * part for part in memory), 3 * mean(scaled, recent), 2 * mean(scaled.square(), recent) - 1]
        overall += [log_ratio(plain, unit), 0.5 * (steps + 1).log() - 2, 3 * doubt.clamp(max=1)]
        features = torch.cat([*(functional.pad(part, (0, BINS - part.shape[1])) for part in channels), *overall], 1)
        return BinSummary(features, latest, unit, levels, counts, slopes, spans, steps)
