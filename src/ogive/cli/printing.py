"""The tables that commands print."""

from collections.abc import Callable, Sequence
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
    if "test/crps" not in metrics:
        table(
            ["no test rows", "model"], [[name, metrics[name]] for name in ("val/crps", "train/loss") if name in metrics]
        )
        return
    names = [name for name in SCORES if f"test/{name}" in metrics]
    names = ["log_loss", "brier", "auc"] if "auc" in names else names  # the others say no more of a yes or no
    tested = [key.removeprefix("test/") for key in metrics if key.startswith("test/")]
    names += [name for name in tested if name not in (*SCORES, "pinball") and not name.startswith("crps_step")]
    others = ["baseline", *["compare"] * ("compare/mae" in metrics)]
    table(
        ["test score", "model", *others],
        [[name, *(metrics.get(f"{own}/{name}") for own in ("test", *others))] for name in names],
    )
    for key in ("baseline/crps", "compare/mae"):
        found = [metrics.get(f"{key}_difference{end}") for end in ("", "_low", "_high")]
        if None not in found:
            print(
                "{1} of the model less {0}: {2}; with 95% confidence, {3} to {4}.".format(
                    *key.split("/"), *map(_text, found)
                )
            )
    if metrics["test/crps"] > metrics["baseline/crps"]:
        print("The model does not beat the baseline.")


def each_target(metrics: dict[str, Any], show: Callable[[dict[str, Any]], None]) -> None:
    if "targets" not in metrics:
        show(metrics)
    for place, target in enumerate(metrics.get("targets", ())):
        print("\n" * bool(place) + target)
        show({key.replace(f"/{target}/", "/", 1): x for key, x in metrics.items() if f"/{target}/" in key})


def run_summary(metrics: dict[str, Any], out: str) -> None:
    steps, seconds = metrics["train/steps"], metrics["train/seconds"]
    trained = f"Trained {steps:,} steps in {seconds:.1f} s on {metrics['device']} ({metrics['engine']} engine)."
    print(trained if steps else "The model is pretrained, and no step was trained.", end="\n\n")
    each_target(metrics, scores_beside_baseline)
    print(f"\nModel:  {Path(out, 'model')}")
    if Path(out, "report.html").exists():
        print(f"Report: {Path(out, 'report.html')}")
