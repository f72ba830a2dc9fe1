"""Early stopping, divergence and the choice of engine, through `ogive.fit`."""

import numpy as np
import polars as pl
import pytest
import torch
from support.slow_cases import slow
from torch import nn

import ogive
from ogive.training import engine_choice

ENGINES = ["plain", "fused"]


@ogive.register("supervised_net", defaults={"head": "point"})
class Net(ogive.TableModule):
    def __init__(self, spec, head, dropout=0.0, branch=False):
        super().__init__(spec, head)
        self.branch = branch
        self.net = nn.Sequential(nn.Linear(spec.numeric, 64), nn.ReLU(), nn.Dropout(dropout), nn.Linear(64, head.width))

    def forward(self, batch):
        if self.branch and batch.numeric.sum() > 1e9:
            return -self.net(batch.numeric)
        return self.net(batch.numeric)


def frame(signal, rows=200):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 10))
    return pl.DataFrame(x).with_columns(y=signal * x[:, 0] + random.normal(size=rows))


def fitted(data, *overrides, **keys):
    return ogive.fit(data, model="supervised_net", target="y", overrides=["trainer=cpu", *overrides], **keys)


@pytest.mark.parametrize("engine", [slow("plain"), "fused"])
def test_training_on_noise_stops_early_and_keeps_the_best_weights(engine):
    settings = [f"engine={engine}", "optim.steps=600", "optim.lr=0.01"]
    noise = frame(0, rows=3000)  # 120 rows to overfit, and the rest to tell by how much
    stopped = fitted(noise, *settings, "optim.patience=3", test=0.96)
    run_out = fitted(noise, *settings, "optim.patience=0", test=0.96)
    overfitted = fitted(noise, *settings, val=0, test=0.96)
    assert stopped.metrics["train/steps"] < 200
    assert run_out.metrics["train/steps"] == 600
    assert run_out.metrics["test/rmse"] == stopped.metrics["test/rmse"] < 0.85 * overfitted.metrics["test/rmse"]


@pytest.mark.parametrize("engine", ENGINES)
def test_patience_counts_validations_however_many_members_there_are(engine):
    frozen = ["optim.lr=1e-30", "optim.patience=4", "trainer.check_val_every_n_epoch=1", "model.members=3"]
    model = fitted(frame(0), f"engine={engine}", *frozen, batch_size=16, test=0, val=0.2)
    assert model.metrics["train/steps"] == (1 + 4) * 10


@pytest.mark.parametrize("engine", ENGINES)
def test_dropout_acts_in_training_only_and_a_seed_repeats(engine):
    data = frame(3)
    first, again, other = (
        fitted(data, f"engine={engine}", "optim.steps=20", "model.dropout=0.5", f"seed={seed}") for seed in (1, 1, 2)
    )
    without = fitted(data, f"engine={engine}", "optim.steps=20", "seed=1")
    assert first.predict(data).equals(first.predict(data))
    assert first.predict(data).equals(again.predict(data))
    assert not first.predict(data).equals(other.predict(data))
    assert first.metrics["train/loss"] > without.metrics["train/loss"]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("optimizer", [slow(["optim=sgd", "optim.clip=0", "optim.lr=50"]), ["optim.lr=1e4"]])
def test_a_diverging_run_stops_with_the_cause_and_saves_no_model(engine, optimizer, tmp_path):
    with pytest.raises(ogive.OgiveError, match=r"diverged by step \d{1,2}: .*optim\.lr"):
        fitted(frame(3), f"engine={engine}", "optim.steps=600", *optimizer, out=tmp_path)
    assert not (tmp_path / "model").exists()


def test_auto_is_plain_for_very_short_runs_and_fused_otherwise():
    assert fitted(frame(3), "trainer.max_epochs=2").metrics["engine"] == "plain"
    assert fitted(frame(3), "optim.steps=2000", "optim.patience=1").metrics["engine"] == "fused"


def test_with_no_compiler_auto_says_why_and_fused_is_an_error(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(engine_choice, "WORTH_COMPILING", 0)
    with pytest.warns(ogive.OgiveWarning, match=r"slower: no C\+\+ compiler"):
        model = fitted(frame(3, rows=2000), "optim.steps=60", "optim.lr=0.02", "model.members=2")
    assert model.metrics["engine"] == "plain"
    assert model.metrics["test/rmse"] < 1.6
    with pytest.raises(ogive.OgiveError, match=r"no C\+\+ compiler"):
        fitted(frame(3), "engine=fused")


def test_a_plugin_that_cannot_be_traced_goes_on_uncompiled():
    with pytest.warns(ogive.OgiveWarning, match="uncompiled"):
        model = fitted(frame(0), "model.branch=true", "guard=off", "optim.steps=1000", "optim.patience=1")
    assert model.metrics["engine"] == "plain"


def test_a_compiled_step_that_disagrees_with_eager_is_not_used():
    @ogive.register("drifting_net")
    class Drifting(Net):
        calls = 0

        def forward(self, batch):
            self.calls += 1  # tracing freezes this
            return super().forward(batch) * self.calls

    with pytest.raises(ogive.OgiveError, match=r"changes self\.calls in Python"):
        ogive.fit(frame(3), model="drifting_net", target="y", overrides=["engine=fused", "trainer=cpu"])


def test_sharded_data_gives_the_same_weights():
    data = frame(3)
    whole, sharded = (fitted(data, "optim.steps=12", "model.members=2", device_memory_mb=mb) for mb in (None, 0.001))
    assert whole.predict(data).equals(sharded.predict(data))


def test_a_fit_leaves_the_users_random_state_alone():
    state = torch.get_rng_state()
    fitted(frame(3), "optim.steps=5", "model.dropout=0.5")
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.skipif(torch.cuda.is_available() or torch.backends.mps.is_available(), reason="there is a GPU")
def test_asking_for_a_missing_gpu_warns_or_fails():
    with pytest.warns(ogive.OgiveWarning, match="NO GPU"):
        assert fitted(frame(3), "trainer=gpu", "optim.steps=5").metrics["device"] == "cpu"
    with pytest.raises(ogive.OgiveError, match="no GPU"):
        fitted(frame(3), "trainer=gpu", "trainer.fallback=false")
