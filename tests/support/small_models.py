"""Tiny generated data, and quick fits on it."""

import datetime
import functools
import warnings

import numpy as np
import polars as pl

import ogive

SERIES_KEYS = {
    "target": "y",
    "time": "when",
    "series": "shop",
    "horizon": 3,
    "lookback": 14,
    "static": ["size", "town"],
    "future": ["offer", "price"],
}


def quick(frame, model, *overrides, steps=20, members=2, **keys):
    """A fit that takes a fraction of a second. Warnings about the data are not the subject."""
    settings = ["engine=plain", "trainer=cpu", f"optim.steps={steps}", f"model.members={members}", *overrides]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ogive.OgiveWarning)
        return ogive.fit(frame, model, overrides=settings, **{"target": "y"} | keys)


def table(rows=400, seed=0):
    """y = 3 x + 2 [group is a or b] + noise. The other columns are of every role, and irrelevant."""
    random = np.random.default_rng(seed)
    x, group = random.normal(size=rows), random.choice(list("abcd"), rows)
    minutes = random.integers(0, 400 * 24 * 60, rows)
    return pl.DataFrame(
        {
            "group": group,
            "x": x,
            "when": [datetime.datetime(2020, 1, 1) + datetime.timedelta(minutes=int(m)) for m in minutes],
            "gappy": pl.Series(np.where(random.random(rows) < 0.2, np.nan, random.normal(50, 9, rows))).fill_nan(None),
            "colour": random.choice(["red", "green"], rows),
            "y": 3 * x + 2 * np.isin(group, ["a", "b"]) + 0.3 * random.normal(size=rows),
        }
    )


def series(steps=90, ahead=0):
    """Four shops by day, with y = level + 5 price + noise. The last `ahead` days have no target."""
    random, parts = np.random.default_rng(0), []
    for shop in range(4):
        price = random.normal(size=steps)
        y = 20 * (shop + 1) + 5 * price + 0.3 * random.normal(size=steps)
        y[steps - ahead :], y[steps - 9] = np.nan, np.nan
        columns = {
            "when": [datetime.date(2021, 1, 1) + datetime.timedelta(days=day) for day in range(steps)],
            "price": price,
            "offer": random.choice(["none", "half"], steps),
            "visits": random.normal(size=steps),
            "sky": random.choice(["sun", "rain", "snow"], steps),
            "y": pl.Series(y).fill_nan(None),
        }
        fixed = {"shop": pl.lit(f"s{shop}"), "size": pl.lit(shop * 1.5), "town": pl.lit("ab"[shop % 2])}
        parts.append(pl.DataFrame(columns).with_columns(**fixed))
    return pl.concat(parts)


@functools.cache
def table_model():
    return quick(table(), "linear", "optim.lr=0.05", steps=200, members=3)


@functools.cache
def series_model():
    return quick(series(), "dense", "optim.lr=0.02", steps=60, **SERIES_KEYS)
