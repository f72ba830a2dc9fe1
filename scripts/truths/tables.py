"""Random tables: columns of the shapes that real ones have, a random signal in a few of them, and any outcome."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import ogive
from truths import BEHIND_A_CONSTANT, LEAST_COVERAGE, LEVELS, Verdict, crps

Random = np.random.Generator
Array = np.ndarray
_ROWS_FOR_RARE_YES = 800  # with fewer, a yes in every 100 rows could be missing altogether
_FRESH = 3000  # rows that a model is judged on
_FAR = 5  # times as far from the centre as any outcome or true mean, is an absurd mean


class TableTruth(NamedTuple):
    description: str
    train: pl.DataFrame
    fresh: pl.DataFrame
    mean: Array  # of each fresh row
    keys: dict[str, Any]
    bounds: tuple[float, float]  # that are plain from the data
    seed: int


# Each shape turns standard normals into a column as a user has it.
_SHAPES: dict[str, Callable[[Random, Array], Array]] = {
    "normal": lambda random, z: random.normal(0, 50) + z * 10 ** random.uniform(-2, 3),
    "uniform": lambda random, z: 100 * z.argsort().argsort() / len(z),
    "skewed": lambda random, z: np.exp(random.uniform(0, 8) + random.uniform(0.5, 2.2) * z),
    "heavy": lambda random, z: z / np.sqrt(random.chisquare(2, len(z)) / 2),
    "zeros": lambda random, z: np.where(z > random.uniform(0, 1.8), np.exp(5 + 1.5 * z), 0.0),
    "count": lambda random, z: random.poisson(np.exp(random.uniform(-1, 2) + z)).astype(float),
    "flag": lambda random, z: (z > random.uniform(0, 2.2)).astype(float),
    "coded": lambda random, z: np.where(random.random(len(z)) < 0.03, 9999.0, (40 + 12 * z).round()),
    "typos": lambda random, z: (20 + 3 * z) * np.where(random.random(len(z)) < 0.002, 1000, 1),
    "blank": lambda random, z: np.where(random.random(len(z)) < random.uniform(0.02, 0.6), np.nan, z),
}
_SHAPE_ODDS = np.array([5, 2, 4, 1, 1.5, 1.5, 2, 0.5, 0.5, 1.5])


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _standard(x: Array) -> Array:
    return (x - x.mean()) / (x.std() or 1)


def _columns(random: Random, rows: int, count: int) -> tuple[dict[str, Any], list[Array]]:
    """The columns, and for each the effect that it would have if it had one."""
    shared, correlation = random.normal(size=rows), random.choice([0, 0, 0.3, 0.7])
    columns: dict[str, Any] = {}
    effects = []
    for number in range(count):
        z = correlation**0.5 * shared + (1 - correlation) ** 0.5 * random.normal(size=rows)
        if number and random.random() < min(0.2, 2 / count):
            levels = int(random.choice([3, 8, 40, 3000], p=[0.4, 0.3, 0.2, 0.1]))
            odds = 1 / np.arange(1, levels + 1)
            codes = random.choice(levels, rows, p=odds / odds.sum())
            columns[f"c{number}"] = np.char.add("k", codes.astype(str))
            effects.append(random.normal(size=levels)[codes])
            continue
        shape = random.choice(list(_SHAPES), p=_SHAPE_ODDS / _SHAPE_ODDS.sum())
        values = _SHAPES[shape](random, z)
        columns[f"x{number}"] = pl.Series(values).fill_nan(None)
        curves = [z, z, np.abs(z), np.sin(2 * z), 1.0 * (z > random.normal(0, 0.6))]
        if shape in ("skewed", "count", "uniform", "zeros"):  # straight in the column's own units, as far as they go
            curves.append(_standard(values).clip(max=6))
        effects.append(_standard(curves[random.integers(len(curves))]))
    return columns, effects


def _signal(random: Random, effects: list[Array]) -> Array:
    """A standardised sum of some of the effects, perhaps with a product of two."""
    active = random.permutation(len(effects))[: random.choice([1, 2, 3, 6, 20])]
    signal = sum(random.normal() * effects[place] for place in active)
    if len(active) > 1 and random.random() < 0.3:
        signal = signal + effects[active[0]] * effects[active[1]]
    return _standard(np.asarray(signal)).clip(-5, 5)


class _Outcome(NamedTuple):
    values: Array
    mean: Array
    bounds: tuple[float, float] = (-np.inf, np.inf)
    exposure: Array | None = None


def _real(random: Random, signal: Array) -> _Outcome:
    noises = [
        random.normal(size=len(signal)),
        random.standard_t(3, len(signal)),
        random.exponential(size=len(signal)) - 1,
    ]
    noise = noises[random.integers(3)] * np.exp(random.choice([0, 0.5]) * np.tanh(signal))
    center, unit = random.choice([0, 10, 1e4]), 10 ** random.uniform(-3, 4)
    return _Outcome(unit * (center + 2 * signal + noise), unit * (center + 2 * signal))


def _amount(random: Random, signal: Array) -> _Outcome:
    mean, spread = np.exp(random.uniform(-2, 10) + 0.5 * signal), random.uniform(0.2, 1.3)
    lognormal = np.exp(spread * random.normal(size=len(signal)) - spread**2 / 2)
    gamma = random.gamma(spread**-2, spread**2, len(signal))
    return _Outcome(mean * (lognormal if random.random() < 0.5 else gamma), mean, (0, np.inf))


def _cost(random: Random, signal: Array) -> _Outcome:
    amount, chance = _amount(random, signal / 2), _sigmoid(random.uniform(-2.8, 1) + 0.7 * signal)
    return _Outcome(amount.values * (random.random(len(signal)) < chance), amount.mean * chance, (0, np.inf))


def _count(random: Random, signal: Array) -> _Outcome:
    exposure = random.uniform(0.1, 2, len(signal)) if random.random() < 0.4 else None
    mean = np.exp(random.uniform(-1.5, 4) + 0.4 * signal) * (1 if exposure is None else exposure)
    shape = random.choice([1, 5, 1000])
    return _Outcome(random.poisson(random.gamma(shape, mean / shape)), mean, (0, np.inf), exposure)


def _yes_or_no(random: Random, signal: Array) -> _Outcome:
    usual = random.uniform(-2, 1)
    if len(signal) > _FRESH + _ROWS_FOR_RARE_YES and usual < -1:
        usual -= 3
    chance = _sigmoid(usual + 1.5 * signal)
    return _Outcome((random.random(len(signal)) < chance).astype(int), chance, (0, 1))


def _rating(random: Random, signal: Array) -> _Outcome:
    cuts = np.array([-2.2, -1.2, 0, 1.2]) + random.uniform(-0.5, 0.5)
    latent = signal + random.logistic(size=len(signal))
    return _Outcome(1 + (latent[:, None] > cuts).sum(1), 1 + _sigmoid(signal[:, None] - cuts).sum(1), (1, 5))


def _share(random: Random, signal: Array) -> _Outcome:
    mean = _sigmoid(random.uniform(-0.3, 0.8) + signal).clip(0.02, 0.98)
    return _Outcome(random.beta(3 * mean, 3 * (1 - mean)), mean, (0, 1))


_OUTCOMES = [_real, _real, _real, _amount, _amount, _cost, _cost, _count, _count, _yes_or_no, _rating, _share]


def draw(seed: int) -> TableTruth:
    """From 40 to 20,000 rows, and from 1 to 300 columns."""
    random = np.random.default_rng([seed, 20])
    rows = int(40 * 500 ** random.random() ** 1.3)
    count = int(random.choice([1, 2, 4, 8, 15, 40, 100, 300], p=[0.08, 0.12, 0.2, 0.22, 0.18, 0.1, 0.06, 0.04]))
    columns, effects = _columns(random, rows + _FRESH, count)
    strength, kind = random.choice([0, 0.3, 1, 1, 2]), _OUTCOMES[random.integers(len(_OUTCOMES))]
    outcome = kind(random, strength * _signal(random, effects))
    frame = pl.DataFrame(columns | {"y": outcome.values})
    keys: dict[str, Any] = {}
    if outcome.exposure is not None:
        frame, keys = frame.with_columns(years=outcome.exposure), {"exposure": "years"}
    description = f"{kind.__name__[1:]}, {rows} rows, {count} columns, signal {strength}"
    return TableTruth(description, frame[:rows], frame[rows:], outcome.mean[rows:], keys, outcome.bounds, seed)


def judge(task: TableTruth, overrides: list[str]) -> Verdict:
    """Fit the default model on all the training rows, and judge it on fresh ones."""
    overrides = [f"seed={task.seed}", *overrides]
    model = ogive.fit(task.train, "bernstein", target="y", test=0, overrides=overrides, **task.keys)
    predicted = model.distribution(task.fresh)
    seen, outcomes = (frame["y"].to_numpy().astype(float) for frame in (task.train, task.fresh))
    mean, (low, high, least, most) = predicted.mean(), predicted.quantile([0.05, 0.95, 0.001, 0.999]).T

    center = np.median(seen)
    farthest = np.abs(np.r_[seen, outcomes, task.mean] - center).max()
    reach = np.abs(mean - center).max() / farthest
    rmse = np.sqrt(np.mean((mean - outcomes) ** 2) / np.mean((seen.mean() - outcomes) ** 2))
    constant = np.quantile(seen, LEVELS, method="inverted_cdf")
    score = crps(predicted.quantile(LEVELS), outcomes) / crps(constant[None], outcomes)
    coverage = np.mean((low <= outcomes) & (outcomes <= high))

    faults = {
        "absurd mean": (not reach <= _FAR, f"{reach:.3g} times as far out as any outcome"),
        "RMSE": (not rmse <= BEHIND_A_CONSTANT, f"{rmse:.3g} times a constant's"),
        "CRPS": (not score <= BEHIND_A_CONSTANT, f"{score:.3g} times a constant's"),
        "coverage": (coverage < LEAST_COVERAGE, f"{coverage:.2f}"),
        "bound": (
            least.min() < task.bounds[0] or most.max() > task.bounds[1],
            f"{least.min():.3g} to {most.max():.3g}",
        ),
    }
    figures = f"{model.metrics['outcome']}: RMSE {rmse:.3f}, CRPS {score:.3f}, coverage {coverage:.2f}"
    return Verdict({kind: detail for kind, (is_fault, detail) in faults.items() if is_fault}, figures)
