"""Both engines against a loop that uses nothing but torch."""

import copy

import lightning
import numpy as np
import polars as pl
import pytest
import torch
from support.slow_cases import slow
from torch import nn

import ogive
from ogive.plugin.blueprint import build_members
from ogive.training.fitting import fit
from ogive.training.recipe import Recipe
from ogive.training.setup import Settings

CPU, ENGINES = torch.device("cpu"), ["plain", "fused"]


class Net(ogive.TableModule):
    def __init__(self, spec, head, levels=3):
        super().__init__(spec, head)
        self.table = nn.Embedding(levels, 2)
        self.net = nn.Sequential(nn.Linear(spec.numeric + 2, 8), nn.Tanh(), nn.Linear(8, head.width))

    def forward(self, batch):
        return self.net(torch.cat([batch.numeric, self.table(batch.categorical[:, 0])], 1))


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    x, kind = random.normal(size=330), random.choice(["a", "b"], 330)
    frame = pl.DataFrame({"x": x, "kind": kind, "w": random.random(330), "y": x**2 + (kind == "a")})
    return ogive.TableDataModule(frame, target="y", weight="w", test=0, val=0, batch_size=32, unknown=0)


def train(members, data, engine, steps, **recipe):
    settings = Settings(recipe=Recipe(steps=steps, **recipe), engine=engine, trainer={"accelerator": "cpu"})
    outcome = fit(members, data.prepared.source, data.prepared.sampler(len(members)), settings)
    assert (outcome.engine, outcome.steps) == (engine, steps)


def by_hand(net, position, members, data, optimizer, steps, clip=0.0, scheduler=None):
    sampler, tensors = data.prepared.sampler(members), data.prepared.source.tensors
    epochs = [sampler.batches(e, 0, sampler.steps_per_epoch, everything=False, device=CPU) for e in range(10)]
    for rows in torch.cat(epochs)[:steps, position]:
        prediction = net(ogive.Rows(tensors["numeric"][rows], tensors["categorical"][rows].long()))[:, 0]
        optimizer.zero_grad()
        (tensors["weight"][rows] * (prediction - tensors["target"][rows]) ** 2).mean().backward()
        if clip:
            nn.utils.clip_grad_norm_(net.parameters(), clip)
        optimizer.step()
        if scheduler:
            scheduler.step()


def assert_same_weights(net, reference):
    for found, expected in zip(net.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("name", "build", "clip"),
    [
        ("adamw", torch.optim.AdamW, 0.5),
        slow("adam", torch.optim.Adam, 0.0),
        ("sgd", lambda *a, **k: torch.optim.SGD(*a, momentum=0.9, **k), 0.5),
    ],
)
def test_each_member_agrees_with_a_hand_written_loop(data, engine, name, build, clip):
    members = build_members(lambda: Net(data.spec, ogive.heads.Point()), 2, seed=0)
    references = copy.deepcopy(members)
    train(members, data, engine, 40, name=name, lr=0.01, weight_decay=0.05, clip=clip, warmup=0)
    for position, (member, reference) in enumerate(zip(members, references, strict=True)):
        optimizer = build(reference.parameters(), lr=0.01, weight_decay=0.05)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 40)
        by_hand(reference, position, 2, data, optimizer, 40, clip, scheduler)
        assert_same_weights(member, reference)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("levels", [3, 50_000])
def test_a_repeated_level_gets_the_sum_of_its_gradients(data, engine, levels):
    """Two levels fill every batch, so the row-wise update of a large table must equal the dense one."""
    members = build_members(lambda: Net(data.spec, ogive.heads.Point(), levels), 1, seed=0)
    reference = copy.deepcopy(members[0])
    train(members, data, engine, 20, name="sgd", lr=0.05, weight_decay=0, clip=0.5, schedule="constant")
    by_hand(reference, 0, 1, data, torch.optim.SGD(reference.parameters(), lr=0.05, momentum=0.9), 20, clip=0.5)
    assert_same_weights(members[0], reference)


@pytest.mark.filterwarnings("error::ogive.OgiveWarning")
@pytest.mark.parametrize("engine", ENGINES)
def test_a_large_table_is_touched_only_in_the_rows_looked_up(data, engine):
    members = build_members(lambda: Net(data.spec, ogive.heads.Point(), 50_000), 1, seed=0)
    before = members[0].table.weight.detach().clone()
    train(members, data, engine, 20, weight_decay=0.5, clip=0.5)
    assert (members[0].table.weight != before).any(1).nonzero().flatten().tolist() == [1, 2]


def test_the_data_module_and_a_plugin_work_in_a_users_own_trainer(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=600)
    frame = pl.DataFrame({"x": x, "kind": random.choice(["a", "b"], 600), "y": 3 * x + random.normal(size=600) / 10})
    data = ogive.TableDataModule(frame, target="y", batch_size=16)
    (net,) = build_members(lambda: Net(data.spec, ogive.heads.Bernstein()), 1, seed=0)
    trainer = lightning.Trainer(max_epochs=12, default_root_dir=tmp_path, accelerator="cpu", enable_progress_bar=False)
    before = trainer.test(net, data, verbose=False)[0]["test/loss"]
    trainer.fit(net, data)
    assert trainer.test(net, data, verbose=False)[0]["test/loss"] < before / 3
    assert trainer.callback_metrics["test/loss"] < 0.2
    assert torch.cat(trainer.predict(net, data)).shape == (120, 3)


def test_compiled_validation_gives_the_losses_of_eager_torch(monkeypatch):
    random = np.random.default_rng(1)
    x = random.normal(size=230)
    frame = pl.DataFrame({"x": x, "kind": random.choice(["a", "b"], 230), "w": random.random(230), "y": x**2})
    data = ogive.TableDataModule(frame, target="y", weight="w", test=0, val=0.2, batch_size=32, unknown=0)

    def losses(engine):
        members = build_members(lambda: Net(data.spec, ogive.heads.Point()), 3, seed=0)
        settings = Settings(recipe=Recipe(steps=18), engine=engine, trainer={"accelerator": "cpu"})
        return [
            row["val/loss"] for row in fit(members, data.prepared.source, data.prepared.sampler(3), settings).history
        ]

    eager = losses("plain")
    monkeypatch.delattr("ogive.training.engine.held_out_losses")  # so that falling back to it would fail
    assert len(eager) == 3
    assert losses("fused") == pytest.approx(eager, rel=1e-4)
