"""What the training series say about a new one, of which only the static columns are known."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Len

from ogive.core.arguments import NonNegative, Positive, Whole
from ogive.encoding.columns import USUAL_LEVELS
from ogive.encoding.encoder import Arrays, Encoder
from ogive.encoding.series.history import History

_FEWEST_SERIES = 8  # fewer say too little of how series differ
_MOST_SERIES = 4000  # a sample of this many bounds the time of the fit
_SAVED_SERIES = 32  # whose departures are saved, which keeps model.json small
_LEVEL_STEPS = 24  # at least so many latest steps give a series its level; rounded up to whole cycles
_LONGEST_CYCLE = 400  # steps; a year of days still fits
_MOST_CODES = 256  # levels that get an effect, which bounds the size of the regression
_STATIC = ("static_numeric", "static_categorical")
_DEPARTURE_RANKS = (np.arange(16) + 0.5) / 16  # the quantiles that are saved of each peer's values
_MISS_RANKS = (np.arange(50) + 0.5) / 50  # and of the regression's misses
_NORMAL_SCORES = np.array([NormalDist().inv_cdf(level) for level in USUAL_LEVELS])
_GOLDEN = 0.618  # its multiples, less their whole parts, spread evenly however many there are
_SMALL_LEVEL = 0.05  # the quantile of the levels' sizes from which the units to try are counted
_PENALTIES = (0.03, 0.3, 3, 30, 1e6)  # of the ridge; the last turns the static columns off
_MOST_SINH = 100  # keeps a level finite, whatever its static columns


class _Regression(NamedTuple):
    unit: float
    effects: np.ndarray  # [F]
    misses: np.ndarray  # [series] each from a fit without that series
    loss: float


@dataclass(frozen=True)
class Peers:
    """A regression on the static columns gives asinh(level / unit), where a level is a series' latest mean.

    Its misses give the levels that a new series may have, and the peer nearest to each lends its values around it.
    """

    unit: Positive
    codes: list[tuple[Whole, Whole]]  # the categorical slots and codes that have an effect
    effects: list[float]  # of each of `_features`
    intercept: float
    doubts: list[NonNegative]  # the variance that each column explains
    misses: Annotated[list[float], Len(1)]  # quantiles, each from a fit without its series
    levels: Annotated[list[float], Len(1)]
    relative: bool  # whether `departures` are shares of the level
    # Quantiles of each peer's latest values, less its level.
    departures: list[Annotated[list[float], Len(len(_DEPARTURE_RANKS), len(_DEPARTURE_RANKS))]]
    ranks: Annotated[list[tuple[Positive, Positive]], Len(1)]  # their beta distribution at each point of the cycle

    def check(self, encoder: Encoder) -> None:
        """Raise a `ValueError` unless the saved fields suit each other and the static columns."""
        is_consistent = (
            len(self.departures) == len(self.levels)
            and len(self.doubts) == len(encoder.columns)
            and len(self.effects) == 2 * encoder.spec.numeric + len(self.codes)
            and all(slot < len(encoder.spec.levels) for slot, _ in self.codes)
        )
        if not is_consistent:
            raise ValueError("the peers do not match the static columns")

    @classmethod
    def fit(
        cls, history: History, ends: np.ndarray, encoder: Encoder, arrays: Arrays, seasons: list[int]
    ) -> "Peers | None":
        """Learn from each series' latest values before `ends`. Gives `None` if too few series have any."""
        panel, random = history.panel, np.random.default_rng(0)
        extent = panel.extent(history.observed & panel.before(ends))
        series = random.permutation(np.flatnonzero(extent.is_any))[:_MOST_SERIES]
        if len(series) < _FEWEST_SERIES:
            return None
        cycle = max((season for season in seasons if season <= _LONGEST_CYCLE), default=1)
        steps_back = np.arange(cycle * math.ceil(_LEVEL_STEPS / cycle))
        positions = extent.end[series, None] - 1 - steps_back
        positions = np.where(positions >= extent.first[series, None], positions, 0)
        values = history.values[positions]  # [series, steps], NaN where there is none
        levels, is_relative = np.nanmean(values, 1), bool(np.nanmin(values) >= 0)

        static = {name: array[series] for name, array in arrays.items() if name in _STATIC}
        codes = _common_codes(static)
        features, column_of_feature = _features(encoder, static, codes, len(series))
        unit, effects, misses, _ = _best_regression(features - features.mean(0), levels)
        parts = [features @ (effects * (column_of_feature == column)) for column in range(len(encoder.columns))]
        widening = 1 + 2 / len(misses)  # few misses understate the range of the next

        saved = _evenly_chosen(levels)
        phases = panel.ticks(positions) // panel.frequency.stride % cycle
        return cls(
            unit=unit,
            codes=codes,
            effects=effects.tolist(),
            intercept=float((np.arcsinh(levels / unit) - features @ effects).mean()),
            doubts=_rounded(np.array([part.var() for part in parts])),
            misses=_rounded(np.quantile(misses, _MISS_RANKS, method="weibull") * widening),
            levels=levels[saved].tolist(),
            relative=is_relative,
            departures=_departures(values[saved], levels[saved], is_relative),
            ranks=_rank_distributions(values, phases, cycle, random),
        )

    def likely(self, encoder: Encoder, static: Arrays, blanks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each series' middle level on the regression's scale, and the stretch of its misses.

        The misses are stretched by the variance that its blank columns, and its levels with no effect, would explain.
        """
        features, column_of_feature = _features(encoder, static, self.codes, len(blanks))
        is_unknown = blanks.copy()
        for column in encoder.stand_ins().owners["categorical"]:
            is_unknown[:, column] = ~features[:, column_of_feature == column].any(1)
        added_variance = is_unknown @ np.array(self.doubts)
        stretch = np.sqrt(1 + added_variance / max(np.var(self.misses), 1e-30))
        return self.intercept + features @ np.array(self.effects), stretch

    def sample(self, middle: np.ndarray, stretch: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give values and their weights [n, S], from what `likely` gave, at `steps` counted from tick 0."""
        drawn = middle[:, None] + stretch[:, None] * np.array(self.misses)  # [n, misses] on the regression's scale
        peers = np.arcsinh(np.array(self.levels) / self.unit)
        nearest_peer = np.searchsorted((peers[1:] + peers[:-1]) / 2, drawn)
        departures = np.array(self.departures)[nearest_peer]  # [n, misses, ranks]
        levels = self.unit * np.sinh(drawn.clip(-_MOST_SINH, _MOST_SINH))[..., None]
        values = levels.clip(0) * (1 + departures) if self.relative else levels + departures

        alpha, beta = np.array(self.ranks)[steps % len(self.ranks)].T[..., None]
        log_density = (alpha - 1) * np.log(_DEPARTURE_RANKS) + (beta - 1) * np.log1p(-_DEPARTURE_RANKS)
        weights = np.exp(log_density - log_density.max(1, keepdims=True))
        return values.reshape(len(steps), -1), np.tile(weights, len(self.misses))


@dataclass(frozen=True)
class Newcomers:
    """What forecasts the series with no history. Each array has one value for each of their output rows."""

    peers: Peers
    rows: np.ndarray  # among all the output rows
    middle: np.ndarray  # see `Peers.likely`
    stretch: np.ndarray
    steps: np.ndarray
    exposure: np.ndarray

    def only(self, rows: np.ndarray) -> "Newcomers":
        """Returns the newcomers among these output rows, numbered as they are there."""
        places = np.flatnonzero(np.isin(rows, self.rows))
        at = np.searchsorted(self.rows, rows[places])
        return Newcomers(self.peers, places, self.middle[at], self.stretch[at], self.steps[at], self.exposure[at])

    def sample(self, part: slice) -> tuple[np.ndarray, np.ndarray]:
        """Returns outcomes in the target's units and their weights, both [rows, samples], for a part of the rows."""
        values, weights = self.peers.sample(self.middle[part], self.stretch[part], self.steps[part])
        return values * self.exposure[part, None], weights


def _common_codes(static: Arrays) -> list[tuple[int, int]]:
    """List the slots and codes of the commonest levels, among those that several series share."""
    counts = {
        (slot, code): count
        for slot, codes in enumerate(static.get("static_categorical", np.empty((0, 0))).T)
        for code, count in enumerate(np.bincount(codes))
        if code and count > 1
    }
    return sorted(counts, key=lambda level: -counts[level])[:_MOST_CODES]


def _features(
    encoder: Encoder, static: Arrays, codes: list[tuple[int, int]], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Make the regression's features [count, F], and give the column that each comes from [F].

    A number gives two, each within about 1 of 0: its value, kept near the usual range, and the normal score of its
    rank. Then comes a flag for each of the `codes`.
    """
    stand_ins, features = encoder.stand_ins(), []
    for slot, usual in enumerate(np.sort(stand_ins.usual["numeric"], axis=0).T):
        values, half_range = static["static_numeric"][:, slot], np.ptp(usual) / 2
        bounded = values.clip(usual[0] - half_range, usual[-1] + half_range)
        features.append((bounded - usual.mean()) / (half_range or 1))
        features.append(np.interp(values, usual, _NORMAL_SCORES) / 2)
    features += [static["static_categorical"][:, slot] == code for slot, code in codes]
    flagged_slots = [slot for slot, _ in codes]
    columns = np.r_[stand_ins.owners["numeric"].repeat(2), stand_ins.owners["categorical"][flagged_slots]]
    return np.array(features, np.float64).reshape(-1, count).T, columns


def _best_regression(features: np.ndarray, levels: np.ndarray) -> _Regression:
    """Choose the unit and penalty of the ridge regression under which left-out levels are likeliest."""
    eigenvalues, axes = np.linalg.eigh(features.T @ features)
    rotated, regressions = features @ axes, []
    for unit in _units_to_try(levels):
        scaled = np.arcsinh(levels / unit)
        centred = scaled - scaled.mean()
        log_slope = np.log(np.hypot(levels, unit)).mean()  # of sinh, which makes losses in unlike units comparable
        for penalty in _PENALTIES:
            effects = rotated.T @ centred / (eigenvalues + penalty)
            leverage = rotated**2 @ (1 / (eigenvalues + penalty))
            misses = (centred - rotated @ effects) / (1 - 1 / len(levels) - leverage)
            loss = np.log(np.abs(misses).mean() + 1e-300) + log_slope
            regressions.append(_Regression(unit, axes @ effects, misses, loss))
    return min(regressions, key=lambda regression: regression.loss)


def _units_to_try(levels: np.ndarray) -> list[float]:
    """A small unit makes the scale logarithmic, and a large one linear. Only positive levels allow the smallest."""
    small = float(np.quantile(np.abs(levels[levels != 0]), _SMALL_LEVEL)) if levels.any() else 1.0
    smallest_factor = 0.1 if levels.min() > 0 else 1
    return [small * factor for factor in (smallest_factor, 3, 30, 1e4)]


def _evenly_chosen(levels: np.ndarray) -> np.ndarray:
    """Choose the series to save, evenly spaced in the rising order of their levels."""
    ranks = (np.arange(_SAVED_SERIES) + 0.5) * len(levels) / _SAVED_SERIES
    return np.argsort(levels)[np.unique(ranks.astype(int))]


def _departures(values: np.ndarray, levels: np.ndarray, is_relative: bool) -> list[list[float]]:
    """Give quantiles of each peer's values around its level.

    Each peer's lie at slightly different ranks, so that together they hold the rare values too.
    """
    shifts = (np.arange(len(levels)) * _GOLDEN % 1 - 0.5) / len(_DEPARTURE_RANKS)
    departures = []
    for peer_values, level, shift in zip(values, levels, shifts, strict=True):
        quantiles = np.nanquantile(peer_values, _DEPARTURE_RANKS + shift, method="inverted_cdf")
        size = level if is_relative and level > 0 else 1
        departures.append(_rounded((quantiles - level) / size))
    return departures


def _rank_distributions(
    values: np.ndarray, phases: np.ndarray, cycle: int, random: np.random.Generator
) -> list[tuple[float, float]]:
    """Fit by moments the beta distribution of a value's rank within its series, at each point of the cycle."""
    is_present = ~np.isnan(values)
    order = np.lexsort((random.random(values.shape), values))  # ties fall at random
    ranks = (order.argsort(1) + 0.5) / is_present.sum(1, keepdims=True)
    count, total, squares = (np.bincount(phases[is_present], ranks[is_present] ** power, cycle) for power in range(3))
    # Three uniform ranks, of mean 1/2 and mean square 1/3, are added to steady the fit on few series.
    mean, mean_square = (total + 3 / 2) / (count + 3), (squares + 1) / (count + 3)
    strength = (mean - mean_square) / (mean_square - mean**2)
    return list(zip(_rounded(mean * strength), _rounded((1 - mean) * strength), strict=True))


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.4g}") for value in values]
