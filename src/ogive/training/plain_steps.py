"""Seeds, schedules and counts the steps that a torch optimiser takes."""

from typing import Any

import lightning
import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ogive.core import OgiveError
from ogive.system import console, seeding
from ogive.training.feed import Feed

_SEED_MASK = 0xFFFFFFFF


class PlainSteps(lightning.Callback):
    """Sets each plain step's random numbers and, with `sets_rate`, its learning rate, and counts it.

    Both follow from the step's number, unless the recipe has a torch scheduler, which is then stepped here.
    Checkpoints keep that scheduler's state under this class's name.
    """

    def __init__(self, feed: Feed, seed: int, sets_rate: bool) -> None:
        self._plan, self._device, self._seed, self._sets_rate = feed.plan, feed.device, seed, sets_rate
        self._scheduler: Any = None
        self._saved_scheduler: dict[str, Any] = {}
        self._last_rate: float | None = None
        self._has_warned = False

    def state_dict(self) -> dict[str, Any]:
        return self._scheduler.state_dict() if self._scheduler else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved_scheduler = state_dict

    def on_train_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        build_scheduler = self._plan.recipe.scheduler
        if not (self._sets_rate and build_scheduler):
            return
        optimizer = trainer.optimizers[0]
        groups_before = [{key: group[key] for key in group if key != "params"} for group in optimizer.param_groups]
        self._scheduler = build_scheduler(optimizer)
        if isinstance(self._scheduler, ReduceLROnPlateau) and not trainer.limit_val_batches:
            raise OgiveError("ReduceLROnPlateau follows val/loss, so it needs data.val above 0.")
        if self._saved_scheduler:
            self._scheduler.load_state_dict(self._saved_scheduler)
            for group, before in zip(optimizer.param_groups, groups_before, strict=True):
                group.update(before)  # building the scheduler has set the rate back to the first step's

    def on_train_batch_start(self, trainer: lightning.Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        step_seed = hash((self._seed, self._plan.step, trainer.global_rank))
        piece = batch_idx % self._plan.accumulate
        seeding.seed(self._device, (step_seed + piece) & _SEED_MASK)
        if self._sets_rate and not self._scheduler:
            self._set_rate(trainer.optimizers[0])

    def _set_rate(self, optimizer: torch.optim.Optimizer) -> None:
        step = self._plan.step
        rate = float(self._plan.rates(step, step + 1)[0])
        for group in optimizer.param_groups:
            was_changed = self._last_rate is not None and group["lr"] != self._last_rate
            if was_changed and not self._has_warned:
                self._has_warned = True
                console.warn(
                    "a callback has set the learning rate, which optim.schedule overrules. Use optim.scheduler."
                )
            group["lr"] = rate
        self._last_rate = rate

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        plan = self._plan
        if (batch_idx + 1) % plan.accumulate:
            return  # more batches of this step follow
        plan.step += 1
        is_due = plan.recipe.interval == "step" or plan.step % plan.steps_per_epoch == 0
        if self._scheduler and is_due and not isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.step()

    def on_validation_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.step(float(trainer.callback_metrics["val/loss"]))
