"""TabArena's protocol: one fit with no settings, and its error on the test rows beside the published ones."""

import statistics
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from measures import cpu_seconds
from sklearn.metrics import log_loss, roc_auc_score

import ogive

PEERS = ("catboost", "catboost_tuned", "tabm_tuned", "autogluon", "tabpfn3")


def error_of(model: ogive.Model, test: pl.DataFrame, task: dict[str, Any]) -> float:
    """The RMSE of the mean, 1 - AUC or the log loss, as the task's kind asks."""
    outcome, predicted = test[task["data"]["target"]], model.predict(test)
    if task["kind"] == "regression":
        return float(np.sqrt(np.mean((predicted["mean"].to_numpy() - outcome.to_numpy()) ** 2)))
    if task["kind"] == "binary":
        is_yes = outcome.cast(pl.String).is_in([model.metrics["outcome/yes"], "true", "True"])
        return 1 - roc_auc_score(is_yes, predicted["mean"])
    levels = sorted(name.removeprefix("p_") for name in predicted.columns if name.startswith("p_"))
    return log_loss(outcome.cast(pl.String), predicted.select(f"p_{level}" for level in levels), labels=levels)


def draw(tasks: list[dict[str, Any]], ours: list[dict[str, float]], path: Path) -> None:
    """Plot each method's error against its time to fit, for those that are published on every task."""
    import matplotlib.pyplot as plt

    everywhere = set.intersection(*(set(task["published"]) for task in tasks))
    methods = {name: [task["published"][name] for task in tasks] for name in sorted(everywhere)} | {"Ogive": ours}
    _, axes = plt.subplots(figsize=(7, 4.2), layout="constrained")
    for name, results in methods.items():
        if name.endswith("_tuned") and name not in PEERS:  # these lie too close to the others to be labelled
            continue
        pairs = zip(results, methods["catboost_tuned"], strict=True)
        ratio = statistics.geometric_mean(result["error"] / peer["error"] for result, peer in pairs)
        seconds = statistics.median(result["train_seconds"] for result in results)
        axes.plot(seconds, ratio, "o", color="#c9711c" if name == "Ogive" else "#1f66b0")
        side = -1 if name in {"tabm", "tabicl2"} else 1
        alignment: dict[str, Any] = {"ha": "left" if side > 0 else "right", "va": "center"}
        axes.annotate(name, (seconds, ratio), (6 * side, 0), textcoords="offset points", fontsize=8, **alignment)
    axes.set(xscale="log", yscale="log", xlabel="median time to fit, in seconds", ylabel="error over tuned CatBoost's")
    axes.yaxis.set_major_formatter("{x:.1f}")
    axes.yaxis.set_minor_formatter("{x:.1f}")
    axes.margins(x=0.15)
    plt.savefig(path, dpi=110)


def score(tasks: dict[Path, dict[str, Any]], name: str, overrides: list[str], plot: Path | None) -> None:
    """Print a row for each task as it ends, and then the means."""
    print(f"\n| `{name}` | error | {' | '.join(PEERS)} | over catboost_tuned | CPU s |\n|---|{'--:|' * 8}")
    results = []
    for folder, task in tasks.items():
        train, test = (pl.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
        start = cpu_seconds()
        model = ogive.fit(train, model=name, test=0, overrides=overrides, **task["data"])
        seconds, error = cpu_seconds() - start, error_of(model, test, task)
        results.append({"error": error, "train_seconds": seconds})
        peers = " | ".join(f"{task['published'][peer]['error']:.4g}" for peer in PEERS)
        ratio = error / task["published"]["catboost_tuned"]["error"]
        print(f"| `{folder.name}` | {error:.4g} | {peers} | {ratio:.3f} | {seconds:.1f} |", flush=True)

    def ratios(peer: str) -> list[float]:
        return [
            ours["error"] / task["published"][peer]["error"] for ours, task in zip(results, tasks.values(), strict=True)
        ]

    print(
        f"\n{name}: {statistics.geometric_mean(ratios('catboost_tuned')):.3f} of catboost_tuned, at worst "
        f"{max(ratios('catboost')):.3f} of catboost, in a median of "
        f"{statistics.median(result['train_seconds'] for result in results):.1f} CPU s"
    )
    if plot:
        draw(list(tasks.values()), results, plot)
