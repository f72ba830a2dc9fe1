"""Trains members on an engine, and by a loop that uses nothing but torch."""

import functools
import warnings

import numpy as np
import polars as pl
import torch
from torch import nn

import ogive
from ogive.plugin.blueprint import build_members
from ogive.training import Recipe, Settings, fit

RATE, STEPS = 0.05, 14


class Net(ogive.TableModule):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.first, self.middle, self.last = nn.Linear(2, 6), nn.Linear(6, 6), nn.Linear(6, head.width)

    def hidden(self, batch):
        return self.middle(self.first(batch.numeric).tanh()).tanh()

    def forward(self, batch):
        return self.last(self.hidden(batch))


@functools.cache
def data(val=0):
    random = np.random.default_rng(0)
    a, b, kind = *random.normal(size=(2, 160)), random.choice(["p", "q", None], 160).tolist()
    frame = pl.DataFrame({"a": a, "b": b, "kind": kind, "y": a * b + a})
    return ogive.TableDataModule(frame, target="y", test=0, val=val, batch_size=32, unknown=0).prepared


def members_of(plugin, count=2):
    return build_members(lambda: plugin(data().codec.spec, ogive.heads.Point()), count, 0)


def trained(plugin, engine, count=2, val=0, recipe=None, trainer=None, **more):
    """The members, what training reported, and its warnings."""
    members = members_of(plugin, count)
    recipe = Recipe(**{"name": "sgd", "lr": RATE, "steps": STEPS, "schedule": "constant", "clip": 0} | (recipe or {}))
    settings = Settings(
        recipe=recipe, engine=engine, guard="off", trainer={"accelerator": "cpu"} | (trainer or {}), **more
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ogive.OgiveWarning)
        training = fit(members, data(val).source, data(val).sampler(count), settings)
    return members, training, " ".join(str(each.message) for each in caught)


def by_hand(plugin, count=2, optimizer=None, scheduler=None):
    """The plugin sees `global_step` and `current_epoch` through a stand-in for the trainer."""
    members, sampler = members_of(plugin, count), data().sampler(count)
    length = sampler.steps_per_epoch
    batches = torch.cat(
        [sampler.batches(epoch, 0, length, everything=False, device=torch.device("cpu")) for epoch in range(3)]
    )
    for position, member in enumerate(members):
        descent = (optimizer or (lambda weights: torch.optim.SGD(weights, RATE, 0.9, weight_decay=0.01)))(
            member.parameters()
        )
        schedule, member.log = scheduler and scheduler(descent), lambda *_, **__: None
        for step, index in enumerate(batches[:STEPS, position]):
            member.trainer = type("Trainer", (), {"global_step": step, "current_epoch": step // length})
            batch = data().source.gather(index)
            descent.zero_grad()
            member.loss(batch.inputs, batch.target).mean().backward()
            descent.step()
            if schedule:
                schedule.step()
    return members


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(one.state_dict(), other.state_dict(), atol=2e-4, rtol=1e-3)
