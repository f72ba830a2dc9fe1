"""The tables that commands print."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

SCORES = ("crps", "rmse", "mae", "coverage90", "log_loss", "brier", "auc", "mase", "wql")  # in the order shown
_SCORES_OF_CHANCES = ("log_loss", "brier", "auc")  # the others say no more about a yes or no, or about classes
# Four significant digits are shown. A number with more whole digits is written out, as far as a float holds them all.
_WRITTEN_OUT_FROM, _WRITTEN_OUT_BELOW = 1e4, 1e15


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print plain aligned text, which survives a pipe and never reads a name as markup."""
    columns = []
    for index, title in enumerate(header):
        values = [row[index] for row in rows]
        cells = [title, *map(_cell, values)]
        width = max(map(len, cells))
        align = str.ljust if all(isinstance(value, str) for value in values) else str.rjust
        columns.append([align(cell, width) for cell in cells])
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if not isinstance(value, float):
        return str(value)
    if _WRITTEN_OUT_FROM <= abs(value) < _WRITTEN_OUT_BELOW:
        return f"{value:,.0f}"
    return f"{value:#.4g}".rstrip(".")


def setting(value: Any, exact: bool = False) -> str:
    """Write a config's value as it would be typed. A float is rounded unless it must be `exact`."""
    if isinstance(value, float) and not exact:
        return f"{value:.4g}"
    if isinstance(value, list):
        return "[" + ",".join(map(str, value)) + "]"
    return "-" if value is None else str(value)


def scores_beside_baseline(metrics: dict[str, Any]) -> None:
    """Print one target's test scores beside the baseline's, and beside the user's own forecast's if there is one."""
    if "test/crps" not in metrics:
        rows = [[key, metrics[key]] for key in ("val/crps", "ensemble/crps", "train/loss") if key in metrics]
        table(["no test rows", "model"], rows)
        return
    rivals = [rival for rival in ("baseline", "compare") if f"{rival}/crps" in metrics]
    rows = []
    for score in _shown_scores(metrics):
        rows.append([score, *(metrics.get(f"{prefix}/{score}") for prefix in ("test", *rivals))])
    table(["test score", "model", *rivals], rows)
    if "ensemble/crps" in metrics:
        print(f"crps of the raw ensemble: {_cell(metrics['ensemble/crps'])}")
    _print_difference(metrics, "baseline", "crps")
    _print_difference(metrics, "compare", "mae")
    if metrics["test/crps"] > metrics.get("baseline/crps", math.inf):
        print("The model does not beat the baseline.")


def _shown_scores(metrics: dict[str, Any]) -> list[str]:
    """List the main built-in scores that were taken, and then the user's own metrics."""
    taken = [key.removeprefix("test/") for key in metrics if key.startswith("test/")]
    built_in = [score for score in (_SCORES_OF_CHANCES if "brier" in taken else SCORES) if score in taken]
    further = [score for score in taken if score not in (*SCORES, "pinball") and not score.startswith("crps_step")]
    return [*built_in, *further]


def _print_difference(metrics: dict[str, Any], rival: str, score: str) -> None:
    key = f"{rival}/{score}_difference"
    difference, low, high = metrics.get(key), metrics.get(f"{key}_low"), metrics.get(f"{key}_high")
    if None not in (difference, low, high):
        interval = f"with 95% confidence, {_cell(low)} to {_cell(high)}"
        print(f"{score} of the model less {rival}: {_cell(difference)}; {interval}.")


def each_target(metrics: dict[str, Any], show: Callable[[dict[str, Any]], None]) -> None:
    """Call `show` with the metrics of each target under its name, as if it were the only one."""
    if "targets" not in metrics:
        show(metrics)
        return
    for index, target in enumerate(metrics["targets"]):
        if index > 0:
            print()
        print(target)
        infix = f"/{target}/"  # as in test/price/crps
        show({key.replace(infix, "/", 1): value for key, value in metrics.items() if infix in key})


def update_summary(metrics: dict[str, Any]) -> None:
    """Print what an update learned from, and how the model did on those rows before it had."""
    print(f"Learned from {metrics['update/rows']:,} new rows in {metrics['train/seconds']:.1f} s.\n")
    table(["on rows not yet learned", "model"], [[x, metrics[f"val/{x}"]] for x in SCORES if f"val/{x}" in metrics])


def backtest_files(alerts: int, out: Path) -> None:
    """Print how many alerts a backtest has, and where its files are."""
    print(f"\nAlerts:      {alerts:,}, in {out / 'alerts.csv'}" if alerts else "\nAlerts:      none")
    print(f"Scores:      {out / 'metrics.json'}")
    print(f"Predictions: {out / 'predictions.csv'}")
    print(f"Report:      {out / 'report.html'}")


def _print_training(metrics: dict[str, Any]) -> None:
    steps, seconds = metrics["train/steps"], metrics["train/seconds"]
    print(f"Trained {steps:,} steps in {seconds:.1f} s on {metrics['device']} ({metrics['engine']} engine).\n")


def module_summary(metrics: dict[str, Any], out: str) -> None:
    """Print how a plain LightningModule trained, what it logged, and where its files are."""
    _print_training(metrics)
    facts = ("train/steps", "train/seconds", "device", "engine")
    table(["logged", "last value"], [[name, value] for name, value in metrics.items() if name not in facts])
    print(f"\nRun: {out}")


def run_summary(metrics: dict[str, Any], out: str) -> None:
    """Print how a run trained and scored, and where its files are."""
    if metrics["train/steps"]:
        _print_training(metrics)
    else:
        print("The model is pretrained, and no step was trained.\n")
    each_target(metrics, scores_beside_baseline)
    print(f"\nModel:  {Path(out, 'model')}")
    if Path(out, "report.html").exists():
        print(f"Report: {Path(out, 'report.html')}")
