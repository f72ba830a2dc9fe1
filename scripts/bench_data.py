"""Times and weighs the data's way from a file to a prediction. See docs/speed.md.

python scripts/bench_data.py [--only windows long_series large_table beyond_memory one_row throughput calendars]
"""

import argparse
import json
import multiprocessing
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

import ogive
from ogive import files
from ogive.data import PreparedTable, examples
from ogive.encoding import DataOptions
from ogive.encoding.series.calendars import infer
from ogive.plugin import registry

CAP_MB = 1000  # of private memory; the imports take nearly half


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(repeats))


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def write_table(path: Path, rows: int, columns: int, levels: int = 0) -> None:
    random = np.random.default_rng(0)
    frame = pl.DataFrame({f"x{column}": random.standard_normal(rows) for column in range(columns - 1 - bool(levels))})
    if levels:
        frame = frame.with_columns(shop="s" + pl.Series(random.integers(levels, size=rows)).cast(pl.String))
    frame = frame.with_columns(y=pl.col("x0") + pl.col("x1").sin() + random.standard_normal(rows))
    frame.write_parquet(path) if path.suffix == ".parquet" else frame.write_csv(path, float_precision=5)


def windows(folder: Path) -> None:
    """One shuffled pass over the batches of the 100 x 10,000 matrices."""
    torch.set_num_threads(1)
    matrices, keys = examples.load("lstm_small")
    data = ogive.SeriesDataModule(matrices, **keys, test=0, val=0, batch_size=32)
    tensors = (torch.tensor(matrix.T, dtype=torch.float32).contiguous() for matrix in matrices.values())
    loaders = data.train_dataloader(), DataLoader(TensorDataset(*tensors), 32, shuffle=True)
    own, theirs = (seconds(lambda: sum(1 for _ in loader), 21) for loader in loaders)  # noqa: B023
    print(f"one pass: {1e3 * own:.1f} ms, and {1e3 * theirs:.1f} ms by DataLoader: {theirs / own:.1f} times as fast")


def long_series(folder: Path) -> None:
    """1,000,000 steps of 14 columns with a lookback of 500."""
    apart(write_table, path := folder / "long.parquet", 1_000_000, 14)
    model = ogive.fit(path, "dense", target="y", horizon=24, lookback=500, out=folder / "long")
    model.predict(path)
    print(f"dense, trained, scored and predicted: peak {peak_mb():,.0f} MB, imports included")


def large_table(folder: Path) -> None:
    """20 million rows and 20 columns of float64 in Parquet."""
    apart(write_table, path := folder / "large.parquet", 20_000_000, 20)
    fit, _ = ogive.fit, registry.discover()
    imports, size = peak_mb(), 20_000_000 * 20 * 4 / 1e6
    taken = seconds(lambda: fit(path, target="y", out=folder / "large"))
    beyond = peak_mb() - imports
    print(
        f"embed_mlp in {taken:.0f} s: {beyond:,.0f} MB beyond the imports, {beyond / size:.2f} times its float32 size"
    )


def write_folder(folder: Path, megabytes: float, columns: int = 400, each: int = 25_000) -> int:
    """Files of `each` rows, of at least that size as float32. The numbers have few values, to spare the disk."""
    folder.mkdir()
    for part in range(count := int(-(-megabytes * 1e6 // (4 * columns * each)))):
        random = np.random.default_rng(part)
        frame = pl.DataFrame({f"x{at}": random.integers(-8, 9, each).astype(np.float32) for at in range(columns - 1)})
        shop = pl.Series(random.integers(50, size=each))
        y = pl.col("x0") + pl.col("x1") / 2 + shop % 5 + random.standard_normal(each)
        frame.with_columns(shop="s" + shop.cast(pl.String), y=y).write_parquet(folder / f"{part}.parquet")
    return count * each


def command(cap_mb: int | None, *arguments: str) -> str:
    """Run `ogive` under RLIMIT_DATA, which counts private memory and no shared mapping. Returns the time it took."""

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (cap_mb * 10**6,) * 2) if cap_mb else None

    threads = {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "2"}  # each thread's stack counts towards the cap
    start, line = time.perf_counter(), [sys.executable, "-m", "ogive", *arguments]
    done = subprocess.run(line, preexec_fn=limit, env=os.environ | threads, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"ogive {arguments[0]} ended with {done.returncode}: {done.stderr[-2000:]}")
    return f"{time.perf_counter() - start:.0f} s, {'mapped' if 'scratch file' in done.stderr else 'in memory'}"


def beyond_memory(folder: Path) -> None:
    """A folder of 400 input columns under a cap on private memory (Linux): half the cap's size, then four times it."""
    if shutil.disk_usage(folder).free < 7e6 * CAP_MB:
        print(f"left out: it needs {7 * CAP_MB:,} MB of disk")
        return
    for times, caps in ((0.5, (None, CAP_MB)), (4, (CAP_MB,))):
        rows, found = write_folder(data := folder / f"{times}", times * CAP_MB), []
        print(f"{rows:,} rows, {rows * 1600 / 1e6:,.0f} MB as float32", flush=True)
        for cap in caps:
            run, output = folder / f"run-{times}-{cap}", folder / "predictions.parquet"
            trained = command(cap, "train", "model=linear", f"data.path={data}", "data.target=y", f"out={run}")
            predicted = command(cap, "predict", f"run={run}", f"input={data}", f"output={output}")
            scores = {key: x for key, x in json.loads((run / "metrics.json").read_text()).items() if "sec" not in key}
            found.append((scores, pl.read_parquet(output, columns=["mean", "q0.05", "q0.95"])))
            print(f"  cap {cap}: train {trained}; predict {found[-1][1].height:,} rows {predicted}", end="; ")
            print(f"CRPS {scores['test/crps']!r}, where the truth has {np.pi**-0.5:.3f}", flush=True)
        if len(found) > 1:
            print(f"  same scores: {found[0][0] == found[1][0]}; same predictions: {found[0][1].equals(found[1][1])}")


def one_row(folder: Path) -> None:
    """Reading and encoding for a fitted model, from a frame of 15 numbers and 5 texts."""
    random = np.random.default_rng(0)
    texts = {f"c{at}": random.choice([f"level {n}" for n in range(30)], 200_000) for at in range(5)}
    frame = pl.DataFrame({f"x{at}": random.standard_normal(200_000) for at in range(16)} | texts)
    codec = PreparedTable(frame, DataOptions(target="x0"), 0).codec
    for rows, repeats in ((1, 1001), (10, 1001), (200_000, 11)):
        for name, part in {"Polars": frame[:rows], "pandas": frame[:rows].to_pandas()}.items():
            taken = seconds(lambda: codec.to_predict(codec.read(part)), repeats)  # noqa: B023
            print(f"{rows:,} rows from {name}: {1e3 * taken:.2f} ms")


def throughput(folder: Path) -> None:
    """10 million rows of 10 columns, one of them text; then single rows."""
    for path in (folder / "rows.csv", folder / "rows.parquet"):
        apart(write_table, path, 10_000_000, 10, 1000)
        taken = seconds(lambda: list(map((table := files.read(path)).column, table.columns)))  # noqa: B023
        print(f"read {path.suffix} ({path.stat().st_size / 1e6:,.0f} MB): {taken:.1f} s")
    frame = pl.read_parquet(path)
    print(f"split, fit encoders and encode: {seconds(lambda: ogive.TableDataModule(frame, target='y')):.1f} s")
    for name, rows in {"linear": 10_000_000, "bernstein": 1_000_000}.items():
        model = ogive.fit(frame.head(50_000), name, target="y", test=0, overrides=["optim.steps=200"])
        taken, one = (seconds(lambda: model.predict(frame.head(n)), k) for n, k in ((rows, 1), (1, 101)))  # noqa: B023
        print(f"predict with {model}: {rows:,} rows in {taken:.1f} s; one row in {1e3 * one:.1f} ms")


def calendars(folder: Path) -> None:
    """Learning the calendar of 1,000 series, open from 10:00 to 16:00 on weekdays, beside reading their CSV file."""
    hours = pl.datetime_range(pl.datetime(2015, 1, 1), pl.datetime(2022, 1, 1), "1h", eager=True)
    hours = hours.filter((hours.dt.weekday() < 6) & hours.dt.hour().is_between(10, 16))
    for steps in (1000, 10_000):
        owner, stamps = np.arange(1000).repeat(steps), pl.concat([hours[:steps]] * 1000, rechunk=True)
        pl.DataFrame({"id": owner, "t": stamps, "y": np.sin(owner)}).write_csv(path := folder / "hours.csv")
        reading = seconds(lambda: list(map((table := files.read(path)).column, table.columns)))
        learning = seconds(lambda: infer(stamps, owner, None), 3)  # noqa: B023
        placing = seconds(partial(infer(stamps, owner, None).place, stamps, owner))
        print(
            f"{len(owner):,} rows: read {reading:.2f} s, learn {learning:.3f} s, find each row's step {placing:.2f} s"
        )


def quietly(part: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        print(f"\n{part.__doc__}", flush=True)
        part(Path(folder))


def main() -> None:
    parts = {
        part.__name__: part
        for part in (windows, long_series, large_table, beyond_memory, one_row, throughput, calendars)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        apart(quietly, parts[name])


if __name__ == "__main__":
    main()
