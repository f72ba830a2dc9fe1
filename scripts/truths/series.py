"""Random panels of series, and what may befall a series once the model has been trained.

One fit is judged on every fate, each of which befalls several copies of the training series. Compiling is most of a
fit's cost, so a calendar has only one horizon, and all else varies.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

import ogive
from truths import BEHIND_A_CONSTANT, LEAST_COVERAGE, LEVELS, Verdict, crps

Random: TypeAlias = np.random.Generator
Array: TypeAlias = np.ndarray
_COPIES = 24  # series that meet each fate
_FUTURES = 40  # drawn for each of them, so that a score says little of luck
_FAR = 5  # times as far from the centre as any value or true mean, is an absurd mean
_EVENTS_TO_TELL = 10  # a rate is known only to within so many events since it changed
_TRACE = 0.1  # of its former level; a forecast below it says that a series has ended


class _Calendar(NamedTuple):
    step: str
    horizon: int
    cycle: int
    lengths: tuple[int, ...]  # of the training data
    later: int  # steps from the end of training to the forecast
    settled: int  # steps after which a change is weeks old


_DAILY = _Calendar("1d", 7, 7, (120, 250, 400, 600), 200, 21)
_CALENDARS = [
    *[_DAILY] * 4,
    *[_Calendar("1w", 4, 52, (60, 90, 156), 30, 4)] * 2,
    _Calendar("1mo", 6, 12, (36, 60, 120), 18, 4),
    _Calendar("1h", 24, 24, (300,), 700, 400),
]


class Case(NamedTuple):
    """One series at the time of the forecast."""

    fate: str
    history: Array  # NaN in a gap, and before a launch
    futures: Array  # [draws, horizon]
    mean: Array  # [horizon]
    origin: float  # the value that stands for nothing, from which factors are measured
    slack: float  # by which the mean may be off beside a factor of two, since the history cannot tell it better
    covariates: dict[str, Array]


class SeriesTruth(NamedTuple):
    description: str
    train: pl.DataFrame
    later: pl.DataFrame  # a series for each case, with empty targets in the steps to forecast
    cases: list[Case]
    keys: dict[str, Any]
    lower: float  # the bound that is plain from the data
    seed: int


# Each kind of outcome turns means into values. `noise` is about their relative spread, beside that of counting.
def _real(random: Random, mean: Array, size: float, noise: float) -> Array:
    return mean + 0.5 * noise * size * random.normal(size=mean.shape)


def _positive(random: Random, mean: Array, size: float, noise: float) -> Array:
    return mean * np.exp(noise * random.normal(size=mean.shape) - noise**2 / 2)


def _counts(random: Random, mean: Array, size: float, noise: float) -> Array:
    return random.poisson(random.gamma(noise**-2, mean * noise**2)).astype(float)


def _intermittent(random: Random, mean: Array, size: float, noise: float) -> Array:
    """Orders of several units each, now and then."""
    orders = random.poisson(mean / 4)
    return (orders + random.poisson(3 * orders)).astype(float)


class _Kind(NamedTuple):
    values: Callable[[Random, Array, float, float], Array]
    sizes: tuple[float, float]
    event: float = 0  # the units that come at a time, if they are counted


_KINDS = [
    _Kind(_real, (0.02, 1e9)),
    _Kind(_positive, (0.02, 1e9)),
    _Kind(_counts, (3, 3000), 1),
    _Kind(_counts, (0.02, 10), 1),
    _Kind(_intermittent, (0.1, 5), 4),
]


def _factor(fate: str, random: Random, since: Array) -> Array:
    """What a fate multiplies the level by, at steps that lie so long after it began."""
    if fate == "growth":
        return random.uniform(2, 8) ** (since.clip(0) / since[-1])
    after = {"rise": 3 * 10 ** random.random(), "fall": 0.3 / 6 ** random.random(), "end": 0}.get(fate, 1)
    return np.where(since >= 0, after, 1.0)


class _Panel:
    """What the series of a task share, and how each is drawn."""

    def __init__(self, random: Random, retail: Random) -> None:
        """The events, list prices and stock-outs are drawn from `retail`."""
        self.random, self.retail = random, retail
        self.calendar, self.kind = _CALENDARS[random.integers(len(_CALENDARS))], _KINDS[random.integers(len(_KINDS))]
        self.trained = int(random.choice(self.calendar.lengths))
        self.known = self.trained + self.calendar.later
        self.steps = np.arange(self.known + self.calendar.horizon)
        self.has_covariates = self.calendar is _DAILY and random.random() < 0.4
        self.size = float(np.exp(random.uniform(*np.log(self.kind.sizes))))
        self.unlike, self.noise = random.choice([0, 0.5, 2]), random.choice([0.05, 0.15, 0.4])
        self.swing, self.wander = random.choice([0, 0.15, 0.4]), random.choice([0, 0, 0.1, 0.3]) / self.trained**0.5
        self.phase, self.price_spread = random.uniform(0, 7), random.choice([0.001, 0.08])
        self.origin = random.choice([0, -1, 1e5]) if self.kind.values is _real else 0  # in units of a series' size
        self.times = pl.datetime_range(datetime(2015, 1, 1), datetime(2030, 1, 1), self.calendar.step, eager=True)
        self.elasticity = retail.choice([1, 2])
        self.runs_out = self.kind.values is not _real and retail.random() < 0.25
        has_events = self.calendar.step in ("1d", "1w") and retail.random() < 0.35
        self.event_steps, self.event_factor = self._events() if has_events else (np.zeros(0, int), 1.0)

    def _events(self) -> tuple[Array, Array | float]:
        """Give the steps of an event that training meets three times or more, and its factor, which has a run-up."""
        spacing = self.trained // self.retail.integers(3, 6)
        last = self.known + self.retail.integers(self.calendar.horizon)
        steps = np.arange(last, 0, -spacing)[::-1]
        steps[:-1] += self.retail.integers(0, spacing // 4, len(steps) - 1)
        ahead, length = steps[:, None] - self.steps, self.retail.integers(1, 8) if self.calendar is _DAILY else 1
        return steps, 1 + self.retail.uniform(0.5, 3) * ((1 - ahead / length).clip(0) * (ahead >= 0)).sum(0)

    def series(self) -> tuple[float, Array, Array, dict[str, Array]]:
        """A series' size, its means and values if nothing befalls it, and its covariates."""
        random, count = self.random, len(self.steps)
        size = float(np.clip(self.size * np.exp(self.unlike * random.normal()), 0.02, 1e9))
        cycle = self.swing * np.sin(2 * np.pi * self.steps / self.calendar.cycle + self.phase + 0.3 * random.normal())
        walk = (self.wander * random.normal(size=count) * (self.steps < self.known)).cumsum()
        mean, covariates = size * np.exp(cycle + walk) * self.event_factor, {}
        if self.has_covariates:
            offer = 1.0 * (random.random(count) < 0.1)
            listed, by_week = self.retail.lognormal(2.3, 1), random.normal(size=count // 7 + 1)
            price = (listed * np.exp(self.price_spread * by_week)).round(2).repeat(7)[:count]
            mean = mean * (1 + 0.6 * offer) * (listed / price) ** self.elasticity
            covariates = {"offer": offer, "price": price}
        return size, mean, self.values(mean, size), covariates

    def values(self, mean: Array, size: float) -> Array:
        return self.origin * size + self.kind.values(self.random, mean, size, self.noise)

    def case(self, fate: str, size: float, usual: Array, values: Array, covariates: dict[str, Array]) -> Case:
        random, calendar, known = self.random, self.calendar, self.known
        age = round(calendar.settled * (calendar.later / calendar.settled) ** random.random())
        age = calendar.later if fate == "growth" else age
        since = self.steps - (known - age)
        mean = usual * _factor(fate, random, since)
        if fate == "price cut":
            cut = np.where(self.steps >= known - random.choice([0, 3, 30]), 0.9, 1)
            mean, covariates = mean / cut**self.elasticity, covariates | {"price": (cut * covariates["price"]).round(2)}
        history = np.where(self.steps < self.trained, values, self.values(mean, size))[:known]
        if fate == "launch":
            history[since[:known] < 0] = np.nan
        if fate == "gap":  # which ended a few steps ago
            history[known - age : known - max(age // 8, 2)] = np.nan
        futures = self.values(np.tile(mean[known:], (_FUTURES, 1)), size)
        slack = self.kind.event * _EVENTS_TO_TELL / age + (_TRACE * usual[known:].mean() if fate == "end" else 0)
        slack += self.noise * size / age**0.5 if self.kind.values is _real else 0
        origin = self.origin * size
        return Case(fate, history, futures, origin + mean[known:], origin, slack, covariates)

    def frame(self, targets: list[Array], covariates: list[dict[str, Array]]) -> pl.DataFrame:
        """A row for each step that has a value, or that is to be forecast."""
        parts = []
        for number, (target, columns) in enumerate(zip(targets, covariates, strict=True)):
            steps = np.flatnonzero(~np.isnan(target) | (self.steps[: len(target)] >= self.known))
            sales = self._sold(target) if self.runs_out else {"y": target}
            columns = {name: values[steps] for name, values in (columns | sales).items()}
            parts.append(pl.DataFrame({"id": number, "time": self.times.gather(steps)} | columns))
        return pl.concat(parts).fill_nan(None)

    def _sold(self, demand: Array) -> dict[str, Array]:
        """For three steps at a time, the stock may be less than the demand. Those steps are flagged."""
        is_short = (self.retail.random(len(demand) // 3 + 1) < 0.08).repeat(3)[: len(demand)]
        stock = np.nanmean(demand) * self.retail.random(len(demand))
        stock = np.floor(stock) if self.kind.event else stock
        is_out = is_short & (demand >= stock)
        return {"y": np.where(is_out, stock, demand), "out": is_out}


def draw(seed: int) -> SeriesTruth:
    """From 1 to 40 series, of sizes from 0.02 to 1e9."""
    panel = _Panel(np.random.default_rng([seed, 21]), np.random.default_rng([seed, 22]))
    calendar, count = panel.calendar, int(panel.random.choice([1, 3, 10, 10, 40]))
    series = [panel.series() for _ in range(count)]
    train = panel.frame([values[: panel.trained] for _, _, values, _ in series], [each[-1] for each in series])

    fates = ["nothing", "rise", "fall", "launch", "end", "growth", "gap", *["price cut"] * panel.has_covariates]
    cases = [panel.case(fate, *series[copy % count]) for fate in fates for copy in range(_COPIES)]
    targets = [np.r_[case.history, np.full(calendar.horizon, np.nan)] for case in cases]
    later = panel.frame(targets, [case.covariates for case in cases])

    keys: dict[str, Any] = {"horizon": calendar.horizon}
    if panel.has_covariates:
        keys["future"] = ["offer", "price"]
    if panel.runs_out:
        keys["censored"] = "out"
    if len(panel.event_steps):
        keys["events"] = pl.DataFrame({"event": "fair", "date": panel.times.gather(panel.event_steps)})
    description = (
        f"{panel.kind.values.__name__[1:]} near {panel.size:.2g}, {count} series of {panel.trained} x {calendar.step}, "
        f"unlike {panel.unlike}, noise {panel.noise}{''.join(f', {key}' for key in list(keys)[1:])}"
    )
    return SeriesTruth(description, train, later, cases, keys, -np.inf if panel.kind.values is _real else 0, seed)


def judge(task: SeriesTruth, overrides: list[str]) -> Verdict:
    """Fit the default model on the training period, and judge its forecasts from the later histories."""
    keys: dict[str, Any] = {"target": "y", "time": "time", "series": "id", "test": 0} | task.keys
    return verdict_on(ogive.fit(task.train, "dense", overrides=[f"seed={task.seed}", *overrides], **keys), task)


def verdict_on(model: ogive.Model, task: SeriesTruth) -> Verdict:
    """The faults of each fate's forecasts, pooled over its series."""
    predicted, shape = model.distribution(task.later), (len(task.cases), task.keys["horizon"])
    means = predicted.mean().reshape(shape)
    quantiles = predicted.quantile([0.001, 0.05, 0.95, *LEVELS]).reshape(*shape, -1)
    scores = np.array([_scores(*each) for each in zip(task.cases, means, quantiles, strict=True)])
    fates = np.array([case.fate for case in task.cases])

    found: dict[str, list[str]] = {}
    failed: dict[str, bool] = {}
    for fate in dict.fromkeys(fates):
        reach, factor, squared, score, coverage, least = scores[fates == fate].T
        rmse, worst = squared.mean() ** 0.5, factor[np.abs(np.log(factor)).argmax()]
        faults = {
            "absurd mean": (not reach.max() <= _FAR, reach.max()),
            "factor": (not 0.5 <= worst <= 2, worst),
            "RMSE": (not rmse <= BEHIND_A_CONSTANT, rmse),
            "CRPS": (not score.mean() <= BEHIND_A_CONSTANT, score.mean()),
            "coverage": (coverage.mean() < LEAST_COVERAGE, coverage.mean()),
            "bound": (least.min() < task.lower, least.min()),
        }
        for kind, (is_fault, figure) in faults.items():
            if is_fault:
                found.setdefault(kind, []).append(f"{figure:.3g} after {fate}")
                failed[str(fate)] = True
    _, _, squared, score, coverage, _ = scores[fates == "nothing"].mean(0)
    figures = f"{model.metrics['outcome']}: RMSE {squared**0.5:.3f}, CRPS {score:.3f}, coverage {coverage:.2f}"
    faults_by_kind = {kind: ", ".join(details) for kind, details in found.items()}
    return Verdict(faults_by_kind, figures, fates=dict.fromkeys(fates.tolist(), False) | failed)


def _scores(case: Case, mean: Array, quantiles: Array) -> tuple[float, ...]:
    """How one forecast did. The constant that it is compared with is the whole history of its series."""
    seen, futures = case.history[~np.isnan(case.history)], case.futures
    least, low, high, levels = *quantiles[:, :3].T, np.tile(quantiles[:, 3:], (len(futures), 1))
    center = np.median(seen)
    reach = np.abs(mean - center).max() / (np.abs(np.r_[seen, futures.ravel(), case.mean] - center).max() + case.slack)
    forecast, truth = mean.mean() - case.origin, case.mean.mean() - case.origin
    factor = (max(forecast, 0) + case.slack + 1e-12) / (truth + case.slack + 1e-12)

    blur = 0.1 * case.slack  # so that a series of zeros, whose constant makes no error, still has a ratio
    squared = (np.mean((mean - futures) ** 2) + blur**2) / (np.mean((seen.mean() - futures) ** 2) + blur**2)
    constant = np.quantile(seen, LEVELS, method="inverted_cdf")[None]
    score = (crps(levels, futures.ravel()) + blur) / (crps(constant, futures.ravel()) + blur)
    return reach, factor, squared, score, np.mean((low - blur / 10 <= futures) & (futures <= high)), least.min()
