"""Models from checkpoints."""

import shutil
from pathlib import Path

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from support.commands import SERIES, TABLE, callback, table, train

import ogive
from ogive.cli import main
from ogive.model import store

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")


@pytest.mark.parametrize(
    ("engine", "when"),
    [
        ("plain", {"save_on_train_epoch_end": False}),
        ("plain", {"every_n_train_steps": 7}),
        ("fused", {}),
    ],
)
def test_the_weights_are_those_of_the_monitored_score(engine, when):
    keep = callback("ModelCheckpoint", monitor="val/loss", dirpath="run/kept", filename="best", **when)
    keys = ["model=linear", *TABLE, "trainer.max_steps=30", "optim.lr=0.05", "optim.average=0.9", f"engine={engine}"]
    assert train(*keys, *keep, "out=run") == 0
    ogive.load("run/kept/best.ckpt").save("best")
    data = ogive.TableDataModule("table.csv", target="y").prepared
    batches = map(data.source.gather, data.sampler(2).held_out)
    members = store.load(Path("best")).first.ensemble.members.networks
    losses = [member.loss(batch.inputs, batch.target).mean() for member, batch in zip(members, batches, strict=True)]
    states = torch.load("run/kept/best.ckpt")["callbacks"]
    (score,) = (state["current_score"] for name, state in states.items() if name.startswith("ModelCheckpoint"))
    assert (sum(losses) / 2).item() == pytest.approx(float(score), rel=1e-5)


def test_the_last_checkpoint_gives_the_runs_own_model_and_builds_no_target():
    assert train(*SERIES, "trainer.max_steps=40", "out=run") == 0  # which ends with a refit
    trap = "{x: {_target_: os.mkdir, _args_: [built]}}"
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("callbacks: {}", f"callbacks: {trap}") + f"metrics: {trap}\n")
    assert main(["predict", "run=run/checkpoints/last.ckpt", "input=series.csv", "output=found.csv"]) == 0
    assert_frame_equal(pl.read_csv("found.csv"), ogive.load("run").predict("series.csv"), check_dtypes=False)
    assert not Path("built").exists()


def test_the_run_and_its_data_may_be_given():
    model = ogive.fit(table(), "tiny", target="y", overrides=["trainer.max_steps=8", "guard=off"], out="run")
    shutil.copy("run/checkpoints/last.ckpt", "moved.ckpt")
    for keys, message in [
        ({}, "run=DIR"),
        ({"run": "run"}, "data=frame"),
        ({"run": "run", "data": table(seed=1)}, "other data"),
    ]:
        with pytest.raises(ogive.OgiveError, match=message):
            ogive.load("moved.ckpt", **keys)
    assert_frame_equal(ogive.load("moved.ckpt", run="run", data=table()).predict(table()), model.predict(table()))
