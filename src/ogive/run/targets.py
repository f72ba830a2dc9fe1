"""A model of several targets: an ordinary run for each, and then the correlation of their held-out errors."""

import statistics
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ogive import files
from ogive.config.job import Job
from ogive.model import Fitted, by_target, residuals, stacked, store
from ogive.predict import Scores
from ogive.report import write_index
from ogive.run import command, folder, folds, pipeline
from ogive.system import console, ranks

Fold = tuple[int, int] | None


def run_each(job: Job, fold: Fold, launch: Callable[[Job, Fold], Fitted]) -> Fitted:
    jobs, out, parts = job.each_target(), job.out, []
    for own in jobs:  # a fault in the last target's column must not wait for the others' training
        with console.silenced():
            own.data(None, fold)
    places = [out / folder.TARGETS / str(number + 1) for number in range(len(jobs))] if out else []
    for number, own in enumerate(jobs):
        console.note(f"Target {number + 1} of {len(jobs)}")
        if out:
            own = replace(
                own, config=ranks.agreed(command.carried_on(own.config, places[number]) if ranks.is_first() else {})
            )
        parts.append(launch(own, fold))
    between = residuals.between([_scores(own, part, fold) for own, part in zip(jobs, parts, strict=True)])
    for first, second in combinations(range(len(parts)), 2):
        if np.isnan(between[first, second]):
            console.warn(
                f'too few held-out rows have both "{parts[first].codec.target}" and "{parts[second].codec.target}", so '
                "their paths are drawn as if they were unrelated."
            )
    model = replace(parts[0], siblings=parts[1:], between=np.nan_to_num(between).tolist(), metrics=_metrics(parts))
    if out and ranks.is_first():
        store.save(model, out / "model")
        if fold:
            files.write(
                stacked({part.codec.target: _tested(at, part) for at, part in zip(places, parts, strict=True)}),
                out / folds.FILE,
            )
        write_index(out / "report.html", model, [place.relative_to(out) / "report.html" for place in places])
        folder.write_metrics(out, model.metrics)
    return model


def _scores(job: Job, part: Fitted, fold: Fold) -> Scores | None:
    """From the data prepared anew, since the part may have been trained by another process."""
    with console.silenced():
        _, data, _ = pipeline.prepared(job.resolved(), None, fold)
    forecaster = part.forecaster
    forecaster.places = list(range(len(forecaster.networks)))  # as after loading: the sampler has no dropped variants
    sampler = data.sampler(len(forecaster.networks), forecaster.variants)
    return residuals.held_out_scores(part.outcome, forecaster, data, sampler)


def _tested(run: Path, part: Fitted) -> pl.DataFrame:
    rows = pl.read_parquet(run / folds.FILE, glob=False, hive_partitioning=False)
    return rows if "observed" in rows.columns else rows.rename({part.codec.target: "observed"}, strict=False)


def _metrics(parts: list[Fitted]) -> dict[str, Any]:
    """`val/crps` is the geometric mean, so that sweeps can rank by it whatever the targets' units."""
    own = {
        part.codec.target: {key: x for key, x in part.metrics.items() if key not in ("device", "engine")}
        for part in parts
    }
    metrics = {"targets": list(own)} | by_target(own) | {key: parts[0].metrics[key] for key in ("device", "engine")}
    metrics |= {key: sum(part.metrics[key] for part in parts) for key in ("train/steps", "train/seconds")}
    if all(scores := [part.metrics.get("val/crps") for part in parts]):
        metrics["val/crps"] = statistics.geometric_mean(scores)  # type: ignore[arg-type]
    return metrics
