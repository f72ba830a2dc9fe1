"""Lightning's own keys, callbacks and loggers, which count optimiser steps on both engines."""

import logging
from pathlib import Path

import polars as pl
import pytest
import torch
from support.commands import PLUGINS, TABLE, callback, metrics, train

TINY = ["model=tiny", *TABLE, "model.dropout=0.2", "data.batch_size=16", "out=run"]  # 8 steps an epoch
both_engines = pytest.mark.parametrize("engine", ["engine=plain", "engine=fused"])


@both_engines
@pytest.mark.parametrize(
    ("limits", "steps"), [(["trainer.max_epochs=3"], 24), (["trainer.max_epochs=3", "trainer.max_steps=13"], 13)]
)
def test_limits(engine, limits, steps):
    assert train(*TINY, engine, *limits) == 0
    assert metrics("run")["train/steps"] == steps


@both_engines
def test_a_time_limit_ends_with_a_model(engine):
    assert train(*TINY, engine, "trainer.max_time=00:00:00:00", "trainer.max_steps=1000") == 0
    assert metrics("run")["train/steps"] <= 8


@both_engines
def test_lightnings_callbacks_and_loggers(engine):
    stopping = callback("EarlyStopping", monitor="val/loss", min_delta=100, patience=2)
    best = callback("ModelCheckpoint", monitor="val/loss", dirpath="best")
    paced = {"_target_": "lightning.pytorch.callbacks.ModelCheckpoint", "every_n_train_steps": 5, "save_top_k": -1}
    paced = [f"+callbacks.paced.{key}={value}" for key, value in paced.items()]
    logger = ["+logger.more._target_=lightning.pytorch.loggers.CSVLogger", "+logger.more.name=more"]
    assert train(*TINY, engine, "trainer.max_epochs=20", *stopping, *best, *paced, *logger) == 0
    assert metrics("run")["train/steps"] == 24

    (log,), (more,) = Path("run/logs").rglob("metrics.csv"), Path("run/more").rglob("metrics.csv")
    logged = pl.read_csv(log)
    assert logged["step"].to_list() == [8, 16, 24, 24] and logged["test/crps"][-1] > 0
    assert logged.equals(pl.read_csv(more))
    (kept,) = Path("best").iterdir()
    assert torch.load(kept)["global_step"] == logged["step"][logged["val/loss"].arg_min()]
    saved = sorted(torch.load(path)["global_step"] for path in Path("run").rglob("*step=*.ckpt"))
    assert saved == [5, 10, 15, 20]


def test_a_callback_that_watches_an_unknown_metric_is_the_users_error(capsys):
    assert train(*TINY, "trainer.max_epochs=2", *callback("EarlyStopping", monitor="val_loss")) == 2
    assert "val/loss" in capsys.readouterr().err


def test_a_plugins_own_hooks_are_honoured_or_refused(capsys):
    hook = "    def configure_optimizers(self):\n        return torch.optim.SGD(self.parameters(), lr=0.0)\n\n"
    hook += "    def on_train_start(self):\n        pass\n\n"
    Path("plugins/tiny.py").write_text(PLUGINS.replace("    def forward", hook + "    def forward", 1))
    assert train(*TINY) == 2
    assert "model.members=1" in capsys.readouterr().err
    assert train(*TINY, "model.members=1", "engine=fused") == 2
    assert "configure_optimizers" in capsys.readouterr().err
    for steps in (1, 9):
        assert train(*TINY, "model.members=1", f"trainer.max_steps={steps}", f"out=after{steps}") == 0
    assert metrics("after1")["test/crps"] == metrics("after9")["test/crps"]


@pytest.mark.parametrize(
    "keys",
    [
        ["optim.momentum=0.5"],
        ["optim.eps=0.1", "optim.name=rmsprop"],
        ["optim.betas=[0.5,0.5]", "optim._target_=torch.optim.SGD"],
        ["optim.warmup=0.2", "optim.schedule=constant"],
        ["trainer.log_every_n_steps=5"],
        ["trainer.limit_test_batches=1"],
    ],
)
def test_a_key_that_has_no_effect_is_named(keys, capsys):
    assert train(*TINY, *keys, "trainer.max_steps=2") == 0
    assert f"{keys[0].partition('=')[0]} has no effect" in capsys.readouterr().err


def test_a_profiler_reports(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "handlers", [caplog.handler])
    assert train(*TINY, "trainer.max_steps=2", "trainer.profiler=simple") == 0
    assert "Profiler Report" in caplog.text


def test_looking_for_anomalies_needs_the_plain_engine(capsys):
    assert train(*TINY, "trainer.detect_anomaly=true", "engine=fused") == 2
    assert "trainer.detect_anomaly needs" in capsys.readouterr().err
