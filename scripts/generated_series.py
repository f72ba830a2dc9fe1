"""The series that the prior is trained on. Nothing here reads data. Arrays are [steps, series].

A series is a sum of random parts on a logarithmic scale, which a power then turns into a size. Some become counts,
sparse sales or answers of yes and no, and any may get gaps, outliers, bounds and covariates.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Calendar(NamedTuple):
    share: float  # of the batches
    seasons: tuple[int, ...]
    year: float  # in steps
    lookbacks: tuple[int, int]
    horizon: int  # the longest
    memory: float  # in steps, of a typical passing disturbance


CALENDARS = [
    Calendar(0.09, (), 1, (12, 100), 12, 2),
    Calendar(0.12, (4,), 4, (16, 160), 16, 3),
    Calendar(0.26, (12,), 12, (32, 260), 30, 3),
    Calendar(0.10, (52,), 52.18, (100, 560), 52, 5),
    Calendar(0.08, (7,), 365, (28, 400), 60, 5),
    Calendar(0.03, (7, 364), 365.25, (740, 2200), 120, 4),
    Calendar(0.02, (5,), 261, (30, 300), 40, 8),
    Calendar(0.01, (5, 260), 261, (540, 1600), 90, 8),
    Calendar(0.03, (24,), 8766, (60, 340), 72, 10),
    Calendar(0.10, (24, 168), 8766, (340, 1050), 200, 14),
    Calendar(0.02, (48, 336), 17532, (680, 2100), 340, 30),
    Calendar(0.01, (96, 672), 35064, (1400, 2800), 400, 50),
    Calendar(0.005, (288, 2016), 105192, (4100, 6400), 600, 100),
    Calendar(0.005, (1440,), 525960, (2900, 6000), 1440, 200),
    Calendar(0.07, (), 100, (8, 400), 60, 6),  # no cycle, or too short a history to show one
    Calendar(0.04, (0,), 200, (40, 400), 60, 6),  # a cycle of any length
    Calendar(0.02, (0, 0), 3000, (200, 900), 80, 8),  # opening hours: a day of any length, in a week of 5 to 7 days
]


@dataclass
class Panel:
    values: np.ndarray  # the last `horizon` steps are to be forecast
    truth: np.ndarray  # the same, with no typing errors
    seen: np.ndarray
    covariates: np.ndarray  # [steps, series, columns]
    lower: np.ndarray  # [series]
    upper: np.ndarray
    outcome: str
    seasons: tuple[int, ...]
    lookback: int
    horizon: int


def panel(random: np.random.Generator, cells: int = 60_000) -> Panel:
    """Series of one calendar and one shape, with about that many values in all."""
    shares = np.array([calendar.share for calendar in CALENDARS])
    calendar = CALENDARS[random.choice(len(shares), p=shares / shares.sum())]
    if calendar.seasons == (0,):
        calendar = calendar._replace(seasons=(round(np.exp(random.uniform(np.log(2), np.log(70)))),))
    elif calendar.seasons == (0, 0):
        calendar = calendar._replace(seasons=(day := int(random.integers(2, 40)), day * int(random.integers(5, 8))))
    elif calendar.year == 100:
        calendar = calendar._replace(year=float(random.choice([4, 12, 12, 52, 365, 365, 8766])))
    least, most = calendar.lookbacks
    lookback = round(np.exp(random.uniform(np.log(least), np.log(most))))
    lookback = max(lookback, 2 * max(calendar.seasons, default=0) + 1)
    horizon = max(1, round(calendar.horizon * random.uniform(0.15, 1)))
    count = int(np.clip(cells // (lookback + horizon), 24, 320))
    return _Draw(random, calendar, lookback, horizon, count).panel()


@functools.cache
def _stock() -> np.ndarray:
    """Normal and uniform numbers. Cutting stretches from them is far quicker than drawing each afresh."""
    random = np.random.default_rng(0)
    stock = np.stack([random.standard_normal(2**24, np.float32), random.random(2**24, np.float32)])
    stock.flags.writeable = False
    return stock


class _Draw:
    def __init__(
        self, random: np.random.Generator, calendar: Calendar, lookback: int, horizon: int, count: int
    ) -> None:
        self.random, self.calendar, self.lookback, self.horizon, self.count = random, calendar, lookback, horizon, count
        self.steps = lookback + horizon
        self.time = np.arange(self.steps, dtype=np.float32)[:, None]
        self.is_fast = calendar.year > 1000  # hours and less
        self.wildness = self.sized(1, 0.6)
        self.changes = ~self.some(0.1)  # the others keep to one trend and one pattern, as in a textbook

    # Random numbers, one for each series unless a shape is given.
    def sized(self, median: Any, spread: float) -> np.ndarray:
        return (median * np.exp(spread * self.random.standard_normal(self.count))).astype(np.float32)

    def some(self, share: Any) -> np.ndarray:
        return self.random.random(self.count) < share

    def between(self, low: float, high: float) -> np.ndarray:
        return self.random.uniform(low, high, self.count).astype(np.float32)

    def normal(self, steps: int | None = None) -> np.ndarray:
        return self._from(_stock()[0], steps)

    def events(self, rate: Any, steps: int | None = None) -> np.ndarray:
        return self._from(_stock()[1], steps) < rate

    def _from(self, stock: np.ndarray, steps: int | None) -> np.ndarray:
        size = (steps or self.steps) * self.count
        start = self.random.integers(len(stock) - size)
        return stock[start : start + size].reshape(-1, self.count)

    def lasting(self, shocks: np.ndarray, memory: Any) -> np.ndarray:
        """An autoregression of unit variance, if the shocks have one."""
        kept = np.exp(-1 / memory).astype(np.float32)
        values = shocks * np.sqrt(1 - kept**2)
        values[0] = shocks[0]
        return _decayed(values, kept)

    def slow(self, memory: Any) -> np.ndarray:
        """The same for a long memory, drawn at fewer steps."""
        stride = max(1, self.steps // 48)
        coarse = self.lasting(self.normal(self.steps // stride + 2), memory / stride)
        at, way = np.divmod(np.arange(self.steps), stride)
        return coarse[at] + (coarse[at + 1] - coarse[at]) * (way / stride).astype(np.float32)[:, None]

    def panel(self) -> Panel:
        outcome = str(self.random.choice(["real", "count", "binary"], p=[0.85, 0.13, 0.02]))
        covariates, effect = self.covariates()
        multiplies = self.some(0.55)
        level, cycles, noise = self.level(), self.cycles(), self.noise()
        is_sales = self.some({"real": 0.1 * (self.calendar.year > 1), "count": 1, "binary": 0}[outcome])
        latent = (level - level[self.lookback // 2] + cycles + effect * multiplies).clip(-7, 7)
        lower, upper = np.full(self.count, -np.inf, np.float32), np.full(self.count, np.inf, np.float32)
        if outcome == "binary":
            odds = self.sized(8, 0.7) * (latent - latent.mean(0) + noise) + self.between(-3, 2)
            values = self.events(1 / (1 + np.exp(-odds.clip(-20, 20)))).astype(np.float32)
        else:
            values = self.sizes(latent, noise, effect * ~multiplies)
            values, lower, upper = self.bounded(values, lower, upper)
            if is_sales.any():
                values[:, is_sales] = self.sales(latent + noise * self.between(0, 1), is_sales, outcome)
                lower[is_sales], upper[is_sales] = (
                    np.where(self.some(0.75 + (outcome == "count")), 0, -np.inf)[is_sales],
                    np.inf,
                )
        typos = self.events(self.some(0.02 * (outcome == "real")) / self.lookback) & (self.time < self.lookback)
        wrong = np.where(typos, values * self.random.choice([0, 0.1, 10], self.count).astype(np.float32), values)
        shape = self.calendar.seasons, self.lookback, self.horizon
        return Panel(wrong.clip(lower, upper), values, self.seen(), covariates, lower, upper, outcome, *shape)

    def level(self) -> np.ndarray:
        """A walk, growth that wanders, bends and fades, a business cycle, and lasting shifts."""
        year, time = self.calendar.year, self.time
        pace = min(year, self.steps * 3.0) if self.is_fast else year
        walk = (
            self.sized(0.05, 0.9)
            * self.wildness
            * self.some(np.where(self.changes, 0.8, 0.15))
            / pace**0.5
            * (1 + (year > 50))
        )
        shocks = self.shocks()
        momentum = self.some(0.4) * self.between(0, 0.7)
        rises = walk * _decayed(shocks, momentum) * (1 - momentum) ** 0.5

        grows = self.some(0.8 if year < 100 else 0.5)
        steady = (0.03 + 0.035 * self.normal(1)[0]) * self.sized(1, 0.6) * (1.4 if year == 1 else 1)
        wandering = self.sized(0.025, 0.8) * self.wildness * self.slow(self.sized(4 * year, 1.0)) * self.some(0.7)
        bends = self.events(self.some(0.3) * self.sized(1 / (10 * year), 0.5)) * self.normal()
        young = self.some(0.15) * self.sized(0.2, 0.7) * np.exp(-time / (year * self.sized(6, 0.7)))
        growth = wandering + _decayed(bends, np.exp(-1 / (8 * year))) * self.sized(0.05, 0.6) + young
        growth = np.where(self.changes, steady + growth, steady * self.sized(2, 0.8) * np.where(self.some(0.25), -1, 1))
        rises += grows * growth / pace

        rate = self.some(0.4) * self.sized(1.2 / max(self.steps, 40), 0.7)
        jumps = self.events(rate) * self.normal() * self.sized(0.15, 0.9)
        return (
            rises.cumsum(0) + _decayed(jumps, np.where(self.some(0.7), 1, np.exp(-self.sized(0.1, 1)))) + self.waves()
        )

    def waves(self) -> np.ndarray:
        """Booms and slumps, and any cycle that the calendar does not name."""
        year, named = self.calendar.year, max(self.calendar.seasons, default=0)
        is_yearly = year > 1 and named < 0.9 * year and not self.is_fast
        period = np.where(self.some(0.7 * is_yearly), year, min(year, 400) * self.between(3, 10)).astype(np.float32)
        angle, memory = 2 * np.pi * self.time / period, period * self.sized(1.0, 0.7) * np.where(period == year, 20, 1)
        wave = self.slow(memory) * np.cos(angle) + self.slow(memory) * np.sin(angle)
        return wave * self.changes * self.some(0.35) * self.sized(0.04, 0.8) * self.wildness

    def shocks(self) -> np.ndarray:
        """With heavy tails, skew and a changing size, in some series."""
        shocks = normal = self.normal()
        shocks = shocks * (1 + self.some(0.5) * self.between(0, 0.5) * (np.abs(shocks) - 0.8))
        shocks += self.some(0.3) * self.between(-0.12, 0.2) * (shocks**2 - 1).clip(max=12)
        shocks *= np.exp(self.some(0.6) * self.between(0.1, 0.5) * self.slow(self.sized(self.steps / 3, 0.8)))
        return np.where(self.changes, shocks, normal)

    def noise(self) -> np.ndarray:
        """White noise, passing disturbances, and outliers."""
        year, memory = self.calendar.year, self.sized(self.calendar.memory, 0.9)
        white = self.sized(0.018 if year == 1 else 0.025 if self.is_fast else 0.04, 1.15) * self.wildness
        passing = self.lasting(self.shocks(), memory)
        is_smooth = self.some(0.6 if self.is_fast else 0.15)
        passing = np.where(is_smooth, self.lasting(passing, memory / 5) / np.sqrt(1 + memory / 5) ** 0.8, passing)
        size = self.sized(0.07 if self.is_fast else 0.03, 0.9) * self.wildness * self.some(0.9 if self.is_fast else 0.6)
        outliers = self.events(self.changes * self.some(0.33) * self.sized(0.015, 0.8)) * (
            self.normal() + self.between(-1, 1.5)
        )
        outliers *= (white + 0.3 * size) * self.sized(4, 0.6)
        return (white.clip(max=0.7) * self.some(0.93) * self.shocks() + size.clip(max=0.7) * passing + outliers).clip(
            -4, 4
        )

    def shape(self, period: float, steps: np.ndarray, smoothness: np.ndarray) -> np.ndarray:
        """A random pattern of unit size at those steps: harmonics that fade, with a few sharp peaks in some series."""
        length = round(period)
        orders = np.arange(1, length // 2 + 1, dtype=np.float32)[:, None]
        sizes = orders**-smoothness / (1 + (orders / 30) ** 2)
        waves = (self.normal(len(orders)) + 1j * self.normal(len(orders))) * sizes
        pattern = np.fft.irfft(np.concatenate([np.zeros((1, self.count), waves.dtype), waves]), length, axis=0)
        pattern /= pattern.std(0) + 1e-9
        peaks = self.events(self.some(0.1 if self.is_fast else 0.35) * min(0.12, 4 / length), length)
        pattern = pattern + peaks * self.normal(length) * 3
        return (pattern / (pattern.std(0) + 1e-9)).astype(np.float32)[(steps % period * length / period).astype(int)]

    def cycle(self, period: float, size: np.ndarray, smoothness: np.ndarray) -> np.ndarray:
        """A pattern that drifts towards another, and swells and shrinks."""
        steps = np.arange(self.steps) + self.random.integers(10_000)
        drift, swell = self.sized(0.25, 0.8) * self.some(0.8) * self.changes, self.between(0, 0.25) * self.changes
        values = self.shape(period, steps, smoothness) * np.exp(swell * self.slow(self.sized(8 * period, 1)))
        for _ in range(2):
            values += self.shape(period, steps, smoothness) * drift * self.slow(self.sized(10 * period, 0.8))
        return size * values

    def cycles(self) -> np.ndarray:
        seasons, year = self.calendar.seasons, self.calendar.year
        if not seasons:
            return np.zeros((self.steps, self.count), np.float32)
        if self.is_fast:
            return self.days(seasons[0])
        is_week = seasons[0] in (5, 7) and year > 250
        size = self.sized(0.08, 1.0).clip(max=0.8) * self.some(0.5 if seasons == (52,) else 0.72)
        smoothness = self.between(0, 1) if is_week else self.between(0.2, 2.2)
        values = self.cycle(year if seasons == (52,) else seasons[0], size, smoothness)
        if is_week:  # a holiday is like the week's quietest day
            holidays = self.events(self.changes * self.some(0.5) * 0.025)
            values = np.where(holidays, values[:7].min(0) * self.between(0.6, 1.3), values)
        if len(seasons) > 1:
            values += self.cycle(year, self.sized(0.07, 0.9).clip(max=0.6) * self.some(0.75), self.between(0.8, 2.5))
        return values

    def days(self, day: int) -> np.ndarray:
        """A daily pattern, with another level and shape at weekends and on holidays, and a size for each day."""
        size, smoothness = self.sized(0.25, 1.0).clip(max=1.3) * self.some(0.93), self.between(1, 2.6)
        usual = self.cycle(day, size, smoothness)
        dates = (np.arange(self.steps) + self.random.integers(7 * day)) // day
        weekday, count = (
            (dates % (self.calendar.seasons[-1] // day if len(self.calendar.seasons) > 1 else 7))[:, None],
            dates[-1] + 1,
        )
        off = (weekday == 5) * self.between(0.4, 1) + (weekday == 6)
        off = np.maximum(off, self.events(self.changes * self.some(0.5) * 0.02, count)[dates]) * self.some(0.7)
        other = self.between(0, 0.7) * self.shape(day, np.arange(self.steps), smoothness) + self.between(-1.2, 0.3)
        other = size * other - self.between(0, 0.6) * usual
        own = self.normal(7)[weekday[:, 0]] * self.between(0, 0.12) * size
        daily = self.lasting(self.normal(count), self.sized(1.5, 0.8))[dates] * self.sized(0.07, 0.8).clip(max=0.4)
        return (
            usual * (1 + daily * self.changes)
            + self.lasting(off * other + own, self.sized(day / 30, 0.5)) / (1 + day / 15) ** 0.5
        ).astype(np.float32)

    def sizes(self, latent: np.ndarray, noise: np.ndarray, added: np.ndarray) -> np.ndarray:
        """From growth by factors, through roots, to plain sums. Some lose their zero, and may change sign."""
        power = np.where(self.some(0.5), 1e-3, np.where(self.some(0.5), 1, self.between(0.05, 1))).astype(np.float32)
        inside = self.some(0.75)
        base = 1 + power * (latent - latent.min(0) * self.between(0, 1) * (power > 0.01) + noise * inside)
        values = np.where(power == 1, base, np.exp(np.log(base.clip(1e-4)) / power))
        values = values + np.median(values[:: self.steps // 16 + 1], 0) * (added + noise * ~inside)
        shifted = values - self.some(0.12) * values.mean(0) * self.between(0.3, 1.5)
        return (shifted * np.where(self.some(0.04), -1, 1) + self.some(0.05) * self.sized(5, 1.5)).astype(np.float32)

    def bounded(self, values: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, ...]:
        """Floors and caps, stated or not, and values that are rounded or held between rare changes."""
        middle, spread = values.mean(0), values.std(0)
        floors, caps = self.some(0.06 + 0.06 * self.is_fast), self.some(0.03)
        values = np.where(floors, (values - middle - spread * self.between(-1.2, 1)).clip(0), values)
        cap = np.where(caps & ~floors, middle + spread * self.between(0, 1.5), np.inf)
        values, step = values.clip(max=cap), spread * self.between(0.1, 1) + 1e-9
        values = np.where(self.some(0.04) & ~caps, (values / step).round() * step, values)
        if (held := self.some(0.025)).any():
            latest = np.maximum.accumulate(np.where(self.events(self.sized(0.1, 0.8)), self.time, 0)[:, held])
            values[:, held] = np.take_along_axis(values[:, held], latest.astype(int), 0)
        is_stated = self.some(np.where(floors, 0.75, 0.3)) & (values.min(0) >= 0)
        return (
            values,
            np.where(is_stated, np.float32(0), lower),
            np.where(self.some(0.7), cap, upper).astype(np.float32),
        )

    def sales(self, latent: np.ndarray, chosen: np.ndarray, outcome: str) -> np.ndarray:
        """Counts, from rare to common and from steady to lumpy, of items that are launched, pause and die."""
        rate = self.sized(1.5, 1.9).clip(0.02, 3000)
        latent = (latent - latent.mean(0)) * np.where(rate < 5, self.sized(1.8, 0.5), 1)
        latent = latent + self.some(0.5 * (rate < 5)) * self.between(0.2, 0.9) * self.slow(
            self.sized(self.steps / 2, 0.8)
        )
        ends = np.where(self.some(0.2 / (1 + rate / 20)), self.between(0.1, 1.3) * self.steps, 9e9)
        starts = np.where(self.some(0.2 / (1 + rate / 20)), self.between(0, 1.02) * self.steps, 0)
        alive = np.exp(-((self.time - ends) / self.sized(self.steps / 25, 1.5)).clip(0, 30)) * (self.time >= starts)
        alive = alive * (self.slow(self.sized(self.steps / 8, 0.7)) > np.where(self.some(0.08), -1, -9))
        mean = (rate * np.exp(latent.clip(-8, 4)) * alive)[:, chosen]
        shape = (self.sized(2.5, 1.3) * (1 + rate / 3))[chosen]
        counts = self.random.poisson(mean * self.random.standard_gamma(shape, mean.shape) / shape).astype(np.float32)
        if outcome == "count":
            return counts * np.where(self.some(0.06), self.random.integers(2, 12, self.count), 1)[chosen]
        return counts * np.exp(self.normal() * self.between(0, 1) * self.some(0.5) / (1 + rate))[:, chosen]

    def covariates(self) -> tuple[np.ndarray, np.ndarray]:
        """Weather, prices and promotions. An effect may be straight, bent or absent."""
        columns = int(self.random.choice([0, 1, 2, 3, 5], p=[0.82, 0.05, 0.06, 0.04, 0.03]))
        values = np.zeros((self.steps, self.count, columns), np.float32)
        effect, steps = np.zeros((self.steps, self.count), np.float32), np.arange(self.steps)
        for column in range(columns):
            weather = self.lasting(self.normal(), self.sized(self.calendar.memory, 1.3))
            for season in self.calendar.seasons:
                weather += self.shape(season, steps, self.between(1.5, 3)) * self.sized(0.8, 0.8) * self.some(0.5)
            promotions = self.lasting(self.normal(), self.sized(0.7, 1.2)) > self.between(0.3, 2)
            own = np.where(self.some(0.35), promotions, weather + 0.5 * self.between(-1, 1) * values[..., column - 1])
            own = values[..., column] = (own - own.mean(0)) / (own.std(0) + 0.05)
            bend = np.logaddexp(0, 2 * (own - self.between(-1, 1))) / 2 * self.some(0.4) * self.between(-2, 1)
            effect += (own + bend) * self.sized(0.07, 0.9).clip(max=0.4) * self.random.choice([-1, 0, 1], self.count)
        return values, effect * (
            1 + self.between(0, 0.25) * self.slow(self.sized(self.steps / 2, 0.7))
        ) if columns else effect

    def seen(self) -> np.ndarray:
        """A history that starts late, has scattered or long gaps, or stops early."""
        lookback, time = self.lookback, self.time
        length = np.where(
            self.some(0.12), np.exp(self.between(0, np.log(lookback))), self.between(0.25, 1.7) * lookback
        )
        start = lookback - length.clip(1, lookback).round()
        gap, width = self.between(0, lookback), self.some(0.08) * self.sized(lookback / 15, 1)
        missing = self.events(self.some(0.08) * self.between(0, 0.75) ** 2) | ((time >= gap) & (time < gap + width))
        return (time >= start) & (~missing | (time == start) | (time >= lookback))


def _decayed(shocks: np.ndarray, kept: Any) -> np.ndarray:
    """Each step keeps that share of the one before."""
    values, kept = np.array(shocks, np.float32), np.asarray(kept, np.float32)
    reach = 1
    while reach < len(values) and kept.max() > 1e-4:  # doubling the reach takes fewer passes than a loop over steps
        values[reach:] += kept * values[:-reach]
        reach, kept = 2 * reach, np.where(kept > 1e-5, kept * kept, np.float32(0))
    return values
