"""The one form that every prediction takes: quantiles at fixed levels, joined by straight lines in logit(level).

The first and last lines run on for ever, which makes the tails exponential.
"""

import functools

import numpy as np
import torch
from torch import Tensor

from ogive.heads import count_below

_TAIL = [1e-5, 1e-4, 0.001, 0.0025, 0.005, 0.01, 0.015]
LEVELS = torch.tensor([*_TAIL, *(i / 40 for i in range(1, 40)), *(1 - t for t in _TAIL[::-1])], dtype=torch.float64)
MEDIAN = len(LEVELS) // 2
SCORES = torch.special.ndtri(LEVELS).float()  # a standard normal's quantiles
_FINE = 2**14  # steps to a standard deviation
_LOGITS = (LEVELS / (1 - LEVELS)).log()
_EDGES = torch.cat([LEVELS.new_zeros(1), (LEVELS[1:] + LEVELS[:-1]) / 2, LEVELS.new_ones(1)])
WIDTHS = _EDGES.diff()  # the share of all levels that each one stands for


def place(level: float) -> int:
    """The position of the grid level nearest to `level`."""
    return int((LEVELS - level).abs().argmin())


def interpolate(knots: Tensor, levels: Tensor) -> Tensor:
    """Quantiles [n, k] from `knots` [n, K], at `levels` [k] or [n, k]."""
    logits = (levels / (1 - levels)).log()
    left = count_below(_LOGITS[1:-1] - 1e-13, logits)
    way = (logits - _LOGITS[left]) / (_LOGITS[left + 1] - _LOGITS[left])
    left = left + torch.zeros_like(knots[:, :1], dtype=torch.int64)
    low, high = knots.gather(1, left), knots.gather(1, left + 1)
    values = torch.where(high > low, low + way * (high - low), low)
    return torch.where(way <= 1, torch.minimum(values, high), values)  # rounding must not carry it past the next knot


def reading_at(logits: Tensor) -> Tensor:
    """The matrix [K, k] that takes knots to their quantiles at the levels with those `logits` [k]."""
    left = count_below(_LOGITS[1:-1], logits)
    way, picks = (logits - _LOGITS[left]) / (_LOGITS[left + 1] - _LOGITS[left]), torch.eye(len(LEVELS))
    return (picks[:, left] * (1 - way) + picks[:, left + 1] * way).float()


def logits_at(knots: Tensor, values: Tensor) -> Tensor:
    """The logits [k] of the levels at which one row of rising `knots` [K] passes `values` [k]."""
    left = (torch.searchsorted(knots, values) - 1).clamp(0, len(LEVELS) - 2)
    way = (values - knots[left]) / (knots[left + 1] - knots[left]).clamp(min=1e-12)
    return _LOGITS[left] + way * (_LOGITS[left + 1] - _LOGITS[left])


def at_scores(knots: Tensor, scores: Tensor) -> Tensor:
    """As `interpolate`, at normal scores [n, k] within 8 of 0. Their places come from a table, which is far quicker."""
    places = _places().index_select(0, scores.mul(_FINE).add_(8 * _FINE).int().flatten()).view_as(scores)
    left = places.long().clamp_(0, len(LEVELS) - 2)
    return knots.gather(1, left).addcmul_(knots.diff().gather(1, left), places.sub_(left))


@functools.cache
def _places() -> Tensor:
    levels = torch.special.ndtr((torch.arange(16 * _FINE + 1, dtype=torch.float64) + 0.5) / _FINE - 8)
    return interpolate(torch.arange(len(LEVELS), dtype=torch.float64).unsqueeze(0), levels)[0].float()


def invert(knots: Tensor, values: Tensor) -> Tensor:
    """The levels [n, k] at which `knots` [n, K] pass `values` [n, k]."""
    left = (torch.searchsorted(knots.contiguous(), values.contiguous(), right=True) - 1).clamp(0, len(LEVELS) - 2)
    low, high = knots.gather(1, left), knots.gather(1, left + 1)
    beyond_flat_end = torch.where(values >= high, torch.inf, -torch.inf)
    way = torch.where(high > low, (values - low) / (high - low), beyond_flat_end)
    return torch.where(values.isnan(), values, (_LOGITS[left] + way * (_LOGITS[left + 1] - _LOGITS[left])).sigmoid())


def _mean_weights() -> Tensor:
    """The integral over all levels of each knot's share in the quantile function."""
    area = torch.nn.functional.softplus(_LOGITS)  # of the sigmoid
    mean_levels = area.diff() / _LOGITS.diff()
    return torch.cat([mean_levels, torch.ones(1)]) - torch.cat([torch.zeros(1), mean_levels])


MEAN_WEIGHTS = _mean_weights()


def of_sample(values: Tensor, weights: Tensor | None = None) -> Tensor:
    """The knots [K] of a weighted sample. Beyond its last few values, the tails go on as they began."""
    sample, order = values.double().flatten().sort()
    mass = torch.ones_like(sample) if weights is None else weights.double().flatten()[order]
    sample, mass = sample[mass > 0], mass[mass > 0]
    positions = (mass.cumsum(0) - mass / 2) / mass.sum()
    knots = torch.from_numpy(np.interp(LEVELS.numpy(), positions.numpy(), sample.numpy()))
    edge = min(int(torch.searchsorted(LEVELS, 2 / len(sample))), place(0.25))
    inner = max(place(10 * float(LEVELS[edge])), edge + 1) if LEVELS[edge] < 0.03 else MEDIAN
    for end, start, tail in ((edge, inner, slice(edge)), (-1 - edge, -1 - inner, slice(len(LEVELS) - edge, None))):
        slope = (knots[end] - knots[start]) / (_LOGITS[end] - _LOGITS[start])
        knots[tail] = knots[end] + slope * (_LOGITS[tail] - _LOGITS[end])
    return knots


def of_mixture(knots: Tensor, shares: Tensor) -> Tensor:
    """The knots [n, K] of a mixture of D distributions [n, D, K] with `shares` [n, D]."""
    return of_samples(knots.flatten(1), (shares.unsqueeze(-1) * WIDTHS).flatten(1))


def of_samples(samples: Tensor, weights: Tensor) -> Tensor:
    """The knots [n, K] of weighted samples [n, S], which end where the samples do."""
    values, order = samples.double().sort(1)
    mass = weights.gather(1, order)
    positions = (mass.cumsum(1) - mass / 2) / mass.sum(1, keepdim=True)
    left = count_below(positions[:, 1:-1], LEVELS.expand(len(values), -1))
    low, high, start, end = (part.gather(1, left + step) for part in (values, positions) for step in (0, 1))
    return low + (high - low) * ((LEVELS - start) / (end - start).clamp(min=1e-300)).clamp(0, 1)


def in_order(predicted: Tensor, parameter_count: int) -> Tensor:
    """A prediction [..., P] with its quantiles sorted, since those of a plugin's own or of `Anchored` may cross."""
    if predicted.shape[-1] == parameter_count:  # a likelihood has no quantiles
        return predicted
    knots, parameters = predicted[..., : len(LEVELS)], predicted[..., len(LEVELS) :]
    is_exporting = torch.jit.is_tracing() or torch.compiler.is_exporting()
    if is_exporting or (knots.diff() < 0).any():
        return torch.cat([knots.sort(-1).values, parameters], -1)
    return predicted
