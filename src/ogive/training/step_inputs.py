"""Makes the tensors that differ from one fused step to the next."""

import numpy as np
import torch

from ogive.training.feed import Block
from ogive.training.members import Tensors
from ogive.training.phases import Phase
from ogive.training.plan import Plan
from ogive.training.recipe import Recipe

_STREAM_TAG = 2  # sets these random streams apart from others that are made from the same seed
_STEP_BITS = 30  # the low bits of a key are left for the step's number


class StepInputs:
    """Makes a step's `each`. All of it follows from the seed and the step's number, so a run resumes exactly.

    Its keys are these:

        index [S, M, B]        the examples, on the device
        salt [S]               for the source's random choices, on the device
        coefficients [S, 9]    the `Coefficients` of the update
        key [S, M]             for the random numbers of a compiled step
        numbers [S, N]         what the plugin computes from the step's number, if it does
    """

    def __init__(self, plan: Plan, seed: int, members: int) -> None:
        self._plan = plan
        entropy = np.random.SeedSequence([seed, _STREAM_TAG]).generate_state(members)
        self._streams = entropy.astype(np.int64) << _STEP_BITS

    def device_seed(self, step: int) -> int:
        """Return the seed of the device's generator, for a block that starts at that step."""
        return step + int(self._streams[0])

    def for_training(self, phase: Phase, block: Block, steps: np.ndarray) -> Tensors:
        """Return the inputs of consecutive steps, at the plan's rates."""
        start = int(steps[0])
        return self._inputs(phase, block, steps, self._plan.recipe, self._plan.rates(start, start + len(steps)))

    def for_rehearsal(self, phase: Phase, block: Block, steps: np.ndarray, recipe: Recipe) -> Tensors:
        """Return the inputs of steps that follow another recipe, at a constant rate."""
        return self._inputs(phase, block, steps, recipe, np.full(len(steps), recipe.lr))

    def _inputs(self, phase: Phase, block: Block, steps: np.ndarray, recipe: Recipe, rates: np.ndarray) -> Tensors:
        _, members, _ = block.index.shape
        each = {
            "index": block.index,
            "salt": block.salts,
            "coefficients": recipe.coefficients(int(steps[0]), rates),
            "key": torch.from_numpy(steps[:, None] + self._streams[:members]),
        }
        if phase.numbers:
            each["numbers"] = phase.values(steps)
        return each
