"""Plugins that use less common parts of torch, or bring a loss or an optimiser of their own."""

import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from support.small_models import quick
from torch import nn

import ogive
from ogive.config.composing import Composer
from ogive.plugin import registry

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=200)
FRAME = pl.DataFrame({"x": X, "y": 2 * X + 0.1 * RANDOM.normal(size=200)})


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(registry, "_defined", dict(registry._defined) if registry.discover() else {})
    return lambda plugin: ogive.register(plugin.__name__.lower(), defaults={"optim.lr": 0.1})(plugin).__name__.lower()


class Line(ogive.TableModule):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.layer = nn.Linear(spec.numeric, head.width)

    def forward(self, batch):
        return self.layer(batch.numeric)


class Lazy(Line):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.layer = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.LazyLinear(head.width))


class Imaginary(ogive.TableModule):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.weight = nn.Parameter(torch.zeros(spec.numeric, head.width, dtype=torch.complex128))

    def forward(self, batch):
        return (batch.numeric.to(self.weight.dtype) @ self.weight).imag.float()


@pytest.mark.parametrize("plugin", [Lazy, Imaginary])
def test_lazy_and_complex_weights_learn_and_are_saved(register, plugin):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Casting complex values")
        model = quick(FRAME, register(plugin), "head=point", steps=40)
    assert model.metrics["test/crps"] < 0.3
    model.save("saved")
    assert ogive.load("saved").predict(FRAME).equals(model.predict(FRAME))


def test_weights_that_cannot_be_sized_or_fused_are_explained(register):
    class Spare(Line):
        def __init__(self, spec, head):
            super().__init__(spec, head)
            self.spare = nn.LazyLinear(2)

    with pytest.raises(ogive.OgiveError, match=r"no size.*spare\.weight"):
        quick(FRAME, register(Spare))
    with pytest.raises(ogive.OgiveError, match=r"complex weights\. Use engine=plain"):
        ogive.fit(FRAME, register(Imaginary), target="y", overrides=["engine=fused"])


class Passes(Line):
    def loss(self, batch, target):
        return self.head.loss(self(batch), target)


class Penalises(Line):
    def loss(self, batch, target):
        return super().loss(batch, target) + 100 * self.layer.weight.square().sum()


class Squares(Line):
    def loss(self, batch, target):
        return (self(batch) - target.unsqueeze(-1)).square().mean(-1)


@pytest.mark.parametrize(
    ("outcome", "y"), [("count", RANDOM.poisson(np.exp(X))), ("positive", np.exp(2 * X) * (RANDOM.random(200) < 0.7))]
)
def test_a_loss_that_calls_the_heads_serves_every_outcome(register, outcome, y):
    usual, passing, penalised, squared = (
        quick(FRAME.with_columns(y=y), register(plugin), steps=10, members=1).metrics
        for plugin in (Line, Passes, Penalises, Squares)
    )
    assert [each["outcome"] for each in (usual, passing, penalised, squared)] == [outcome] * 3 + ["real"]
    assert (passing["baseline/crps"], passing["test/crps"]) == (usual["baseline/crps"], usual["test/crps"])
    assert penalised["train/loss"] > usual["train/loss"]


def test_optim_keys_get_a_warning_beside_a_plugins_own_optimiser(register):
    class Own(Line):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    model = f"model={register(Own)}"
    Path("experiment").mkdir()
    Path("experiment/fast.yaml").write_text("# @package _global_\noptim:\n  lr: 0.5\n")
    for key in ("optim.lr=0.1", "experiment=fast"):
        with pytest.warns(ogive.OgiveWarning, match=r"optim\.lr has no effect.*configure_optimizers"):
            Composer(".").compose([model, key])
    assert Composer().compose([model, "optim.steps=5", "optim.clip=0"])["optim"]["steps"] == 5
