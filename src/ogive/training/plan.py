"""How long a run is, how far it has come, and the learning rate of each step."""

import math
from dataclasses import dataclass

import numpy as np

from ogive.training.recipe import Recipe

_CHECKS_IN_A_RUN = 40  # enough validations to find the best weights, and few enough to cost little
_REFIT_RATE = 0.3  # of optim.lr; the refit starts from the best weights, and should not throw them away


@dataclass
class Plan:
    """Counts optimiser steps. A run is a main stage, and optionally a refit that adds the held-out examples."""

    recipe: Recipe
    steps_per_epoch: int
    main_steps: int
    refit_steps: int
    check_every: int  # epochs between checks on progress
    accumulate: int = 1  # batches to a step
    step: int = 0  # how many have been taken
    main_ended: int | None = None  # the step at which the main stage ended, which early stopping brings forward
    peaked_at: float = 1.0  # how far into the main stage the members were best; it scales the rate of the refit
    running: list[int] | None = None  # the members that are still worth a step, if not all. An engine may step others

    @classmethod
    def make(
        cls, recipe: Recipe, steps_per_epoch: int, refit: float, max_epochs: int | None, max_steps: int | None
    ) -> "Plan":
        """Plan a run that ends at the earlier limit, or else after `recipe.steps`. `refit` is the refit's share."""
        limits = [max_steps, max_epochs and max_epochs * steps_per_epoch]
        total = min((limit for limit in limits if limit), default=recipe.steps)
        main_steps = total
        if refit and total:  # the main stage ends with an epoch
            main_epochs = max(1, round((1 - refit) * total / steps_per_epoch))
            main_steps = min(total, main_epochs * steps_per_epoch)
        check_every = max(1, main_steps // steps_per_epoch // _CHECKS_IN_A_RUN)
        return cls(recipe, steps_per_epoch, main_steps, total - main_steps, check_every)

    @property
    def end(self) -> int:
        """The step at which the run ends, as far as is known now."""
        main_end = self.main_steps if self.main_ended is None else self.main_ended
        return main_end + self.refit_steps

    @property
    def final_counts(self) -> tuple[int, int]:
        """The step and the epoch at which the run ends if it does not stop early."""
        return self.counts_at(self.main_steps + self.refit_steps)

    def counts_at(self, step: int) -> tuple[int, int]:
        """Return the `global_step` and `current_epoch` that a plugin sees at that step."""
        return step, step // self.steps_per_epoch

    def epoch_end(self) -> int:
        """Return the step at which the present epoch ends."""
        epoch = self.step // self.steps_per_epoch
        return min((epoch + 1) * self.steps_per_epoch, self.end)

    def checks_at(self, step: int) -> bool:
        """Tell whether the epoch that ends at `step` is followed by a check on progress."""
        ends_a_stage = step in (self.main_steps, self.end)
        return ends_a_stage or math.ceil(step / self.steps_per_epoch) % self.check_every == 0

    def rates(self, start: int, stop: int) -> np.ndarray:
        """Return the learning rates of some steps of one stage. Each stage runs through the whole schedule."""
        recipe = self.recipe
        if self.main_ended is not None and start >= self.main_ended:
            stage_start, stage_length = self.main_ended, max(self.refit_steps, 1)
            peak = _REFIT_RATE * self.peaked_at * recipe.lr
        else:
            stage_start, stage_length = 0, self.main_steps
            peak = recipe.lr
        if recipe.schedule == "constant":
            return np.full(stop - start, peak)

        steps_done = np.arange(start - stage_start, stop - stage_start)
        warmup_steps = int(recipe.warmup * stage_length)
        rise = (steps_done + 1) / (warmup_steps + 1)
        progress = np.maximum(steps_done - warmup_steps, 0) / (stage_length - warmup_steps)
        fall = 1 - progress if recipe.schedule == "linear" else (1 + np.cos(np.pi * progress)) / 2
        return peak * np.minimum(rise, fall)
