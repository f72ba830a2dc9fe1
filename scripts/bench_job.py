"""Whole jobs beside an earlier commit's, which is unpacked from git. Each runs in a process of its own, on one thread.

python scripts/bench_job.py fit TASKS [--model bernstein] [--against 5a03950] [--seeds 1] [--plot FILE]
python scripts/bench_job.py predict TASKS [--only diamonds] [--rows 200000 1]
"""

import argparse
import io
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


def measure(folder: Path, options: argparse.Namespace) -> None:
    """In a child, whose `ogive` is either version. A short fit comes first, to fill the compiler's cache."""
    import measures
    import numpy as np
    import polars as pl

    import ogive

    warnings.simplefilter("ignore")
    task, seeds = json.loads((folder / "task.json").read_bytes()), [f"seed={seed}" for seed in range(options.seeds)]
    train, test = (pl.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    ogive.fit(train, options.model, test=0, overrides=["optim.steps=130"], **task["data"])
    found: list[dict[str, float]] = []
    for seed in seeds:
        start = time.process_time()
        model = ogive.fit(train, options.model, test=0, overrides=[seed], **task["data"])
        found.append({"fit, CPU s": time.process_time() - start})
        if task["kind"] == "series":
            rows = measures.forecast(model, train, test, task["data"])
        else:
            rows = test.select(task["data"]["target"]).hstack(model.predict(test, [*measures.LEVELS])).drop_nulls()
        score = measures.measure(rows[task["data"]["target"]].to_numpy(), rows[measures.NAMES].to_numpy())[0]
        found[-1]["score"] = score / min(peer["score"] for peer in task["peers"].values())
    print(json.dumps({name: statistics.geometric_mean(each[name] for each in found) for name in found[0]}), flush=True)
    if options.what == "fit":
        return
    with tempfile.TemporaryDirectory() as saved:
        model.save(saved)
        model = ogive.load(saved)
    for line in sys.stdin:
        count, calls = map(int, line.split())
        rows, start = test[np.arange(count) % test.height], time.process_time()
        for _ in range(calls):
            model.predict(rows)
        print((time.process_time() - start) / calls, flush=True)


def in_children(trees: list[Path], folder: Path, options: argparse.Namespace) -> list[dict[str, float]]:
    """One fits after the other. At predicting they take turns, since a machine's speed drifts from second to second."""
    threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"], "1")
    line = [sys.executable, __file__, *sys.argv[1:], "--child", str(folder.resolve())]
    children: list[Any] = []
    found = []
    with ExitStack() as running:
        for tree in trees:
            environment = os.environ | threads | {"PYTHONPATH": str(tree / "src")}
            child = subprocess.Popen(
                line, cwd=tree, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            children.append(running.enter_context(child))
            found.append(json.loads(children[-1].stdout.readline()))
        if options.what == "fit":
            return found

        def turn(child: Any, count: int, calls: int) -> float:
            print(count, calls, file=child.stdin, flush=True)
            return float(child.stdout.readline())

        found = [{} for _ in trees]
        for count in options.rows:
            rounds, calls = (3, 1) if count > 1000 else (25, 20)
            times = [[turn(child, count, calls) for child in children] for _ in range(rounds)]
            for own, taken in zip(found, zip(*times, strict=True), strict=True):
                own[f"{count:,} rows, ms"] = 1000 * statistics.median(taken)
        return found


def plot(results: dict[Path, list[dict[str, float]]], path: Path) -> None:
    """The peers' seconds come with the tasks, and so from another machine."""
    from matplotlib.figure import Figure

    peers = [json.loads((folder / "task.json").read_bytes())["peers"] for folder in results]
    points: dict[str, list[Any]] = {"Ogive": [(now["fit, CPU s"], now["score"]) for _, now in results.values()]}
    for name in sorted(set.intersection(*map(set, peers))):
        points[name] = [
            (own[name]["cpu_seconds"], own[name]["score"] / min(x["score"] for x in own.values())) for own in peers
        ]
    axes = (figure := Figure((6.4, 3.8), layout="constrained")).subplots()
    for name, each in points.items():
        x, y = (statistics.geometric_mean(max(value, 1e-3) for value in values) for values in zip(*each, strict=True))
        axes.scatter(x, y, color="#1f6fb2" if name == "Ogive" else "#8a9199")
        axes.annotate(name, (x, y), (5, 4), textcoords="offset points")
    axes.set(
        xscale="log", xlabel="CPU seconds to fit", ylabel="pinball loss over the best peer's", xmargin=0.15, ymargin=0.1
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["fit", "predict"])
    parser.add_argument("tasks", type=Path, help="as for bench_accuracy.py")
    parser.add_argument("--model", default="bernstein")
    parser.add_argument("--against", default="5a03950", help="a commit")
    parser.add_argument("--only", nargs="+", help="task names")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 1], help="to predict at once")
    parser.add_argument("--plot", type=Path, help="draw the score against the fit's time, beside the peers")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        measure(options.child, options)
        return
    kind, results = "series" if options.model in ("dense", "lstm", "gru", "tcn") else "table", {}
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.run(
            ["git", "archive", options.against], cwd=ROOT, check=True, stdout=subprocess.PIPE
        ).stdout
        tarfile.TarFile(fileobj=io.BytesIO(archive)).extractall(earlier, filter="data")
        for path in sorted(options.tasks.glob("*/task.json")):
            if json.loads(path.read_bytes())["kind"] == kind and path.parent.name in (
                options.only or [path.parent.name]
            ):
                then, now = results[path.parent] = in_children([Path(earlier), ROOT], path.parent, options)
                print(
                    f"{path.parent.name}: " + "; ".join(f"{name} {then[name]:.4g} to {now[name]:.4g}" for name in now),
                    flush=True,
                )
    for name in now:
        print(
            f"{name}: {statistics.geometric_mean(now[name] / then[name] for then, now in results.values()):.3f} of "
            "before"
        )
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
