"""Lightning's callbacks, torch's optimisers and schedulers, accumulation and mixed precision."""

import copy
import functools
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision
from support.small_models import quick, table
from support.training import RATE, STEPS, Net, assert_same, by_hand, members_of, trained

import ogive
from ogive.plugin import registry
from ogive.training import engine_choice, setup

ARGUMENTS = {
    "DeviceStatsMonitor": {"cpu_stats": False},
    "EarlyStopping": {"monitor": "val/loss", "patience": 9},
    "GradientAccumulationScheduler": {"scheduling": {1: 2}},
    "ModelPruning": {"pruning_fn": "l1_unstructured"},
    "OnExceptionCheckpoint": {"dirpath": "."},
    "StochasticWeightAveraging": {"swa_lrs": 0.01},
    "ThroughputMonitor": {"batch_size_fn": lambda batch: 32},
}
REFUSED = {
    *("BackboneFinetuning", "BaseFinetuning", "BasePredictionWriter", "BatchSizeFinder", "EMAWeightAveraging"),
    *("GradientAccumulationScheduler", "LearningRateFinder", "ModelPruning", "StochasticWeightAveraging"),
    "WeightAveraging",
}


@functools.cache
def undisturbed():
    return trained(Net, "plain", val=0.2)[0]


@pytest.mark.parametrize("name", callbacks.__all__)
def test_every_callback_works_or_gets_a_short_error(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(engine_choice, "WORTH_COMPILING", 0)
    trainer = {"callbacks": [getattr(callbacks, name)(**ARGUMENTS.get(name, {}))], "logger": CSVLogger(tmp_path)}
    if name in REFUSED:
        with pytest.raises(ogive.OgiveError, match=f"the callback {name} cannot work in an Ogive run"):
            trained(Net, "auto", val=0.2, trainer=trainer)
        assert f"`{name}`" in (Path(__file__).parents[2] / "docs/reference/plugins.md").read_text("utf-8")
    else:
        assert_same(trained(Net, "auto", val=0.2, trainer=trainer)[0], undisturbed())


def test_a_callback_for_each_batch_sees_each_step(monkeypatch):
    monkeypatch.setattr(engine_choice, "WORTH_COMPILING", 0)
    seen = []
    counter = callbacks.LambdaCallback(on_train_batch_end=lambda trainer, *_: seen.append(trainer.global_step))
    trained(Net, "auto", trainer={"callbacks": [counter]})
    assert seen == list(range(1, STEPS + 1))
    assert "once a block" in trained(Net, "fused", trainer={"callbacks": [counter]})[2]


def test_a_callback_that_freezes_weights_is_not_ignored():
    def freeze(trainer, module):
        if trainer.current_epoch:
            module.members[0].first.requires_grad_(False)

    with pytest.raises(ogive.OgiveError, match=r"frozen or hooked weights .* engine=plain"):
        trained(Net, "fused", trainer={"callbacks": [callbacks.LambdaCallback(on_train_epoch_end=freeze)]})


@pytest.mark.parametrize("count", [2, 3])
def test_accumulated_batches_equal_one_large_batch(count):
    sizes = []

    class Watched(Net):
        def forward(self, batch):
            sizes.append(len(batch.numeric))
            return super().forward(batch)

    found, training, _ = trained(Watched, "auto", accumulate_grad_batches=count)
    assert_same(found, by_hand(Net))
    assert training.steps == STEPS and 32 // count in sizes
    assert training.loss == pytest.approx(trained(Net, "plain")[1].loss, rel=1e-4)


def test_an_optimiser_and_a_scheduler_of_the_users_own():
    optimizer = functools.partial(torch.optim.RMSprop, lr=0.01, alpha=0.5)
    scheduler = functools.partial(torch.optim.lr_scheduler.StepLR, step_size=4, gamma=0.3)
    found = trained(Net, "auto", recipe={"build": optimizer, "scheduler": scheduler})[0]
    assert_same(found, by_hand(Net, optimizer=optimizer, scheduler=scheduler))


class Rates(lightning.Callback):
    seen = []  # noqa: RUF012

    def on_train_batch_start(self, trainer, *_):
        self.seen.append(
            (
                type(trainer.optimizers[0]).__name__,
                *map(trainer.optimizers[0].param_groups[0].get, ("lr", "alpha", "momentum")),
            )
        )

    def on_validation_end(self, trainer, *_):
        self.seen.append(float(trainer.callback_metrics["val/crps"]))


def test_they_are_named_by_target_and_callbacks_see_the_crps():
    Rates.seen.clear()
    keys = ["optim._target_=torch.optim.RMSprop", "+optim.alpha=0.5", "optim.lr=0.04", "calibrate=false"]
    keys += ["optim.scheduler._target_=torch.optim.lr_scheduler.ExponentialLR", "optim.scheduler.gamma=0.5"]
    model = quick(table(), "linear", *keys, f"+callbacks.rates._target_={__name__}.Rates", steps=3)
    *steps, crps = Rates.seen
    assert steps == [("RMSprop", 0.04, 0.5, 0), ("RMSprop", 0.02, 0.5, 0), ("RMSprop", 0.01, 0.5, 0)]
    assert crps == pytest.approx(model.metrics["val/crps"])
    with pytest.raises(ogive.OgiveError, match=r"cannot build optim._target_=torch.optim.RMSprop: .*'alfa'"):
        quick(table(), "linear", keys[0], "+optim.alfa=0.5")


def test_scaled_gradients_are_unscaled_before_they_are_clipped():
    scaled = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=1024))
    found = trained(Net, "plain", recipe={"clip": 1}, trainer={"plugins": [scaled]})[0]
    for one, other in zip(found, trained(Net, "plain", recipe={"clip": 1})[0], strict=True):
        torch.testing.assert_close(one.state_dict(), other.state_dict(), atol=5e-3, rtol=0)


def test_a_plugin_with_its_own_hooks_trains_in_bfloat16():
    class Own(Net):
        def on_train_start(self):
            self.began = copy.deepcopy(self.last.weight)

    (found,), *_ = trained(Own, "auto", 1, recipe={"name": "adamw", "clip": 1}, trainer={"precision": "bf16-mixed"})
    assert (found.last.weight - found.began).abs().max() > RATE


def test_training_leaves_the_callers_random_numbers_alone():
    before = torch.get_rng_state()
    trained(Net, "plain")
    assert torch.equal(torch.get_rng_state(), before)


def test_a_compiled_step_is_preferred_to_apples_gpu(monkeypatch):
    monkeypatch.setattr(setup, "gpus", lambda: ["mps"])
    assert (setup.resolve_accelerator("auto"), setup.resolve_accelerator("gpu")) == ("cpu", "mps")


def test_predictions_repeat_for_a_head_that_draws_and_a_network_that_reads_the_step(monkeypatch):
    monkeypatch.setattr(registry, "_defined", dict(registry._defined) if registry.discover() else {})

    @ogive.register("draws")
    class Draws(ogive.heads.Normal):
        def quantiles(self, raw, levels):
            return (raw[..., :1] + torch.randn(*raw.shape[:-1], 99)).quantile(levels, -1).movedim(0, -1)

    @ogive.register("annealed")
    class Annealed(ogive.TableModule):
        def __init__(self, spec, head):
            super().__init__(spec, head)
            self.layer = torch.nn.Linear(spec.numeric, head.width)

        def forward(self, batch):
            return self.layer(batch.numeric) * min(1, (1 + self.global_step) / 20)

    model = quick(table(), "annealed", "head=draws", "optim.lr=0.1", steps=60)
    assert model.predict(table(9)).equals(copy.deepcopy(model).predict(table(9)))
    assert model.metrics["test/rmse"] < 1.5


def test_a_callback_that_sets_an_attribute_is_followed_or_refused_and_the_run_says_it_is_not_saved():
    class Gained(Net):
        def __init__(self, spec, head):
            super().__init__(spec, head)
            self.gain = 1.0

        def hidden(self, batch):
            return super().hidden(batch) * self.gain

    def silence(trainer, module):
        module.members[1].gain = 0.0
        module.members[0].gain = 1.5

    trainer = {"callbacks": [callbacks.LambdaCallback(on_train_epoch_start=silence)]}
    with pytest.raises(ogive.OgiveError, match=r"changed self\.gain.*engine=plain"):
        trained(Gained, "fused", trainer=trainer)
    (_, silent), _, warned = trained(Gained, "plain", trainer=trainer, recipe={"weight_decay": 0})
    assert torch.equal(silent.first.weight, members_of(Gained)[1].first.weight)
    assert "changed self.gain in Gained, which is not saved" in warned


def test_a_target_gets_a_key_that_equals_ogives_own_default():
    Rates.seen.clear()
    keys = ["optim._target_=torch.optim.RMSprop", "optim.momentum=0.9", f"+callbacks.rates._target_={__name__}.Rates"]
    quick(table(), "linear", *keys, steps=1)
    assert Rates.seen[0][-1] == 0.9
