"""Times the networks of `networks.py` as one member of an Ogive run, and in a bare loop with fused AdamW."""

import time

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn import functional

import ogive
from speed import ours
from speed.loops import Stepper
from speed.networks import PAPER_SIZE, SMALL

ALL = SMALL | PAPER_SIZE
_ROWS = 20_000
_LIKE_THE_LOOP = ["head=point", "data.test=0", "data.val=0", "optim.clip=0", "optim.average=0", "calibrate=false"]


@ogive.register("architecture")
class Plugin(ogive.TableModule):
    def __init__(self, spec: ogive.Spec, head: ogive.Head, network: str = "") -> None:
        super().__init__(spec, head)
        self.net = ALL[network].build(spec.numeric)

    def forward(self, batch: ogive.Rows) -> Tensor:
        return self.net(batch.numeric)


def _table(name: str) -> np.ndarray:
    """The target is the last column."""
    return np.random.default_rng(0).normal(size=(_ROWS, ALL[name].inputs + 1)).astype(np.float32)


def by_ogive(name: str) -> Stepper:
    frame = pl.DataFrame(_table(name))
    keys = ["model=architecture", f"model.network='{name}'", f"data.batch_size={ALL[name].batch_size}"]
    return ours.fitting(*keys, *_LIKE_THE_LOOP, device="cpu", data=frame, target=frame.columns[-1])


def by_loop(name: str, compiled: bool = False) -> Stepper:
    """The batches are slices, so the loop is not charged for shuffling."""
    build, inputs, batch_size = ALL[name]
    net, batches = build(inputs), torch.from_numpy(_table(name)).split(batch_size)[:-1]
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)

    def eager_loss(x: Tensor, y: Tensor) -> Tensor:
        return functional.mse_loss(net(x), y)

    loss = torch.compile(eager_loss) if compiled else eager_loss
    pairs = [(batch[:, :-1].contiguous(), batch[:, -1:].contiguous()) for batch in batches]

    def run(steps: int) -> float:
        start = time.perf_counter()
        for step in range(steps):
            optimizer.zero_grad()
            loss(*pairs[step % len(pairs)]).backward()
            optimizer.step()
        return (time.perf_counter() - start) / steps

    run(2)
    return run
