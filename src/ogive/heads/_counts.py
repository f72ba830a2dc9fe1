"""The zero-inflated negative binomial, of which the Poisson is a limit, in operators that compile and export."""

from typing import NamedTuple

import torch
from torch import Tensor

LARGEST = 35.0  # logarithm of a mean
_CELLS = 256


def log_rising(start: Tensor, count: Tensor) -> Tensor:
    """lgamma(start + count) - lgamma(start), by Stirling's series. It stays accurate in float32 for a large start."""

    def series(x: Tensor) -> Tensor:
        inverse = 1 / (x * x)
        return (1 / 12 - inverse * (1 / 360 - inverse / 1260)) / x

    low = start + 4
    shifted = (low - 0.5) * _log1p(count / low) + count * ((low + count).log() - 1) + series(low + count) - series(low)
    first, second = ((1 + count / (start + step)) * (1 + count / (start + step + 1)) for step in (0, 2))
    return shifted - first.log() - second.log()


def _log1p(x: Tensor) -> Tensor:
    """ONNX has only log(1 + x), which loses a small x."""
    return torch.where(x < 1e-4, x * (1 - x / 2), torch.log1p(x)) if torch.jit.is_tracing() else torch.log1p(x)


def _parts(numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The negative binomial's own log-mean and size, and the logarithm of the chance that a count comes from it."""
    log_mean, log_dispersion, zeros = numbers.unbind(-1)
    log_kept = -_log1p(zeros.clamp(max=10).exp())
    return (log_mean - log_kept).clamp(-LARGEST, LARGEST), (-log_dispersion.clamp(-20, 8)).exp(), log_kept


def _log_plain(log_mean: Tensor, size: Tensor, count: Tensor) -> Tensor:
    ways = log_rising(size, count) - log_rising(torch.ones_like(count), count)
    return ways + count * (log_mean - size.log()) - (size + count) * _log1p(log_mean.exp() / size)


def log_mass(numbers: Tensor, count: Tensor) -> Tensor:
    """`numbers` [..., 3] are the logarithms of the whole mean and of the dispersion, and an extra zero's log-odds."""
    log_mean, size, log_kept = _parts(numbers)
    plain = _log_plain(log_mean, size, count)
    at_zero = (plain.exp() + numbers[..., 2].clamp(-60, 10).exp()).log()
    return log_kept + torch.where(count > 0, plain, at_zero)


class CountTable(NamedTuple):
    """Whole numbers in G cells, evenly spread within each. A cell holds those above `starts`, up to `ends`."""

    starts: Tensor  # [n, G]
    ends: Tensor
    mass: Tensor
    zero: Tensor  # [n, 1] a further point mass on 0

    def quantiles(self, levels: Tensor) -> Tensor:
        """[n, k] at `levels` [k] or [n, k]."""
        inner, cumulative = (levels - self.zero) / (1 - self.zero), self.mass.cumsum(1)
        cell = count_below(cumulative, inner).clamp(max=self.mass.shape[1] - 1)
        start, end, mass, up_to = (part.gather(1, cell) for part in (self.starts, self.ends, self.mass, cumulative))
        way = 1 - (up_to - inner) / mass.clamp(min=1e-300)
        values = torch.maximum(torch.minimum(start + (way * (end - start)).ceil(), end), start + 1)
        return torch.where(inner > 0, values, torch.zeros_like(values))

    def cdf(self, points: Tensor) -> Tensor:
        """[n, k] at `points` [n, k]."""
        cell = count_below(self.ends, points.floor()).clamp(max=self.mass.shape[1] - 1)
        start, end, mass, up_to = (p.gather(1, cell) for p in (self.starts, self.ends, self.mass, self.mass.cumsum(1)))
        inner = up_to - mass * ((end - points.floor()) / (end - start)).clamp(0, 1)
        return (self.zero + (1 - self.zero) * inner.clamp(0, 1)) * (points >= 0)


def count_below(rising: Tensor, values: Tensor) -> Tensor:
    """How many of `rising`, [G] or [n, G], are less than each of `values`. ONNX has no sorted search."""
    if torch.jit.is_tracing() or torch.compiler.is_exporting():
        return (rising.unsqueeze(-2) < values.unsqueeze(-1)).sum(-1)
    return torch.searchsorted(rising.contiguous(), values.contiguous())


def tabulated(numbers: Tensor) -> CountTable:
    """From float64 `numbers` [n, 3]. A cell is one count where 256 of them suffice; else the upper cells widen."""
    log_mean, size, log_kept = (part.unsqueeze(1) for part in _parts(numbers))
    mean = log_mean.exp()
    tail = 1 + mean / size  # the variance over the mean, and the reach of the upper tail
    lowest = (mean - 9 * (mean * tail).sqrt()).floor().clamp(min=0)
    span = mean + 9 * (mean * tail).sqrt() + 30 * tail - lowest
    is_exported = torch.jit.is_tracing() or torch.compiler.is_exporting()
    cells = torch.arange(_CELLS + 1 if is_exported else int(span.max().clamp(max=_CELLS)) + 1, device=mean.device)
    edges = lowest - 1 + cells + ((span - _CELLS).clamp(min=0) * (cells.double() / _CELLS) ** 3).floor()
    starts, ends = edges[:, :-1], edges[:, 1:]
    mass = _log_plain(log_mean, size, (starts + ends + 1) / 2).exp() * (ends - starts)
    return CountTable(starts, ends, mass / mass.sum(1, keepdim=True), 1 - log_kept.exp())
