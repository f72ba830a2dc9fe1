"""Every model and command on a simulated GPU, which refuses mixed devices and counts transfers."""

import json

import lightning
import numpy as np
import polars as pl
import pytest
import safetensors.torch
import torch
from support import second_machine
from support.any_modules import Classifier, fitted
from support.slow_cases import slow, slow_except
from support.small_jobs import SERIES_MODELS, TABLE_MODELS, keys_for, write_data

import ogive

STEPS = 3
PLUGINS = """
import ogive, torch

@ogive.register("leaky")
class Leaky(ogive.TableModule):
    def __init__(self, spec, head, stray: bool = False):
        super().__init__(spec, head)
        self.layer, self.stray = torch.nn.Linear(spec.numeric, head.width), stray

    def forward(self, batch):
        raw = self.layer(batch.numeric)
        return raw + torch.zeros(raw.shape) if self.stray else raw / (1 + raw.abs().max().item())

@ogive.register("recurrent")
class Recurrent(ogive.TableModule):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.layer = torch.nn.GRU(1, head.width, batch_first=True)

    def forward(self, batch):
        return self.layer(batch.numeric.unsqueeze(-1))[0][:, -1]

@ogive.register("stacked")
class Stacked(ogive.TableModule):
    def __init__(self, spec, head, width: int = 4, layers: int = 2):
        super().__init__(spec, head)
        self.layer = torch.nn.LSTM(spec.numeric, width, layers, dropout=0.1 * (layers > 1))
        self.last = torch.nn.Linear(width, head.width)

    def forward(self, batch):
        return self.last(self.layer(batch.numeric.unsqueeze(0))[0][0])

@ogive.register("placed")
class Placed(ogive.TableModule):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.features = ogive.nn.Features(spec)
        self.layer = torch.nn.Linear(self.features.width, head.width)

    def forward(self, batch):
        raw = self.layer(self.features(batch))
        median = self.head.quantiles(raw[:1].detach(), torch.full((1,), 0.5, device=self.device))
        return raw + 0 * median + torch.zeros(1, device=self.device)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    write_data(folder)
    return folder


@pytest.fixture(scope="module")
def command(folder):
    with second_machine.started() as run:

        def succeeding(*arguments, where=folder, report=False):
            seen = run(*arguments, where=where, report=report)
            assert seen.status == 0, seen.output
            return seen

        succeeding.any_module = run.any_module
        yield succeeding


@pytest.fixture
def train(command, folder, tmp_path):
    def train(model, *keys, out="run", report=False):
        fixed = ["trainer=gpu", f"trainer.max_steps={STEPS}", f"out={tmp_path / out}"]
        return command("train", *keys_for(model, folder), *fixed, *keys, where=tmp_path, report=report)

    return train


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "plugins").mkdir()
    (file := tmp_path / "plugins" / "mine.py").write_text(PLUGINS)
    return file


def weights(run):
    return safetensors.torch.load_file(run / "model" / "weights.safetensors")


# Both engines run the same Python of a plugin, so the plain one needs only a table and a recurrent series model.
STEP_CASES = [*((model, "fused") for model in TABLE_MODELS + SERIES_MODELS), ("linear", "plain"), ("lstm", "plain")]


@pytest.mark.parametrize(
    ("model", "engine"), slow_except(STEP_CASES, ("bernstein", "fused"), ("dense", "fused"), ("linear", "plain"))
)
def test_a_training_step_neither_transfers_nor_waits(train, tmp_path, model, engine):
    seen = train(model, f"engine={engine}", "guard=strict")
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert (metrics["device"], metrics["engine"]) == ("simulated:0", engine)
    assert np.isfinite(metrics["test/crps"])
    assert seen.steps >= STEPS
    assert seen.in_steps == []


def assert_trains_as_on_the_cpu(train, tmp_path, model, engine, *keys):
    same = ["optim=sgd", "optim.lr=0.1", "guard=off", *keys]
    train(model, *same, f"engine={engine}")
    train(model, *same, "engine=plain", "trainer.accelerator=cpu", out="cpu")
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "cpu"), atol=1e-5, rtol=0)


@pytest.mark.parametrize("engine", [slow("plain"), "fused"])
def test_recurrent_weights_keep_learning_although_the_device_moves_them(train, tmp_path, plugins, engine):
    assert_trains_as_on_the_cpu(train, tmp_path, "recurrent", engine, "model.members=2")


@pytest.mark.parametrize(("model", "engine"), [("linear", "fused"), slow("lstm", "plain")])
def test_a_model_saved_on_one_device_predicts_the_same_on_the_other(train, command, folder, tmp_path, model, engine):
    alone = ["model.members=1"] * (model == "lstm")  # batched members share out their noise in another way
    assert_trains_as_on_the_cpu(train, tmp_path, model, engine, *alone)
    for run, there in {"run": "a.csv", "cpu": "b.csv"}.items():
        keys = [f"run={tmp_path / run}", "input=later.csv", f"output={tmp_path / there}", "device=simulated"]
        assert command("predict", *keys).operators > 0
        here = ogive.load(tmp_path / run).predict(folder / "later.csv").select("mean", "q0.05", "q0.95")
        np.testing.assert_allclose(pl.read_csv(tmp_path / there).select(here.columns), here, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("model", "engine"), [("linear", "fused"), slow("dense", "plain")])
def test_data_beyond_the_budget_goes_over_in_shards_and_gives_the_same_model(train, tmp_path, model, engine):
    whole = train(model, f"engine={engine}", out="whole")
    sharded = train(model, f"engine={engine}", "data.device_memory_mb=0.002")
    assert "shards" in sharded.output
    assert "shards" not in whole.output
    assert {kind for kind, _, _ in sharded.in_steps} <= {"upload"}  # when one happens depends on the other thread
    assert len(sharded.crossings) > len(whole.crossings)
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "whole"), atol=0, rtol=0)


@pytest.mark.slow
def test_the_other_commands(train, command, folder, tmp_path):
    train("linear", "engine=fused", report=True)
    assert (tmp_path / "run" / "report.html").exists()
    run, keys = tmp_path / "run", [*keys_for("linear", folder), "trainer=gpu"]
    brief = [*keys, "trainer.max_steps=2"]
    assert command("evaluate", f"run={run}", "input=data.csv", "device=simulated").operators > 0
    assert command("train", *brief, f"init={run}", f"out={tmp_path / 'further'}").operators > 0
    assert command("backtest", *brief, "folds=2", f"out={tmp_path / 'folds'}").operators > 0
    assert "simulated  fused" in command("speed", *keys, "batch_sizes=[8]", "seconds=0.001").output
    command("compare", run, tmp_path / "further")


@pytest.mark.parametrize("engine", [slow("plain"), "fused"])
def test_a_run_resumes_there(train, command, tmp_path, engine):
    train("linear", f"engine={engine}")
    run = tmp_path / "run"
    finished = weights(run)
    (run / "metrics.json").unlink()
    (run / "model").rename(tmp_path / "old")
    command("train", f"resume={run}")
    assert json.loads((run / "metrics.json").read_text())["train/resumed_at_step"] == STEPS
    torch.testing.assert_close(weights(run), finished, atol=0, rtol=0)


def test_the_device_and_the_guard_find_the_same_faults(train, plugins):
    place = f"{plugins}:12"
    seen = train("leaky", "engine=plain")
    assert {(kind, where) for kind, _, where in seen.in_steps} == {("wait", place)}
    assert place in seen.output
    with pytest.raises(RuntimeError, match="same device"):
        train("leaky", "engine=plain", "model.stray=true", out="stray")


def test_a_count_model_that_uses_self_device_gets_its_report_without_float64(train, plugins, folder, tmp_path):
    pl.read_csv(folder / "data.csv").with_columns(pl.col("y").round()).write_csv(tmp_path / "counts.csv")
    seen = train("placed", "data.path=counts.csv", "head=poisson", "guard=off", "model.members=1", report=True)
    assert (tmp_path / "run" / "report.html").exists()
    assert [place for kind, _, place in seen.crossings if kind == "float64"] == []


def test_recurrent_members_too_wide_to_be_joined_train(train, plugins):
    keys = ["model.width=241", "model.layers=1", "model.members=17", "data.val=0", "data.test=0", "optim=sgd"]
    assert train("stacked", *keys, "engine=plain", "trainer.max_steps=1").steps == 1


@pytest.mark.parametrize("keys", [["engine=plain"], ["engine=fused", "trainer.precision=bf16-mixed"]])
def test_recurrent_layers_neither_wait_for_their_dropout_nor_use_float16(train, plugins, keys):
    seen = train("stacked", *keys)
    assert seen.steps >= STEPS and seen.in_steps == []


def test_any_module_keeps_its_data_on_the_device_and_never_waits_for_it(command):
    ordinary_steps, weights, crossings = command.any_module()
    expected = fitted(lightning.Trainer, Classifier).module.net[0].weight.detach()
    assert ordinary_steps == 2
    np.testing.assert_allclose(weights, expected, atol=1e-4)
    assert {kind for kind, _, _ in crossings} == {"upload"}  # of each block's order and rates
    assert len(crossings) < 12 and max(size for _, size, _ in crossings) <= 96 * 8
