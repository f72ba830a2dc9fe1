"""Scores models, untuned, on a folder of tasks, beside each task's best peer. docs/accuracy.md gives the format.

python scripts/bench_accuracy.py TASKS [--models bernstein dense] [--only ames power] [--set optim.lr=0.01]
python scripts/bench_accuracy.py --generated [--rows 10000] [--seed 0]
"""

import argparse
import json
import statistics
import warnings
from pathlib import Path
from typing import Any

import arena
import known_truths
import numpy as np
import polars as pl
from measures import LEVELS, NAMES, cpu_seconds, forecast, measure

import ogive
from ogive.plugin import registry

PUBLISHED = ("tirex", "chronos2"), ("ets", "theta", "arima")


def series_measures(rows: pl.DataFrame, train: pl.DataFrame, task: dict[str, Any]) -> str:
    """GIFT-Eval's weighted quantile loss, and the M4 competition's sMAPE and MASE of the median."""
    keys, tenths = task["data"], LEVELS[1::2]
    ids, target, median = keys.get("series", pl.lit(0).alias("id")), pl.col(keys["target"]), pl.col("q0.5")
    error = rows.select(target).to_numpy() - rows.select(NAMES[1::2]).to_numpy()
    wql = 2 * np.maximum(tenths * error, (tenths - 1) * error).mean() / rows.select(target.abs().mean()).item()
    smape = rows.select((200 * (target - median).abs() / (target.abs() + median.abs())).fill_nan(0).mean()).item()
    naive = train.sort(keys["time"]).group_by(ids).agg(naive=target.diff(task["season"]).abs().mean())
    errors = rows.group_by(ids).agg(error=(target - median).abs().mean()).join(naive, on=naive.columns[0])
    return f"wQL {wql:.4f}, sMAPE {smape:.3f}, MASE {(errors['error'] / errors['naive']).to_numpy().mean():.3f}"


def table_measures(model: ogive.Model, test: pl.DataFrame, target: str) -> str:
    """The whole CRPS, from 1,000 evenly spaced quantiles."""
    levels, test = (np.arange(1000) + 0.5) / 1000, test.drop_nulls(target)
    error = test.select(target).to_numpy() - model.distribution(test).quantile(levels)
    return f"CRPS {2 * np.maximum(levels * error, (levels - 1) * error).mean():.4g}"


def log_score(model: ogive.Model, test: pl.DataFrame, task: dict[str, Any]) -> float:
    """The mean negative logarithm of the chance given to what happened."""
    predicted, outcome = model.distribution(test), test[task["data"]["target"]]
    if task["kind"] == "binary":
        is_yes = (outcome.cast(pl.String) == model.metrics["outcome/yes"]).to_numpy()
        return float(-np.log(np.where(is_yes, predicted.mean(), 1 - predicted.mean())).mean())
    return float(-np.log(predicted.cdf(outcome) - predicted.cdf(outcome - 1)).mean())


def generated(name: str, options: argparse.Namespace) -> None:
    """On 50,000 fresh rows. An outcome on a point mass is spread evenly over that mass's levels."""
    print(f"\n| `{name}` | outcome | coverage by fifth | bias of the mean | in the worst fifth | CPU s |")
    print("|---|---|---|--:|--:|--:|")
    for truth in known_truths.TRUTHS:
        if options.only and truth.__name__ not in options.only:
            continue
        train, _, _, keys = known_truths.draw(truth, options.rows, 2 * options.seed)
        test, outcome, mean, _ = known_truths.draw(truth, 50_000, 2 * options.seed + 1)
        start = cpu_seconds()
        model = ogive.fit(train, name, target="y", test=0, overrides=[f"seed={options.seed}", *options.set], **keys)
        seconds, predicted = cpu_seconds() - start, model.distribution(test)
        below, up_to = predicted.cdf(np.nextafter(outcome, -np.inf)), predicted.cdf(outcome)
        covered = np.abs(below + np.random.default_rng(0).random(len(below)) * (up_to - below) - 0.5) <= 0.45
        ours = predicted.mean()
        fifths = np.array_split(np.argsort(ours), 5)
        coverage = " ".join(f"{covered[rows].mean():.3f}" for rows in fifths)
        worst = max((ours[rows].sum() / mean[rows].sum() - 1 for rows in fifths), key=abs)
        cells = (
            model.metrics["outcome"],
            coverage,
            f"{ours.sum() / mean.sum() - 1:+.1%}",
            f"{worst:+.1%}",
            f"{seconds:.0f}",
        )
        print(f"| `{truth.__name__}` | {' | '.join(cells)} |", flush=True)


def run(folder: Path, task: dict[str, Any], name: str, overrides: list[str]) -> dict[str, Any]:
    train, test = (pl.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    keys = task["data"]
    start = cpu_seconds()
    model = ogive.fit(train, model=name, test=0, overrides=overrides, **keys)
    seconds = cpu_seconds() - start
    best = min(peer["score"] for peer in task["peers"].values())
    if task["kind"] in ("binary", "count"):
        score, coverage = log_score(model, test, task), model.evaluate(test)["coverage90"]
        return {"score": score, "ratio": score / best, "coverage": coverage, "seconds": seconds, "more": "log score"}
    if task["kind"] == "series":
        rows = forecast(model, train, test, keys)
        more = series_measures(rows, train, task)
    else:
        rows = test.select(keys["target"]).hstack(model.predict(test, LEVELS.tolist())).drop_nulls(keys["target"])
        more = table_measures(model, test, keys["target"])
    score, coverage = measure(rows[keys["target"]].to_numpy(), rows.select(NAMES).to_numpy())
    more = f"{model.metrics['outcome']}; {more}"
    return {"score": score, "ratio": score / best, "coverage": coverage, "seconds": seconds, "more": more}


def published(folder: Path, task: dict[str, Any], name: str, overrides: list[str]) -> dict[str, float]:
    """The leaderboards' protocol: the last `windows` horizons of each series are forecast in turn, with no refit."""
    keys, tenths = task["data"], LEVELS[1::2]
    ids, target = [keys["series"], keys["time"]], keys["target"]
    rows = pl.read_parquet(folder / "data.parquet").sort(ids)
    window = task["windows"] - 1 - ((pl.len() - 1 - pl.int_range(pl.len(), dtype=pl.Int64)) // keys["horizon"])
    window = rows.select(window.over(keys["series"])).to_series()
    start = cpu_seconds()
    model = ogive.fit(rows.filter(window < 0), model=name, test=0, overrides=overrides, **keys)
    seconds, sums = cpu_seconds() - start, []
    for number in range(task["windows"]):
        known = rows.with_columns(pl.when(window < number).then(target)).filter(window <= number)
        forecasts = model.predict(known, tenths.tolist()).cast({key: rows.schema[key] for key in ids})
        scored = rows.filter(window == number).drop_nulls(target).join(forecasts, on=ids, how="left")
        truth = scored[target].to_numpy()
        score, coverage = measure(truth, scored.select(NAMES[1::2]).to_numpy(), tenths)
        sums.append([score * len(truth), np.abs(truth).sum(), coverage * len(truth), len(truth)])
    loss, size, covered, count = np.array(sums).T
    score = (loss / size).mean() if task["by_window"] else loss.sum() / size.sum()
    return {"score": score, "coverage": covered.sum() / count.sum(), "seconds": seconds}


def leaderboard(tasks: dict[Path, dict[str, Any]], name: str, overrides: list[str]) -> None:
    print(
        f"\n| `{name}` | score | pretrained | ratio | statistical | ratio | 80% coverage | CPU s |\n|---|{'--:|' * 7}"
    )
    found = []
    for folder, task in tasks.items():
        result = published(folder, task, name, overrides)
        best = [min(task["published"].get(peer, np.inf) for peer in peers) for peers in PUBLISHED]
        found.append([*(result["score"] / peer for peer in best), abs(result["coverage"] - 0.8)])
        peers = " | ".join(f"{peer:.4g} | {result['score'] / peer:.3f}" for peer in best)
        print(
            "| `{}` | {score:.4g} | {} | {coverage:.3f} | {seconds:.0f} |".format(folder.name, peers, **result),
            flush=True,
        )
    pretrained, statistical, misses = zip(*found, strict=True)
    print(
        f"\n{name}: {statistics.geometric_mean(pretrained):.3f} of the pretrained, "
        f"{statistics.geometric_mean(statistical):.3f} of the statistical and {max(statistical):.3f} at worst, "
        f"mean coverage error {statistics.fmean(misses):.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path, nargs="?", help="a folder with one folder for each task")
    parser.add_argument("--models", nargs="+", default=["bernstein", "dense"], help="each runs the tasks of its kind")
    parser.add_argument("--only", nargs="+", help="task names")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides, for experiments")
    parser.add_argument("--plot", type=Path, help="for TabArena's tasks: a picture of error against time to fit")
    parser.add_argument("--generated", action="store_true", help="tables with a known truth, in place of TASKS")
    parser.add_argument("--rows", type=int, default=10_000, help="to train on, for --generated")
    parser.add_argument("--seed", type=int, default=0, help="for --generated")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ogive.OgiveWarning)
    if options.generated or not options.tasks:
        for name in options.models:
            if registry.discover().find("model", name).cls.kind == "table":
                generated(name, options)
        return
    files = [
        path for path in sorted(options.tasks.glob("*/task.json")) if path.parent.name in (options.only or path.parts)
    ]
    if not files:
        parser.error(f"there is no task in {options.tasks}: each is a folder with a task.json")
    tasks = {path.parent: json.loads(path.read_text()) for path in files}

    for name in options.models:
        kind = registry.discover().find("model", name).cls.kind
        chosen = {
            at: task for at, task in tasks.items() if (task.get("kind", "series") == "series") == (kind == "series")
        }
        if listed := {folder: chosen.pop(folder) for folder in list(chosen) if "tabarena" in chosen[folder]}:
            arena.score(listed, name, options.set, options.plot)
        if listed := {folder: chosen.pop(folder) for folder in list(chosen) if "published" in chosen[folder]}:
            leaderboard(listed, name, options.set)
        if not chosen:
            continue
        print(f"\n| `{name}` | score | best peer | ratio | coverage | CPU s | |\n|---|--:|---|--:|--:|--:|---|")
        results = []
        for folder, task in chosen.items():
            results.append(result := run(folder, task, name, options.set))
            peer = min(task["peers"], key=lambda peer: task["peers"][peer]["score"])
            row = "| {task} | {score:.5g} | {peer} | {ratio:.3f} | {coverage:.3f} | {seconds:.0f} | {more} |"
            print(row.format(task=folder.name, peer=peer, **result), flush=True)
        ratios = [result["ratio"] for result in results]
        miss = statistics.fmean(abs(result["coverage"] - 0.9) for result in results)
        print(
            f"\n{name}: geometric mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}, "
            f"mean coverage error {miss:.3f}"
        )


if __name__ == "__main__":
    main()
