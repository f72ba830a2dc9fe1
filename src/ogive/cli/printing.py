"""The tables that commands print."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

SCORES = ("crps", "rmse", "mae", "coverage90", "log_loss", "brier", "auc", "mase", "wql")


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Plain aligned text, which survives a pipe and never reads a name as markup."""
    cells = [list(header), *([_text(value) for value in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    is_text = [all(isinstance(row[column], str) for row in rows) for column in range(len(header))]
    for row in cells:
        parts = zip(row, widths, is_text, strict=True)
        print("  ".join(cell.ljust(width) if left else cell.rjust(width) for cell, width, left in parts).rstrip())


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:#.4g}".rstrip(".")
    return "-" if value is None else str(value)


def scores_beside_baseline(metrics: dict[str, Any]) -> None:
    names = [name for name in SCORES if f"test/{name}" in metrics]
    names = ["log_loss", "brier", "auc"] if "auc" in names else names  # the others say no more of a yes or no
    tested = [key.removeprefix("test/") for key in metrics if key.startswith("test/")]
    names += [name for name in tested if name not in (*SCORES, "pinball") and not name.startswith("crps_step")]
    rows = [[name, metrics[f"test/{name}"], metrics.get(f"baseline/{name}")] for name in names]
    table(["test score", "model", "baseline"], rows)


def run_summary(metrics: dict[str, Any], out: str) -> None:
    steps, seconds = metrics["train/steps"], metrics["train/seconds"]
    trained = f"Trained {steps:,} steps in {seconds:.1f} s on {metrics['device']} ({metrics['engine']} engine)."
    print(trained if steps else "The model is pretrained, and no step was trained.", end="\n\n")
    if "test/crps" in metrics:
        scores_beside_baseline(metrics)
        if metrics["test/crps"] > metrics["baseline/crps"]:
            print("The model does not beat the baseline.")
    else:
        found = [[name, metrics[name]] for name in ("val/crps", "train/loss") if name in metrics]
        table(["no test rows", "model"], found)
    print(f"\nModel:  {Path(out, 'model')}")
    if Path(out, "report.html").exists():
        print(f"Report: {Path(out, 'report.html')}")
