"""The fused engine: Lightning hands over a block of index batches, and the steps run with no Python between them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ogive.native import NotCompilable, toolchain
from ogive.plugin import Module
from ogive.training import runners
from ogive.training.engine import Engine
from ogive.training.feed import Block, Feed
from ogive.training.lightning_private import count_steps
from ogive.training.members import vectorises
from ogive.training.step import Step, Tensors
from ogive.training.validation import CompiledValidation, evaluating


class FusedEngine(Engine):
    """Raises `NotCompilable` where it cannot run. The members must be on the feed's device."""

    def __init__(self, members: Sequence[Module], feed: Feed, seed: int, half: bool = False) -> None:
        super().__init__(members, feed)
        self.automatic_optimization = False
        self._on_cpu, self._half = feed.device.type == "cpu", half
        self._streams = np.random.SeedSequence([seed, 2]).generate_state(len(members)).astype(np.int64) << 30
        if self._on_cpu:
            toolchain.compiler()
        block, probe = feed.block(0, 1), feed.probe()
        together = not self._on_cpu and vectorises(members, probe)
        self._step = Step(members, feed.plan.recipe, block.source, probe, half)
        self.loss_sum = self._step.state["loss"]
        if self._averages:
            self._step.state["average"] = self._step.state["weights"].clone()
        shared, each = block.source.tensors, self._each(block)
        self._run: runners.Runner = (
            runners.Native(self._step, shared, each)
            if self._on_cpu
            else runners.on_accelerator(self._step, together, shared, each, feed.is_sharded)
        )
        self._validation: CompiledValidation | None = None
        if self._on_cpu and feed.sampler.held_out.numel() and not feed.is_sharded:
            with suppress(NotCompilable), evaluating(members):  # eager validation is only slower
                self._validation = CompiledValidation(self._step, members, feed, shared)

    def _each(self, block: Block) -> Tensors:
        start, stop = block.start, block.start + len(block.index)
        coefficients = self._plan.recipe.coefficients(start, self._plan.rates(start, stop))
        keys = torch.from_numpy(np.arange(start, stop)[:, None] + self._streams)
        return {"index": block.index, "salt": block.salts, "coefficients": coefficients, "key": keys}

    def train_dataloader(self) -> Feed:
        return self._feed

    def averaged(self) -> list[tuple[Tensor, Tensor]]:
        return [(self._step.state["weights"], self._step.state["average"])] if self._averages else []

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, block: Block, batch_idx: int) -> None:
        each = self._each(block)
        if not self._on_cpu:  # these runners draw from the device's generator, which a resumed run must find the same
            torch.manual_seed(int(each["key"][0, 0]))
        if self._half:  # the step has its own autocast, around the forward pass alone
            with torch.autocast(self._feed.device.type, enabled=False):
                self._run(block.source.tensors, each)
        else:
            self._run(block.source.tensors, each)
        self._plan.step += len(block.index)
        count_steps(self, self._plan.step)

    def validation_step(self, batch: int, batch_idx: int) -> Tensor:
        return self._validation() if self._validation else super().validation_step(batch, batch_idx)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["moments"] = self._step.moments

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name, value in self._step.moments.items():
            value.copy_(checkpoint["moments"][name])
