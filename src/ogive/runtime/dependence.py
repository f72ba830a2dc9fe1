"""How a forecast's errors move together over steps and series: a Gaussian copula that leaves each step as it is.

A step's normal score is a sum of shocks: the series' own, one that all series share, and one for each group that it is
in. Each has its own covariance over the steps, a positive mix of `shapes`, so a shared shock may outlast the noise.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import numpy as np
from annotated_types import Interval, Len

from ogive.core import Spec
from ogive.core.arguments import Whole

_SHAPES = 24
_FIRST_STEPS, _MOST_STEPS = 24, 48  # at which a long horizon is fitted
_ASSUMED = 2.0  # forecasts: the weight of `_usual`
_WALK = 14  # the place of a random walk's errors among the shapes

Mix = Annotated[list[Annotated[float, Interval(ge=0, le=1e6)]], Len(_SHAPES, _SHAPES)]


class NormalScores(NamedTuple):
    """Held-out outcomes as normal scores. A table's rows are series of one step."""

    values: np.ndarray  # [W, H]; at a point mass, the mean score within it
    sharpness: np.ndarray  # [W, H] the share of a score's variance that its outcome shows; 0 where there is none
    series: np.ndarray  # [W]
    origin: np.ndarray  # [W] in steps

    def standardised(self) -> "NormalScores":
        """Forecasts may be widened on purpose, which must not pass for independence."""
        variance = (np.square(self.values).sum(0) + 5) / (self.sharpness.sum(0) + 5)
        return self._replace(values=self.values / np.sqrt(variance))


def shapes(spec: Spec, steps: np.ndarray) -> Any:
    """Covariances [H, H] between those `steps`, counted from 0. Saved models hold a weight for each, in this order."""
    ahead, last = spec.gap + 1.0 + steps, spec.gap + spec.horizon
    lag, earlier = np.abs(steps[:, None] - steps), np.minimum(ahead[:, None], ahead)

    def variance(kept: float, at: Any) -> Any:
        return at if kept == 1 else (1 - kept ** (2 * at)) / (1 - kept**2)

    for kept in (0.0, -0.6, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1.0):  # errors that fade at that rate
        yield kept**lag
    for kept in (-0.6, 0.6, 0.8, 0.9, 0.97, 1.0):  # those of a forecast of an autoregression
        yield kept**lag * variance(kept, earlier) / np.sqrt(np.outer(*[variance(kept, ahead)] * 2))
    for kept in (0.9, 1.0):  # the same, as a share that grows with the distance
        yield kept**lag * variance(kept, earlier) / variance(kept, last)
    yield np.outer(ahead, ahead) / last**2  # a wrong trend
    yield from (np.diag(share) for share in (ahead / last, 1 - ahead / last, 1 / ahead))
    cycle = next(iter(spec.seasons), 1)
    for narrowness in (1, 10, 1e6):  # a wrong pattern
        yield np.exp(-2 * narrowness * np.sin(np.pi * lag / cycle) ** 2)


def _usual() -> list[float]:
    """What is assumed of a series' errors before any are seen: half noise, half a random walk's."""
    return [0.5 * (place in (0, _WALK)) for place in range(_SHAPES)]


@dataclass(frozen=True)
class Dependence:
    """The weight of each of the `shapes` in each kind of shock."""

    own: Mix = field(default_factory=_usual)  # a series' own shock
    common: Mix = field(default_factory=lambda: [0.0] * _SHAPES)
    groups: dict[str, Mix] = field(default_factory=dict)  # by the column whose levels they are
    stretches: Whole = 0  # of time, each a horizon long, that it was learned from

    @classmethod
    def fit(cls, scores: NormalScores, spec: Spec, groups: Mapping[str, np.ndarray]) -> "Dependence":
        """Matches the mean products of scores: within a series, between any two, and between two of one group.

        `groups` has each series' level, from 0, in each column that could hold shared shocks.
        """
        spread_out = np.linspace(0, spec.horizon - 1, _MOST_STEPS)
        steps = np.unique(np.r_[: min(spec.horizon, _FIRST_STEPS), spread_out].astype(int))
        basis = np.stack(list(shapes(spec, steps))).reshape(_SHAPES, -1)
        scores = scores.standardised()
        scores = scores._replace(values=scores.values[:, steps], sharpness=scores.sharpness[:, steps])
        stretches = len(np.unique(scores.origin // spec.horizon))

        # Forecasts share a shock if they have one origin and one level. For the common shock, None, all have level 0.
        levels = {None: 0 * scores.series} | {name: of_series[scores.series] for name, of_series in groups.items()}
        sharing = {name: _joined(scores.origin, level) for name, level in levels.items()}
        sharing = {name: sets for name, sets in sharing.items() if _pairs(sets)}

        equations = [_within_a_series(scores, basis, spec.horizon, len(sharing))]
        for name, sets in sharing.items():
            equations.append(_between_series(scores, levels[name], sets, list(sharing.values())))
        of_a_series, *mixes = _solved(equations, basis)

        # Few shared shocks were seen, so their size is unsure. As in Student's t, that asks for a wider total.
        shared = {}
        for name, mix in zip(sharing, mixes, strict=True):
            shocks_seen = stretches * len(np.unique(levels[name]))
            shared[name] = (mix * (1 + 2 / max(shocks_seen, 2))).tolist()
        common = shared.pop(None, [0.0] * _SHAPES)
        return cls(of_a_series.tolist(), common, shared, stretches)  # type: ignore[arg-type]

    def roots(self, spec: Spec) -> list[np.ndarray]:
        """[H, H] the symmetric root of each covariance: own, common and the groups'. Their variances add up to 1."""
        mixes, steps = np.array([self.own, self.common, *self.groups.values()]), np.arange(spec.horizon)
        covariances = np.zeros((len(mixes), spec.horizon, spec.horizon))
        for weights, shape in zip(mixes.T, shapes(spec, steps), strict=True):
            covariances += weights[:, None, None] * shape
        covariances[0, steps, steps] += (1 - np.einsum("chh->h", covariances)).clip(0)
        sizes = np.sqrt(np.einsum("chh->h", covariances))
        return [root(each / np.outer(sizes, sizes)) for each in covariances]

    def correlation(self, spec: Spec) -> np.ndarray:
        """[H, H] between the normal scores of one forecast's steps."""
        return np.sum([each @ each for each in self.roots(spec)], 0)


class _Equation(NamedTuple):
    """The mean products of some pairs of forecasts' scores, which the shocks that they share must explain."""

    overlap: np.ndarray  # for each kind of shock, the share of these pairs that have it in common
    products: np.ndarray  # [H, H]
    weights: np.ndarray  # [H, H]
    size: float  # how many series would be added up in a total of such pairs


def _within_a_series(scores: NormalScores, basis: np.ndarray, horizon: int, shared_kinds: int) -> _Equation:
    """Each forecast with itself. Where the evidence is thin, the products are pulled towards what is `_usual`."""
    forecasts = len(np.unique(_joined(scores.origin // horizon, scores.series)))
    products, counts = scores.values.T @ scores.values, scores.sharpness.T @ scores.sharpness
    evidence = forecasts * counts / max(counts.max(), 1e-9)
    usual = (_usual() @ basis).reshape(counts.shape)
    products = (evidence * products / counts.clip(1e-9) + _ASSUMED * usual) / (evidence + _ASSUMED)
    np.fill_diagonal(products, 1)
    weights = (evidence + _ASSUMED) / (forecasts + _ASSUMED) + 2 * np.eye(len(counts))  # the variances are exact
    return _Equation(np.ones(1 + shared_kinds), products, weights, 1.0)


def _between_series(scores: NormalScores, levels: np.ndarray, sets: np.ndarray, kinds: list[np.ndarray]) -> _Equation:
    """The pairs of different forecasts in one of the `sets`. `kinds` has the sets of every kind of shared shock."""
    products, counts = _between(scores.values, sets), _between(scores.sharpness, sets)
    overlap = [_pairs(_joined(sets, others)) / _pairs(sets) for others in kinds]
    _, level_of_series = np.unique(np.c_[scores.series, levels], axis=0).T
    largest_group = np.bincount(level_of_series).max()
    return _Equation(np.r_[0, overlap], products / counts.clip(1e-9), counts / max(counts.max(), 1e-9), largest_group)


def _solved(equations: list[_Equation], basis: np.ndarray) -> np.ndarray:
    """[kinds, shapes] the mixes that fit best, by weighted least squares."""
    unknowns = _SHAPES * len(equations)
    gram, aims = np.zeros((unknowns, unknowns)), np.zeros(unknowns)
    for overlap, products, weights, size in equations:
        # A total's variance follows 1 / size plus the mean correlation, so errors count relative to that.
        mean_correlation = abs(np.vdot(products, weights)) / max(weights.sum(), 1e-9)
        weights = weights.ravel() / (mean_correlation + 1 / size) ** 2
        gram += np.kron(np.outer(overlap, overlap), (basis * weights) @ basis.T)
        aims += np.kron(overlap, basis @ (weights * products.ravel()))
    return _least_squares_above_zero(gram, aims).reshape(-1, _SHAPES)


def root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric square root."""
    sizes, axes = np.linalg.eigh(covariance)
    return (axes * np.sqrt(sizes.clip(0))) @ axes.T


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number from 0 for each combination."""
    return np.unique((first - first.min()) * (second.max() + 1) + second, return_inverse=True)[1]


def _pairs(sets: np.ndarray) -> int:
    sizes = np.bincount(sets)
    return int(sizes @ (sizes - 1))


def _between(values: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """[H, H] the sum of products over all pairs of different rows of one set."""
    sums = np.zeros((sets.max() + 1, values.shape[1]))
    np.add.at(sums, sets, values)
    return sums.T @ sums - values.T @ values


def _least_squares_above_zero(gram: np.ndarray, aims: np.ndarray) -> np.ndarray:
    """Lawson and Hanson's active set method, on the normal equations."""
    scale = np.sqrt(gram.diagonal().clip(1e-30))
    gram, aims = gram / np.outer(scale, scale) + 1e-9 * np.eye(len(aims)), aims / scale
    solution = np.zeros(len(aims))
    for _ in range(3 * len(aims)):
        slopes = np.where(solution > 0, 0, aims - gram @ solution)
        if slopes.max() <= 1e-7 * np.abs(aims).max():
            break
        free = (solution > 0) | (np.arange(len(aims)) == slopes.argmax())
        while free.any():
            best = np.zeros(len(aims))
            best[free] = np.linalg.solve(gram[np.ix_(free, free)], aims[free])
            if not (below := best < 0).any():
                solution = best
                break
            ways = solution[below] / (solution[below] - best[below])
            solution += ways.min() * (best - solution)
            free[np.flatnonzero(below)[ways.argmin()]] = False
    return solution / scale
