"""A plain LightningModule and LightningDataModule as plugins."""

import os
import shutil
import signal
from pathlib import Path
from unittest import mock

import pytest
import torch
import yaml
from support.commands import callback, metrics, train

import ogive
from ogive.cli import main

PLUGINS = """
import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ogive


def loader(rows, batch_size=4):
    return DataLoader(TensorDataset(rows), batch_size)


@ogive.register("coder")
class Coder(lightning.LightningModule):
    def __init__(self, lr: float = 0.1, activation=nn.Tanh):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(3, 2), activation(), nn.Linear(2, 3))

    def loss(self, batch):
        return (self.net(batch[0]) - batch[0]).square().mean()

    def training_step(self, batch):
        return self.loss(batch)

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))

    def test_step(self, batch):
        self.log("test_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


@ogive.register("self_fed")
class SelfFed(Coder):
    def train_dataloader(self):
        return loader(torch.randn(8, 3))


@ogive.register("dots")
class Dots(lightning.LightningDataModule):
    def __init__(self, labels: int = 16):  # Ogive's own data.labels is a path
        super().__init__()
        self.rows = torch.randn(labels, 3)

    def train_dataloader(self):
        return loader(self.rows)

    val_dataloader = test_dataloader = train_dataloader
"""
CODER = ["model=coder", "data=dots", "trainer=cpu", "engine=plain"]

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.fixture(autouse=True)
def plugins(folder):
    Path("plugins/coder.py").write_text(PLUGINS)
    with mock.patch.dict(os.environ):  # Lightning keeps its seed there
        yield


def checkpoint(run):
    return torch.load(Path(run, "checkpoints", "last.ckpt"), weights_only=True)


def config(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def test_a_finished_run_goes_on_to_a_higher_limit_as_if_it_had_not_stopped(capsys):
    keys = [*CODER, "data.labels=12", "trainer.gradient_clip_val=0.5", "trainer.val_check_interval=2"]
    assert train(*keys, "trainer.max_epochs=3", "out=whole") == 0
    assert train(*keys, "trainer.max_epochs=1", "out=parts") == 0
    assert train("resume=parts", "trainer.max_epochs=3") == 0
    torch.testing.assert_close(checkpoint("parts")["state_dict"], checkpoint("whole")["state_dict"], rtol=0, atol=0)
    whole = metrics("whole")
    assert whole["train/steps"] == 9 and metrics("parts")["test_loss"] == whole["test_loss"]
    assert config("parts")["trainer"]["max_epochs"] == 3 and not config("parts").keys() & {"optim", "head", "calibrate"}

    assert train("resume=parts") == 0 and "finished already" in capsys.readouterr().err
    for change in ("trainer.max_epochs=1", "model.lr=1", "optim=sgd", "data=table"):
        assert train("resume=parts", change) == 2
    assert metrics("parts")["train/steps"] == 9

    Path("whole/metrics.json").unlink()  # as after a kill during the test
    assert train("resume=whole") == 0 and metrics("whole")["val_loss"] == whole["val_loss"]


@pytest.mark.parametrize(("number", "saved_step"), [(signal.SIGTERM, 6), (signal.SIGINT, 4)])
def test_an_interrupted_run_is_resumed(number, saved_step):
    stop = callback("Signal", number=int(number), step=6)
    assert train(*CODER, "trainer.max_epochs=3", *stop, "out=run") == 128 + number
    assert checkpoint("run")["global_step"] == saved_step
    assert train("resume=run") == 0 and metrics("run")["train/steps"] == 12


def test_a_checkpoint_that_holds_code_is_not_loaded(capsys):
    assert train("model=self_fed", "out=run") == 0 and metrics("run")["train/steps"] == 20  # ten epochs by default
    torch.save(checkpoint("run") | {"extra": shutil.copy}, "run/checkpoints/last.ckpt")
    assert train("resume=run", "trainer.max_epochs=11") == 2
    assert "more than weights" in capsys.readouterr().err


def test_a_run_is_fused():
    assert train(*CODER, "engine=fused", "trainer.max_epochs=3", "out=run") == 0
    assert metrics("run")["engine"] == "fused"


def test_sweeps_are_compared_and_searches_take_a_logged_value(capsys):
    sweep = ["-m", *CODER, "trainer.max_epochs=1"]
    assert train(*sweep, "seed=0,1", "out=sweep") == 0
    assert metrics("sweep/0")["val_loss"] != metrics("sweep/1")["val_loss"]
    capsys.readouterr()
    assert main(["compare", "sweep"]) == 0 and "val_loss" in capsys.readouterr().out

    pytest.importorskip("optuna")
    search = [*sweep, "search=optuna", "search.trials=2", "model.lr=interval(0.01,0.2)"]
    assert train(*search) == 2 and "search.metric=" in capsys.readouterr().err
    assert train(*search, "search.metric=val_los") == 2 and '"val_loss"' in capsys.readouterr().err
    assert train(*search, "search.metric=val_loss", "search.direction=maximize", "out=search") == 0
    best = max("01", key=lambda trial: metrics(f"search/{trial}")["val_loss"])
    assert f"Best: {Path('search', best)}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train model=self_fed optim.lr=0.003", "optim.lr does not apply"),
        ("train model=self_fed head=normal", "head does not apply"),
        ("train model=self_fed calibrate=true", "calibrate does not apply"),
        ("train model=self_fed model.members=2", "model.members does not apply"),
        ("train model=self_fed model.lr=fast", "model.lr must be"),
        ("train model=self_fed trainer.max_epoch=1", '"trainer.max_epochs"'),
        ("train model=coder data=dots trainer.val_check_interval=500", "number of the training batches"),
        ("train model=self_fed strategy=members", "no members"),
        ("train model=coder", "no train_dataloader"),
        ("train model=coder data=dots +data.size=1", "unknown key data.size"),
        ("train model=coder data.path=table.csv", "data=NAME"),
        ("train model=coder data=flights", "cannot read Ogive's data"),
        ("train model=linear data=dots", "plain LightningDataModule"),
        ("backtest model=coder data=dots", "ogive train model=coder"),
        ("speed model=coder data=dots", "ogive train model=coder"),
        ("check model=coder", "ogive train model=coder"),
    ],
)
def test_what_does_not_apply_is_refused(command, cause, capsys):
    assert main(command.split()) == 2
    assert cause in capsys.readouterr().err


def test_such_a_plugin_is_listed_but_gives_no_model(capsys):
    assert main(["plugins"]) == 0 and "lightning model" in capsys.readouterr().out
    assert train(*CODER, "trainer.max_steps=1", "out=run") == 0
    assert main(["predict", "run=run", "input=table.csv", "output=out.csv"]) == 2
    assert "load_from_checkpoint" in capsys.readouterr().err
    with pytest.raises(ogive.OgiveError, match="load_from_checkpoint"):
        ogive.load("run/checkpoints/last.ckpt")
    with pytest.raises(ogive.OgiveError, match=r"ogive\.Trainer"):
        ogive.fit("table.csv", "coder", target="y")


@pytest.mark.slow
def test_ddp_shares_the_batches():
    assert train(*CODER, "strategy=ddp", "trainer.max_epochs=2", "out=run") == 0
    assert metrics("run")["train/steps"] == checkpoint("run")["global_step"] == 4
