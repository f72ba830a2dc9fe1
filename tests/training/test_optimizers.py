"""Torch's own optimisers and schedulers, and a plugin's, serve several members on either engine."""

import functools

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from support import recorded_graphs
from support.training import Net, assert_same, by_hand, members_of, trained
from torch.optim import lr_scheduler

import ogive

RMSPROP = functools.partial(torch.optim.RMSprop, lr=0.01, alpha=0.5, momentum=0.5, eps=1e-3)
CYCLE = functools.partial(lr_scheduler.OneCycleLR, max_lr=0.02, total_steps=20)


@pytest.mark.parametrize("as_graph", [False, True])
def test_an_optimiser_and_a_scheduler_are_fused(as_graph, monkeypatch):
    if as_graph:
        recorded_graphs.install(monkeypatch)
    found, training, _ = trained(Net, "fused", recipe={"build": RMSPROP, "scheduler": CYCLE})
    assert training.engine == "fused"
    assert_same(found, by_hand(Net, optimizer=RMSPROP, scheduler=CYCLE))


def test_a_run_resumes_with_its_moments_and_its_scheduler(tmp_path):
    def interrupt(trainer, module):
        if trainer.current_epoch == 2:
            trainer.save_checkpoint(tmp_path / "last.ckpt")
            raise InterruptedError

    keys = {"recipe": {"build": RMSPROP, "scheduler": CYCLE}, "checkpoint": tmp_path / "last.ckpt"}
    with pytest.raises(InterruptedError):
        trained(Net, "fused", trainer={"callbacks": [LambdaCallback(on_train_epoch_start=interrupt)]}, **keys)
    found, training, _ = trained(Net, "fused", **keys)
    assert training.resumed_at > 0
    assert_same(found, by_hand(Net, optimizer=RMSPROP, scheduler=CYCLE))


def test_a_plateau_acts_between_blocks():
    plateau = functools.partial(lr_scheduler.ReduceLROnPlateau, patience=0, threshold=0.9, factor=0.1)
    recipe = {"build": RMSPROP, "scheduler": plateau, "steps": 30, "patience": 0}
    fused, plain = (trained(Net, engine, val=0.2, recipe=recipe)[0] for engine in ("fused", "plain"))
    assert_same(fused, plain)
    steady = trained(Net, "plain", val=0.2, recipe=recipe | {"scheduler": None, "lr": 0.01})[0]
    assert not torch.allclose(steady[0].last.weight, plain[0].last.weight, atol=0.01)


class Both:
    """Muon and AdamW as two optimisers, which is how torch's manual has them."""

    def __init__(self, weights):
        weights = list(weights)
        matrices, others = ([x for x in weights if (x.dim() == 2) == wanted] for wanted in (True, False))
        self.parts = (
            torch.optim.Muon(matrices, 0.01, 0.01, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, 0.01),
        )

    def zero_grad(self):
        for part in self.parts:
            part.zero_grad()

    def step(self):
        for part in self.parts:
            part.step()


@pytest.mark.parametrize("engine", ["plain", "fused"])
def test_muon_moves_the_matrices_and_adamw_the_rest(engine):
    found = trained(Net, engine, recipe={"name": "muon", "lr": 0.01})[0]
    for one, other in zip(found, by_hand(Net, optimizer=Both), strict=True):
        torch.testing.assert_close(one.state_dict(), other.state_dict(), atol=0.01, rtol=0)  # it works in bfloat16


def two_rates(weights):
    first, *others = weights
    return torch.optim.Adam([{"params": [first], "lr": 0.001}, {"params": others}], lr=0.02, eps=1e-3)


class Configured(Net):
    def configure_optimizers(self):
        optimizer = two_rates(self.parameters())
        scheduler = lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


@pytest.mark.parametrize("engine", ["plain", "fused"])
def test_a_plugins_own_optimiser_serves_all_members(engine):
    cosine = functools.partial(lr_scheduler.CosineAnnealingLR, T_max=14)
    assert_same(trained(Configured, engine, recipe={"clip": 1e-3})[0], by_hand(Net, 2, two_rates, cosine))


def test_an_optimiser_that_cannot_be_traced_is_named():
    with pytest.raises(ogive.OgiveError, match="no rule for the optimiser NAdam"):
        trained(Net, "fused", recipe={"name": "nadam"})


class Displacing(torch.optim.SGD):
    """Like a schedule-free optimiser, it keeps other weights in place between `train` and `eval`."""

    is_training = False

    def __init__(self, weights):
        super().__init__(weights, 0.01)

    @torch.no_grad()
    def train(self, mode=True):
        for weight in self.param_groups[0]["params"]:
            weight += 0.5 * (mode - self.is_training)
        self.is_training = mode

    def eval(self):
        self.train(False)

    def step(self, closure):
        assert self.is_training
        closure()


@pytest.mark.parametrize("val", [0, 0.2])
def test_an_optimiser_with_modes_steps_in_one_and_gives_the_weights_of_the_other(val):
    found = trained(Net, "auto", val=val, recipe={"build": Displacing, "average": 0})[0]
    assert_same(found, members_of(Net))
