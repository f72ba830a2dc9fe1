"""What the training series say about a new one, of which only the static columns are known."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Annotated

import numpy as np
from annotated_types import Len

from ogive.core.arguments import NonNegative, Positive, Whole
from ogive.encoding.columns import USUAL
from ogive.encoding.encoder import Arrays, Encoder
from ogive.encoding.series.history import History

_FEWEST, _MOST, _KEPT = 8, 4000, 32  # series: to learn from, and to save
_SHORTEST, _LONGEST = 24, 400  # steps that give a series its level
_MOST_CODES = 256
_STATIC = ("static_numeric", "static_categorical")
_RANKS = (np.arange(16) + 0.5) / 16
_MISSES = (np.arange(50) + 0.5) / 50
_SCORES = np.array([NormalDist().inv_cdf((rank + 0.5) / USUAL) for rank in range(USUAL)])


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
    departures: list[Annotated[list[float], Len(len(_RANKS), len(_RANKS))]]  # quantiles of each peer's latest values
    ranks: Annotated[list[tuple[Positive, Positive]], Len(1)]  # their beta distribution at each point of the cycle

    def check(self, encoder: Encoder) -> None:
        sizes = len(self.departures), len(self.doubts), len(self.effects)
        if sizes != (len(self.levels), len(encoder.columns), 2 * encoder.spec.numeric + len(self.codes)) or any(
            slot >= len(encoder.spec.levels) for slot, _ in self.codes
        ):
            raise ValueError("the peers do not match the static columns")

    @classmethod
    def fit(
        cls, history: History, ends: np.ndarray, encoder: Encoder, arrays: Arrays, seasons: list[int]
    ) -> "Peers | None":
        """From the latest values before `ends`; `None` if too few series have any."""
        panel, random = history.panel, np.random.default_rng(0)
        cycle = max([1, *(season for season in seasons if season <= _LONGEST)])
        first, end = panel.extent(history.observed & panel.before(ends))
        series = random.permutation(np.flatnonzero(end > first))[:_MOST]
        if len(series) < _FEWEST:
            return None
        at = end[series, None] - 1 - np.arange(cycle * -(-_SHORTEST // cycle))
        at = np.where(at >= first[series, None], at, 0)
        values = history.values[at]
        levels, relative = np.nanmean(values, 1), bool(np.nanmin(values) >= 0)

        static = {name: part[series] for name, part in arrays.items() if name in _STATIC}
        codes = _common(static)
        features, columns = _features(encoder, static, codes, len(series))
        unit, effects, misses = _regression(features - features.mean(0), levels)
        doubts = [(features @ (effects * (columns == column))).var() for column in range(len(encoder.columns))]

        kept = np.argsort(levels)[np.unique(((np.arange(_KEPT) + 0.5) * len(levels) / _KEPT).astype(int))]
        # Each peer's quantiles lie at other ranks, so that together they hold the rare values too.
        shifts = (np.arange(len(kept)) * 0.618 % 1 - 0.5) / len(_RANKS)
        departures = [
            np.nanquantile(values[peer], _RANKS + shift, method="inverted_cdf") - levels[peer]
            for peer, shift in zip(kept, shifts, strict=True)
        ]
        sizes = np.where(relative & (levels[kept] > 0), levels[kept], 1)
        return cls(
            unit=unit,
            codes=codes,
            effects=effects.tolist(),
            intercept=float((np.arcsinh(levels / unit) - features @ effects).mean()),
            doubts=_rounded(np.array(doubts)),
            misses=_rounded(np.quantile(misses, _MISSES, method="weibull") * (1 + 2 / len(misses))),
            levels=levels[kept].tolist(),
            relative=relative,
            departures=[_rounded(own / size) for own, size in zip(departures, sizes, strict=True)],
            ranks=_ranks(values, panel.ticks(at) // panel.frequency.stride % cycle, cycle, random),
        )

    def likely(self, encoder: Encoder, static: Arrays, blanks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each series' middle level on the regression's scale, and the stretch of its misses for unknown columns."""
        features, columns = _features(encoder, static, self.codes, len(blanks))
        unknown = blanks.copy()
        for column in encoder.stand_ins()[0]["categorical"]:
            unknown[:, column] = ~features[:, columns == column].any(1)
        stretch = np.sqrt(1 + unknown @ np.array(self.doubts) / max(np.var(self.misses), 1e-30))
        return self.intercept + features @ np.array(self.effects), stretch

    def sample(self, middle: np.ndarray, stretch: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and their weights [n, S], from what `likely` gave, at `steps` counted from tick 0."""
        drawn = middle[:, None] + stretch[:, None] * np.array(self.misses)
        own = np.arcsinh(np.array(self.levels) / self.unit)
        departures = np.array(self.departures)[np.searchsorted((own[1:] + own[:-1]) / 2, drawn)]
        levels = self.unit * np.sinh(drawn.clip(-100, 100))[..., None]
        values = levels.clip(0) * (1 + departures) if self.relative else levels + departures
        high, low = np.array(self.ranks)[steps % len(self.ranks)].T[..., None]
        odds = (high - 1) * np.log(_RANKS) + (low - 1) * np.log1p(-_RANKS)
        return values.reshape(len(steps), -1), np.tile(np.exp(odds - odds.max(1, keepdims=True)), len(self.misses))


def _common(static: Arrays) -> list[tuple[int, int]]:
    """The commonest levels, of those that several series share."""
    counts = sorted(
        (-int(count), slot, code)
        for slot, codes in enumerate(static.get("static_categorical", np.empty((0, 0))).T)
        for code, count in enumerate(np.bincount(codes))
        if code and count > 1
    )
    return [(slot, code) for _, slot, code in counts[:_MOST_CODES]]


def _features(
    encoder: Encoder, static: Arrays, codes: list[tuple[int, int]], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """[count, F] each number as it is and by its rank, then flags of the `codes`; and the column of each [F]."""
    owners, usual = encoder.stand_ins()
    features = []
    for slot, known in enumerate(np.sort(usual["numeric"], axis=0).T):
        values, reach = static["static_numeric"][:, slot], np.ptp(known)
        features.append((values.clip(known[0] - reach / 2, known[-1] + reach / 2) - known.mean()) / (reach / 2 or 1))
        features.append(np.interp(values, known, _SCORES) / 2)
    features += [static["static_categorical"][:, slot] == code for slot, code in codes]
    columns = np.r_[owners["numeric"].repeat(2), owners["categorical"][[slot for slot, _ in codes]]]
    return np.array(features, np.float64).reshape(-1, count).T, columns


def _regression(features: np.ndarray, levels: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The unit, effects and misses of the ridge regression under which left-out levels are likeliest.

    A small unit makes the scale logarithmic, and a large one linear.
    """
    squares, axes = np.linalg.eigh(features.T @ features)
    along, fits = features @ axes, []
    small = float(np.quantile(np.abs(levels[levels != 0]), 0.05)) if levels.any() else 1.0
    for unit in (small * factor for factor in (0.1 if levels.min() > 0 else 1, 3, 30, 1e4)):
        scaled = np.arcsinh(levels / unit) - np.arcsinh(levels / unit).mean()
        for penalty in (0.03, 0.3, 3, 30, 1e6):
            effects = along.T @ scaled / (squares + penalty)
            misses = (scaled - along @ effects) / (1 - 1 / len(levels) - along**2 @ (1 / (squares + penalty)))
            loss = np.log(np.abs(misses).mean() + 1e-300) + np.log(np.hypot(levels, unit)).mean()
            fits.append((loss, unit, axes @ effects, misses))
    return min(fits, key=lambda fit: fit[0])[1:]


def _ranks(values: np.ndarray, phase: np.ndarray, cycle: int, random: np.random.Generator) -> list[tuple[float, float]]:
    """By moments, the beta distribution of a value's rank within its series, at each point of the cycle."""
    known = ~np.isnan(values)
    ranks = (np.lexsort((random.random(values.shape), values)).argsort(1) + 0.5) / known.sum(1, keepdims=True)
    count, total, squares = (np.bincount(phase[known], ranks[known] ** power, cycle) for power in range(3))
    mean, square = (total + 3 / 2) / (count + 3), (squares + 1) / (count + 3)  # with three even ranks, for few series
    strength = (mean - square) / (square - mean**2)
    return list(zip(_rounded(mean * strength), _rounded((1 - mean) * strength), strict=True))


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.4g}") for value in values]
