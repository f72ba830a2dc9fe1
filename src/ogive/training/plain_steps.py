"""Seeds, schedules and counts the steps that a torch optimiser takes."""

from collections.abc import Sequence
from typing import Any

import lightning
from torch.optim import Optimizer

from ogive.plugin import Module
from ogive.system import seeding
from ogive.training.feed import Feed
from ogive.training.schedules import Schedule

_SEED_MASK = 0xFFFFFFFF


class PlainSteps(lightning.Callback):
    """Sets each plain step's random numbers and its rates, and counts it.

    It leaves the rates alone unless it has made the `optimizer`. Checkpoints keep a scheduler's state under this
    class's name.
    """

    def __init__(self, feed: Feed, seed: int) -> None:
        self._feed, self._plan, self._device, self._seed = feed, feed.plan, feed.device, seed
        self._schedule: Schedule | None = None
        self._saved_scheduler: dict[str, Any] = {}

    def optimizer(self, members: Sequence[Module], fused: bool) -> Optimizer:
        """Serves as `configure_optimizers`. Lightning calls that after `load_state_dict`, then restores the rates."""
        self._schedule = Schedule.of(members, self._plan, fused)
        self._schedule.require_validation(self._feed.validates)
        self._schedule.resume(self._saved_scheduler, self._schedule.settings())
        return self._schedule.optimizer

    def state_dict(self) -> dict[str, Any]:
        return self._schedule.state_dict() if self._schedule else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved_scheduler = state_dict

    def on_train_batch_start(self, trainer: lightning.Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        _switch_optimizers(trainer, "train")
        step_seed = hash((self._seed, self._plan.step, trainer.global_rank))
        piece = batch_idx % self._plan.accumulate
        seeding.seed(self._device, (step_seed + piece) & _SEED_MASK)
        if self._schedule:
            self._schedule.before_step(self._plan.step)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        plan = self._plan
        if (batch_idx + 1) % plan.accumulate:
            return  # more batches of this step follow
        plan.step += 1
        if self._schedule:
            self._schedule.after_step(plan.step - 1)

    def on_validation_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        _switch_optimizers(trainer, "eval")

    def on_train_epoch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        _switch_optimizers(trainer, "eval")

    def on_validation_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if self._schedule and self._schedule.follows_validation:
            self._schedule.after_validation(float(trainer.callback_metrics["val/loss"]))


def _switch_optimizers(trainer: lightning.Trainer, mode: str) -> None:
    """A schedule-free optimiser steps from other weights than those to use. Its `train` and `eval` swap the two."""
    for optimizer in trainer.optimizers:
        if callable(switch := getattr(optimizer, mode, None)):
            switch()
