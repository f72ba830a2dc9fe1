"""Variants that lose are dropped, and those past their best stop."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from support.commands import assert_same_weights, callback, folder, metrics, table, train, weights  # noqa: F401
from support.slow_cases import slow

import ogive
from ogive.model import store
from ogive.training.race import Race

RUNNERS = """
import torch
from torch import nn

import ogive


@ogive.register("runners", defaults={"head": "quantile"})
class Runners(ogive.TableModule):
    variants = 3

    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.features = ogive.nn.Features(spec)
        layers = nn.Linear(self.features.width, 8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, head.width)
        self.net = nn.Sequential(*layers)
        self.register_buffer("sight", torch.ones(()))

    def vary(self, variant):
        self.sight.fill_([1.0, 0.0, 0.9][variant])

    def forward(self, batch):
        return self.net(self.features(batch) * self.sight)
"""
JOB = ["model=runners", "data.path=table.csv", "data.target=y", "model.members=9", "optim.steps=150", "optim.lr=0.03"]
JOB += ["trainer=cpu", "guard=off"]


@pytest.fixture(autouse=True)
def runners(folder):  # noqa: F811
    (folder / "plugins" / "runners.py").write_text(RUNNERS)


def sights(run):
    return [round(float(value), 1) for name, value in weights(run).items() if name.endswith("sight")]


def raced(*curves, patience=15):
    """From each variant's losses at each check, alike in three folds."""
    race, best = Race(len(curves)), np.full(len(curves), np.inf)
    for check, now in enumerate(np.transpose(curves), 1):
        best = np.minimum(best, now)
        race.judge(np.tile(now, 3).tolist(), np.tile(best, 3).tolist(), check / len(curves[0]), patience)
    return race


def test_a_variant_far_behind_is_dropped_and_one_past_its_best_only_stops():
    falling = np.linspace(2, 1, 20)
    curves = falling, falling + 1, np.r_[2.0, 1.8, np.linspace(1.85, 2, 18)]
    race = raced(*curves)
    assert (race.dropped, race.stalled) == ([1], [2])
    assert race.running(9, is_refit=True) == [0, 2, 3, 5, 6, 8]
    assert race.running(9, is_refit=False) == [0, 3, 6]
    assert not raced(*curves, patience=100).stalled


def test_a_variant_that_wins_one_fold_stays():
    race = Race(2)
    race.judge(*2 * [[1.0, 3.0, 1.0, 3.0, 1.0, 0.99]], 0.9, 15)
    assert not race.dropped


@pytest.mark.parametrize("engine", ["fused", slow("plain")])
def test_the_blind_variant_is_not_saved_and_a_resumed_race_ends_the_same(engine):
    assert train(*JOB, f"engine={engine}", "out=whole") == 0
    assert 0.0 not in sights("whole")
    assert len(sights("whole")) in (3, 6)
    assert ogive.load("whole").evaluate(table(2000, seed=1))["crps"] < 1.25 * 0.5 / np.sqrt(np.pi)
    assert (
        train(*JOB, f"engine={engine}", *callback("Signal", number=signal.SIGTERM.value, step=33), "out=parts") == 143
    )
    assert 1 in torch.load("parts/checkpoints/last.ckpt")["callbacks"]["Supervisor"]["race"]["dropped"]
    assert train("resume=parts") == 0
    assert_same_weights("whole", "parts")
    assert metrics("whole")["test/crps"] == metrics("parts")["test/crps"]


def test_without_a_race_every_member_is_kept():
    assert train(*JOB, "optim.race=false", "out=all") == 0
    assert sights("all") == [1.0, 0.0, 0.9] * 3


@pytest.mark.slow
def test_training_goes_on_from_the_variants_that_were_left():
    assert train(*JOB, "out=first") == 0
    assert train("init=first", "data.path=table.csv", "optim.steps=20", "optim.lr=0.0001", "out=second") == 0
    assert set(sights("second")) <= set(sights("first"))
    assert metrics("second")["test/crps"] == pytest.approx(metrics("first")["test/crps"], rel=0.1)
    assert Path("second/report.html").exists()


@pytest.mark.slow
def test_targets_that_lost_variants_are_still_correlated():
    rows = table(600)
    rows.with_columns(z=rows["y"] + np.random.default_rng(0).normal(0, 0.1, 600)).write_csv("table.csv")
    assert train(*JOB[:2], "data.target=[y,z]", *JOB[3:], "out=both") == 0
    assert 0.0 not in sights("both")
    assert store.load(Path("both")).correlation[0][1] == pytest.approx(0.5 / np.hypot(0.5, 0.1), abs=0.05)
