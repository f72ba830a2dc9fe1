"""The work of `ogive backtest`: on a schedule of origins, or as one ordinary run for each fold."""

import statistics
from pathlib import Path
from typing import Any

import polars as pl

from ogive import files
from ogive.cli import printing
from ogive.cli.keys import levels
from ogive.config import overrides as grammar
from ogive.config.job import Job
from ogive.config.request import Request
from ogive.core import OgiveError
from ogive.model import beside
from ogive.run import backtesting, command
from ogive.run.folder import fresh_name, write_metrics
from ogive.run.folds import FILE
from ogive.run.launch import launch
from ogive.system import console, places, ranks


def on_schedule(request: Request) -> int:
    start, every, refit, compare, quantiles = map(request.value, command.SCHEDULE)
    job = Job(request.without(*command.SCHEDULE, "resume").config())
    job.refuse_idle_ranks()
    out = places.named(ranks.agreed(request.value("resume") or job.config.get("out") or fresh_name("backtest")))
    words: dict[Any, Any] = {"true": True, "false": False, None: False}
    refits = int(refit) if refit and refit.isdecimal() else words.get(refit and refit.lower(), refit)
    columns = [None if item == "null" else item for item in grammar.items(compare or "null")]
    with command.claimed(out, request):
        theirs, wanted = (
            columns if len(columns) > 1 else columns[0],
            levels({"quantiles": quantiles} if quantiles else {}),
        )
        metrics = backtesting.backtest(job, out, start, every, refits, theirs, wanted).metrics
    if ranks.is_first():
        print(f"Origins: {metrics['origins']:,}, from {metrics['start']} to {metrics['end']}.\n")
        printing.each_target(metrics, printing.scores_beside_baseline)
        print(f"\nPredictions: {out / 'predictions.csv'}\nReport:      {out / 'report.html'}")
    return 0


def in_folds(request: Request, folds: int) -> int:
    config = request.without("folds", "resume").config()
    if config["data"].get("test_path"):
        raise OgiveError("a backtest makes its own test sets, so leave out data.test_path.")
    Job(config).refuse_idle_ranks()
    out = places.named(ranks.agreed(request.value("resume") or config.get("out") or fresh_name("backtest")))

    with command.claimed(out, request):
        folders, results = [out / f"fold{fold + 1}" for fold in range(folds)], []
        for fold, folder in enumerate(folders):
            console.note(f"Fold {fold + 1} of {folds}")
            job = Job(ranks.agreed(command.carried_on(config, folder) if ranks.is_first() else config))
            results.append(launch(job, (fold, folds)).metrics)
        if ranks.is_first():
            _gather_predictions(folders, out / "predictions.csv")
            _report(results, out)
    return 0


def _gather_predictions(folders: list[Path], path: Path) -> None:
    parts = [pl.read_parquet(folder / FILE, glob=False, hive_partitioning=False) for folder in folders]
    numbered = [beside(part, pl.DataFrame({"fold": [fold] * part.height})) for fold, part in enumerate(parts, 1)]
    files.write(pl.concat([part for part in numbered if part.height], how="vertical_relaxed"), path)


def _report(results: list[dict[str, Any]], out: Path) -> None:
    shared = [key for key in results[0] if key.startswith(("test/", "baseline/", "val/"))]
    scored = [key for key in shared if all(isinstance(result.get(key), int | float) for result in results)]
    means = {key: statistics.fmean(result[key] for result in results) for key in scored}
    each = {f"fold{fold}/{key}": result[key] for fold, result in enumerate(results, 1) for key in means}
    seconds = sum(result["train/seconds"] for result in results)
    write_metrics(out, {"folds": len(results), **means, "train/seconds": seconds, **each})
    columns = [key for key in (*(f"test/{name}" for name in printing.SCORES), "baseline/crps") if key in means]
    columns = columns or [key for key in means if key.endswith("/crps") and not key.startswith("val/")]
    labelled = [*((str(fold), result) for fold, result in enumerate(results, 1)), ("mean", means)]
    printing.table(["fold", *columns], [[label, *(result[key] for key in columns)] for label, result in labelled])
    print(f"\nScores:      {out / 'metrics.json'}\nPredictions: {out / 'predictions.csv'}")
