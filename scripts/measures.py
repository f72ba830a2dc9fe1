"""How the benchmarks forecast and score. It keeps to the public API, so it serves any release."""

import os
import time
from typing import Any

import numpy as np
import polars as pl

import ogive

LEVELS = np.arange(1, 20) / 20
NAMES = [f"q{level}" for level in LEVELS]


def cpu_seconds() -> float:
    """Of all threads, and of the compiler."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def forecast(model: ogive.Model, train: pl.DataFrame, test: pl.DataFrame, keys: dict[str, Any]) -> pl.DataFrame:
    """Back-to-back horizons. Each sees all earlier rows, and its own rows with the target emptied."""
    clock, target = keys["time"], keys["target"]
    ids = [keys["series"]] if "series" in keys else []
    ticks = test[clock].to_physical()
    times = ticks.unique().sort()
    steps = (times.diff() / times.diff().median()).round().fill_null(0).cum_sum()  # a missing row keeps its step
    position = pl.lit(ticks.replace_strict(times, steps))
    stretch = test.select((position - (position.min().over(ids) if ids else 0)) // keys["horizon"]).to_series()
    parts = []
    for number in stretch.unique().sort():
        ahead = test.filter(stretch == number)
        blank = ahead.with_columns(pl.lit(None, test.schema[target]).alias(target))
        predictions = model.predict(pl.concat([train, test.filter(stretch < number), blank]), LEVELS.tolist())
        predictions = predictions.cast({name: test.schema[name] for name in [*ids, clock]})
        parts.append(ahead.drop_nulls(target).join(predictions, on=[*ids, clock], how="left"))
    return pl.concat(parts)


def measure(truth: np.ndarray, quantiles: np.ndarray, levels: np.ndarray = LEVELS) -> tuple[float, float]:
    """Twice the mean pinball loss, and the outermost levels' coverage, with ties spread over the bins they bound."""
    error = truth[:, None] - quantiles
    score = 2 * np.maximum(levels * error, (levels - 1) * error).mean()
    first, last = (error > 0).sum(1), (error >= 0).sum(1)  # bins
    inside = np.minimum(last, len(levels) - 1) - np.maximum(first, 1) + 1
    return float(score), float((inside.clip(0) / (last - first + 1)).mean())
