"""Turns one ordinary step of Lightning into a fused step, and holds the fused one against it, on copies.

The module's step runs first as ordinary Lightning, under a `Watch`. Only if that shows it to be free of side effects is
its Python run again: in eager torch, which must agree with Lightning, and then compiled, which must agree with that.
"""

import copy
import math
from collections.abc import Callable, Collection
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import flop_registry

from ogive import native
from ogive.system import seeding
from ogive.system.replacing import replaced
from ogive.system.torch_private import DispatchMode
from ogive.training import runners
from ogive.training.guard import device_faults
from ogive.training.members import Tensors, named_tensors, part, pin_recurrent_weights
from ogive.training.muon import make_steady
from ogive.training.optimizers import TracedOptimizer, rates_of
from ogive.training.phases import Counts, Phase
from ogive.training.rehearsal import agree, rounding_of
from ogive.training.step import Differs
from ogive.training.trainer import logs
from ogive.training.trainer.kinds import Kind, live_tensors, step_inputs
from ogive.training.trainer.module_step import ModuleStep
from ogive.training.trainer.readers import Item, Reader
from ogive.training.trainer.watch import Watch

# In a block, so that an interrupt is answered within a second or so. A single step that has more is all matrix
# products, and would take much memory to trace.
_MOST_OPERATIONS = 5e10


class _Census(DispatchMode):
    """Counts the arithmetic of a step, and sees whether it draws random numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.operations, self.draws = 0, False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        self.draws |= native.is_random(func)
        if count := flop_registry.get(func.overloadpacket):
            self.operations += count(*args, **kwargs, out_val=result)
        return result


class Trial:
    """Begins before the ordinary step on a batch, the `item`, whose `counts` are given."""

    def __init__(self, trainer: Any, reader: Reader, item: Item, counts: Counts, is_training: bool) -> None:
        self._trainer, self._module = trainer, trainer.lightning_module
        self._reader, self._item, self._counts = reader, item, counts
        self._gatherer, self._batch_inputs = reader.gatherer(item), reader.inputs([item])
        self._device = trainer.strategy.root_device
        self._watch, self._rewind = Watch(self._module), seeding.remembered(self._device)

        tensors = named_tensors(self._module)
        self._before = {f"held/{name}": tensor.detach().clone() for name, tensor in tensors.items()}
        self._optimizer = None
        if is_training:
            self._optimizer = TracedOptimizer(trainer.optimizers[0], tensors, trainer.global_step)
            self._optimizer_before = copy.deepcopy(trainer.optimizers[0])
            make_steady(self._optimizer_before)
            self._counts = {**counts, **rates_of(self._optimizer_before)}
            self._before |= {name: moment.clone() for name, moment in self._optimizer.moments().items()}
            for name, weight in self._optimizer.weights.items():
                gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad.clone()
                self._before[f"gradients/{name}"] = gradient

    def watch(self, ordinary: Callable[[], Any]) -> Any:
        """Take the ordinary step, which is one of the run's own, and return its output."""
        with logs.recording(self._module, passes_on=True) as self._real_calls, self._watch():
            return ordinary()

    def kind(self, arguments: tuple[Any, ...], varying: Collection[str], is_forced: bool) -> Kind | None:
        """Compile and check the step, or raise an error. There is none yet if the optimiser had to set itself up."""
        if self._watch.fault:
            raise Differs(self._watch.fault)
        if self._optimizer and not self._optimizer.moments().keys() <= self._before.keys():
            return None
        places = {name: place for name, place in self._watch.premises.places().items() if name in varying}
        step = ModuleStep(self._trainer, self._gatherer, arguments, self._optimizer, places)
        self._counts = {**self._counts, **{name: place.holder[place.key] for name, place in places.items()}}
        restore_random_state = seeding.remembered(self._device)
        try:
            census = self._check_against_lightning(step)
            if runners.is_compiled(self._device):
                if census.operations > _MOST_OPERATIONS and not is_forced:
                    raise Differs(f"a step takes {census.operations:.1g} operations, and so would gain little")
                runner = self._compiled(step)
                step.most_steps = min(step.most_steps, math.ceil(_MOST_OPERATIONS / max(census.operations, 1)))
            else:
                runner = self._on_accelerator(step)
        finally:
            restore_random_state()
        return Kind(self._item.form, step, runner, self._watch.premises, census.draws)

    def _inputs(self, step: ModuleStep) -> Tensors:
        return step_inputs(step, self._batch_inputs, self._counts, draws=True)

    def _eager(self, step: ModuleStep, each: Tensors) -> Tensors:
        """Return the state after the step, as it is written, on copies of the tensors from before."""
        state = {name: value.clone() for name, value in self._before.items()}
        inputs = {name: value[0].to(self._device) for name, value in each.items()}
        with replaced(vars(step), recurrent_kernel=nullcontext):  # torch's own, whose layout decides what dropout draws
            step(state, self._reader.shared, inputs | {"index": inputs["index"][0]})
        return state

    def _check_against_lightning(self, step: ModuleStep) -> _Census:
        """Also gives the step its phase and its state, which lies in the module's and the optimiser's own memory."""
        live = live_tensors(step)
        _refuse_shared_memory(live)
        is_double = any(tensor.dtype == torch.float64 for tensor in self._module.parameters())
        first = {name: value[0].item() if hasattr(value, "shape") else value for name, value in self._counts.items()}
        step.phase, step.state = Phase(first, torch.float64 if is_double else torch.float32), live
        each = self._inputs(step)
        self._rewind()
        with _Census() as census:
            state = self._eager(step, each)

        expected = dict(live)
        if self._optimizer:
            weights = self._optimizer.weights.items()
            expected |= {f"gradients/{name}": weight.grad for name, weight in weights if weight.grad is not None}
        self._compare(step, state, expected, "Lightning")
        _compare_calls(step.calls, self._real_calls)
        self._before |= {name: torch.zeros_like(value) for name, value in state.items() if name not in self._before}
        step.state = {name: live.get(name, value).detach().unsqueeze(0) for name, value in state.items()}
        return census

    def _compiled(self, step: ModuleStep) -> runners.Runner:
        each = self._inputs(step)
        runner = runners.Native(step, self._reader.shared, each)
        state = {name: self._before[name].unsqueeze(0).clone() for name in step.state}
        runner(self._reader.shared, each, state)
        with native.keyed_randomness(each["key"][0, 0]):
            expected = self._eager(step, each)
        self._compare(step, part(state, 0), expected, "eager torch")
        return runner

    def _on_accelerator(self, step: ModuleStep) -> runners.Runner:
        """A graph, too, runs Python only once, so a step must not read values back from the device."""
        each = self._inputs(step)
        inputs = {name: value[0].to(self._device) for name, value in each.items()}
        batch = step.gather(self._reader.shared, inputs | {"index": inputs["index"][0]})
        calls = step.calls
        faults = device_faults(
            self._module, batch, lambda twin, given: step.loss_of(twin, given, Phase(step.phase.first))
        )
        step.calls = calls
        if faults:
            raise Differs(faults[0].rstrip("."))
        pin_recurrent_weights([self._module])
        return runners.on_accelerator(step, False, self._reader.shared, each, False)

    def _compare(self, step: ModuleStep, state: Tensors, expected: Tensors, reference: str) -> None:
        """Raise `Differs` unless the state is as expected.

        Adam blows a rounding error in a tiny gradient up to a whole step. So the weights and moments are held against
        what torch's own optimiser makes of this state's gradients.
        """
        gradients = [value for name, value in expected.items() if name.startswith("gradients/")]
        size = rounding_of(gradients)
        if self._optimizer:
            expected = expected | self._updated_by_torch(step, state)
        for name, value in expected.items():
            is_gradient = name.startswith("gradients/")
            start = torch.zeros_like(value) if is_gradient else self._before[name]
            if not agree(start, value, state[name], size if is_gradient else 0):
                role, _, tensor = name.partition("/")
                what = {"held": tensor, "tape": "a logged value"}.get(role, f"the {role} of {tensor}")
                hint = ", as when a step changes a trained weight in place" * (
                    role == "held" and tensor in step.reached
                )
                raise Differs(f"after a fused step, {what} would not be what {reference} gives{hint}")

    def _updated_by_torch(self, step: ModuleStep, state: Tensors) -> Tensors:
        assert self._optimizer
        optimizer = copy.deepcopy(self._optimizer_before)
        copies = [weight for group in optimizer.param_groups for weight in group["params"]]
        weights = dict(zip(self._optimizer.weights, copies, strict=True))
        for name in step.reached:
            weights[name].grad = state[f"gradients/{name}"].clone()
        optimizer.step()
        moments = TracedOptimizer(optimizer, weights, 0).moments()
        return {f"held/{name}": weights[name] for name in step.reached} | moments


def _refuse_shared_memory(tensors: Tensors) -> None:
    """A fused step takes each tensor for a dense block of its own."""
    owners: dict[int, str] = {}
    for name, tensor in tensors.items():
        is_shared = tensor.numel() > 0 and owners.setdefault(tensor.data_ptr(), name) != name
        if is_shared or not tensor.is_contiguous():
            raise Differs(f"{name.removeprefix('held/')} is not contiguous, or shares its memory with another tensor")


def _compare_calls(calls: list[logs.Call], real_calls: list[logs.Call]) -> None:
    if [(id(x.receiver), x.method, x.layout) for x in calls] != [
        (id(x.receiver), x.method, x.layout) for x in real_calls
    ]:
        raise Differs("a fused step would not log what Lightning does")
    for call, real in zip(calls, real_calls, strict=True):
        for leaf, expected in zip(call.leaves, real.leaves, strict=True):
            if isinstance(leaf, Tensor):
                expected = torch.as_tensor(expected).to(leaf.device)
                is_same = agree(torch.zeros_like(expected), expected, leaf)
            else:
                is_same = leaf is expected or isinstance(leaf, logs.MetricValue) or leaf == expected
            if not is_same:
                raise Differs("after a fused step, a logged value would not be what Lightning gives")
