"""Scores one target's models, each on the test rows of its fold."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from ogive.data import Prepared
from ogive.encoding import Examples, SeriesCodec, SeriesExamples
from ogive.model.fitted import Fitted
from ogive.model.scored_rows import ForecastTimes, Grouping, ScoredRows, errors_of, judge_and_summarise, series_ids
from ogive.model.summary import Summary
from ogive.scoring import scorable
from ogive.system import console

# A model scores its test rows again within rounding, also on another device. A larger change means other rows.
_ROUNDING = 0.01


class ScoredFold(NamedTuple):
    """What is kept of a fold's test rows, so that its encoded data need not be."""

    target: str
    number: int  # from 1
    truth: np.ndarray
    weight: np.ndarray
    predicted: pl.DataFrame
    errors: dict[str, np.ndarray]
    ids: pl.DataFrame | None  # None for a table
    step: np.ndarray | None  # this and `times` are None unless the model forecasts
    times: ForecastTimes | None


def score_fold(model: Fitted, data: Prepared, number: int, summary: Summary) -> ScoredFold:
    """Predict and score the test rows of `data`, which is prepared as it was for the model's run."""
    test = cast(Examples, data.test)
    judged, predicted = judge_and_summarise(model.chunks(test), test, summary)
    recorded = model.metrics.get("test/crps")
    if recorded and abs(judged.scores["crps"] - recorded) > _ROUNDING * recorded:
        console.warn(
            f'fold {number} of "{model.codec.target}" no longer scores as it did in its run, so the predictions '
            "do not match the scores. If the data has changed, run the backtest anew."
        )

    _, _, weight = scorable(judged.truth, test.censored, judged.weight)
    errors = errors_of(judged, model.outcome.baseline(data, test))
    ids, times = None, None
    if isinstance(test, SeriesExamples):
        codec = cast(SeriesCodec, model.codec)
        ids = series_ids(codec, cast(pl.DataFrame, test.keys))
        if test.step is not None:
            window = np.asarray(test.cells) // codec.horizon
            times = ForecastTimes(codec, window, test.history.panel.stamps(test.positions))
    return ScoredFold(model.codec.target, number, judged.truth, weight, predicted, errors, ids, test.step, times)


def pooled(folds: Sequence[ScoredFold], metrics: dict[str, float]) -> ScoredRows:
    """Put the folds' rows end to end."""
    return ScoredRows(
        target=folds[0].target,
        truth=np.concatenate([fold.truth for fold in folds]),
        weight=np.concatenate([fold.weight for fold in folds]),
        predicted=pl.concat([fold.predicted for fold in folds]),
        errors={name: np.concatenate([fold.errors[name] for fold in folds]) for name in folds[0].errors},
        groupings=_groupings(folds),
        metrics=metrics,
        times=_joined([fold.times for fold in folds if fold.times]),
    )


def _groupings(folds: Sequence[ScoredFold]) -> dict[str, Grouping]:
    numbers = np.concatenate([np.full(len(fold.truth), fold.number) for fold in folds])
    groupings = {"fold": Grouping(numbers, pl.DataFrame({"fold": numbers}))}
    if each_step := [fold.step for fold in folds if fold.step is not None]:
        step = np.concatenate(each_step)
        groupings["step"] = Grouping(step, pl.DataFrame({"step": step}))
    if each_ids := [fold.ids for fold in folds if fold.ids is not None]:
        ids = pl.concat(each_ids, how="vertical_relaxed")
        series = np.zeros(len(numbers), np.int64)
        if ids.width:
            series = ids.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy()
        groupings["series"] = Grouping(series, ids)
    return groupings


def _joined(parts: Sequence[ForecastTimes]) -> ForecastTimes | None:
    """Join the times of consecutive folds, numbering each fold's forecasts on from those of the one before."""
    if not parts:
        return None
    origins, first = [], 0
    for part in parts:
        origins.append(first + part.origin)
        first += int(part.origin.max()) + 1
    return ForecastTimes(parts[0].codec, np.concatenate(origins), pl.concat([part.stamps for part in parts]))
