"""A backtest by folds: an ordinary run for each, which has that fold as its test data."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl

from ogive.config.job import Job
from ogive.core import OgiveError
from ogive.data import Prepared, task_of
from ogive.encoding import Examples
from ogive.model import Fitted, ScoredRows, Targets, outcome_rows, scored, table_groups
from ogive.run import fingerprints, folds
from ogive.run.backtesting.loop import Findings, Split, Splitter, prepared, refuse_test_path
from ogive.run.backtesting.timetable import whole_table
from ogive.runtime import Columns, beside
from ogive.system import console

DEFAULT_FOLDS = 5  # each model of a table then learns from four fifths of the rows
# A model scores its test rows again within rounding, also on another device. A larger change means other rows.
_ROUNDING = 0.01


class ByFolds(Splitter):
    """Tests on `count` folds: random ones, or consecutive stretches where the data has a time."""

    def __init__(self, job: Job, count: int) -> None:
        refuse_test_path(job)
        self._job, self._count = job, count

    def splits(self) -> list[Split]:
        return [
            Split(self._job, f"fold{number}", f"Fold {number} of {self._count}", (number - 1, self._count))
            for number in range(1, self._count + 1)
        ]

    def score(self, models: Sequence[Targets], columns: Columns) -> Findings:
        jobs = self._job.resolved().each_target()
        scored_folds: dict[str, list[ScoredRows]] = {target: [] for target in models[0]}
        predictions = []
        for number, (split, model) in enumerate(zip(self.splits(), models, strict=True), 1):
            frames = {}
            for job, target in zip(jobs, scored_folds, strict=True):
                # The data is prepared anew, since another process may have trained the model, or an earlier command.
                data = prepared(job, split.fold)
                frames[target] = pl.DataFrame()
                if data.test is not None:
                    rows = _scored_fold(model.only(target).first, job, data, number, columns)
                    scored_folds[target].append(rows)
                    frames[target] = folds.beside_outcomes(data.test, data.codec, rows.shown(columns))
            tested = folds.of_all_targets(frames)
            if tested.height:
                predictions.append(beside(tested, pl.DataFrame({"fold": [number] * tested.height})))

        if not predictions:
            raise OgiveError(f"none of the {self._count} folds has an outcome to score.")
        targets = [
            _pooled(parts, _mean_scores([model.only(target).metrics for model in models]), models[0][target])
            for target, parts in scored_folds.items()
            if parts
        ]
        description = f"{self._count} folds, each predicted by a model that was trained without it. "
        description += "The table of scores has the means over the folds."
        metrics = _metrics([model.metrics for model in models])
        return Findings(pl.concat(predictions, how="vertical_relaxed"), metrics, targets, description)


def _scored_fold(model: Fitted, job: Job, data: Prepared, number: int, columns: Columns) -> ScoredRows:
    """Predict and score the test rows of `data`, which is prepared as it was for the model's run."""
    test = cast(Examples, data.test)
    judged, results = scored(model.chunks(test), test, model.outcome.baseline(data, test), columns, model.codec)
    recorded = model.metrics.get("test/crps")
    if recorded and abs(judged.scores["crps"] - recorded) > _ROUNDING * recorded:
        console.warn(
            f'fold {number} of "{model.codec.target}" no longer scores as it did in its run, so the predictions '
            "do not match the scores. If the data has changed, run the backtest anew."
        )
    frame = outcome_rows(test).with_columns(*results, fold=number)
    if data.task.forecasts:
        frame = frame.with_columns(origin=np.asarray(test.cells) // data.task.outputs)
    if test.keys is not None:
        return ScoredRows(model.codec, frame, test.keys, judged.scores)
    with console.silenced():
        groups = table_groups(model, whole_table(job, model.codec).take(test.index))
    return ScoredRows(model.codec, frame, pl.DataFrame(), judged.scores, groups=groups)


def _pooled(parts: Sequence[ScoredRows], metrics: dict[str, float], model: Fitted) -> ScoredRows:
    """Put the folds' rows end to end, and number their forecasts and series throughout."""
    frame = pl.concat([part.frame for part in parts], how="diagonal_relaxed")
    keys = pl.concat([part.keys for part in parts], how="vertical_relaxed")
    whole, task = ScoredRows(parts[0].codec, frame, keys, metrics), task_of(parts[0].codec.spec)
    if task.forecasts:
        frame = frame.with_columns(origin=pl.struct("fold", "origin").rank("dense"))
    if task.is_series:
        series = whole.ids.select(pl.struct(pl.all()).rank("dense")).to_series() if whole.ids.width else 0
        return replace(whole, frame=frame.with_columns(series=series)).of_series(model.dependence)
    by_name: dict[tuple[str, ...], list[pl.DataFrame]] = {}
    for ids in (ids for part in parts for ids in part.groups):
        by_name.setdefault(tuple(ids.columns), []).append(ids)
    return replace(whole, groups=[pl.concat(each) for each in by_name.values() if len(each) == len(parts)])


def _metrics(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the means of the runs' scores, and then each run's own, as in `fold1/test/crps`."""
    means = _mean_scores(runs)
    each_fold = {f"fold{number}/{key}": run[key] for number, run in enumerate(runs, 1) for key in means}
    seconds = sum(run["train/seconds"] for run in runs)
    return {"folds": len(runs), **means, "train/seconds": seconds, **each_fold, **fingerprints.of_backtest(runs)}


def _mean_scores(runs: Sequence[dict[str, Any]]) -> dict[str, float]:
    """Average the scores that every run has."""
    scores = [key for key in runs[0] if key.startswith(("test/", "baseline/", "val/"))]
    shared = [key for key in scores if all(isinstance(run.get(key), int | float) for run in runs)]
    return {key: statistics.fmean(run[key] for run in runs) for key in shared}
