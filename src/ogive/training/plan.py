"""How long a run is, how far it has come, and the learning rate of each step."""

import math
from dataclasses import dataclass

import numpy as np

from ogive.training.recipe import Recipe

_CHECKS = 40  # validations in a run, unless the user sets their pace
_REFIT_RATE = 0.3  # of optim.lr


@dataclass
class Plan:
    """Counts optimiser steps. A run is a main stage, and optionally a refit that adds the held-out examples."""

    recipe: Recipe
    steps_per_epoch: int
    main_steps: int
    refit_steps: int
    check_every: int  # epochs
    accumulate: int = 1  # batches to a step
    step: int = 0
    main_ended: int | None = None  # the step at which it did
    peaked_at: float = 1.0  # how far into the main stage the members were best; it scales the rate of the refit
    running: list[int] | None = None  # the members that are still worth a step, if not all. An engine may step others

    @classmethod
    def make(
        cls, recipe: Recipe, steps_per_epoch: int, refit: float, max_epochs: int | None, max_steps: int | None
    ) -> "Plan":
        limits = [limit for limit in (max_epochs and max_epochs * steps_per_epoch, max_steps) if limit]
        total = min(limits, default=recipe.steps)
        main = total
        if refit and total:  # the main stage ends with an epoch
            main = min(total, steps_per_epoch * max(1, round((1 - refit) * total / steps_per_epoch)))
        return cls(recipe, steps_per_epoch, main, total - main, max(1, main // steps_per_epoch // _CHECKS))

    @property
    def end(self) -> int:
        """The last step, as far as is known now."""
        return (self.main_steps if self.main_ended is None else self.main_ended) + self.refit_steps

    @property
    def last(self) -> tuple[int, int]:
        """The step and the epoch at which the whole plan would end."""
        return self.counts_at(self.main_steps + self.refit_steps)

    def counts_at(self, step: int) -> tuple[int, int]:
        return step, step // self.steps_per_epoch

    def epoch_end(self) -> int:
        return min((self.step // self.steps_per_epoch + 1) * self.steps_per_epoch, self.end)

    def checks_at(self, step: int) -> bool:
        """Whether the epoch that ends at `step` is followed by a check on progress."""
        return step in (self.main_steps, self.end) or math.ceil(step / self.steps_per_epoch) % self.check_every == 0

    def rates(self, start: int, stop: int) -> np.ndarray:
        """The learning rates of those steps, which lie in one stage. Each stage runs through the whole schedule."""
        recipe = self.recipe
        origin, length, peak = 0, self.main_steps, recipe.lr
        if self.main_ended is not None and start >= self.main_ended:
            origin, length, peak = self.main_ended, max(self.refit_steps, 1), _REFIT_RATE * self.peaked_at * recipe.lr
        if recipe.schedule == "constant":
            return np.full(stop - start, peak)
        done = np.arange(start - origin, stop - origin)
        warmup = int(recipe.warmup * length)
        way = np.maximum(done - warmup, 0) / (length - warmup)
        fall = 1 - way if recipe.schedule == "linear" else (1 + np.cos(np.pi * way)) / 2
        return peak * np.minimum((done + 1) / (warmup + 1), fall)
