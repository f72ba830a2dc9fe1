"""A model of several targets: an ordinary run for each, and then the correlation of their held-out errors."""

import statistics
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from ogive import files
from ogive.config.job import Job
from ogive.ensemble import correlation_between, folds_of, held_out_scores
from ogive.model import Fitted, Targets, by_target, store
from ogive.report import write_index
from ogive.run import command, folder, folds
from ogive.run.preparing import prepare
from ogive.runtime import NormalScores
from ogive.system import console, ranks

_FoldNumber = tuple[int, int] | None
_OF_THE_MACHINE = ("device", "engine")  # metrics that are the same for every target


def run_each(job: Job, fold: _FoldNumber, launch: Callable[[Job, _FoldNumber], Targets]) -> Targets:
    """Launch a run for each of the job's targets, in a folder of its own, and join their models."""
    jobs, out = job.each_target(), job.out
    for target_job in jobs:  # a fault in the last target's column must not wait for the others' training
        with console.silenced():
            target_job.data(None, fold)
    folders = [out / folder.TARGETS / str(number + 1) for number in range(len(jobs))] if out else []
    models = []
    for number, target_job in enumerate(jobs):
        console.note(f"Target {number + 1} of {len(jobs)}")
        if out:
            config = command.carried_on(target_job.config, folders[number]) if ranks.is_first() else {}
            target_job = replace(target_job, config=ranks.agreed(config))
        models.append(launch(target_job, fold).first)

    targets = Targets(models, _correlation(jobs, models, fold), _metrics(models))
    if out and ranks.is_first():
        store.save(targets, out / "model")
        if fold:
            tested = [pl.read_parquet(run / folds.FILE, glob=False, hive_partitioning=False) for run in folders]
            files.write(folds.of_all_targets(dict(zip(targets, tested, strict=True))), out / folds.FILE)
        write_index(out / "report.html", targets, [run.relative_to(out) / "report.html" for run in folders])
        folder.write_metrics(out, targets.metrics)
    return targets


def _correlation(jobs: list[Job], models: list[Fitted], fold: _FoldNumber) -> list[list[float]]:
    correlation = correlation_between([_scores(job, model, fold) for job, model in zip(jobs, models, strict=True)])
    for first, second in combinations(range(len(models)), 2):
        if np.isnan(correlation[first, second]):
            console.warn(
                f'too few held-out rows have both "{models[first].codec.target}" and "{models[second].codec.target}", '
                "so their paths are drawn as if they were unrelated."
            )
    return np.nan_to_num(correlation).tolist()


def _scores(job: Job, model: Fitted, fold: _FoldNumber) -> NormalScores | None:
    """From the saved form and the data prepared anew, since the model may have been trained by another process."""
    with console.silenced():
        prepared = prepare(job.resolved(), fold)
    folds_held_out = folds_of(prepared.sampler, prepared.variants)
    return held_out_scores(store.as_saved(model).ensemble, model.outcome, prepared.data, folds_held_out)


def _metrics(models: list[Fitted]) -> dict[str, Any]:
    """The whole run's metrics. `val/crps` is the geometric mean, so that sweeps can rank by it in any units."""
    of_targets = {
        model.codec.target: {key: value for key, value in model.metrics.items() if key not in _OF_THE_MACHINE}
        for model in models
    }
    metrics = {"targets": list(of_targets)} | by_target(of_targets)
    metrics |= {key: models[0].metrics[key] for key in _OF_THE_MACHINE}
    metrics |= {key: sum(model.metrics[key] for model in models) for key in ("train/steps", "train/seconds")}
    if all(scores := [model.metrics.get("val/crps", 0) for model in models]):
        metrics["val/crps"] = statistics.geometric_mean(scores)
    return metrics
