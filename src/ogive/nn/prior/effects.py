"""What known covariates do to the target: added to it, or as a factor."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ogive.core import Rows, Spec
from ogive.nn.features import soft_clip
from ogive.nn.prior.measures import TINY, log_ratio, mean, perceptron

SUMMARY = 6
_LONGEST = 1024  # steps in the regression
_MOST_LEVELS, _MOST_CURVED = 12, 8
_ITERATIONS = 6


class Effects(NamedTuple):
    """[B, L + gap + H]"""

    added: Tensor
    log_factor: Tensor


def judge() -> nn.Module:
    """From how well the two regressions fit, to how much of each to use."""
    return perceptron(6, 24, 2 + SUMMARY)


class Regression(nn.Module):
    """Ridge regressions inside each window, of the target and of its logarithm, on changes over a cycle or a step."""

    penalty: Tensor
    recency: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        future = spec.future or Spec()
        self._numbers = future.numeric - future.calendar
        self._levels = [(at, level) for at, n in enumerate(future.levels) if n <= _MOST_LEVELS for level in range(1, n)]
        self._curved = self._numbers * (self._numbers <= _MOST_CURVED)
        self.width = self._numbers + len(self._levels) + self._curved
        self._lookback, self._length = spec.lookback, min(spec.lookback, _LONGEST)
        self._lag = next((season for season in spec.seasons[:1] if 4 * season <= self._length), 1)
        penalty = torch.tensor([1.0] * (self.width - self._curved) + [6.0] * self._curved)
        recency = 1 / (1 + torch.arange(self._length, 0, -1) / max(20 * self._lag, 150)) ** 2
        self.register_buffer("penalty", penalty.unsqueeze(1), persistent=False)
        self.register_buffer("recency", recency.unsqueeze(1), persistent=False)

    def forward(
        self, judge: nn.Module, values: Tensor, seen: Tensor, future: Rows, zero: Tensor, is_size: Tensor
    ) -> tuple[Effects, Tensor]:
        with torch.no_grad():
            effects, facts = self._fitted(values, seen, future, zero, is_size)
        used, kind, summary = judge(facts).split([1, 1, SUMMARY], 1)
        used, multiplies = 1.1 * (used + 1).sigmoid(), is_size * (kind + 2 * facts[:, :1]).sigmoid()
        return Effects(used * (1 - multiplies) * effects[..., 0], used * multiplies * effects[..., 1]), summary

    def _fitted(
        self, values: Tensor, seen: Tensor, future: Rows, zero: Tensor, is_size: Tensor
    ) -> tuple[Tensor, Tensor]:
        span = slice(self._lookback - self._length, self._lookback)
        values, seen = values[:, span], seen[:, span]
        weights = seen.unsqueeze(-1) * self.recency
        columns = self._columns(future, span, weights)
        heights = (values - zero).clamp(min=0)
        logs = (heights + 0.02 * mean(heights, seen) + TINY).log() * is_size
        typical = mean(logs, weights[..., 0]).exp()  # takes errors in the logarithm to the target's units
        targets = torch.stack([values, (logs - typical.log()) * typical], -1)

        changes, valid = self._changes(torch.cat([columns[:, span], targets], -1), seen.unsqueeze(-1))
        weights = valid * self.recency[-valid.shape[1] :]
        changes = changes - mean(changes, weights, 1)
        products = (changes * weights).transpose(1, 2) @ changes
        gram, cross = products[:, :-2, :-2], products[:, :-2, -2:]
        squares = (changes.square() * weights).sum(1).unsqueeze(-1)
        count, total = weights.sum(1), squares[:, -2:, 0] + TINY
        ridge = self.penalty * (squares[:, :-2] / (count.unsqueeze(-1) + 1) + 0.02) * 0.5
        slopes = _solved(gram, ridge, squares[:, :-2] + ridge, cross)
        left = (total - (slopes * (2 * cross - gram @ slopes)).sum(1)).clamp(min=0) + 1e-3 * total
        strength = (total / left - 1).clamp(min=0) * count / self.width
        facts = [is_size * soft_clip(0.5 * (left[:, :1] / left[:, 1:]).log() * count.sqrt()), is_size]
        facts += [0.5 * (strength + 0.1).log(), 0.5 * ((count + 1) / self.width).log() - 1]
        facts.append(log_ratio(left[:, :1], total[:, :1]))
        effects = columns @ slopes
        return torch.stack([effects[..., 0], (effects[..., 1] / typical).clamp(-4, 4)], -1), torch.cat(facts, 1)

    def _columns(self, future: Rows, span: slice, weights: Tensor) -> Tensor:
        """[B, L + gap + H, width], centred on the history. A curve is the distance from that centre."""
        flags = [(future.categorical[..., at : at + 1] == level).float() for at, level in self._levels]
        columns = torch.cat([future.numeric[..., : self._numbers].clamp(-30, 30), *flags], -1)
        columns = columns - mean(columns[:, span], weights, 1)
        if not self._curved:
            return columns
        numbers = columns[..., : self._curved]
        curves = (numbers.square() + 2 * mean(numbers[:, span].square(), weights, 1) + TINY).sqrt()
        return torch.cat([columns, 2 * (curves - mean(curves[:, span], weights, 1))], -1)

    def _changes(self, values: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        """From the mean of the three cycles or steps before; and after a cycle, less half of the step before."""
        lag, length = self._lag, values.shape[1]
        padded, padded_seen = (functional.pad(part, (0, 0, 3 * lag, 0)) for part in (values * seen, seen))
        before, count = (
            sum(part[:, back * lag : back * lag + length] for back in range(3)) for part in (padded, padded_seen)
        )
        valid = seen * torch.as_tensor(count).clamp(max=1)
        changes = (values - before / (count + TINY)) * valid
        return (changes, valid) if lag == 1 else (changes[:, 1:] - 0.5 * changes[:, :-1], valid[:, 1:] * valid[:, :-1])


def _solved(gram: Tensor, ridge: Tensor, diagonal: Tensor, cross: Tensor) -> Tensor:
    """By a few steps of conjugate gradients, which need only operators that compile and export."""
    solution, residual = torch.zeros_like(cross), cross
    direction = residual / diagonal
    size = (residual * direction).sum(1, keepdim=True)
    floor = 1e-9 * size + TINY**3
    for _ in range(min(_ITERATIONS, gram.shape[1])):
        moved = gram @ direction + ridge * direction
        step = size / ((direction * moved).sum(1, keepdim=True) + floor)
        solution, residual = solution + step * direction, residual - step * moved
        size, before = (residual.square() / diagonal).sum(1, keepdim=True), size
        direction = residual / diagonal + size / (before + floor) * direction
    return solution
