"""Ogive, through `ogive.fit` and through its command."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ogive
from speed.loops import WIDER, Stepper


def fitting(*overrides: str, device: str, data: object = None, **keys: object) -> Stepper:
    """`train/seconds` runs from Lightning's first hook to its last, with its logger and checkpoints on."""

    def run(steps: int) -> float:
        settings = [*overrides, f"trainer.accelerator={device}", f"trainer.max_steps={steps}"]
        with tempfile.TemporaryDirectory() as out:
            metrics = ogive.fit(data, overrides=["engine=fused", *settings], out=out, **keys).metrics  # type: ignore[arg-type]
        return float(metrics["train/seconds"] / metrics["train/steps"])

    return run


def preset(name: str, device: str) -> Stepper:
    if name in WIDER:
        hidden, batch = WIDER[name]
        return fitting(
            "experiment=bernstein_small", f"model.hidden={hidden}", f"data.batch_size={batch}", device=device
        )
    return fitting(f"experiment={name}", device=device)


def command(arguments: list[str], cache: str, threads: int | None = None) -> dict[str, float]:
    """`ogive train` in a new process, by default on every core: its metrics, and `seconds` from start to exit."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    environment |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        line = [sys.executable, "-m", "ogive", "train", *arguments, f"out={out}"]
        subprocess.run(line, env=environment | {"OGIVE_CACHE": cache}, check=True, capture_output=True)
        return {"seconds": time.perf_counter() - start} | json.loads(Path(out, "metrics.json").read_text())


def seconds(arguments: list[str], fails: bool) -> float:
    """From the start of a new Python, on one thread, to its exit."""
    environment = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "POLARS_MAX_THREADS"], "1")
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    if bool(done.returncode) != fails:
        raise RuntimeError(f"{arguments} ended with {done.returncode}: {done.stderr[-2000:]}")
    return time.perf_counter() - start
