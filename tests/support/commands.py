"""Tiny data, callbacks and comparisons for the tests of the command line."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import polars as pl
import pytest
import safetensors.torch
import torch

from ogive.cli import main

TABLE = ["data.path=table.csv", "data.target=y", "model.members=2", "guard=off"]
LINEAR = ["model=linear", *TABLE, "trainer.max_steps=8"]
SERIES = ["data.path=series.csv", "data.target=y", "data.time=t", "data.series=id", "data.horizon=3", "data.lookback=8"]
SERIES += ["model=tiny_series", "model.members=2", "guard=off"]

PLUGINS = """
import torch
from torch import nn

import ogive


@ogive.register("tiny", defaults={"head": "quantile"})
class Tiny(ogive.TableModule):
    def __init__(self, spec, head, width: int = 8, dropout: float = 0.0, crash: bool = False):
        super().__init__(spec, head)
        if crash:
            raise ZeroDivisionError("as asked")
        self.features = ogive.nn.Features(spec)
        layers = nn.Linear(self.features.width, width), nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, head.width)
        self.net = nn.Sequential(*layers)

    def forward(self, batch):
        return self.net(self.features(batch))


@ogive.register("tiny_series", defaults={"head": "point"})
class TinySeries(ogive.SeriesModule):
    def __init__(self, spec, head, dropout: float = 0.0):
        super().__init__(spec, head)
        self.net = nn.Sequential(nn.Dropout(dropout), nn.Linear(spec.lookback, spec.horizon * head.width))

    def forward(self, batch):
        return self.net(batch.target).unflatten(-1, (self.spec.horizon, -1))
"""


def table(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    x, kind = rng.normal(size=rows), rng.integers(3, size=rows)
    return pl.DataFrame({"x": x, "kind": np.array(list("abc"))[kind], "y": 2 * x + kind + rng.normal(size=rows) / 2})


def series(steps=80, seed=0):
    rng = np.random.default_rng(seed)
    t = np.tile(np.arange(steps), 2)
    return pl.DataFrame({"id": np.repeat(["a", "b"], steps), "t": t, "y": np.sin(t) + rng.normal(size=len(t)) / 5})


def furnish(folder):
    """A working folder with data and loose plugins."""
    table().write_csv(folder / "table.csv")
    series().write_csv(folder / "series.csv")
    (folder / "plugins").mkdir()
    (folder / "plugins" / "tiny.py").write_text(PLUGINS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    furnish(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def train(*arguments):
    return main(["train", *arguments])


def start(*arguments):
    """A real Python process, which can import this module."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *arguments], env=environment, text=True, **pipes)


def metrics(run):
    return json.loads(Path(run, "metrics.json").read_text())


def weights(run):
    return safetensors.torch.load_file(Path(run, "model", "weights.safetensors"))


def assert_same_weights(run, other, tolerance=0.0):
    torch.testing.assert_close(weights(run), weights(other), rtol=0, atol=tolerance)


def callback(name, **arguments):
    """The overrides that add one of this module's callbacks, or one of Lightning's."""
    home = __name__ if name in globals() else "lightning.pytorch.callbacks"
    return [f"+callbacks.{name}.{key}={value}" for key, value in {"_target_": f"{home}.{name}", **arguments}.items()]


class Signal(lightning.Callback):
    """Signals its own process, or the one that started it, once `step` is reached. A resumed run is spared."""

    def __init__(self, number, step, parent=False):
        self.number, self.step, self.parent = number, step, parent

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step >= self.step and trainer.is_global_zero and not trainer.ckpt_path:
            self.step = float("inf")
            os.kill(os.getppid() if self.parent else os.getpid(), self.number)


class Snapshots(lightning.Callback):
    """Copies the run's folder to snapshots/STEP, which is what kill -9 would have left at that moment."""

    def on_train_batch_end(self, trainer, *_):
        if not trainer.ckpt_path and Path(trainer.default_root_dir).parent.name != "snapshots":
            shutil.copytree(trainer.default_root_dir, f"snapshots/{trainer.global_step}")


class Witness(lightning.Callback):
    """Saves each rank's first targets and last weights."""

    def on_train_batch_start(self, trainer, module, batch, index):
        if trainer.global_step == 0:
            self.targets = batch.target

    def on_train_end(self, trainer, module):
        path = f"witness{trainer.global_rank}of{trainer.world_size}.pt"
        torch.save({"targets": self.targets, "weights": module.state_dict()}, path)
