"""Daily sales whose events and prices have known effects."""

import datetime

import numpy as np
import polars as pl
from dateutil.easter import easter

KEYS = {"target": "y", "time": "day", "series": "shop"}
WEEK = np.array([0.8, 0.8, 0.9, 1, 1.2, 1.6, 0.7])


def days_from(first, count, step=1):
    return np.datetime64(first) + step * np.arange(count)


def run_up(days, peaks, height, length):
    """A factor that rises in a straight line to `height` on each of the `peaks`, and is then 1 again."""
    ahead = (np.array(peaks, "datetime64[D]")[:, None] - days).astype(int)
    return 1 + (height - 1) * ((1 - ahead / length).clip(0) * (ahead >= 0)).sum(0)


def easters(days, shift=0):
    years = range(days[0].item().year, days[-1].item().year + 1)
    return [easter(year) + datetime.timedelta(shift) for year in years]


def shops(days, factor=1.0, count=6, seed=0, noise=0.1):
    """`factor` is [days] or [shops, days]. The column `truth` is the mean of `y`."""
    random = np.random.default_rng(seed)
    is_daily = np.diff(days).max() == 1
    week = WEEK[(days.astype(int) + 3) % 7] if is_daily else 1
    truth = random.lognormal(4, 0.7, (count, 1)) * week * factor * np.ones(len(days))
    y = truth * random.lognormal(-(noise**2) / 2, noise, truth.shape)
    names = np.repeat([f"s{number}" for number in range(count)], len(days))
    return pl.DataFrame({"shop": names, "day": np.tile(days, count), "y": y.ravel(), "truth": truth.ravel()})
