"""A run's torch optimiser, and the rates that it has from step to step."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from ogive.core import OgiveError
from ogive.plugin import Module
from ogive.system import console
from ogive.training.lightning_private import with_trainer
from ogive.training.optimizers import rates_of
from ogive.training.phases import Counts
from ogive.training.plan import Plan


class Schedule:
    """Sets an optimiser's rates: by the plan, or by a torch scheduler that is stepped after each `interval`."""

    def __init__(self, optimizer: Optimizer, plan: Plan, scheduler: Any = None, interval: str = "step") -> None:
        self.optimizer, self._plan, self._scheduler, self._interval = optimizer, plan, scheduler, interval
        self._last_rate: float | None = None
        self._has_warned = False

    @classmethod
    def of(cls, members: Sequence[Module], plan: Plan, fused: bool = False) -> "Schedule":
        """One optimiser for all these members. With `fused`, ask for torch's fused kernel."""
        if plan.recipe.is_the_plugins:
            return cls._configured(members, plan)
        weights = [weight for member in members for weight in member.parameters() if weight.requires_grad]
        fused = fused and not any(weight.is_complex() for weight in weights)
        recipe, optimizer = plan.recipe, plan.recipe.optimizer(weights, fused)
        return cls(optimizer, plan, recipe.scheduler and recipe.scheduler(optimizer), recipe.interval)

    @classmethod
    def _configured(cls, members: Sequence[Module], plan: Plan) -> "Schedule":
        """From the first member's `configure_optimizers`. The others' weights join the groups of their namesakes."""
        first, *others = members
        steps, epochs = plan.final_counts
        with with_trainer(first, SimpleNamespace(estimated_stepping_batches=steps, max_steps=steps, max_epochs=epochs)):
            optimizer, config = _optimizer_and_scheduler(first.configure_optimizers())
        names = {id(weight): name for name, weight in first.named_parameters()}
        for group in optimizer.param_groups:
            group["params"] += [other.get_parameter(names[id(x)]) for other in others for x in group["params"]]
        return cls(optimizer, plan, config.get("scheduler"), config.get("interval", "epoch"))

    @property
    def follows_validation(self) -> bool:
        return isinstance(self._scheduler, ReduceLROnPlateau)

    def require_validation(self, validates: bool) -> None:
        if self.follows_validation and not validates:
            raise OgiveError("ReduceLROnPlateau follows val/loss, so it needs data.val above 0.")

    def before_step(self, step: int) -> None:
        if self._scheduler or self._plan.recipe.is_the_plugins:
            return
        rate = float(self._plan.rates(step, step + 1)[0])
        for group in self.optimizer.param_groups:
            if self._last_rate not in (None, group["lr"]) and not self._has_warned:
                self._has_warned = True
                console.warn(
                    "a callback has set the learning rate, which optim.schedule overrules. Use optim.scheduler."
                )
            group["lr"] = rate
        self._last_rate = rate

    def after_step(self, step: int) -> None:
        is_due = self._interval == "step" or (step + 1) % self._plan.steps_per_epoch == 0
        if self._scheduler and is_due and not self.follows_validation:
            self._scheduler.step()

    def after_validation(self, loss: float) -> None:
        if self.follows_validation:
            self._scheduler.step(loss)

    def run_through(self, steps: np.ndarray) -> Counts:
        """Go through the next steps with no weights moving, and return the rates [S] that they have."""
        rows = []
        for step in steps.tolist():
            self.before_step(step)
            rows.append(rates_of(self.optimizer))
            self.after_step(step)
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}

    def state_dict(self) -> dict[str, Any]:
        return self._scheduler.state_dict() if self._scheduler else {}

    def settings(self) -> list[dict[str, Any]]:
        """Return the groups' rates and other settings."""
        return [{key: group[key] for key in group if key != "params"} for group in self.optimizer.param_groups]

    def resume(self, state: dict[str, Any], settings: list[dict[str, Any]]) -> None:
        if state:
            self._scheduler.load_state_dict(state)
        for group, saved in zip(self.optimizer.param_groups, settings, strict=True):
            group.update(saved)


def _optimizer_and_scheduler(configured: Any) -> tuple[Optimizer, dict[str, Any]]:
    """Read the forms that `configure_optimizers` may return for one optimiser and at most one scheduler."""
    optimizers: Sequence[Any]
    schedulers: Sequence[Any]
    if isinstance(configured, Mapping):
        optimizers, schedulers = [configured["optimizer"]], [configured.get("lr_scheduler") or {}]
    elif isinstance(configured, Sequence):
        optimizers, schedulers = configured if isinstance(configured[0], list) else (configured, [])
    else:
        optimizers, schedulers = [configured], []
    config: Any = next(iter(schedulers), {})
    config = {"scheduler": config} if isinstance(config, LRScheduler) else dict(config)
    monitor = config.get("monitor") or (configured.get("monitor") if isinstance(configured, Mapping) else None)
    is_simple = len(optimizers) == 1 and len(schedulers) <= 1 and isinstance(optimizers[0], Optimizer)
    if not is_simple or config.get("frequency", 1) != 1 or monitor not in (None, "val/loss"):
        raise OgiveError('it is not one optimiser with at most one scheduler, which may only monitor "val/loss"')
    return optimizers[0], config


@torch.no_grad()
def set_up(optimizer: Optimizer) -> None:
    """Make the optimiser create its state, by a step in which the weights and their gradients are zero."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]
    values = [weight.clone() for weight in weights]
    for weight in weights:
        weight.grad = torch.zeros_like(weight.zero_())
    optimizer.step()
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value).grad = None
