"""`ogive backtest`: reads the keys, runs the backtest and prints its scores."""

from typing import Any

from ogive.cli import printing, service
from ogive.cli.keys import levels
from ogive.config import overrides as grammar
from ogive.config.job import Job
from ogive.config.request import Request, parse
from ogive.core import OgiveError
from ogive.run import backtesting, command
from ogive.run.folder import fresh_name
from ogive.runtime import Columns
from ogive.system import places, ranks


def backtest(arguments: list[str]) -> int:
    if any(argument.startswith("run=") for argument in arguments):
        if ranks.is_first():
            service.check(arguments)
        return 0
    request = command.recalled(parse(arguments))
    if not is_backtest(request):
        request = request._replace(overrides=[*request.overrides, f"folds={backtesting.DEFAULT_FOLDS}"])
    return run_backtest(request)


def is_backtest(request: Request) -> str | None:
    """Return the first key that makes the request a backtest. With a + before it, a schedule's key is the user's."""
    for sign, key, _ in map(grammar.split, request.overrides):
        if key == "folds" or (not sign and key in command.SCHEDULE):
            return key
    return None


def run_backtest(request: Request) -> int:
    if request.multirun:
        raise OgiveError("a backtest cannot be swept. Run one for each setting, and rank them with `ogive compare`.")
    folds = _folds(request)
    backtest_keys = ["folds"] if folds else command.SCHEDULE
    job = Job(request.without(*backtest_keys, "resume").config())
    job.refuse_idle_ranks()
    quantiles = None if folds else request.value("quantiles")
    columns = Columns(levels({"quantiles": quantiles} if quantiles else {}))
    splitter = backtesting.ByFolds(job, folds) if folds else _on_schedule(job, request)

    out = places.named(ranks.agreed(request.value("resume") or job.config.get("out") or fresh_name("backtest")))
    with command.claimed(out, request):
        result = backtesting.backtest(splitter, columns, out)
    if ranks.is_first():
        print_scores = _print_folds if folds else _print_schedule
        print_scores(result.metrics)
        printing.backtest_files(result.alerts.height, out)
    return 0


def _folds(request: Request) -> int | None:
    folds = request.value("folds")
    if not folds:
        return None
    if key := is_backtest(request.without("folds")):
        raise OgiveError(f"folds= makes a schedule of its own, so leave out either it or {key}=.")
    if not folds.isdecimal() or int(folds) < 2:
        raise OgiveError(f"folds must be a whole number of 2 or more, not {folds}.")
    return int(folds)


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
