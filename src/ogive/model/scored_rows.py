"""One target's out-of-sample predictions with each row's errors, which is what every kind of backtest finds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from ogive.drawing import FAN_LEVELS
from ogive.encoding import Examples, SeriesCodec
from ogive.model.summary import Summary, beside
from ogive.predict import Form
from ogive.scoring import Chunks, Judgement, judge


class Grouping(NamedTuple):
    """A way to break the scores down. Both fields have an entry for each row."""

    codes: np.ndarray  # equal within a group, and in the groups' order
    labels: pl.DataFrame  # the columns that name the group; a lone series has none


class ForecastTimes(NamedTuple):
    """Where each row of the forecasts lies in time."""

    codec: SeriesCodec
    origin: np.ndarray  # numbers a series' forecasts, in the order in which they were made
    stamps: pl.Series  # the time that is forecast

    def steps(self) -> np.ndarray:
        """Return each row's time, in steps from the earliest."""
        ticks, stride = self.codec.frequency.ticks(self.stamps), self.codec.frequency.stride
        return (ticks - ticks.min() + stride // 2) // stride


class Compared(NamedTuple):
    """The user's own point forecasts, which may have blanks."""

    column: str
    values: np.ndarray


@dataclass(frozen=True)
class ScoredRows:
    """Every array and frame here has an entry for each row that was predicted."""

    target: str
    truth: np.ndarray
    weight: np.ndarray
    predicted: pl.DataFrame  # the mean, the quantiles that were asked for, and those that the report draws
    errors: dict[str, np.ndarray]  # see `errors_of`; with `compared`, there is "compare_mae" too
    groupings: dict[str, Grouping]  # those of "step", "series", "origin" and "fold" that apply
    metrics: dict[str, float]
    times: ForecastTimes | None = None
    compared: Compared | None = None

    def scores_by(self, grouping: str) -> pl.DataFrame:
        """Return a row for each group, with its number of rows and its mean errors."""
        codes, labels = self.groupings[grouping]
        _, first_rows, groups, sizes = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
        scores: dict[str, np.ndarray] = {"rows": sizes}
        for name, errors in self.errors.items():
            weights = np.bincount(groups, self.weight * ~np.isnan(errors))
            totals = np.bincount(groups, self.weight * np.nan_to_num(errors))
            scores[name] = totals / np.where(weights > 0, weights, np.nan)
        return beside(labels[first_rows] if labels.width else None, pl.DataFrame(scores).fill_nan(None))


def errors_of(judged: Judgement, baseline: Judgement) -> dict[str, np.ndarray]:
    """Name each row's errors as the columns of a breakdown are named."""
    crps, mae = np.asarray(judged.errors)
    baseline_crps, _ = np.asarray(baseline.errors)
    return {"crps": crps, "mae": mae, "coverage90": judged.covered, "baseline_crps": baseline_crps}


def judge_and_summarise(chunks: Chunks, examples: Examples, summary: Summary) -> tuple[Judgement, pl.DataFrame]:
    """Score the predictions and sum them up in one pass. The quantiles that the report draws are added."""
    summary = Summary([*summary.levels, *FAN_LEVELS])
    values = np.empty((len(summary.names), len(np.asarray(examples.truth))))

    def summarised() -> Iterator[tuple[np.ndarray, Form]]:
        for rows, form in chunks:
            values[:, rows] = summary.of(form)
            yield rows, form

    judged = judge(summarised(), examples)
    return judged, summary.frame(values)


def series_ids(codec: SeriesCodec, keys: pl.DataFrame) -> pl.DataFrame:
    """Pick the columns that name the series. They come first among the keys, before the time."""
    return keys.select(pl.nth(range(len(codec.series))))
