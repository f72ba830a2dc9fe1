"""Totals from joint paths: their coverage and CRPS beside independent draws, and their time and memory.

python scripts/bench_joint.py generated [--model dense] [--seeds 3]
python scripts/bench_joint.py tasks FOLDER ... [--model dense] [--only bike]
python scripts/bench_joint.py size
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from known_truths import shops

import ogive

KEYS: dict[str, Any] = {"target": "y", "time": "t", "series": "shop", "static": ["region"], "test": 0}


def judged(truth: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each total: the share of its ties that lies in the central 90% of its draws, and its CRPS."""
    draws, count = np.sort(draws, 1), draws.shape[1]
    below, up_to = ((side(draws, truth[:, None])).mean(1) for side in (np.less, np.less_equal))
    inside = (up_to.clip(0.05, 0.95) - below.clip(0.05, 0.95)) / (up_to - below).clip(1e-12)
    spread = draws @ (2 * np.arange(count) + 1 - count) / count**2
    return np.where(up_to > below, inside, np.abs(below - 0.5) <= 0.45), np.abs(draws - truth[:, None]).mean(1) - spread


def generated(options: argparse.Namespace) -> None:
    """Each panel is judged at 60 origins after its training data."""
    horizon, kinds = (
        7,
        {"over time": (True, None), "over regions": (False, ["region"]), "over both": (True, ["region"])},
    )
    kinds["over everything"] = True, []
    print("| outcome | seed | single steps | " + " | ".join(kinds) + " |\n|---|" + "--:|" * 6)
    for counts in (False, True):
        for seed in range(options.seeds):
            rows = shops(24, 400 + 60 * horizon, seed, counts)
            model, covered = ogive.fit(rows.filter(pl.col("t") < 400), options.model, horizon=horizon, **KEYS), []
            for origin in range(399, 399 + 60 * horizon, horizon):
                ahead, found = rows.filter(pl.col("t").is_between(origin + 1, origin + horizon)).sort("shop", "t"), []
                paths = model.distribution(rows, origin=origin).paths(1000, seed=origin)
                for total, by in [(False, None), *kinds.values()]:
                    groups = ahead.with_row_index().group_by(
                        pl.lit(0), *(["shop"] if by is None else by), *["t"] * (not total)
                    )
                    sums = groups.agg("index", pl.sum("y"))
                    draws = np.stack([paths[index.to_numpy()].sum(0) for index in sums["index"]])
                    found.append(judged(sums["y"].to_numpy(), draws)[0].mean())
                covered.append(found)
            print(
                f"| {model.metrics['outcome']} | {seed} | "
                + " | ".join(f"{x:.3f}" for x in np.mean(covered, 0))
                + " |",
                flush=True,
            )


def windows(folder: Path) -> tuple[dict[str, Any], pl.DataFrame]:
    """The task's keys, and its rows with the number of each one's test horizon, which is negative in training."""
    task = json.loads((folder / "task.json").read_bytes())
    keys = task["data"]
    ids = [keys["series"]] if "series" in keys else [pl.lit(0)]
    if "windows" in task:
        rows = pl.read_parquet(folder / "data.parquet").sort(*ids, keys["time"])
        left = pl.len() - 1 - pl.int_range(pl.len(), dtype=pl.Int64)
        return keys, rows.with_columns(window=(task["windows"] - 1 - left // keys["horizon"]).over(ids))
    train, test = (pl.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    steps = pl.col(keys["time"]).rank("dense").cast(pl.Int64)
    test = test.with_columns(window=(steps - steps.min().over(ids)) // keys["horizon"])
    return keys, pl.concat([train.with_columns(window=pl.lit(-1, pl.Int64)), test])


def tasks(options: argparse.Namespace) -> None:
    """Each series' total over each test horizon that has all its outcomes."""
    print("| task | totals | coverage | of independent draws | CRPS over theirs |\n|---|--:|--:|--:|--:|")
    results = []
    for path in sorted(path for folder in options.folders for path in folder.glob("*/task.json")):
        if "horizon" not in json.loads(path.read_bytes())["data"] or path.parent.name not in (
            options.only or [path.parent.name]
        ):
            continue
        keys, rows = windows(path.parent)
        on, target, window = [keys[key] for key in ("series", "time") if key in keys], keys["target"], pl.col("window")
        saved = options.keep and options.keep / path.parent.name
        if saved and saved.exists():
            model = ogive.load(saved)
        else:
            model = ogive.fit(rows.filter(window < 0).drop("window"), options.model, test=0, out=saved, **keys)
        found = []
        for number in range(rows["window"].to_numpy().max() + 1):
            known = rows.with_columns(pl.when(window < number).then(target)).filter(window <= number).drop("window")
            steps = model.predict(known).select(on).cast({name: rows.schema[name] for name in on})
            truth = steps.join(rows, on, "left", maintain_order="left")[target].cast(pl.Float64).to_numpy()
            truth, distribution = truth.reshape(-1, keys["horizon"]).sum(1), model.distribution(known)
            sums = (
                draw(1000, 0).reshape(len(truth), -1, 1000).sum(1) for draw in (distribution.paths, distribution.sample)
            )
            found.append(np.vstack([judged(truth, draws) for draws in sums])[:, ~np.isnan(truth)])
        covered, crps, apart, theirs = np.hstack(found).mean(1)
        results.append((abs(covered - 0.9), abs(apart - 0.9), crps / theirs))
        row = f"{np.hstack(found).shape[1]:,} | {covered:.3f} | {apart:.3f} | {crps / theirs:.3f}"
        print(f"| `{path.parent.name}` | {row} |", flush=True)
    ours, others, ratios = zip(*results, strict=True)
    row = f"{np.mean(ours):.3f} | {np.mean(others):.3f} | {statistics.geometric_mean(ratios):.3f}"
    print(f"| mean error; geometric mean | | {row} |")


def size(options: argparse.Namespace) -> None:
    """Each figure is from a process of its own. `predict` alone is what any forecast of that size costs."""
    if options.child:
        folder, count, work = options.child
        model, rows = ogive.load(folder), shops(int(count), 120, 1)
        asks = {"predict": lambda: model.predict(rows), "paths": lambda: model.distribution(rows).paths(1000, 0)}
        asks |= {"total": lambda: model.predict(rows, total=True), "by": lambda: model.predict(rows, by=["region"])}
        start = time.perf_counter()
        asks[work]()
        print(f"{time.perf_counter() - start:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024:,} MB")
        return
    with tempfile.TemporaryDirectory() as folder:
        ogive.fit(shops(50, 300, 0), options.model, horizon=28, overrides=["optim.steps=50"], **KEYS).save(folder)
        for counts, works in (((100, 1000), ["predict", "paths"]), ((5000, 50_000), ["predict", "total", "by"])):
            for count in counts:
                for work in works:
                    print(f"{count:,} series, {work}: ", end="", flush=True)
                    subprocess.run([sys.executable, __file__, "size", "--child", folder, str(count), work], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["generated", "tasks", "size"])
    parser.add_argument("folders", type=Path, nargs="*", help="of tasks, as for bench_accuracy.py")
    parser.add_argument("--model", default="dense")
    parser.add_argument("--only", nargs="+", help="task names")
    parser.add_argument("--keep", type=Path, help="a folder for the tasks' models, which are used again if it has them")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ogive.OgiveWarning)
    {"generated": generated, "tasks": tasks, "size": size}[options.what](options)


if __name__ == "__main__":
    main()
