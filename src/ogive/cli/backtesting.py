"""The part of `ogive backtest` that needs torch: it reads the keys, runs the backtest and prints the scores."""

from pathlib import Path
from typing import Any

from ogive.cli import printing
from ogive.cli.keys import levels
from ogive.config import overrides as grammar
from ogive.config.job import Job
from ogive.config.request import Request
from ogive.model import Summary
from ogive.run import backtesting, command
from ogive.run.folder import fresh_name
from ogive.system import places, ranks


def run_and_print(request: Request, folds: int | None) -> None:
    """Backtest by so many folds, or with None, on the schedule that the request gives."""
    backtest_keys = ["folds"] if folds else command.SCHEDULE
    job = Job(request.without(*backtest_keys, "resume").config())
    job.refuse_idle_ranks()
    quantiles = None if folds else request.value("quantiles")
    summary = Summary(levels({"quantiles": quantiles} if quantiles else {}))
    splitter = backtesting.ByFolds(job, folds) if folds else _on_schedule(job, request)

    out = places.named(ranks.agreed(request.value("resume") or job.config.get("out") or fresh_name("backtest")))
    with command.claimed(out, request):
        metrics = backtesting.backtest(splitter, summary, out).metrics
    if ranks.is_first():
        (_print_folds if folds else _print_schedule)(metrics)
        _print_files(out)


def _on_schedule(job: Job, request: Request) -> backtesting.Splitter:
    columns = [None if item == "null" else item for item in grammar.items(request.value("compare") or "null")]
    compare = columns if len(columns) > 1 else columns[0]
    refit = _refit(request.value("refit") or "false")
    return backtesting.OnSchedule(job, request.value("start"), request.value("every"), refit, compare)


def _refit(text: str) -> bool | int | str:
    """Read true, false or a number. Other text is passed on, to be refused as it is in Python."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if text.isdecimal() else text


def _print_schedule(metrics: dict[str, Any]) -> None:
    print(f"Origins: {metrics['origins']:,}, from {metrics['start']} to {metrics['end']}.\n")
    printing.each_target(metrics, printing.scores_beside_baseline)


def _print_folds(metrics: dict[str, Any]) -> None:
    usual = [*(f"test/{name}" for name in printing.SCORES), "baseline/crps"]
    columns = [key for key in usual if key in metrics]
    if not columns:  # several targets, each with scores such as test/TARGET/crps
        columns = [key for key in metrics if key.startswith(("test/", "baseline/")) and key.endswith("/crps")]
    numbers = range(1, metrics["folds"] + 1)
    rows = [[str(number), *(metrics[f"fold{number}/{key}"] for key in columns)] for number in numbers]
    printing.table(["fold", *columns], [*rows, ["mean", *(metrics[key] for key in columns)]])


def _print_files(out: Path) -> None:
    print(f"\nScores:      {out / 'metrics.json'}")
    print(f"Predictions: {out / 'predictions.csv'}")
    print(f"Report:      {out / 'report.html'}")
