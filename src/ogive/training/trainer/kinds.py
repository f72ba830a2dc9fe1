"""A compiled step for one kind of batch, with the conditions under which it does what Lightning would."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ogive.system.torch_private import gradient_hooks
from ogive.training import lightning_private
from ogive.training.members import Tensors, named_tensors
from ogive.training.phases import Counts
from ogive.training.runners import Runner
from ogive.training.step import Differs
from ogive.training.trainer.logs import Replay
from ogive.training.trainer.module_step import ModuleStep
from ogive.training.trainer.readers import Item, Reader
from ogive.training.trainer.watch import Place, Premises, changed

_MOST_KEY = 2**62


def live_tensors(step: ModuleStep) -> Tensors:
    """Return the module's tensors and the optimiser's, by their names in the step's state."""
    held = {f"held/{name}": tensor for name, tensor in named_tensors(step.module).items()}
    return held | (step.optimizer.moments() if step.optimizer else {})


def step_inputs(step: ModuleStep, batches: Tensors, counts: Counts, draws: bool) -> Tensors:
    """Complete the inputs of `each` step. Only a step that `draws` random numbers uses up some of torch's."""
    steps = len(counts["step"])
    keys = torch.randint(_MOST_KEY, (steps, 1)) if draws else torch.zeros(steps, 1, dtype=torch.int64)
    each = batches | {"key": keys, "row": torch.arange(steps).unsqueeze(1)}
    return each | {"numbers": step.phase.values(counts)} if step.phase.numbers else each


def _holds_a_number(place: Place) -> bool:
    return type(place.holder.get(place.key)) in (int, float, np.float64)


class Kind:
    """Batches of one `form`, in one phase, while the Python values that the step reads stay as they are now."""

    def __init__(self, form: Hashable, step: ModuleStep, runner: Runner, premises: Premises, draws: bool) -> None:
        self.form, self.step = form, step
        self._runner, self._premises, self._draws = runner, premises, draws
        self.replay = Replay(step.calls, is_training=bool(step.optimizer))
        self._tape = [value[0] for name, value in step.state.items() if name.startswith("tape/")]
        self._gradients = {name: step.state[f"gradients/{name}"][0] for name in step.reached}
        self._counters: list[Tensor] = []
        self._reading = self._read(live_tensors(step))

    def _read(self, tensors: Tensors) -> dict[str, Any]:
        """Describe all that the compiled step takes for granted."""
        step, trainer = self.step, self.step.module.trainer
        reading = self._premises.read()
        for name in step.varying:
            reading.pop(name, None)
        reading["the tensors, or which of them are frozen"] = [
            (name, tensor.shape, tensor.dtype, tensor.requires_grad, tensor.is_leaf and any(gradient_hooks(tensor)))
            for name, tensor in tensors.items()
        ]
        if step.optimizer:
            reading["the optimiser"] = step.optimizer.signature(
                trainer.optimizers[0], step.reached, trainer.global_step
            )
            clipping = trainer.gradient_clip_val, trainer.gradient_clip_algorithm
            accumulation = trainer.accumulate_grad_batches, lightning_private.skips_backward(trainer)
            reading["the trainer's settings"] = clipping, accumulation
        return reading

    def counts(self, counts: Counts) -> Counts:
        """Add the numbers that the step reads from Python."""
        return {**counts, **{name: place.holder.get(place.key) for name, place in self.step.varying.items()}}

    def fits(self, form: Hashable, counts: Counts) -> bool:
        """Tell whether the first of these steps has this kind's form and phase."""
        if form != self.form or not all(map(_holds_a_number, self.step.varying.values())):
            return False
        return bool(self.step.phase.holds(self.counts(counts))[0])

    def numbers_among(self, names: Sequence[str]) -> list[str]:
        """Pick the places of the user's that hold a plain number."""
        places = self._premises.places().items()
        return [name for name, place in places if name in names and place.is_users and _holds_a_number(place)]

    def take_over(self, is_amid_a_group: bool) -> list[str]:
        """Make the module's and the optimiser's tensors the step's, unless premises have changed: then name those."""
        tensors = live_tensors(self.step)
        try:
            if names := changed(self._reading, self._read(tensors)):
                return names
        except Differs:
            return ["the objects that the step uses"]
        for name, tensor in tensors.items():
            own = self.step.state[name]
            if tensor.data_ptr() != own.data_ptr():
                tensor.data = own[0].copy_(tensor.detach())
        if optimizer := self.step.optimizer:
            self._counters = list(optimizer.counters(self.step.reached).values())
            if is_amid_a_group and not self._take_gradients(optimizer.weights):
                return ["which weights have a gradient"]
        return []

    def _take_gradients(self, weights: Tensors) -> bool:
        if any((weight.grad is not None) != (name in self._gradients) for name, weight in weights.items()):
            return False
        for name, gradient in self._gradients.items():
            gradient.copy_(weights[name].grad)  # type: ignore[arg-type]
        return True

    def run(self, reader: Reader, items: Sequence[Item], counts: Counts, last_batch: Any) -> None:
        """Take the steps, and leave the module, its optimiser and its logs as Lightning would."""
        self._runner(reader.shared, step_inputs(self.step, reader.inputs(items), counts, self._draws))
        if optimizer := self.step.optimizer:
            optimizer.count_steps(self._counters, int(np.sum(counts["ends"])))
            for name, weight in optimizer.weights.items():
                if weight.grad is not self._gradients.get(name):
                    weight.grad = self._gradients.get(name)
        for name, place in self.step.derived.items():
            place.holder[place.key] = self.step.state[name][0].clone()
        self.replay([tape[: len(items)] for tape in self._tape], len(items), last_batch)
