"""A backtest by folds: an ordinary run for each, which has that fold as its test data."""

import statistics
from collections.abc import Sequence
from typing import Any

import polars as pl

from ogive.config.job import Job
from ogive.core import OgiveError
from ogive.model import Model, ScoredFold, Summary, beside, pooled, score_fold, stacked, targets_of
from ogive.run import folds
from ogive.run.backtesting.splitter import Findings, Split, Splitter, prepared

DEFAULT_FOLDS = 5  # each model of a table then learns from four fifths of the rows


class ByFolds(Splitter):
    """Tests on `count` folds: random ones, or consecutive stretches where the data has a time."""

    def __init__(self, job: Job, count: int) -> None:
        super().__init__(job)
        self._job, self._count = job, count

    def splits(self) -> list[Split]:
        return [
            Split(self._job, f"fold{number}", f"Fold {number} of {self._count}", (number - 1, self._count))
            for number in range(1, self._count + 1)
        ]

    def score(self, models: Sequence[Model], summary: Summary) -> Findings:
        jobs = self._job.resolved().each_target()
        scored_folds: dict[str, list[ScoredFold]] = {target: [] for target in targets_of(models[0])}
        predictions = []
        for number, (split, model) in enumerate(zip(self.splits(), models, strict=True), 1):
            frames = {}
            for job, target in zip(jobs, scored_folds, strict=True):
                # The data is prepared anew, since another process may have trained the model, or an earlier command.
                data = prepared(job, split.fold)
                frames[target] = pl.DataFrame()
                if data.test is not None:
                    scored = score_fold(targets_of(model[target]).first, data, number, summary)
                    scored_folds[target].append(scored)
                    frames[target] = folds.beside_outcomes(data.test, target, scored.predicted[summary.names])
            predictions.append(_labelled(frames, number))

        predictions = [frame for frame in predictions if frame.height]
        if not predictions:
            raise OgiveError(f"none of the {self._count} folds has an outcome to score.")
        targets = [
            pooled(scored, _mean_scores([model[target].metrics for model in models]))
            for target, scored in scored_folds.items()
            if scored
        ]
        description = f"{self._count} folds, each predicted by a model that was trained without it. "
        description += "The table of scores has the means over the folds."
        metrics = _metrics([model.metrics for model in models])
        return Findings(pl.concat(predictions, how="vertical_relaxed"), metrics, targets, description)


def _labelled(frames: dict[str, pl.DataFrame], number: int) -> pl.DataFrame:
    """Stack one fold's predictions of each target, and add the fold's number."""
    if len(frames) > 1:  # their outcomes share one column
        frames = {
            target: frame if "observed" in frame.columns else frame.rename({target: "observed"}, strict=False)
            for target, frame in frames.items()
        }
    rows = stacked(frames)
    return beside(rows, pl.DataFrame({"fold": [number] * rows.height}))


def _metrics(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the means of the runs' scores, and then each run's own, as in `fold1/test/crps`."""
    means = _mean_scores(runs)
    each_fold = {f"fold{number}/{key}": run[key] for number, run in enumerate(runs, 1) for key in means}
    seconds = sum(run["train/seconds"] for run in runs)
    return {"folds": len(runs), **means, "train/seconds": seconds, **each_fold}


def _mean_scores(runs: Sequence[dict[str, Any]]) -> dict[str, float]:
    """Average the scores that every run has."""
    scores = [key for key in runs[0] if key.startswith(("test/", "baseline/", "val/"))]
    shared = [key for key in scores if all(isinstance(run.get(key), int | float) for run in runs)]
    return {key: statistics.fmean(run[key] for run in runs) for key in shared}
